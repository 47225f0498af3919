/* Folders of images and of sounds. */
#include "data_support.h"

#include <fcntl.h>
#include <sndfile.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define IMAGES FIXTURE("images")
#define PNG IMAGES "/png/mode_rgb.png"
#define JPEG IMAGES "/jpeg/turn_1.jpg"
#define JPEG_COUNT 11
#define IMAGE_COUNT 21

static void one_image_is_what_its_folder_gives(void **state) {
    (void)state;
    mkdir("class", 0777);
    copy_file(IMAGES "/jpeg/turn_6.jpg", "class/a.jpg");
    kn_dataset *folder = MADE(kn_dataset_image_folder(".", NULL));
    const kn_scope scope = kn_scope_open();
    const kn_tensor image = kn_image_load("class/a.jpg", NULL);
    assert_true(kn_shape_equal(kn_tensor_shape(image), kn_dataset_field(folder, 0)->shape));
    static double pixels[1 << 12];
    const size_t count = (size_t)kn_tensor_count(image);
    assert_in_range(count, 1, sizeof pixels / sizeof *pixels);
    assert_ok(kn_read_f64(image, pixels, count));
    check_field(folder, "image", pixels, count, 0, __FILE__, __LINE__);
    assert_fails(kn_tensor_status(kn_image_load(write_text("b.jpg", "text"), NULL)),
                 KN_ERROR_FORMAT, "neither a PNG nor a JPEG");
    kn_scope_close(scope);
    kn_dataset_free(folder);
}

static void images_decode_as_in_pillow(void **state) {
    (void)state;
    for (int channels = 1; channels <= 3; channels += 2) {
        kn_dataset *actual =
            kn_dataset_image_folder(IMAGES, &(kn_image_folder_options){.channels = channels});
        kn_dataset *expected =
            kn_dataset_npy(channels == 1 ? IMAGES "/grey.npy" : IMAGES "/rgb.npy", "image");
        assert_same_items(kn_dataset_slice(kn_dataset_retain(actual), JPEG_COUNT, IMAGE_COUNT),
                          kn_dataset_slice(kn_dataset_retain(expected), JPEG_COUNT, IMAGE_COUNT),
                          "image", 0);
        assert_same_items(actual, expected, "image", 2); /* JPEG decoders may round differently. */
    }
    const kn_image_folder_options scaled = {.height = 4, .width = 13};
    assert_same_items(kn_dataset_image_folder(IMAGES, &scaled),
                      kn_dataset_resize(kn_dataset_image_folder(IMAGES, NULL), "image", 4, 13),
                      "image", 0);
}

static void other_formats_are_read_upright_and_on_white(void **state) {
    (void)state;
    /* Blending, and lossy decoders, may round differently. */
    assert_same_items(MADE(kn_dataset_image_folder(FIXTURE("other_images"), NULL)),
                      kn_dataset_npy(FIXTURE("other_images/rgb.npy"), "image"), "image", 2);
}

static void files_of_unreadable_formats_are_not_skipped(void **state) {
    (void)state;
    mkdir("cat", 0777);
    copy_file(PNG, "cat/a.png");
    copy_file(FIXTURE("sounds/16_khz.wav"), "cat/a.wav");
    write_text("cat/LICENSE", "BMW owns these pictures.");
    kn_dataset *images = kn_dataset_image_folder(".", NULL);
    assert_field(images, "label", 0);
    kn_dataset_free(images);
    write_text("cat/b.HEIC", "");
    write_text("cat/b.mp3", "");
    assert_refused(kn_dataset_image_folder(".", NULL), KN_ERROR_FORMAT, "b.HEIC: this format");
    assert_refused(kn_dataset_wav_folder(".", 3, NULL), KN_ERROR_FORMAT, "b.mp3: this format");
}

