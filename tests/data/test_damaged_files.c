/* Every reader, on its files with a few bytes changed or the end cut off: it reads every item, or
 * refuses in one line that names the file. */
#include "data_support.h"

#include <stdlib.h>
#include <string.h>

#define ROUNDS 400

typedef kn_dataset *(*opener)(const char *path);

static kn_dataset *open_idx(const char *path) {
    return kn_dataset_idx(path, "x");
}

static kn_dataset *open_npy(const char *path) {
    return kn_dataset_npy(path, "x");
}

static kn_dataset *open_csv(const char *path) {
    return kn_dataset_csv(path, &(kn_csv_options){.table.label = "k"});
}

static kn_dataset *open_json_lines(const char *path) {
    return kn_dataset_json_lines(path, &(kn_table_options){.label = "k"});
}

static kn_dataset *open_image(const char *path) {
    return kn_dataset_image_folder(
        path, &(kn_image_folder_options){.folder.unlabeled = true, .height = 3, .width = 4});
}

static kn_dataset *open_sound(const char *path) {
    return kn_dataset_wav_folder(path, 4, &(kn_wav_folder_options){.folder.unlabeled = true});
}

/* Damages the file at `path`, which is whole at first. */
static void damage(const char *path, opener open_file) {
    static const char telling[] = "\0\1\xff\x7f\n\",;.-09e[]{}() ";
    kn_dataset_free(MADE(kn_dataset_cache(open_file(path))));
    size_t size;
    char *whole = read_bytes(path, &size), *copy = malloc(size);
    int refusals = 0;
    srand(1);
    for (int round = 0; round < ROUNDS; round++) {
        memcpy(copy, whole, size);
        for (int change = 0; change < round % 4; change++) {
            const char byte =
                rand() % 2 ? (char)rand() : telling[(size_t)rand() % (sizeof telling - 1)];
            copy[(size_t)rand() % size] = byte;
        }
        write_bytes(path, copy, round % 4 ? size : (size_t)rand() % size);
        kn_dataset *dataset = kn_dataset_cache(open_file(path));
        refusals += !dataset;
        if (!dataset) assert_refused(dataset, KN_ERROR_FORMAT, path);
        kn_dataset_free(dataset);
    }
    assert_in_range(refusals, ROUNDS / 10, ROUNDS);
    free(whole);
    free(copy);
}

static void arrays(void **state) {
    (void)state;
    damage(write_bytes("a.idx", BYTES("\0\0\x0b\2\0\0\0\2\0\0\0\1wxyz")), open_idx);
    damage(copy_file(FIXTURE("npy/big_endian_columns.npy"), "a.npy"), open_npy);
}

static void tables(void **state) {
    (void)state;
    damage(write_text("a.csv", "Title\n\nx;\"y\";k\n1,5;-2e3;a\n1.234,5;\" 4\";\"b\"\"\n\"\n"),
           open_csv);
    damage(write_text("a.jsonl", "{\"x\":[1,[2]],\"k\":\"a\"}\n{\"x\":[3,4.5],\"k\":1}\n"),
           open_json_lines);
}

static void images_and_sounds(void **state) {
    (void)state;
    damage(copy_file(FIXTURE("images/png/clear_palette.png"), "a.png"), open_image);
    damage(copy_file(FIXTURE("images/jpeg/turn_6.jpg"), "a.jpg"), open_image);
    damage(copy_file(FIXTURE("other_images/all/rgb.tif"), "a.tif"), open_image);
    damage(copy_file(FIXTURE("other_images/all/palette.bmp"), "a.bmp"), open_image);
    damage(copy_file(FIXTURE("other_images/all/grey.pgm"), "a.pgm"), open_image);
    damage(copy_file(FIXTURE("other_images/all/clear.gif"), "a.gif"), open_image);
    damage(copy_file(FIXTURE("other_images/all/turn_6.webp"), "a.webp"), open_image);
    damage(copy_file(FIXTURE("sounds/short/stereo.wav"), "a.wav"), open_sound);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCRATCH_TEST(arrays), SCRATCH_TEST(tables),
                                       SCRATCH_TEST(images_and_sounds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
