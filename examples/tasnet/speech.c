/* A data set whose callback reads two speakers' utterances from WAV files for each item. */
#include "speech.h"

#include <math.h>
#include <stdlib.h>

#define LEVEL 0.05
#define SILENCE 1e-3
#define MOST_GAIN_DB 2.5

typedef struct utterance {
    int64_t index, speaker;
} utterance;

typedef struct library {
    kn_dataset *clips;
    int64_t samples, count;
    utterance *utterances; /* sorted by speaker */
} library;

static void library_free(void *user) {
    library *speech = user;
    kn_dataset_free(speech->clips);
    free(speech->utterances);
    free(speech);
}

static kn_status read_voice(const library *speech, const utterance *chosen, kn_item_random *random,
                            float *voice) {
    int64_t length, rate, speaker;
    const uint64_t seed = (uint64_t)kn_item_integer(random, INT32_MAX);
    const kn_status status = kn_dataset_read(speech->clips, chosen->index, seed,
                                             (void *[]){voice, &length, &rate, &speaker});
    if (status != KN_OK) return status;
    double energy = 0;
    for (int64_t i = 0; i < length; i++) energy += (double)voice[i] * voice[i];
    const double decibels = MOST_GAIN_DB * (2 * kn_item_uniform(random) - 1);
    const double gain =
        pow(10, decibels / 20) * LEVEL / fmax(sqrt(energy / (double)speech->samples), SILENCE);
    for (int64_t i = 0; i < length; i++) voice[i] *= (float)gain;
    return KN_OK;
}

static kn_status read_pair(void *user, int64_t index, kn_item_random *random, void *const *fields) {
    (void)index;
    const library *speech = user;
    const utterance *first = &speech->utterances[kn_item_integer(random, speech->count)];
    const utterance *second = first;
    while (second->speaker == first->speaker)
        second = &speech->utterances[kn_item_integer(random, speech->count)];
    float *voices = fields[0];
    const kn_status status = read_voice(speech, first, random, voices);
    return status == KN_OK ? read_voice(speech, second, random, voices + speech->samples) : status;
}

/* Reading one sample of each file tells who speaks, and finds a bad file before training does. */
static kn_status list_utterances(library *speech, const char *folder, kn_data_part part,
                                 int *sample_rate) {
    kn_dataset *files = kn_dataset_wav_folder(folder, 1, NULL);
    if (!files) return kn_error_status();
    const int64_t count = kn_dataset_length(files);
    speech->utterances = calloc((size_t)count, sizeof *speech->utterances);
    kn_status status = speech->utterances ? KN_OK : kn_fail(KN_ERROR_MEMORY, "out of memory");
    int64_t length, rate = 0, speaker = 0, previous = -1, turn = 0;
    for (int64_t i = 0; speech->utterances && status == KN_OK && i < count; i++) {
        float sample;
        status = kn_dataset_read(files, i, 0, (void *[]){&sample, &length, &rate, &speaker});
        turn = speaker == previous ? turn + 1 : 0;
        previous = speaker;
        if ((turn % 5 == 1) == (part == KN_DATA_TEST))
            speech->utterances[speech->count++] = (utterance){i, speaker};
    }
    kn_dataset_free(files);
    *sample_rate = (int)rate;
    if (status != KN_OK) return status;
    if (speech->count > 0 &&
        speech->utterances[0].speaker != speech->utterances[speech->count - 1].speaker)
        return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "%s needs two speakers' folders with two WAV files each",
                   folder);
}

kn_dataset *voice_pairs_new(const char *folder, kn_data_part part, int64_t samples, int64_t count,
                            int *sample_rate) {
    library *speech = calloc(1, sizeof *speech);
    if (!speech) {
        kn_fail(KN_ERROR_MEMORY, "out of memory");
        return NULL;
    }
    speech->samples = samples;
    if (list_utterances(speech, folder, part, sample_rate) == KN_OK)
        speech->clips =
            kn_dataset_wav_folder(folder, samples, &(kn_wav_folder_options){.random_start = true});
    if (!speech->clips) {
        library_free(speech);
        return NULL;
    }
    const kn_field field = {.name = "voices", .dtype = KN_F32, .shape = KN_SHAPE(2, samples)};
    return kn_dataset_from_callback(count, &field, 1, read_pair,
                                    &(kn_item_callback_options){speech, library_free});
}