static void an_image_that_is_cut_short_is_refused(void **state) {
    (void)state;
    const char *const paths[] = {
        FIXTURE("other_images/all/rgb.bmp"), FIXTURE("other_images/all/rgb.gif"),
        FIXTURE("other_images/all/rgb.ppm"), FIXTURE("other_images/all/rgb.tif"),
        FIXTURE("other_images/all/lossy.webp")};
    const kn_scope scope = kn_scope_open();
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        size_t size;
        char *file = read_bytes(paths[i], &size);
        assert_ok(kn_tensor_status(kn_image_load(paths[i], NULL)));
        write_bytes("part", file, size - 20);
        assert_fails(kn_tensor_status(kn_image_load("part", NULL)), KN_ERROR_FORMAT, "part: ");
        free(file);
    }
    assert_fails(kn_tensor_status(kn_image_load(write_text("dim", "P5 1 1 15\n\17"), NULL)),
                 KN_ERROR_FORMAT, "its white is 15");
    kn_scope_close(scope);
}

static void workers_decode_side_by_side(void **state) {
    (void)state;
    kn_dataset *datasets[] = {MADE(kn_dataset_image_folder(IMAGES, NULL)),
                              MADE(kn_dataset_wav_folder(FIXTURE("sounds"), 45, NULL)),
                              MADE(kn_dataset_image_folder(FIXTURE("other_images"), NULL))};
    for (int i = 0; i < 3; i++) {
        kn_loader *alone = kn_loader_new(datasets[i], 2, NULL);
        kn_loader *team = kn_loader_new(datasets[i], 2, &(kn_loader_options){.workers = 4});
        for (int n = 0; n < 30; n++) {
            kn_batch expected, actual;
            assert_ok(kn_loader_next_host(alone, &expected));
            assert_ok(kn_loader_next_host(team, &actual));
            assert_memory_equal(actual.arrays[0], expected.arrays[0], (size_t)expected.size * 180);
        }
        kn_loader_free(alone);
        kn_loader_free(team);
        kn_dataset_free(datasets[i]);
    }
}

static void subfolders_are_the_classes(void **state) {
    (void)state;
    assert_refused(kn_dataset_image_folder("absent", NULL), KN_ERROR_IO, "absent: No such file");
    copy_file(PNG, "preview.png");
    assert_refused(kn_dataset_image_folder(".", NULL), KN_ERROR_FORMAT, "has no subfolders");
    assert_false(mkdir("dog", 0777) || mkdir("cat", 0777) || mkdir(".git", 0777) ||
                 mkdir("__MACOSX", 0777));
    copy_file(PNG, "dog/b.PNG");
    copy_file(JPEG, "dog/a.jpeg");
    write_text("dog/._a.jpeg", "a resource fork");
    write_text("cat/Thumbs.db", "no image");
    assert_refused(kn_dataset_image_folder(".", NULL), KN_ERROR_FORMAT, "cat: holds no file");
    copy_file(PNG, "cat/c.png");

    kn_dataset *dataset = kn_dataset_image_folder("./", NULL);
    assert_field(dataset, "label", 0, 1, 1);
    assert_names(dataset, "label", "cat dog");
    assert_string_equal(kn_dataset_item_path(dataset, 1), "./dog/a.jpeg");
    assert_null(kn_dataset_item_path(dataset, 3));
    kn_dataset_free(dataset);

    kn_image_folder_options options = {
        .folder.classes = {(const char *[]){"dog", "eel", "cat"}, 3}};
    dataset = kn_dataset_image_folder(".", &options);
    assert_field(dataset, "label", 2, 0, 0);
    kn_dataset_free(dataset);
    options.folder.classes.count = 2;
    assert_refused(kn_dataset_image_folder(".", &options), KN_ERROR_FORMAT, "cat: is none of");

    dataset = kn_dataset_image_folder(".", &(kn_image_folder_options){.folder.unlabeled = true});
    assert_int_equal(kn_dataset_length(dataset), 4);
    assert_int_equal(kn_dataset_field_count(dataset), 1);
    kn_dataset_free(dataset);
    assert_int_equal(symlink(".", "cat/again"), 0);
    assert_refused(kn_dataset_image_folder(".", NULL), KN_ERROR_IO,
                   "links to a folder that holds it");
}

