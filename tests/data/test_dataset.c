/* In-memory and callback data sets, and the ways to combine them. */
#include "data_support.h"

#include "base/memory.h"

static const kn_field scalar = {.name = "y", .dtype = KN_I64};

static kn_status square(void *user, int64_t index, kn_item_random *random, void *const *fields) {
    (void)user;
    (void)random;
    *(int64_t *)fields[0] = index * index;
    return index == 90 ? KN_ERROR_IO : KN_OK;
}

static kn_status with_half(void *user, const void *const *inputs, kn_item_random *random,
                           void *const *outputs) {
    (void)user;
    (void)random;
    float *pair = outputs[0];
    pair[0] = (float)*(const int64_t *)inputs[0];
    pair[1] = pair[0] / 2;
    return KN_OK;
}

static void count_call(void *user) {
    ++*(int *)user;
}

static void memory_is_copied(void **state) {
    (void)state;
    float values[] = {1, 2, 3, 4};
    char name[] = "pair", column[] = "left";
    const kn_field field = {name, KN_F32, KN_SHAPE(2), (const char *[]){column, "right"}, 2};
    kn_dataset *dataset = MADE(kn_dataset_from_memory(2, &field, 1, (const void *[]){values}));
    values[0] = name[0] = column[0] = 0;
    assert_field(dataset, "pair", 1, 2, 3, 4);
    assert_string_equal(kn_dataset_field(dataset, 0)->names[0], "left");
    assert_null(kn_dataset_field(dataset, 1));
    assert_fails(kn_dataset_read(dataset, 2, 0, (void *[]){values}), KN_ERROR_INDEX, "item 2");
    assert_fails(kn_dataset_read(dataset, 0, 0, NULL), KN_ERROR_ARGUMENT, "\"pair\" is NULL");
    kn_dataset_free(dataset);
}

static void bad_fields_are_named(void **state) {
    (void)state;
    const kn_field twice[] = {scalar, scalar};
    const kn_field untyped = {.name = "u"};
    const kn_field negative = {.name = "n", .dtype = KN_U8, .shape = KN_SHAPE(-1)};
    const kn_field deep = {.name = "d", .dtype = KN_U8, .shape = KN_SHAPE(1, 1, 1, 1, 1, 1, 1, 1)};
    assert_refused(kn_dataset_from_memory(0, twice, 2, NULL), KN_ERROR_ARGUMENT, "named \"y\"");
    assert_refused(kn_dataset_from_memory(0, &untyped, 1, NULL), KN_ERROR_TYPE, "\"u\"");
    assert_refused(kn_dataset_from_memory(0, &negative, 1, NULL), KN_ERROR_SHAPE, "\"n\"");
    assert_refused(kn_dataset_from_memory(0, &deep, 1, NULL), KN_ERROR_SHAPE, "a batch adds one");
    assert_refused(kn_dataset_from_memory(1, &scalar, 1, NULL), KN_ERROR_ARGUMENT, "is NULL");
    assert_refused(kn_dataset_from_memory(-1, &scalar, 1, NULL), KN_ERROR_ARGUMENT, "negative");
    assert_refused(kn_dataset_from_memory(INT64_MAX, &scalar, 1, NULL), KN_ERROR_MEMORY, "fit");
}

static void callbacks_and_maps(void **state) {
    (void)state;
    int frees = 0;
    const kn_item_callback_options counted = {.user = &frees, .free_user = count_call};
    const kn_field pair = {.name = "pair", .dtype = KN_F32, .shape = KN_SHAPE(2)};
    kn_dataset *dataset = kn_dataset_from_callback(3, &scalar, 1, square, &counted);
    dataset = MADE(kn_dataset_map(dataset, &pair, 1, with_half, &counted));
    assert_field(dataset, "pair", 0, 0, 1, 0.5, 4, 2);
    assert_int_equal(frees, 0);
    dataset = MADE(kn_dataset_cache(dataset));
    assert_int_equal(frees, 2);
    assert_field(dataset, "pair", 0, 0, 1, 0.5, 4, 2);
    kn_dataset_free(dataset);

    dataset = kn_dataset_from_callback(3, &scalar, 1, NULL, &counted);
    assert_refused(kn_dataset_map(dataset, NULL, 0, with_half, &counted), KN_ERROR_ARGUMENT,
                   "kn_dataset_from_callback: the function is NULL");
    assert_int_equal(frees, 4);
    assert_refused(kn_dataset_cache(kn_dataset_from_callback(100, &scalar, 1, square, NULL)),
                   KN_ERROR_IO, "item 90: a callback returned status 10");
}

static void subsets_slices_and_windows(void **state) {
    (void)state;
    kn_dataset *dataset = kn_dataset_slice(counting(0, 10), 2, 9);
    assert_field(dataset, "x", 2, 3, 4, 5, 6, 7, 8);
    dataset = kn_dataset_window(dataset, 3, 2);
    assert_field(dataset, "x", 2, 3, 4, 4, 5, 6, 6, 7, 8);
    dataset = kn_dataset_subset(dataset, (int64_t[]){2, 0, 2}, 3);
    assert_field(dataset, "x", 6, 7, 8, 2, 3, 4, 6, 7, 8);
    dataset = MADE(kn_dataset_window(dataset, 4, 1));
    assert_int_equal(kn_dataset_length(dataset), 0);
    assert_true(kn_shape_equal(kn_dataset_field(dataset, 0)->shape, KN_SHAPE(4, 3)));
    kn_dataset_free(dataset);
    assert_refused(kn_dataset_subset(counting(0, 3), (int64_t[]){3}, 1), KN_ERROR_INDEX, "item 3");
    assert_refused(kn_dataset_slice(counting(0, 3), 2, 4), KN_ERROR_INDEX, "2 to 4");
    assert_refused(kn_dataset_window(counting(0, 3), 2, 0), KN_ERROR_ARGUMENT, "stride 0");
}

