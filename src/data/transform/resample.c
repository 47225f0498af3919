/* Separable resampling with a triangle filter: along the rows first and then down the columns, in
 * double precision. */
#include "data/transform/resample.h"

#include "base/dtype.h"
#include "base/memory.h"

#include <math.h>

/* The inputs that one output is made of. */
typedef struct input_taps {
    size_t first, count;
} input_taps;

/* Weights for every output along one axis, `taps` apart. */
typedef struct filter {
    size_t taps;
    input_taps *spans;
    double *weights;
} filter;

static size_t filter_taps(size_t from, size_t to) {
    return 2 * ((from + to - 1) / to) + 1;
}

static size_t filter_bytes(size_t from, size_t to) {
    return to * (sizeof(input_taps) + filter_taps(from, to) * sizeof(double));
}

static filter make_filter(size_t from, size_t to, void *memory) {
    const filter result = {filter_taps(from, to), memory, (double *)((input_taps *)memory + to)};
    const double scale = (double)from / (double)to, reach = KN_MAX(scale, 1);
    for (size_t i = 0; i < to; i++) {
        const double centre = ((double)i + 0.5) * scale;
        const size_t first = (size_t)KN_MAX(centre - reach + 0.5, 0);
        const size_t stop = KN_MIN((size_t)(centre + reach + 0.5), from);
        result.spans[i] = (input_taps){first, KN_MIN(stop - first, result.taps)};
        double *weights = result.weights + i * result.taps, total = 0;
        for (size_t j = 0; j < result.spans[i].count; j++) {
            const double distance = fabs((double)(first + j) + 0.5 - centre) / reach;
            total += weights[j] = KN_MAX(1 - distance, 0);
        }
        for (size_t j = 0; j < result.spans[i].count; j++) weights[j] /= total;
    }
    return result;
}

size_t kn_resample_work_bytes(kn_resampling sizes) {
    return filter_bytes(sizes.from_width, sizes.width) +
           filter_bytes(sizes.from_height, sizes.height) +
           (KN_MAX(sizes.from_width, sizes.width) + sizes.from_height * sizes.width) *
               sizeof(double);
}

static void load_row(double *row, const void *from, kn_dtype dtype, size_t count) {
    if (dtype != KN_U8) {
        kn_convert(row, KN_F64, from, dtype, count);
        return;
    }
    for (size_t x = 0; x < count; x++) row[x] = ((const uint8_t *)from)[x];
}

static void store_row(void *to, kn_dtype dtype, double *row, size_t count) {
    if (dtype == KN_U8) {
        for (size_t x = 0; x < count; x++) ((uint8_t *)to)[x] = (uint8_t)lrint(row[x]);
        return;
    }
    for (size_t x = 0; !kn_dtype_is_float(dtype) && x < count; x++) row[x] = rint(row[x]);
    kn_convert(to, dtype, row, KN_F64, count);
}

static void filter_row(const filter *across, const double *row, double *to, size_t width) {
    for (size_t x = 0; x < width; x++) {
        const input_taps inputs = across->spans[x];
        const double *weights = across->weights + x * across->taps;
        double sum = 0;
        for (size_t j = 0; j < inputs.count; j++) sum += weights[j] * row[inputs.first + j];
        to[x] = sum;
    }
}

static void blend_rows(const filter *down, size_t y, const double *rows, double *to, size_t width) {
    for (size_t x = 0; x < width; x++) to[x] = 0;
    for (size_t j = 0; j < down->spans[y].count; j++) {
        const double weight = down->weights[y * down->taps + j];
        const double *row = rows + (down->spans[y].first + j) * width;
        for (size_t x = 0; x < width; x++) to[x] += weight * row[x];
    }
}

void kn_resample(kn_resampling sizes, kn_dtype dtype, size_t planes, const void *from, void *to,
                 void *work) {
    const filter across = make_filter(sizes.from_width, sizes.width, work);
    const filter down =
        make_filter(sizes.from_height, sizes.height, across.weights + sizes.width * across.taps);
    double *narrowed = down.weights + sizes.height * down.taps;
    double *row = narrowed + sizes.from_height * sizes.width;
    const char *input = from;
    char *output = to;
    for (size_t plane = 0; plane < planes; plane++) {
        for (size_t y = 0; y < sizes.from_height; y++) {
            load_row(row, input, dtype, sizes.from_width);
            filter_row(&across, row, narrowed + y * sizes.width, sizes.width);
            input += sizes.from_width * kn_dtype_size(dtype);
        }
        for (size_t y = 0; y < sizes.height; y++) {
            blend_rows(&down, y, narrowed, row, sizes.width);
            store_row(output, dtype, row, sizes.width);
            output += sizes.width * kn_dtype_size(dtype);
        }
    }
}
