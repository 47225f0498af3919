/* The file format: against Python's safetensors, and on damaged and hostile files. */
#include "base/memory.h"
#include "weights/scratch.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void write_raw(const char *header, size_t data_bytes) {
    const uint64_t length = strlen(header);
    char *bytes = kn_alloc(sizeof length + length + data_bytes + 1, 1);
    assert_non_null(bytes);
    memcpy(bytes, &length, sizeof length);
    memcpy(bytes + sizeof length, header, length + 1);
    memset(bytes + sizeof length + length, 2, data_bytes);
    write_bytes("raw", bytes, sizeof length + length + data_bytes);
    kn_free(bytes);
}

static void check_every_type(const kn_weights *weights) {
    assert_int_equal(kn_weights_count(weights), 15);
    for (kn_dtype dtype = KN_BOOL; dtype <= KN_F64; dtype++) {
        const kn_tensor x = kn_weights_find(weights, kn_dtype_name(dtype));
        assert_int_equal(kn_tensor_dtype(x), dtype);
        assert_true(kn_shape_equal(kn_tensor_shape(x), KN_SHAPE(2, 3)));
        if (dtype == KN_BOOL) {
            assert_values(x, 0, 1, 1, 1, 1, 1);
        } else if (dtype >= KN_U8 && dtype <= KN_U64) {
            assert_values(x, 0, 1, 2, 3, 4, 5);
        } else {
            assert_values(x, -2, -1, 0, 1, 2, 3);
        }
    }
    int64_t scalar = 0;
    assert_int_equal(kn_tensor_rank(kn_weights_find(weights, "scalar")), 0);
    assert_ok(kn_read_i64(kn_weights_find(weights, "scalar"), &scalar, 1));
    assert_int_equal(scalar, (INT64_C(1) << 62) + 1);
    assert_true(kn_shape_equal(kn_tensor_shape(kn_weights_find(weights, "empty")), KN_SHAPE(0, 4)));
    assert_string_equal(kn_weights_metadata(weights, "author"), "Zoë \"Z\"\n");
    assert_non_null(kn_weights_metadata_key(weights, 1));
    assert_null(kn_weights_metadata_key(weights, 2));
}

static void every_type_loads_and_saves(void **state) {
    (void)state;
    kn_weights *weights = kn_weights_load(FIXTURE("types"), NULL);
    check_every_type(weights);
    assert_ok(kn_weights_save(weights, "copy", &(kn_save_options){.checksum = true}));
    kn_weights_free(weights);
    weights = kn_weights_load("copy", &(kn_load_options){.require_checksum = true});
    check_every_type(weights);
    kn_weights_free(weights);
}

static void a_save_has_the_bytes_that_python_writes(void **state) {
    (void)state;
    const kn_tensor column = kn_from_f32((float[]){1.5F, -2, 3}, KN_SHAPE(3, 1), NULL);
    kn_weights *weights = kn_weights_new();
    assert_ok(kn_weights_add(weights, &(kn_named_tensor){"w", kn_transpose(column, 0, 1)}, 1));
    assert_ok(kn_weights_set_metadata(weights, "epoch", "6"));
    assert_ok(kn_weights_set_metadata(weights, "epoch", "7"));
    assert_ok(kn_weights_save(weights, "a", &(kn_save_options){.no_checksum = true}));
    kn_weights_free(weights);
    const small_file ours = read_small_file("a"), theirs = read_small_file(FIXTURE("one_tensor"));
    assert_int_equal(ours.size, theirs.size);
    assert_memory_equal(ours.bytes, theirs.bytes, theirs.size);
}

static void wide_types_come_first_and_views_are_row_major(void **state) {
    (void)state;
    const kn_tensor counts = kn_reshape(kn_arange(0, 6, 1, NULL), KN_SHAPE(2, 3));
    const kn_named_tensor tensors[] = {{"narrow", kn_cast(counts, KN_U8)},
                                       {"wide", kn_transpose(counts, 0, 1)}};
    kn_weights *weights = kn_weights_new();
    assert_ok(kn_weights_add(weights, tensors, 2));
    assert_ok(kn_weights_save(weights, "a", NULL));
    kn_weights_free(weights);
    weights = kn_weights_load("a", NULL);
    assert_string_equal(kn_weights_at(weights, 0).name, "wide");
    assert_values(kn_weights_at(weights, 0).tensor, 0, 3, 1, 4, 2, 5);
    assert_null(kn_weights_at(weights, 2).name);
    kn_weights_free(weights);
}