static void a_split_divides_the_items(void **state) {
    (void)state;
    kn_dataset *parts[2];
    assert_ok(kn_dataset_split(counting(0, 5), 0.35, &parts[0], &parts[1],
                               &(kn_dataset_split_options){.in_order = true}));
    assert_field(parts[0], "x", 0, 1, 2);
    assert_field(parts[1], "x", 3, 4);
    kn_dataset_free(kn_dataset_concatenate(parts, 2));

    double held_sums[2] = {0};
    for (uint64_t seed = 0; seed < 2; seed++) {
        assert_ok(kn_dataset_split(counting(0, 1000), 0.2, &parts[0], &parts[1],
                                   &(kn_dataset_split_options){.seed = seed}));
        assert_int_equal(kn_dataset_length(parts[1]), 200);
        kn_dataset *whole = MADE(kn_dataset_concatenate(parts, 2));
        int seen[1000] = {0};
        for (int i = 0; i < 1000; i++) {
            double value;
            read_values(whole, i, 0, "x", &value, 1);
            assert_int_equal(seen[(int)value]++, 0);
            if (i >= 800) held_sums[seed] += value;
        }
        assert_close(held_sums[seed] / 200, 500, 0.15);
        kn_dataset_free(whole);
    }
    assert_true(held_sums[0] != held_sums[1]);
    assert_fails(kn_dataset_split(counting(0, 5), 20, &parts[0], &parts[1], NULL),
                 KN_ERROR_ARGUMENT, "is 20");
    assert_true(!parts[0] && !parts[1]);
}

static void concatenation_and_zip(void **state) {
    (void)state;
    kn_dataset *joined = kn_dataset_concatenate(
        (kn_dataset *[]){counting(0, 0), counting(5, 2), counting(0, 0), counting(20, 2)}, 4);
    kn_dataset *squares = kn_dataset_from_callback(4, &scalar, 1, square, NULL);
    kn_dataset *both = kn_dataset_zip((kn_dataset *[]){joined, kn_dataset_retain(squares)}, 2);
    assert_field(both, "x", 5, 6, 20, 21);
    assert_field(both, "y", 0, 1, 4, 9);
    assert_refused(kn_dataset_zip((kn_dataset *[]){counting(0, 3), kn_dataset_retain(squares)}, 2),
                   KN_ERROR_SHAPE, "\"y\" has 4 items, but \"x\" has 3");
    assert_refused(kn_dataset_concatenate((kn_dataset *[]){counting(0, 3), squares}, 2),
                   KN_ERROR_SHAPE, "part 1 has \"y\"");
    assert_refused(kn_dataset_zip((kn_dataset *[]){both, counting(0, 4)}, 2), KN_ERROR_ARGUMENT,
                   "named \"x\"");
}

static void other_classes_do_not_concatenate(void **state) {
    (void)state;
    kn_dataset *parts[2];
    const char *const names[] = {"cat", "dog"};
    for (int i = 0; i < 2; i++) {
        const kn_field label = {.name = "l", .dtype = KN_I64, .names = names + i, .name_count = 1};
        parts[i] = kn_dataset_from_memory(0, &label, 1, NULL);
    }
    assert_refused(kn_dataset_concatenate(parts, 2), KN_ERROR_ARGUMENT, "other classes");
}

static void endless_nesting_keeps_the_first_cause(void **state) {
    (void)state;
    kn_dataset *dataset = counting(0, 1);
    for (int i = 0; i < 200; i++) dataset = kn_dataset_slice(dataset, 0, 1);
    assert_refused(kn_loader_new(kn_dataset_flip(dataset, "x", NULL), 1, NULL), KN_ERROR_ARGUMENT,
                   "nest at most 100 deep");
}

/* The sanitizers see what a failure would leak or free twice. */
static void any_allocation_may_fail(void **state) {
    (void)state;
    bool worked = false;
    for (int64_t successes = 0; !worked; successes++) {
        kn_fail_allocation_after(successes);
        kn_dataset *parts[2];
        kn_dataset_split(kn_dataset_cache(counting(0, 8)), 0.5, &parts[0], &parts[1], NULL);
        kn_dataset *dataset = kn_dataset_window(kn_dataset_concatenate(parts, 2), 2, 1);
        dataset = kn_dataset_flip(kn_dataset_window(dataset, 2, 1), "x", NULL);
        dataset = kn_dataset_normalize(dataset, "x", NULL);
        kn_loader *loader = kn_loader_new(dataset, 2, &(kn_loader_options){.workers = 1});
        kn_fail_allocation_after(-1);
        worked = loader != NULL;
        if (worked) assert_true(successes > 20);
        if (!worked) assert_refused(loader, KN_ERROR_MEMORY, "out of host memory");
        kn_loader_free(loader);
        kn_dataset_free(dataset);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_is_copied),
        cmocka_unit_test(bad_fields_are_named),
        cmocka_unit_test(callbacks_and_maps),
        cmocka_unit_test(subsets_slices_and_windows),
        cmocka_unit_test(a_split_divides_the_items),
        cmocka_unit_test(concatenation_and_zip),
        cmocka_unit_test(other_classes_do_not_concatenate),
        cmocka_unit_test(endless_nesting_keeps_the_first_cause),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