/* Reads item 1, with room for any of the fixtures. */
static kn_status read_second(const kn_dataset *dataset) {
    float values[64];
    int64_t numbers[3];
    return kn_dataset_read(dataset, 1, 0, (void *[]){values, numbers, numbers + 1, numbers + 2});
}

static void set_png_size(char *png, const char height_and_width[8]) {
    memcpy(png + 16, height_and_width, 8);
    const uLong check = crc32(0, (const Bytef *)png + 12, 17);
    for (int i = 0; i < 4; i++) png[29 + i] = (char)(check >> (24 - 8 * i));
}

static void a_bad_image_is_named_when_it_is_read(void **state) {
    (void)state;
    copy_file(PNG, "a.png");
    write_text("b.png", "<html>");
    kn_dataset *dataset =
        MADE(kn_dataset_image_folder(".", &(kn_image_folder_options){.folder.unlabeled = true}));
    assert_fails(read_second(dataset), KN_ERROR_FORMAT, "item 1: ./b.png: is neither");

    size_t size;
    char *file = read_bytes(PNG, &size);
    write_bytes("b.png", file, size - 30);
    assert_fails(read_second(dataset), KN_ERROR_FORMAT, "cut short");
    set_png_size(file, "\0\0\x30\0\0\0\x30\0");
    write_bytes("b.png", file, size);
    assert_fails(read_second(dataset), KN_ERROR_FORMAT, "cannot hold the 12288 x 12288 pixels");
    set_png_size(file, "\0\0\0\12\0\0\0\5");
    write_bytes("b.png", file, size);
    assert_fails(read_second(dataset), KN_ERROR_SHAPE, "is 5 x 10, but the first image is 6 x 10");
    free(file);

    file = read_bytes(JPEG, &size);
    write_bytes("b.png", file, size - 30);
    assert_fails(read_second(dataset), KN_ERROR_FORMAT, "Premature end");
    memset((char *)memmem(file, size, "\xff\xc0", 2) + 5, 0x30, 4);
    write_bytes("b.png", file, size);
    assert_fails(read_second(dataset), KN_ERROR_FORMAT, "cannot hold");
    free(file);
    unlink("b.png");
    assert_fails(read_second(dataset), KN_ERROR_IO, "No such file");
    kn_dataset_free(dataset);
}

static void sounds_are_mixed_cut_and_padded(void **state) {
    (void)state;
    kn_dataset *dataset = kn_dataset_wav_folder(FIXTURE("sounds"), 3, NULL);
    assert_field(dataset, "audio", 0, 0.125, 0.25, -0.25, 0.5, 0);
    assert_field(dataset, "length", 3, 2);
    assert_field(dataset, "sample_rate", 8000, 8000);
    assert_field(dataset, "label", 0, 1);
    kn_dataset_free(dataset);

    dataset = kn_dataset_wav_folder(FIXTURE("sounds"), 3, &(kn_wav_folder_options){.channels = 2});
    float mono[6];
    int64_t numbers[3];
    assert_fails(
        kn_dataset_read(dataset, 0, 0, (void *[]){mono, numbers, numbers + 1, numbers + 2}),
        KN_ERROR_FORMAT, "has 1 channels, not 2");
    dataset = kn_dataset_slice(dataset, 1, 2);
    assert_field(dataset, "audio", 0.5, 0.25, 0, -1, 0.75, 0);
    kn_dataset_free(dataset);

    dataset =
        kn_dataset_wav_folder(FIXTURE("sounds"), 3, &(kn_wav_folder_options){.random_start = true});
    unsigned starts = 0;
    for (uint64_t seed = 0; seed < 50; seed++) {
        double clip[3];
        read_values(dataset, 0, seed, "audio", clip, 3);
        assert_close(clip[2], clip[0] + 0.25, 0);
        starts |= 1U << (int)(clip[0] * 8);
    }
    assert_int_equal(starts, 0xf);
    kn_dataset_free(dataset);
}

static int lowest_free_descriptor(void) {
    const int descriptor = open(".", O_RDONLY);
    close(descriptor);
    return descriptor;
}