static void an_empty_set_is_a_valid_file(void **state) {
    (void)state;
    kn_weights *weights = kn_weights_new();
    assert_ok(kn_weights_save(weights, "a", NULL));
    kn_weights_free(weights);
    assert_ok(open_status("a", NULL));
}

static void bad_additions_change_nothing(void **state) {
    (void)state;
    const kn_tensor x = kn_ones(KN_SHAPE(2), NULL);
    const kn_tensor failed = kn_add(x, kn_ones(KN_SHAPE(3), NULL));
    kn_weights *weights = kn_weights_new();
    assert_fails(kn_weights_add(weights, (kn_named_tensor[]){{"a", x}, {"a", x}}, 2),
                 KN_ERROR_ARGUMENT, "\"a\" is taken");
    assert_fails(kn_weights_add(weights, (kn_named_tensor[]){{"a", x}, {"b", failed}}, 2),
                 KN_ERROR_SHAPE, "\"b\"");
    assert_fails(kn_weights_add(weights, &(kn_named_tensor){"__metadata__", x}, 1),
                 KN_ERROR_ARGUMENT, "is taken");
    assert_fails(kn_weights_add(weights, &(kn_named_tensor){"\xff", x}, 1), KN_ERROR_ARGUMENT,
                 "not UTF-8");
    assert_fails(kn_weights_add(weights, &(kn_named_tensor){NULL, x}, 1), KN_ERROR_ARGUMENT,
                 "NULL");
    assert_fails(kn_weights_add(weights, &(kn_named_tensor){.name = "a"}, 1), KN_ERROR_HANDLE, "");
    assert_fails(kn_weights_set_metadata(weights, "kiln.checksum", ""), KN_ERROR_ARGUMENT,
                 "reserved");
    assert_int_equal(kn_weights_count(weights), 0);
    assert_true(kn_is_absent(kn_weights_find(weights, "a")));
    assert_ok(kn_weights_add(weights, &(kn_named_tensor){"a", x}, 1));
    kn_weights_free(weights);
}

static void a_failed_load_carries_its_cause(void **state) {
    (void)state;
    assert_fails(kn_weights_save(kn_weights_load("gone", NULL), "a", NULL), KN_ERROR_IO,
                 "cannot load gone: No such file");
    assert_int_equal(count_files(), 0);
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_fails(open_status("pipe", NULL), KN_ERROR_IO, "not a regular file");
    assert_fails(open_status(".", NULL), KN_ERROR_IO, "no weights");
    assert_fails(open_status(NULL, NULL), KN_ERROR_ARGUMENT, "without a path");
}

static void a_file_cut_anywhere_is_refused(void **state) {
    (void)state;
    const small_file whole = read_small_file(FIXTURE("network"));
    write_bytes("cut", whole.bytes, whole.size);
    for (size_t size = whole.size; size-- > 0;) {
        assert_int_equal(truncate("cut", (off_t)size), 0);
        assert_fails(open_status("cut", NULL), KN_ERROR_FORMAT, "cut short");
    }
}

static void the_checksum_catches_every_flipped_bit(void **state) {
    (void)state;
    const kn_load_options strict = {.require_checksum = true};
    assert_fails(open_status(FIXTURE("one_tensor"), &strict), KN_ERROR_FORMAT, "no checksum");
    assert_ok(open_status(FIXTURE("checksummed"), &strict));
    small_file file = read_small_file(FIXTURE("checksummed"));
    for (size_t bit = 0; bit < 8 * file.size; bit++) {
        file.bytes[bit / 8] ^= (char)(1 << bit % 8);
        write_bytes("flipped", file.bytes, file.size);
        file.bytes[bit / 8] ^= (char)(1 << bit % 8);
        assert_int_not_equal(open_status("flipped", &strict), KN_OK);
        if (bit == 8 * file.size - 1) {
            assert_fails(open_status("flipped", NULL), KN_ERROR_FORMAT, "not match its checksum");
        }
        assert_int_equal(unlink("flipped"), 0);
    }
}

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

