/* Transforms of a field's values: casting and normalizing, and the moments that the latter needs.
 */
#include <kiln/loader.h>
#include <kiln/transform.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "data/transform/transform.h"

#include <inttypes.h>
#include <math.h>

/* Elements converted to double at a time. */
#define CHUNK 256

typedef struct scaling {
    size_t channels, channel_size;
    struct channel {
        double centre, scale; /* In the units of the input. */
    } of[];
} scaling;

typedef struct moments {
    double count, mean, squares;
} moments;

static void apply_cast(const void *settings, const kn_transform_call *call) {
    (void)settings;
    kn_convert(call->output, call->to->dtype, call->input, call->from->dtype,
               (size_t)kn_shape_count(call->to->shape));
}

kn_dataset *kn_dataset_cast(kn_dataset *source, const char *field, kn_dtype dtype) {
    kn_transform transform;
    if (!kn_transform_begin(__func__, source, field, &transform)) return kn_dataset_abandon(source);
    transform.result.dtype = dtype;
    transform.apply = apply_cast;
    transform.keeps_values = true;
    return kn_transform_finish(__func__, source, &transform);
}

static void scale_bytes(float *restrict to, const uint8_t *restrict from, size_t count,
                        struct channel channel) {
    const float centre = (float)channel.centre, scale = (float)channel.scale;
    for (size_t i = 0; i < count; i++) to[i] = ((float)from[i] - centre) * scale;
}

/* In double, so that a large mean does not swallow a small deviation. */
static void scale_values(float *to, const char *from, kn_dtype dtype, size_t count,
                         struct channel channel) {
    double values[CHUNK];
    for (size_t done = 0; done < count; done += CHUNK) {
        const size_t part = KN_MIN(count - done, CHUNK);
        kn_convert(values, KN_F64, from + done * kn_dtype_size(dtype), dtype, part);
        for (size_t i = 0; i < part; i++) {
            to[done + i] = (float)((values[i] - channel.centre) * channel.scale);
        }
    }
}

static void apply_scaling(const void *settings, const kn_transform_call *call) {
    const scaling *self = settings;
    const kn_dtype dtype = call->from->dtype;
    for (size_t c = 0; c < self->channels; c++) {
        float *to = (float *)call->output + c * self->channel_size;
        const char *from =
            (const char *)call->input + c * self->channel_size * kn_dtype_size(dtype);
        if (dtype == KN_U8) {
            scale_bytes(to, (const uint8_t *)from, self->channel_size, self->of[c]);
        } else {
            scale_values(to, from, dtype, self->channel_size, self->of[c]);
        }
    }
}

static kn_status check_channels(const char *caller, const kn_field *field, int64_t channels) {
    if (channels == 1) return KN_OK;
    if (channels > 1 && field->shape.rank > 0 && field->shape.dims[0] == channels) return KN_OK;
    return kn_fail(KN_ERROR_SHAPE, "%s: %" PRId64 " channels do not fit field \"%s\" of shape %s",
                   caller, channels, field->name, KN_SHAPE_TEXT(field->shape));
}

static scaling *new_scaling(const kn_field *field, kn_dataset_normalize_options options) {
    const int64_t channels = options.means || options.deviations ? options.channels : 1;
    if (check_channels("kn_dataset_normalize", field, channels) != KN_OK) return NULL;
    scaling *self = kn_alloc_items(channels + 1, KN_MAX(sizeof *self, sizeof self->of[0]));
    if (!self) return NULL;
    self->channels = (size_t)channels;
    self->channel_size = (size_t)(kn_shape_count(field->shape) / channels);
    const double divisor = options.divisor == 0 ? 1 : options.divisor;
    if (options.deviation == 0) options.deviation = 1;
    for (size_t c = 0; c < self->channels; c++) {
        const double mean = options.means ? options.means[c] : options.mean;
        const double deviation = options.deviations ? options.deviations[c] : options.deviation;
        self->of[c] = (struct channel){mean * divisor, 1 / (deviation * divisor)};
        if (isfinite(self->of[c].centre) && isnormal(self->of[c].scale) && deviation > 0) continue;
        kn_fail(KN_ERROR_ARGUMENT,
                "kn_dataset_normalize: channel %zu has divisor %g, mean %g and deviation %g; they "
                "must be finite, and the deviation positive",
                c, divisor, mean, deviation);
        kn_free(self);
        return NULL;
    }
    return self;
}

