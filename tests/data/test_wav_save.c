/* Sounds that are saved read back the same. */
#include "data_support.h"
#include "support/values.h"

#include <math.h>

static void assert_reads_back(const float expected[6]) {
    const kn_wav_folder_options options = {
        .folder.unlabeled = true, .channels = 2, .sample_rate = 22050};
    kn_dataset *sounds = MADE(kn_dataset_wav_folder(".", 3, &options));
    float audio[6];
    int64_t length, rate;
    assert_ok(kn_dataset_read(sounds, 0, 0, (void *[]){audio, &length, &rate}));
    for (int i = 0; i < 6; i++) assert_close(audio[i], expected[i], 0);
    assert_int_equal(kn_dataset_length(sounds), 1);
    kn_dataset_free(sounds);
}

static void integers_are_clipped_and_floats_are_not(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const float planes[] = {0.5F, -0.25F, 0, 3, -3, 0x1p-20F};
    const kn_tensor sound = kn_from_f32(planes, KN_SHAPE(2, 3), NULL);
    assert_ok(kn_wav_save(sound, "a.wav", 22050, NULL));
    assert_reads_back((float[]){0.5F, -0.25F, 0, 32767.0F / 32768, -1, 0});
    assert_ok(kn_wav_save(sound, "a.wav", 22050, &(kn_wav_save_options){.floating_point = true}));
    assert_reads_back(planes);

    assert_fails(kn_wav_save(VECTOR(0, NAN), "a.wav", 8000, NULL), KN_ERROR_ARGUMENT, "NaN");
    assert_fails(kn_wav_save(kn_cast(VECTOR(0, 900, -12000), KN_I16), "a.wav", 8000, NULL),
                 KN_ERROR_ARGUMENT, "32768");
    assert_fails(kn_wav_save(sound, "a.wav", 0, NULL), KN_ERROR_ARGUMENT, "sample rate");
    assert_fails(kn_wav_save(sound, NULL, 8000, NULL), KN_ERROR_ARGUMENT, "path");
    assert_fails(kn_wav_save(kn_zeros(KN_SHAPE(8000, 2), NULL), "a.wav", 8000, NULL),
                 KN_ERROR_SHAPE, "[8000, 2]");
    assert_fails(kn_wav_save(sound, "nowhere/a.wav", 8000, NULL), KN_ERROR_IO, "nowhere/a.wav");
    assert_reads_back(planes);
    kn_scope_close(scope);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCRATCH_TEST(integers_are_clipped_and_floats_are_not)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
