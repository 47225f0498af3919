/* Files of PyTorch and NumPy, shards, and files that are damaged or made to do harm. */
#include "base/memory.h"
#include "weights/scratch.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static kn_weights *opened(const char *path, const kn_load_options *options) {
    kn_weights *weights = kn_weights_load(path, options);
    if (!weights) fail_msg("%s", kn_error_message());
    return weights;
}

static void write_text(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

static void imported_weights_keep_their_strides(void **state) {
    (void)state;
    const char *paths[] = {FOREIGN("views.pt"), FOREIGN("views_legacy.pt"),
                           FOREIGN("views_protocol_4.pt"), FOREIGN("views_deflated.pt")};
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        kn_weights *weights = opened(paths[i], NULL);
        assert_int_equal(kn_weights_count(weights), 10);
        assert_true(kn_shape_equal(kn_weights_info(weights, 0).shape, KN_SHAPE(2, 3)));
        assert_values(kn_weights_find(weights, "model.strided"), 0, 2, 4, 1, 3, 5);
        assert_values(kn_weights_find(weights, "model.offset"), 3, 4);
        assert_values(kn_weights_find(weights, "model.stepped"), 1, 3, 5);
        assert_values(kn_weights_find(weights, "model.expanded"), 4, 4, 4, 4);
        assert_values(kn_weights_find(weights, "model.permuted"), 1, 9, 13, 21, 2, 10, 14, 22);
        assert_values(kn_weights_find(weights, "model.parameter"), 7);
        assert_values(kn_weights_find(weights, "model.tagged"), 8);
        assert_int_equal(kn_tensor_count(kn_weights_find(weights, "model.empty")), 0);
        assert_values(kn_weights_find(weights, "state.0.moments.1"), 5);
        assert_string_equal(kn_weights_metadata(weights, "epoch"), "-7");
        assert_string_equal(kn_weights_metadata(weights, "loss"), "0.25");
        assert_string_equal(kn_weights_metadata(weights, "run"), "a");
        assert_string_equal(kn_weights_metadata_key(weights, 2), "run");
        assert_string_equal(kn_weights_metadata_key(weights, 1), "loss");
        assert_null(kn_weights_metadata_key(weights, 3));
        kn_weights_free(weights);
    }
}

static void assert_every_type(const char *path, bool has_bf16) {
    kn_weights *weights = opened(path, NULL);
    for (int dtype = KN_I8; dtype <= KN_F64; dtype++) {
        const kn_tensor tensor = kn_weights_find(weights, kn_dtype_name((kn_dtype)dtype));
        const double low = dtype >= KN_U8 && dtype <= KN_U64 ? 0 : -2;
        assert_int_equal(kn_tensor_dtype(tensor), dtype == KN_BF16 && !has_bf16 ? KN_F32 : dtype);
        assert_values(tensor, low, low + 1, low + 2, low + 3, low + 4, low + 5);
    }
    assert_values(kn_weights_find(weights, "bool"), 0, 1, 1, 1, 1, 1);
    kn_weights_free(weights);
}

static void every_type_is_read_and_written(void **state) {
    (void)state;
    assert_every_type(FOREIGN("types.pt"), true);
    kn_weights *weights = opened(FIXTURE("types"), NULL);
    assert_ok(kn_weights_save(weights, "a.pt", NULL));
    assert_ok(kn_weights_save(weights, "a.npz", NULL));
    assert_fails(kn_weights_save(weights, "a.npy", NULL), KN_ERROR_ARGUMENT, "one tensor, not 15");
    assert_fails(kn_weights_save(weights, "b.pt", &(kn_save_options){.checksum = true}),
                 KN_ERROR_ARGUMENT, "only safetensors");
    kn_weights_free(weights);
    assert_int_equal(count_files(), 2);
    assert_int_equal(rename("a.pt", "a.safetensors"), 0);
    assert_every_type("a.safetensors", true);
    assert_every_type("a.npz", false);
}

static void either_byte_order_and_fortran_order(void **state) {
    (void)state;
    const char *paths[] = {FOREIGN("arrays.npz"), FOREIGN("arrays_deflated.npz")};
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        kn_weights *weights = opened(paths[i], NULL);
        for (size_t j = 0; j < 3; j++)
            assert_values(kn_weights_at(weights, j).tensor, 0, 1, 2, 3, 4, 5);
        assert_values(kn_weights_find(weights, "scalar"), 3);
        kn_weights_free(weights);
    }
    kn_weights *weights = opened(FOREIGN("fortran.npy"), NULL);
    assert_ok(kn_weights_save(weights, "a.npy", NULL));
    assert_values(kn_npy_load("a.npy", NULL), 0, 1, 2, 3, 4, 5);
    kn_weights_free(weights);
    weights = opened(FOREIGN("big_endian.pt"), NULL);
    assert_values(kn_weights_find(weights, "tensor"), 1, 2);
    kn_weights_free(weights);
}

