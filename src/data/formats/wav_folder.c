/* A folder of sounds, cut or padded to one length as they are read. */
#include "base/error.h"
#include "base/threads.h"
#include "data/formats/folder.h"
#include "data/formats/wav.h"
#include "io/input.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* At least libsndfile's most channels. */
#define BUFFER_SAMPLES 4096
/* Programs that write to a pipe give a size from here up. */
#define UNKNOWN_RIFF_SIZE 0x7fff0000U

typedef struct sound {
    SNDFILE *file;
    SF_INFO info;
} sound;

static bool has_sound_signature(const char *head) {
    return memcmp(head + 8, "WAVE", 4) == 0 || memcmp(head, "fLaC", 4) == 0;
}

static int64_t size_at(const char *bytes) {
    const unsigned char *size = (const unsigned char *)bytes;
    return (int64_t)size[3] << 24 | size[2] << 16 | size[1] << 8 | size[0];
}

/* Whether the `rest` bytes after the samples, which start with `next`, are a chunk or a tag. */
static bool is_trailer(const char *next, int64_t rest) {
    if (memcmp(next, "ID3", 3) == 0 || memcmp(next, "TAG", 3) == 0) return true;
    for (int i = 0; i < 4; i++) {
        if (next[i] < ' ' || next[i] > '~') return false;
    }
    return size_at(next + 4) <= rest;
}

/* A recorder writes the sizes last. If it never did, libsndfile drops the samples beyond them. */
static kn_status check_finished(const char *path, int descriptor, int64_t file_size) {
    char chunk[8] = {0};
    int64_t at = 12, size = 0;
    for (; memcmp(chunk, "data", 4) != 0; at += 8 + size + size % 2) {
        if (pread(descriptor, chunk, sizeof chunk, at) != sizeof chunk) return KN_OK;
        size = size_at(chunk + 4);
    }
    const int64_t rest = file_size - at;
    if (rest < 2) return KN_OK;
    /* From one byte earlier, since some programs do not pad an odd size. */
    static const char zeros[BUFFER_SAMPLES];
    char after[1 + sizeof zeros] = {0};
    if (pread(descriptor, after, sizeof after, at - 1) < 0) return kn_fail_errno("read", path);
    const bool is_padding =
        size > 0 && rest <= (int64_t)sizeof zeros && memcmp(after + 1, zeros, sizeof zeros) == 0;
    if (is_padding || is_trailer(after + 1, rest) || (size % 2 && is_trailer(after, rest)))
        return KN_OK;
    return kn_fail(KN_ERROR_FORMAT,
                   "%s: its header was never finished: it counts %" PRId64 " bytes of sound, but "
                   "%" PRId64 " follow; mend it, as with `sox --ignore-length`",
                   path, size, size + rest);
}

/* libsndfile takes a file that is cut short as a shorter sound. */
static kn_status check_sizes(const char *path, int descriptor) {
    char head[12] = {0};
    struct stat facts;
    if (fstat(descriptor, &facts) != 0 || pread(descriptor, head, sizeof head, 0) < 0) {
        return kn_fail_errno("read", path);
    }
    if (!has_sound_signature(head)) {
        return kn_fail(KN_ERROR_FORMAT, "%s: is not a WAV file, nor FLAC", path);
    }
    const int64_t size = size_at(head + 4);
    /* By a size of 8, libsndfile knows its own unfinished files, and reads them whole. */
    if (memcmp(head, "RIFF", 4) != 0 || size == 8) return KN_OK;
    /* The size should leave out the first eight bytes, but some programs count them. */
    if (size <= facts.st_size || size >= UNKNOWN_RIFF_SIZE)
        return check_finished(path, descriptor, facts.st_size);
    return kn_fail(KN_ERROR_FORMAT, "%s: cut short: it has %" PRId64 " of its %" PRId64 " bytes",
                   path, (int64_t)facts.st_size, size + 8);
}

SNDFILE *kn_wav_open(const char *path, int descriptor, int mode, SF_INFO *info) {
    /* libsndfile keeps the reason for a failed open in a global. */
    static kn_mutex opening = KN_FORK_SAFE_MUTEX_INIT;
    kn_mutex_lock(&opening);
    SNDFILE *file = sf_open_fd(descriptor, mode, info, mode == SFM_READ);
    if (!file && mode == SFM_READ)
        kn_fail(KN_ERROR_FORMAT, "%s: unreadable WAV: %s", path, sf_strerror(NULL));
    else if (!file)
        kn_fail(KN_ERROR_IO, "cannot write %s: %s", path, sf_strerror(NULL));
    kn_mutex_unlock(&opening);
    return file;
}

static kn_status open_sound(const char *path, sound *self) {
    *self = (sound){0};
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return kn_fail_errno("open", path);
    const kn_status status = check_sizes(path, descriptor);
    if (status != KN_OK) {
        close(descriptor);
        return status;
    }
    self->file = kn_wav_open(path, descriptor, SFM_READ, &self->info);
    return self->file ? KN_OK : kn_error_status();
}

