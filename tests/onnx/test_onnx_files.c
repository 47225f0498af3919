/* Files that are damaged, lie or point elsewhere, and the memory that loading takes. */
#include "base/memory.h"
#include "onnx/fixture.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MEGABYTE (1L << 20)

static char folder[] = KILN_BUILD_DIR "/onnx-files-XXXXXX";

static kn_status try_to_load(const char *path) {
    kn_module *model = kn_onnx_load(KN_ROOT, "model", path, NULL);
    const kn_status status = kn_module_status(model);
    for (const char *at = kn_error_message(); status != KN_OK && *at; at++)
        assert_true((unsigned char)*at >= ' ');
    kn_module_free(model);
    return status;
}

static size_t read_file(const char *path, char *bytes, size_t capacity) {
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    const size_t size = fread(bytes, 1, capacity, file);
    fclose(file);
    assert_true(size < capacity);
    return size;
}

static void write_file(const char *path, const char *bytes, size_t size) {
    remove(path);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    fclose(file);
}

static void refuses_each_in_one_line(void **state) {
    (void)state;
    static const struct {
        const char *name;
        kn_status status;
        const char *words;
    } files[] = {
        {"huge_shape", KN_ERROR_FORMAT, "takes 4398046511104 bytes, and it holds 8"},
        {"huge_typed", KN_ERROR_FORMAT, "and it holds 8"},
        {"overflowing_shape", KN_ERROR_FORMAT, "is not a shape"},
        {"negative_size", KN_ERROR_FORMAT, "[-2] is not a shape"},
        {"control_name", KN_ERROR_FORMAT, "[31m"},
        {"float8_weight", KN_ERROR_UNSUPPORTED, "float8e5m2"},
        {"external_above", KN_ERROR_FORMAT, "outside the model's folder"},
        {"external_absolute", KN_ERROR_FORMAT, "outside the model's folder"},
        {"external_missing", KN_ERROR_IO, "missing.bin"},
        {"external_short", KN_ERROR_FORMAT, "cut short"},
        {"external_huge", KN_ERROR_FORMAT, "cut short"},
        {"external_length", KN_ERROR_FORMAT, "not the 8 bytes"},
        {"external_shared", KN_ERROR_FORMAT, "many times over"},
        {"deep", KN_ERROR_FORMAT, "nest more than"},
        {"doubling", KN_ERROR_FORMAT, "far beyond the size of the file"},
        {"recursive", KN_ERROR_FORMAT, "nest more than"},
        {"cycle", KN_ERROR_FORMAT, "\"y\" is used before"},
        {"twice", KN_ERROR_FORMAT, "two values are named \"y\""},
        {"unsupported", KN_ERROR_UNSUPPORTED,
         "operators: own.First, StringConcat, own.Inner, Evil"},
        {"future", KN_ERROR_UNSUPPORTED, "opset 99"},
        {"ancient", KN_ERROR_UNSUPPORTED, "Add (opset 6)"},
        {"string_input", KN_ERROR_UNSUPPORTED, "input \"x\" has the unsupported type string"},
        {"no_such_file", KN_ERROR_IO, "no_such_file.onnx"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(files); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, REFUSED "%s.onnx", files[i].name);
        assert_fails(try_to_load(path), files[i].status, files[i].words);
    }
    assert_fails(try_to_load(REFUSED), KN_ERROR_IO, "not a regular file");
    assert_fails(try_to_load(MODELS "linear.safetensors"), KN_ERROR_FORMAT, "not an ONNX model");
}

static void assert_adds_three_and_four(const char *path) {
    kn_module *model = kn_onnx_load(KN_ROOT, "model", path, NULL);
    assert_holds(kn_forward(model, VECTOR(10, 20)), 0, 13, 24);
    kn_module_free(model);
}

static void links_do_not_lead_external_data_out(void **state) {
    (void)state;
    char bytes[1024];
    assert_adds_three_and_four(REFUSED "external.onnx");
    write_file("model.onnx", bytes, read_file(REFUSED "external.onnx", bytes, sizeof bytes));
    assert_int_equal(symlink(REFUSED "data.bin", "data.bin"), 0);
    assert_fails(try_to_load("model.onnx"), KN_ERROR_FORMAT, "outside the model's folder");
    /* As in a download cache, where both are links into one folder. */
    assert_int_equal(symlink(REFUSED "external.onnx", "link.onnx"), 0);
    assert_adds_three_and_four("link.onnx");
    remove("link.onnx");
    remove("data.bin");
}

static void a_file_cut_anywhere_is_refused(void **state) {
    (void)state;
    char bytes[4096];
    /* Its last field imports a domain that it does not use. */
    const size_t size = read_file(MODELS "counted_loop.onnx", bytes, sizeof bytes),
                 whole = size - 9;
    for (size_t kept = 0; kept < size; kept++) {
        write_file("model.onnx", bytes, kept);
        assert_int_equal(try_to_load("model.onnx"), kept == whole ? KN_OK : KN_ERROR_FORMAT);
    }
}

static void a_changed_byte_never_crashes(void **state) {
    (void)state;
    const char *paths[] = {MODELS "host_arithmetic.onnx", MODELS "functions.onnx",
                           MODELS "scan.onnx"};
    int ran = 0;
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        char bytes[4096];
        const size_t size = read_file(paths[i], bytes, sizeof bytes);
        kn_weights *answers = answers_for(paths[i]);
        for (size_t place = 0; place < size; place++) {
            const char flipped = (char)(1 << place % 7);
            bytes[place] = (char)(bytes[place] ^ flipped);
            write_file("model.onnx", bytes, size);
            bytes[place] = (char)(bytes[place] ^ flipped);
            const kn_scope scope = kn_scope_open();
            kn_module *model = kn_onnx_load(KN_ROOT, "model", "model.onnx", NULL);
            kn_named_tensor outputs[MAX_PORTS];
            ran += run_on(model, answers, outputs) == KN_OK;
            kn_scope_close(scope);
            kn_module_free(model);
        }
        kn_weights_free(answers);
    }
    assert_true(ran > 100);
}