kn_dataset *kn_dataset_normalize(kn_dataset *source, const char *field,
                                 const kn_dataset_normalize_options *options) {
    kn_transform transform;
    if (!kn_transform_begin(__func__, source, field, &transform)) return kn_dataset_abandon(source);
    transform.settings =
        new_scaling(&transform.result, options ? *options : (kn_dataset_normalize_options){0});
    if (!transform.settings) return kn_dataset_abandon(source);
    transform.result.dtype = KN_F32;
    transform.apply = apply_scaling;
    return kn_transform_finish(__func__, source, &transform);
}

/* Returns how many are left. */
static size_t drop_missing(double *values, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!isnan(values[i])) values[kept++] = values[i];
    }
    return kept;
}

/* Merges the moments of each chunk into the total, which loses no precision to a large mean. */
static void add_values(moments *total, const char *from, kn_dtype dtype, size_t count) {
    double values[CHUNK];
    for (size_t done = 0; done < count; done += CHUNK) {
        const size_t read = KN_MIN(count - done, CHUNK);
        kn_convert(values, KN_F64, from + done * kn_dtype_size(dtype), dtype, read);
        const size_t part = kn_dtype_is_float(dtype) ? drop_missing(values, read) : read;
        if (part == 0) continue;
        double offset = 0, squares = 0;
        for (size_t i = 0; i < part; i++) offset += values[i] - values[0];
        const double mean = values[0] + offset / (double)part;
        for (size_t i = 0; i < part; i++) squares += (values[i] - mean) * (values[i] - mean);
        const double shift = mean - total->mean;
        const double share = (double)part / (total->count + (double)part);
        total->squares += squares + shift * shift * total->count * share;
        total->mean += shift * share;
        total->count += (double)part;
    }
}

static kn_status add_items(const kn_dataset *dataset, int field, moments *totals, size_t channels) {
    /* Only the count of references changes. */
    kn_loader *loader = kn_loader_new((kn_dataset *)dataset, 1, NULL);
    const kn_dtype dtype = dataset->fields[field].dtype;
    const size_t bytes = dataset->field_bytes[field] / channels;
    kn_status status = loader ? KN_OK : kn_error_status();
    for (int64_t index = 0; status == KN_OK && index < dataset->length; index++) {
        kn_batch batch;
        status = kn_loader_next_host(loader, &batch);
        for (size_t c = 0; status == KN_OK && c < channels; c++) {
            add_values(&totals[c], (const char *)batch.arrays[field] + c * bytes, dtype,
                       bytes / kn_dtype_size(dtype));
        }
    }
    kn_loader_free(loader);
    return status;
}

kn_status kn_dataset_moments(const kn_dataset *dataset, const char *field, double *means,
                             double *deviations, int64_t channels) {
    const int index = kn_dataset_find_field(dataset, field);
    if (index < 0) return kn_error_status();
    KN_TRY(check_channels(__func__, &dataset->fields[index], channels));
    if (!means || !deviations) return kn_fail(KN_ERROR_ARGUMENT, "%s: a result is NULL", __func__);
    if (dataset->length == 0 || dataset->field_bytes[index] == 0) {
        return kn_fail(KN_ERROR_ARGUMENT, "%s: field \"%s\" holds no values", __func__, field);
    }
    moments *totals = kn_alloc_items(channels, sizeof *totals);
    if (!totals) return KN_ERROR_MEMORY;
    const kn_status status = add_items(dataset, index, totals, (size_t)channels);
    for (int64_t c = 0; status == KN_OK && c < channels; c++) {
        means[c] = totals[c].mean;
        deviations[c] = totals[c].squares == 0 ? 1 : sqrt(totals[c].squares / totals[c].count);
    }
    kn_free(totals);
    return status;
}