static kn_status check_format(const char *path, const SF_INFO *info,
                              const kn_wav_folder_options *options) {
    /* RF64 and RIFX, whose sizes check_sizes does not read. */
    const bool is_riff = (info->format & SF_FORMAT_TYPEMASK) != SF_FORMAT_RF64 &&
                         (info->format & SF_FORMAT_ENDMASK) != SF_ENDIAN_BIG;
    if (info->frames == 0 && !is_riff)
        return kn_fail(KN_ERROR_FORMAT, "%s: its header was never finished, or it is empty", path);
    if (info->samplerate != options->sample_rate) {
        return kn_fail(KN_ERROR_FORMAT, "%s: is sampled at %d Hz, not %d; resample it first", path,
                       info->samplerate, options->sample_rate);
    }
    if (info->channels <= BUFFER_SAMPLES &&
        (!options->channels || info->channels == options->channels)) {
        return KN_OK;
    }
    return kn_fail(KN_ERROR_FORMAT, "%s: has %d channels, not %d", path, info->channels,
                   options->channels);
}

/* Reads `count` frames into zeroed planes that are `length` apart, or averages them into one. */
static bool read_frames(const sound *self, int64_t count, bool averages, float *audio,
                        int64_t length) {
    const int channels = self->info.channels;
    const float share = averages ? 1.0F / (float)channels : 1.0F;
    float buffer[BUFFER_SAMPLES];
    for (int64_t done = 0; done < count;) {
        const int64_t part = KN_MIN(count - done, BUFFER_SAMPLES / channels);
        if (sf_readf_float(self->file, buffer, part) != part) return false;
        for (int c = 0; c < channels; c++) {
            float *plane = audio + (averages ? 0 : c * length) + done;
            for (int64_t i = 0; i < part; i++) plane[i] += share * buffer[i * channels + c];
        }
        done += part;
    }
    return true;
}

static kn_status read_clip(const char *path, const sound *self,
                           const kn_wav_folder_options *options, int64_t length,
                           kn_item_request request) {
    KN_TRY(check_format(path, &self->info, options));
    const int64_t count = KN_MIN(length, self->info.frames);
    const int64_t start =
        options->random_start ? kn_item_integer(request.random, self->info.frames - count + 1) : 0;
    if ((start > 0 && sf_seek(self->file, start, SEEK_SET) != start) ||
        !read_frames(self, count, options->channels == 0, request.fields[0], length)) {
        return kn_fail(KN_ERROR_FORMAT, "%s: cannot read samples %" PRId64 " to %" PRId64, path,
                       start, start + count);
    }
    *(int64_t *)request.fields[1] = count;
    *(int64_t *)request.fields[2] = self->info.samplerate;
    return KN_OK;
}

static kn_status read_sound(const kn_dataset *dataset, const kn_folder *folder, const char *path,
                            kn_item_request request) {
    sound self;
    KN_TRY(open_sound(path, &self));
    memset(request.fields[0], 0, dataset->field_bytes[0]);
    const kn_status status =
        read_clip(path, &self, &folder->settings.sound, dataset->fields[0].shape.dims[1], request);
    sf_close(self.file);
    return status;
}

kn_dataset *kn_dataset_wav_folder(const char *folder, int64_t length,
                                  const kn_wav_folder_options *options) {
    static const char *const extensions[] = {".wav", ".wave", ".flac", NULL};
    static const char *const unreadable[] = {".mp3", ".m4a", ".aac",  ".ogg",  ".oga", ".opus",
                                             ".wma", ".aif", ".aiff", ".aifc", ".au",  ".caf",
                                             ".w64", ".amr", ".sph",  NULL};
    static const kn_file_kind sounds = {extensions, unreadable, has_sound_signature};
    kn_wav_folder_options chosen = options ? *options : (kn_wav_folder_options){0};
    if (length < 1 || chosen.channels < 0 || chosen.sample_rate < 0) {
        kn_fail(KN_ERROR_ARGUMENT, "%s: length, channels and sample rate must be positive",
                __func__);
        return NULL;
    }
    kn_folder *files = kn_folder_open(folder, &sounds, &chosen.folder);
    if (!files) return NULL;
    if (chosen.sample_rate == 0) {
        sound first;
        if (open_sound(files->paths.items[0], &first) != KN_OK) {
            kn_folder_free(files);
            return NULL;
        }
        chosen.sample_rate = first.info.samplerate;
        sf_close(first.file);
    }
    files->read = read_sound;
    files->settings.sound = chosen;
    const kn_field fields[] = {
        {.name = "audio", .dtype = KN_F32, .shape = KN_SHAPE(KN_MAX(chosen.channels, 1), length)},
        {.name = "length", .dtype = KN_I64},
        {.name = "sample_rate", .dtype = KN_I64}};
    return kn_folder_finish(__func__, files, fields, 3);
}