/* A field of /proc/self/status, in bytes. */
static long memory_use(const char *field) {
    char text[4096] = {0};
    read_file("/proc/self/status", text, sizeof text);
    const char *line = strstr(text, field);
    return line ? 1024 * strtol(line + strlen(field), NULL, 10) : -1;
}

static void put_length(FILE *file, int tag, long length) {
    fputc(tag, file);
    for (int i = 0; i < 4; i++) fputc((int)(length >> (7 * i) & 0x7F) | (i < 3 ? 0x80 : 0), file);
}

/* The worst case: one tensor is the whole file, and is not aligned in it. */
static void loading_peaks_near_the_size_of_the_file(void **state) {
    (void)state;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip();
#endif
    FILE *reset = fopen("/proc/self/clear_refs", "w");
    const bool resets_peak = reset && fputs("5", reset) >= 0;
    if (reset) fclose(reset);
    if (!resets_peak || memory_use("VmHWM:") - memory_use("VmRSS:") > MEGABYTE) skip();

    const long size = 48 * MEGABYTE;
    const char opset[] = "\x42\x02\x10\x14", output[] = "\x62\x03\x0a\x01w",
               tensor[] = "\x42\x01w\x10\x01\x08\x80\x80\x80\x06";
    FILE *file = fopen("model.onnx", "wb");
    assert_non_null(file);
    fputs(opset, file);
    put_length(file, 0x3a, (long)(strlen(output) + strlen(tensor)) + 10 + size);
    fputs(output, file);
    put_length(file, 0x2a, (long)strlen(tensor) + 5 + size);
    fputs(tensor, file);
    put_length(file, 0x4a, size);
    fseek(file, size - 1, SEEK_CUR);
    fputc(0, file);
    fclose(file);

    const long before = memory_use("VmRSS:");
    kn_module *model = kn_onnx_load(KN_ROOT, "model", "model.onnx", NULL);
    assert_int_equal(kn_module_parameter_count(model), size / 4);
    assert_in_range(memory_use("VmHWM:") - before, size / 2, size + size / 5);
    kn_module_free(model);
}

enum { COPIED_BYTES = 1 << 20 };

/* A model whose output is a tensor of f32 whose bytes all equal `byte`: as raw data in the field
 * 0x4a, or as packed numbers in 0x22. */
static void write_model(int field, int byte) {
    const char opset[] = "\x42\x02\x10\x14", output[] = "\x62\x03\x0a\x01w",
               tensor[] = "\x42\x01w\x10\x01\x08\x80\x80\x10";
    FILE *file = fopen("model.onnx", "wb");
    if (!file) return;
    fputs(opset, file);
    put_length(file, 0x3a, (long)(strlen(output) + strlen(tensor)) + 10 + COPIED_BYTES);
    fputs(output, file);
    put_length(file, 0x2a, (long)strlen(tensor) + 5 + COPIED_BYTES);
    fputs(tensor, file);
    put_length(file, field, COPIED_BYTES);
    static char bytes[COPIED_BYTES];
    fwrite(memset(bytes, byte, sizeof bytes), 1, sizeof bytes, file);
    fclose(file);
}

static void *copy_by_turns(void *is_done) {
    for (int i = 0; i < 200; i++) write_model(i % 2 ? 0x22 : 0x4a, 0x40 + i % 2);
    atomic_store((atomic_bool *)is_done, true);
    return NULL;
}

/* The one number that the model holds; 0 if it does not load. */
static double loaded_number(void) {
    kn_module *model = kn_onnx_load(KN_ROOT, "model", "model.onnx", NULL);
    if (!model) return 0;
    const kn_scope scope = kn_scope_open();
    const kn_tensor w = kn_module_variable(model, "w");
    double lowest, highest;
    assert_ok(kn_read_f64(kn_min_all(w), &lowest, 1));
    assert_ok(kn_read_f64(kn_max_all(w), &highest, 1));
    assert_true(lowest > 0 && lowest == highest);
    kn_scope_close(scope);
    kn_module_free(model);
    return lowest;
}

static void a_model_that_is_overwritten_loads_whole_or_not_at_all(void **state) {
    (void)state;
    atomic_bool is_done = false;
    pthread_t thread;
    write_model(0x4a, 0x40);
    assert_int_equal(pthread_create(&thread, NULL, copy_by_turns, &is_done), 0);
    while (!atomic_load(&is_done)) loaded_number();
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_close(loaded_number(), 0x1.828282p3, 0);
}

int main(void) {
    if (!mkdtemp(folder) || chdir(folder) != 0) return EXIT_FAILURE;
    const struct CMUnitTest tests[] = {
        scoped_test(loading_peaks_near_the_size_of_the_file),
        scoped_test(refuses_each_in_one_line),
        scoped_test(links_do_not_lead_external_data_out),
        scoped_test(a_file_cut_anywhere_is_refused),
        scoped_test(a_changed_byte_never_crashes),
        scoped_test(a_model_that_is_overwritten_loads_whole_or_not_at_all),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    remove("model.onnx");
    rmdir(folder);
    return failures;
}