static void damaged_files_are_refused(void **state) {
    (void)state;
    static const struct {
        const char *path;
        kn_status status;
        const char *words;
    } cases[] = {
        {DAMAGED("command.pt"), KN_ERROR_UNSUPPORTED, "posix.mkdir, which is refused"},
        {DAMAGED("module.pt"), KN_ERROR_UNSUPPORTED, "state_dict instead"},
        {DAMAGED("complex.pt"), KN_ERROR_UNSUPPORTED, "ComplexFloatStorage"},
        {DAMAGED("negated.pt"), KN_ERROR_UNSUPPORTED, "negated view"},
        {DAMAGED("deep.pt"), KN_ERROR_FORMAT, "32 levels deep"},
        {DAMAGED("cycle.pt"), KN_ERROR_FORMAT, "32 levels deep"},
        {DAMAGED("doubling.pt"), KN_ERROR_FORMAT, "more than 1048576 values"},
        {DAMAGED("long.pt"), KN_ERROR_FORMAT, "instructions"},
        {DAMAGED("memo.pt"), KN_ERROR_FORMAT, "damaged before byte 8"},
        {DAMAGED("offset.pt"), KN_ERROR_FORMAT, "\"w\": f32 [2] with strides [1] reaches outside"},
        {DAMAGED("stride.pt"), KN_ERROR_FORMAT, "reaches outside"},
        {DAMAGED("negative.pt"), KN_ERROR_FORMAT, "strides are not valid"},
        {DAMAGED("expanded.pt"), KN_ERROR_FORMAT, "unpack to 4398046511104"},
        {DAMAGED("twice.pt"), KN_ERROR_FORMAT, "\"a.b\" is taken"},
        {DAMAGED("storage.pt"), KN_ERROR_FORMAT, "storage is not in the file"},
        {DAMAGED("bomb.npz"), KN_ERROR_FORMAT, "claim to unpack"},
        {DAMAGED("longer.npz"), KN_ERROR_FORMAT, "\"plain.npy\" is damaged"},
        {DAMAGED("shorter.npz"), KN_ERROR_FORMAT, "\"plain.npy\" is damaged"},
        {DAMAGED("flipped.npz"), KN_ERROR_FORMAT, "CRC"},
        {DAMAGED("objects.npz"), KN_ERROR_FORMAT, "a\\x1b[2J\\x0a.npy: its NumPy type '|O'"},
        {DAMAGED("claim.npy"), KN_ERROR_FORMAT, "cut short"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++)
        assert_fails(open_status(cases[i].path, NULL), cases[i].status, cases[i].words);
    assert_fails(open_status(FOREIGN("views.pt"), &(kn_load_options){.max_bytes = 100}),
                 KN_ERROR_FORMAT, "the limit is 100");
    assert_fails(open_status(FOREIGN("views.pt"), &(kn_load_options){.require_checksum = true}),
                 KN_ERROR_FORMAT, "no checksum");

    const kn_load_options lenient = {.skip_unknown_objects = true};
    assert_ok(open_status(DAMAGED("command.pt"), &lenient));
    assert_int_equal(count_files(), 0);
    assert_fails(open_status(FOREIGN("namespace.pt"), NULL), KN_ERROR_UNSUPPORTED, "Namespace");
    kn_weights *weights = opened(FOREIGN("namespace.pt"), &lenient);
    assert_values(kn_weights_find(weights, "w"), 1);
    kn_weights_free(weights);
}

static void a_file_cut_anywhere_is_refused(void **state) {
    (void)state;
    const char *paths[] = {FOREIGN("views.pt"), FOREIGN("views_legacy.pt"), FOREIGN("arrays.npz"),
                           FOREIGN("fortran.npy")};
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        const small_file whole = read_small_file(paths[i]);
        write_bytes("cut", whole.bytes, whole.size);
        for (size_t size = whole.size; size-- > 0;) {
            assert_int_equal(truncate("cut", (off_t)size), 0);
            assert_fails(open_status("cut", NULL), KN_ERROR_FORMAT, "");
        }
    }
}

static void copy(const char *from, const char *to) {
    const small_file file = read_small_file(from);
    write_bytes(to, file.bytes, file.size);
}