static void hostile_headers_are_refused(void **state) {
    (void)state;
    static const struct {
        const char *header;
        size_t data_bytes;
        const char *words;
    } cases[] = {
        {"", 0, "damaged"},
        {"[]", 0, "not a JSON object"},
        {"{\"a\\nb\":1}", 0, "\"a\\x0ab\" has no valid \"dtype\""},
        {"{\"__metadata__\":[]}", 0, "not an object"},
        {"{\"__metadata__\":{\"epoch\":7}}", 0, "\"epoch\" is not a string"},
        {"{" ENTRY("a", "F32", "[-1,-1]", "[0,4]") "}", 4, "\"shape\""},
        {"{" ENTRY("a", "F32", "[1.0]", "[0,4]") "}", 4, "\"shape\""},
        {"{" ENTRY("a", "F32", "[4294967296,4294967296]", "[0,0]") "}", 0, "\"shape\""},
        {"{" ENTRY("a", "F32", "[18446744073709551617]", "[0,4]") "}", 4, "damaged"},
        {"{" ENTRY("a", "F32", "[1099511627776]", "[0,4398046511104]") "}", 4, "cut short"},
        {"{" ENTRY("a", "F32", "[2]", "[0,4]") "}", 4, "has 4 bytes, but f32 [2] takes 8"},
        {"{" ENTRY("a", "F32", "[1]", "[-4,0]") "}", 4, "\"data_offsets\""},
        {"{" ENTRY("a", "F32", "[1]", "[4,0]") "}", 4, "\"data_offsets\""},
        {"{" ENTRY("a", "F32", "[1]", "[0,4,8]") "}", 4, "\"data_offsets\""},
        {"{" ENTRY("a", "F32", "[1]", "[4,8]") "}", 8, "gap"},
        {"{" ENTRY("a", "F32", "[1]", "[0,4]") "}", 5, "too long"},
        {"{" ENTRY("a", "U8", "[4]", "[0,4]") "," ENTRY("b", "U8", "[4]", "[0,4]") "}", 4,
         "\"b\" overlaps"},
        {"{" ENTRY("a", "U8", "[4]", "[0,4]") "," ENTRY("a", "U8", "[4]", "[0,4]") "}", 4,
         "duplicate"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        write_raw(cases[i].header, cases[i].data_bytes);
        assert_fails(open_status("raw", NULL), KN_ERROR_FORMAT, cases[i].words);
    }
    write_raw("{" ENTRY("a", "F4", "[2]", "[0,1]") "}", 1);
    assert_fails(open_status("raw", NULL), KN_ERROR_UNSUPPORTED, "F4");
    write_raw("{" ENTRY("a", "U8", "[1,1,1,1,1,1,1,1,1]", "[0,1]") "}", 1);
    assert_fails(open_status("raw", NULL), KN_ERROR_UNSUPPORTED, "9 axes");
    write_bytes("raw", "\xff\xff\xff\xff\xff\xff\xff\xff{}", 10);
    assert_fails(open_status("raw", NULL), KN_ERROR_FORMAT,
                 "not a safetensors, PyTorch or NumPy file");
    write_bytes("raw", "PK\x03\x04\x00\x00\x08\x08", 8);
    assert_fails(open_status("raw", NULL), KN_ERROR_FORMAT, "zip archive");
}

static void vast_and_deep_headers_are_refused(void **state) {
    (void)state;
    const size_t length = 3 << 20;
    char *header = kn_alloc(length + 1, 1);
    assert_non_null(header);
    write_raw(memset(header, '[', length), 0);
    assert_fails(open_status("raw", NULL), KN_ERROR_FORMAT, "more than");
    header[100000] = '\0';
    write_raw(header, 0);
    assert_fails(open_status("raw", NULL), KN_ERROR_FORMAT, "depth");
    kn_free(header);
}

static void any_nonzero_byte_is_true(void **state) {
    (void)state;
    write_raw("{" ENTRY("a", "BOOL", "[1]", "[0,1]") "}", 1);
    kn_weights *weights = kn_weights_load("raw", NULL);
    uint8_t byte = 0;
    assert_ok(kn_read(kn_weights_find(weights, "a"), KN_BOOL, &byte, 1));
    assert_int_equal(byte, 1);
    kn_weights_free(weights);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(every_type_loads_and_saves),
        scratch_test(a_save_has_the_bytes_that_python_writes),
        scratch_test(wide_types_come_first_and_views_are_row_major),
        scratch_test(an_empty_set_is_a_valid_file),
        scratch_test(bad_additions_change_nothing),
        scratch_test(a_failed_load_carries_its_cause),
        scratch_test(a_file_cut_anywhere_is_refused),
        scratch_test(the_checksum_catches_every_flipped_bit),
        scratch_test(hostile_headers_are_refused),
        scratch_test(vast_and_deep_headers_are_refused),
        scratch_test(any_nonzero_byte_is_true),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