static void a_bad_sound_is_named_when_it_is_read(void **state) {
    (void)state;
    const int descriptor = lowest_free_descriptor();
    copy_file(FIXTURE("sounds/long/ramp.wav"), "a.wav");
    copy_file(FIXTURE("sounds/16_khz.wav"), "b.wav");
    kn_dataset *dataset =
        kn_dataset_wav_folder(".", 3, &(kn_wav_folder_options){.folder.unlabeled = true});
    assert_fails(read_second(dataset), KN_ERROR_FORMAT, "b.wav: is sampled at 16000 Hz, not 8000");
    write_text("b.wav", "ID3 and some MP3");
    assert_fails(read_second(dataset), KN_ERROR_FORMAT, "is not a WAV file");
    write_bytes("b.wav", BYTES("RIFF\4\0\0\0WAVE"));
    assert_fails(read_second(dataset), KN_ERROR_FORMAT, "unreadable WAV");
    assert_int_equal(truncate(copy_file("a.wav", "b.wav"), 46), 0);
    assert_fails(read_second(dataset), KN_ERROR_FORMAT, "cut short");
    assert_int_equal(lowest_free_descriptor(), descriptor);
    kn_dataset_free(dataset);
}

static void an_unfinished_wav_is_not_silence(void **state) {
    (void)state;
    const kn_wav_folder_options options = {.folder.unlabeled = true, .sample_rate = 8000};
    enum { RIFF_SIZE = 4, DATA_SIZE = 40 };
    size_t size;
    char *whole = read_bytes(FIXTURE("sounds/long/ramp.wav"), &size), file[100];
    /* The sizes as a recorder first writes them, and as they are after its first two samples. */
    const char sizes[][2] = {{0, 0}, {36, 0}, {40, 4}};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        memcpy(file, whole, size);
        file[RIFF_SIZE] = sizes[i][0];
        file[DATA_SIZE] = sizes[i][1];
        write_bytes("a.wav", file, size);
        assert_refused(kn_dataset_cache(kn_dataset_wav_folder(".", 3, &options)), KN_ERROR_FORMAT,
                       "a.wav: its header was never finished");
    }
    memcpy(file, whole, size);
    memset(file + RIFF_SIZE, 0xff, 4);
    memset(file + DATA_SIZE, 0xff, 4);
    write_bytes("a.wav", file, size);
    static const char comment[] = "LIST\4\0\0\0INFO";
    memcpy(file, whole, size);
    memcpy(file + size, comment, sizeof comment);
    file[RIFF_SIZE] += sizeof comment - 1;
    write_bytes("b.wav", file, size + sizeof comment - 1);
    SF_INFO info = {.samplerate = 8000, .channels = 1, .format = SF_FORMAT_FLAC | SF_FORMAT_PCM_16};
    SNDFILE *flac = sf_open("c.flac", SFM_WRITE, &info);
    assert_int_equal(sf_write_short(flac, (short[]){0, -4096, 16384}, 3), 3);
    sf_close(flac);
    kn_dataset *dataset = kn_dataset_wav_folder(".", 3, &options);
    assert_field(dataset, "audio", 0, 0.125, 0.25, 0, 0.125, 0.25, 0, -0.125, 0.5);
    kn_dataset_free(dataset);
    free(whole);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(one_image_is_what_its_folder_gives),
        cmocka_unit_test(images_decode_as_in_pillow),
        cmocka_unit_test(other_formats_are_read_upright_and_on_white),
        SCRATCH_TEST(files_of_unreadable_formats_are_not_skipped),
        SCRATCH_TEST(an_image_that_is_cut_short_is_refused),
        SCRATCH_TEST(an_unfinished_wav_is_not_silence),
        cmocka_unit_test(workers_decode_side_by_side),
        SCRATCH_TEST(subfolders_are_the_classes),
        SCRATCH_TEST(a_bad_image_is_named_when_it_is_read),
        cmocka_unit_test(sounds_are_mixed_cut_and_padded),
        SCRATCH_TEST(a_bad_sound_is_named_when_it_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