static void shards_come_from_their_folder_alone(void **state) {
    (void)state;
    const char *index = "pytorch_model.bin.index.json";
    copy(FIXTURE("one_tensor"), "1");
    copy(FOREIGN("views_legacy.pt"), "2");
    write_text(index, "{\"weight_map\": {\"w\": \"1\", \"model.offset\": \"2\"}}");
    kn_weights *weights = opened(".", NULL);
    assert_values(kn_weights_find(weights, "w"), 1.5, -2, 3);
    assert_values(kn_weights_find(weights, "model.offset"), 3, 4);
    kn_weights_free(weights);

    copy("1", "same");
    assert_int_equal(symlink(FIXTURE("one_tensor"), "link"), 0);
    static const struct {
        const char *map;
        kn_status status;
        const char *words;
    } cases[] = {
        {"{\"w\": \"../1\"}", KN_ERROR_FORMAT, "outside its folder"},
        {"{\"w\": \"/1\"}", KN_ERROR_FORMAT, "outside its folder"},
        {"{\"w\": \"link\"}", KN_ERROR_FORMAT, "link that leads outside"},
        {"{\"w\": \"3\"}", KN_ERROR_IO, "shard \"3\": No such file"},
        {"{\"w\": \"2\"}", KN_ERROR_FORMAT, "lacks \"w\""},
        {"{\"w\": \"1\", \"v\": \"same\"}", KN_ERROR_FORMAT, "\"w\" is taken"},
        {"{\"w\": \"pytorch_model.bin.index.json\"}", KN_ERROR_FORMAT, "an index itself"},
        {"7", KN_ERROR_FORMAT, "no index"},
        {"[", KN_ERROR_FORMAT, "damaged"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        char text[128];
        snprintf(text, sizeof text, "{\"weight_map\": %s}", cases[i].map);
        write_text(index, text);
        assert_fails(open_status(index, NULL), cases[i].status, cases[i].words);
    }
}

static void a_file_that_is_overwritten_is_not_touched(void **state) {
    (void)state;
    copy(FIXTURE("one_tensor"), "a");
    kn_weights *weights = opened("a", NULL);
    assert_ok(kn_weights_save(weights, "a", NULL));
    assert_values(kn_weights_find(weights, "w"), 1.5, -2, 3);
    kn_weights_free(weights);
    weights = opened("a", NULL);
    assert_int_equal(truncate("a", 0), 0);
    assert_fails(kn_weights_save(weights, "b", NULL), KN_ERROR_IO, "overwritten");
    assert_fails(kn_tensor_status(kn_weights_find(weights, "w")), KN_ERROR_IO, "overwritten");
    kn_weights_free(weights);
}

static void running_out_of_memory_is_reported(void **state) {
    (void)state;
    const char *paths[] = {FOREIGN("views_deflated.pt"), FOREIGN("views_legacy.pt"),
                           FOREIGN("arrays.npz")};
    const char *targets[] = {"a.npz", "a.c", "a.pt"};
    const kn_load_options options = {.rules = &(kn_weight_rule){.rename = "x.*", .dtype = KN_BF16},
                                     .rule_count = 1};
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        kn_status status = KN_ERROR_MEMORY;
        for (int allowed = 0; status != KN_OK; allowed++) {
            assert_fails(status, KN_ERROR_MEMORY, "");
            assert_int_equal(count_files(), i);
            kn_fail_allocation_after(allowed);
            kn_weights *weights = kn_weights_load(paths[i], &options);
            status = kn_weights_save(weights, targets[i], NULL);
            kn_fail_allocation_after(-1);
            kn_weights_free(weights);
        }
    }
}

static void names_are_escaped(void **state) {
    (void)state;
    char text[64];
    kn_escape_name("Zo\xc3\xab\t\x7f\xc2\x9b\xe2\x80\xa8\xff\xc0\x8a", text, sizeof text);
    assert_string_equal(text, "Zo\xc3\xab\\x09\\x7f\\xc2\\x9b\\xe2\\x80\\xa8\\xff\\xc0\\x8a");
    assert_int_equal(kn_escape_name("a\nb", text, 4), 6);
    assert_string_equal(text, "a");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(imported_weights_keep_their_strides),
        scratch_test(every_type_is_read_and_written),
        scratch_test(either_byte_order_and_fortran_order),
        scratch_test(damaged_files_are_refused),
        scratch_test(a_file_cut_anywhere_is_refused),
        scratch_test(shards_come_from_their_folder_alone),
        scratch_test(a_file_that_is_overwritten_is_not_touched),
        scratch_test(running_out_of_memory_is_reported),
        scratch_test(names_are_escaped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
