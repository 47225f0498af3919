/* Writing a tensor as a WAV file. */
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "data/formats/wav.h"
#include "io/atomic_file.h"

#include <kiln/formats.h>

#include <math.h>

#define MAX_CHANNELS 256
/* The format's sizes have 32 bits. */
#define MAX_SAMPLES 1000000000
#define FULL_SCALE 32768.0F

static kn_status write_frames(const char *path, SNDFILE *file, const SF_INFO *info,
                              const float *planes, int64_t length) {
    enum { BUFFER_SAMPLES = 4096 };
    float buffer[BUFFER_SAMPLES];
    const bool is_integer = (info->format & SF_FORMAT_SUBMASK) == SF_FORMAT_PCM_16;
    sf_command(file, SFC_SET_NORM_FLOAT, NULL, SF_FALSE);
    /* That chunk holds the time of day. */
    sf_command(file, SFC_SET_ADD_PEAK_CHUNK, NULL, SF_FALSE);
    for (int64_t done = 0; done < length;) {
        const int64_t part = KN_MIN(length - done, BUFFER_SAMPLES / info->channels);
        for (int64_t i = 0; i < part * info->channels; i++) {
            const float sample = planes[i % info->channels * length + done + i / info->channels];
            if (is_integer && isnan(sample))
                return kn_fail(KN_ERROR_ARGUMENT, "cannot write %s: a sample is NaN", path);
            buffer[i] = is_integer ? fminf(fmaxf(sample * FULL_SCALE, -FULL_SCALE), FULL_SCALE - 1)
                                   : sample;
        }
        if (sf_writef_float(file, buffer, part) != part)
            return kn_fail(KN_ERROR_IO, "cannot write %s: %s", path, sf_strerror(file));
        done += part;
    }
    return KN_OK;
}

static kn_status write_file(const char *path, SF_INFO info, const float *planes, int64_t length) {
    kn_atomic_file target = {0};
    KN_TRY(kn_atomic_open(&target, path));
    SNDFILE *file = kn_wav_open(path, target.descriptor, SFM_WRITE, &info);
    kn_status status = file ? write_frames(path, file, &info, planes, length) : kn_error_status();
    if (file && sf_close(file) != 0 && status == KN_OK)
        status = kn_fail(KN_ERROR_IO, "cannot finish writing %s", path);
    if (status == KN_OK) return kn_atomic_commit(&target);
    kn_atomic_discard(&target);
    return status;
}

/* Samples on the scale of 16-bit integers would all be clipped. */
static kn_status check_scale(const char *path, const float *samples, int64_t count) {
    int64_t audible = 0, far_too_loud = 0;
    for (int64_t i = 0; i < count; i++) {
        audible += samples[i] != 0;
        far_too_loud += fabsf(samples[i]) > 8 && !isinf(samples[i]);
    }
    if (2 * far_too_loud <= audible) return KN_OK;
    return kn_fail(KN_ERROR_ARGUMENT,
                   "cannot write %s: most samples lie far beyond the full scale of 1; divide them, "
                   "as 16-bit values by 32768",
                   path);
}

kn_status kn_wav_save(kn_tensor audio, const char *path, int sample_rate,
                      const kn_wav_save_options *options) {
    KN_TRY(kn_tensor_status(audio));
    const kn_shape shape = kn_tensor_shape(audio);
    const int64_t channels = shape.rank == 2 ? shape.dims[0] : 1, count = kn_shape_count(shape);
    if (!path || sample_rate < 1)
        return kn_fail(KN_ERROR_ARGUMENT, "%s: needs a path and a positive sample rate", __func__);
    if (shape.rank < 1 || shape.rank > 2 || channels < 1 || channels > MAX_CHANNELS ||
        count > MAX_SAMPLES)
        return kn_fail(KN_ERROR_SHAPE,
                       "%s: the sound has shape %s, but must be [length] or [channels, length] "
                       "with 1 to %d channels and at most 10^9 samples",
                       __func__, KN_SHAPE_TEXT(shape), MAX_CHANNELS);
    const int encoding = options && options->floating_point ? SF_FORMAT_FLOAT : SF_FORMAT_PCM_16;
    const SF_INFO info = {
        .samplerate = sample_rate, .channels = (int)channels, .format = SF_FORMAT_WAV | encoding};
    float *planes = kn_alloc((size_t)count + 1, sizeof *planes);
    kn_status status = planes ? kn_read_f32(audio, planes, (size_t)count) : KN_ERROR_MEMORY;
    if (status == KN_OK && encoding == SF_FORMAT_PCM_16) status = check_scale(path, planes, count);
    if (status == KN_OK) status = write_file(path, info, planes, count / channels);
    kn_free(planes);
    return status;
}
