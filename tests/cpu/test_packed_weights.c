/* The CPU keeps packed weights between runs. They must never be stale, must go with the weight, and
 * where they replace it must give it back whole. */
#include "base/system.h"
#include "base/threads.h"
#include "ops/linalg/integer_product.h"
#include "support/check.h"
#include "tensor/variable_use.h"

#include <kiln/kiln.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROWS = 16, SIDE = 300, WEIGHT_BYTES = SIDE * SIDE * 4, RUNS = 5 };

static uint64_t live_bytes(void) {
    kn_device_stats stats;
    assert_ok(kn_sync());
    assert_ok(kn_device_get_stats(kn_default_device(), &stats));
    return stats.live_bytes;
}

static kn_tensor new_weight(void) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor weight =
        kn_variable_new(kn_random_normal(KN_SHAPE(2 * SIDE, SIDE), 0, 1, NULL), NULL);
    kn_scope_close(scope);
    return weight;
}

/* Each row of the left operand picks one row of the right. */
static void check_products(kn_tensor weight, int64_t start, bool transposes) {
    for (int run = 0; run < RUNS; run++) {
        const kn_scope scope = kn_scope_open();
        const kn_tensor half = kn_narrow(weight, 0, start, SIDE);
        const kn_tensor b = transposes ? kn_transpose(half, 0, 1) : half;
        const kn_tensor places = kn_arange(0, SIDE, 1, NULL);
        const kn_tensor a =
            kn_cast(kn_equal(kn_unsqueeze(kn_narrow(places, 0, 0, ROWS), 1), places), KN_F32);
        double error = 1;
        assert_ok(kn_read_f64(kn_max_all(kn_abs(kn_sub(kn_matmul(a, b), kn_narrow(b, 0, 0, ROWS)))),
                              &error, 1));
        assert_true(error == 0);
        kn_scope_close(scope);
    }
}

static void negate(kn_tensor weight) {
    const kn_scope scope = kn_scope_open();
    assert_ok(kn_assign(weight, kn_neg(weight)));
    kn_scope_close(scope);
    assert_ok(kn_sync());
}

static void a_packed_weight_lasts_until_it_is_written(void **state) {
    (void)state;
    const uint64_t at_first = live_bytes();
    const kn_tensor weight = new_weight();
    const uint64_t with_weight = live_bytes();
    for (int round = 0; round < 3; round++) {
        check_products(weight, 0, round == 2);
        assert_true(live_bytes() >= with_weight + WEIGHT_BYTES);
        check_products(weight, SIDE, round == 2);
        check_products(weight, 0, round != 2);
        negate(weight);
        assert_int_equal(live_bytes(), with_weight);
    }
    check_products(weight, 0, false);
    assert_ok(kn_release(weight));
    assert_int_equal(live_bytes(), at_first);
}

/* Beside the same convolution in f64, which keeps nothing and does not use Winograd's method. */
static void check_convolutions(kn_tensor weight, kn_tensor x, bool transposes) {
    const kn_tensor wide_x = kn_cast(x, KN_F64), wide_weight = kn_cast(weight, KN_F64);
    const kn_tensor expected = transposes
                                   ? kn_conv_transpose2d(wide_x, wide_weight, KN_ABSENT, NULL)
                                   : kn_conv2d(wide_x, wide_weight, KN_ABSENT, NULL);
    for (int run = 0; run < RUNS; run++) {
        const kn_tensor y = transposes ? kn_conv_transpose2d(x, weight, KN_ABSENT, NULL)
                                       : kn_conv2d(x, weight, KN_ABSENT, NULL);
        double error = 1;
        assert_ok(kn_read_f64(kn_max_all(kn_abs(kn_sub(y, expected))), &error, 1));
        assert_true(error < 0.01);
    }
}

static void a_winograd_convolution_keeps_its_weight_too(void **state) {
    (void)state;
    static const int64_t channels[][2] = {{128, 128}, {131, 77}, {70, 203}};
    for (int i = 0; i < 6; i++) {
        const int64_t *size = channels[i / 2];
        const bool transposes = i % 2;
        kn_scope scope = kn_scope_open();
        const kn_tensor weight =
            kn_variable_new(kn_random_normal(KN_SHAPE(size[0], size[1], 3, 3), 0, 1, NULL), NULL);
        kn_scope_close(scope);
        const uint64_t with_weight = live_bytes();
        for (int round = 0; round < 2; round++) {
            scope = kn_scope_open();
            check_convolutions(weight,
                               kn_random_normal(KN_SHAPE(1, size[!transposes], 13, 15), 0, 1, NULL),
                               transposes);
            kn_scope_close(scope);
            assert_true(live_bytes() >= with_weight + (uint64_t)(size[0] * size[1]) * 9 * 4);
            negate(weight);
            assert_int_equal(live_bytes(), with_weight);
        }
        assert_ok(kn_release(weight));
    }
}

typedef struct frozen {
    kn_tensor x, weight;
    size_t bytes;
    char *elements; /* the weight's */
    double first_result;
} frozen;

static kn_tensor product_with(const frozen *model) {
    const kn_tensor x = model->x, weight = model->weight;
    const bool is_integer = !kn_dtype_is_float(kn_tensor_dtype(x));
    if (kn_tensor_rank(x) == 4) {
        const kn_conv_options options = {.groups =
                                             kn_tensor_size(x, 1) / kn_tensor_size(weight, 1)};
        return is_integer ? kn_integer_conv(x, KN_ABSENT, weight, KN_ABSENT, &options)
                          : kn_conv2d(x, weight, KN_ABSENT, &options);
    }
    const bool transposes = kn_tensor_size(weight, 0) != kn_tensor_size(x, 1);
    const kn_tensor b = transposes ? kn_transpose(weight, 0, 1) : weight;
    return is_integer ? kn_integer_matmul(x, KN_ABSENT, b, KN_ABSENT) : kn_matmul(x, b);
}

/* NaN after an error. */
static double result_of(const frozen *model) {
    const kn_scope scope = kn_scope_open();
    double sum = NAN;
    kn_read_f64(kn_sum_all(kn_abs(kn_cast(product_with(model), KN_F64))), &sum, 1);
    kn_scope_close(scope);
    return sum;
}

/* Most are 0, so that Winograd's method recomputes results from the weights. */
static kn_tensor kept_random(kn_shape shape, kn_dtype dtype, double least) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor real = kn_random_normal(shape, 0, 30, NULL);
    const kn_tensor sparse = kn_mul(real, kn_cast(kn_greater_scalar(real, least), KN_F32));
    const kn_tensor kept = kn_keep(kn_cast(kn_cast(sparse, KN_I32), dtype));
    kn_scope_close(scope);
    return kept;
}

static frozen new_frozen(kn_shape x, kn_shape weight, kn_dtype dtype) {
    frozen model = {.x = kept_random(x, dtype, 80), .weight = kept_random(weight, dtype, -1000)};
    const size_t count = (size_t)kn_shape_count(weight);
    model.bytes = count * kn_dtype_size(dtype);
    model.elements = malloc(model.bytes);
    assert_ok(kn_read(model.weight, dtype, model.elements, count));
    model.first_result = result_of(&model);
    assert_true(model.first_result > 0);
    return model;
}

static bool is_whole(const frozen *model, kn_tensor weight) {
    char *read = malloc(model->bytes);
    const bool is_same =
        read &&
        kn_read(weight, kn_tensor_dtype(weight), read, (size_t)kn_tensor_count(weight)) == KN_OK &&
        memcmp(read, model->elements, model->bytes) == 0;
    free(read);
    return is_same;
}

static bool is_replaced(kn_tensor weight) {
    kn_cell *cell = kn_cell_of(weight);
    const bool is_discarded = cell->buffer->is_discarded;
    kn_cell_release(cell);
    return is_discarded;
}

static void free_frozen(frozen *model) {
    assert_ok(kn_release(model->x));
    assert_ok(kn_release(model->weight));
    free(model->elements);
}

static void a_packed_weight_replaces_a_frozen_one_until_that_is_read(void **state) {
    (void)state;
    const kn_shape shapes[][2] = {{KN_SHAPE(ROWS, 701), KN_SHAPE(500, 701)},
                                  {KN_SHAPE(300, 701), KN_SHAPE(701, 500)},
                                  {KN_SHAPE(2, 131, 13, 16), KN_SHAPE(250, 131, 3, 3)},
                                  {KN_SHAPE(1, 70, 9, 9), KN_SHAPE(190, 70, 5, 2)},
                                  {KN_SHAPE(1, 3 * 50, 9, 9), KN_SHAPE(3 * 60, 50, 3, 3)}};
    static const kn_dtype dtypes[] = {KN_F32, KN_BF16, KN_U8, KN_I8};
    const uint64_t at_first = live_bytes();
    for (size_t i = 0; i < KN_COUNT_OF(shapes) * KN_COUNT_OF(dtypes); i++) {
        frozen model = new_frozen(shapes[i / 4][0], shapes[i / 4][1], dtypes[i % 4]);
        const uint64_t plain = live_bytes();
        /* First the host reads it, then a kernel, and after that it stays. */
        for (int round = 0; round < 3; round++) {
            for (int run = 0; run < RUNS; run++)
                assert_true(result_of(&model) == model.first_result);
            if (round < 2 && kn_can_discard_pages()) {
                assert_true(live_bytes() < plain + model.bytes / 2);
                assert_true(i % 4 || is_replaced(model.weight));
            }
            const kn_scope scope = kn_scope_open();
            assert_true(
                is_whole(&model, round ? kn_maximum(model.weight, model.weight) : model.weight));
            kn_scope_close(scope);
        }
        free_frozen(&model);
        assert_int_equal(live_bytes(), at_first);
    }
}

static void a_weight_that_is_bound_in_ranges_stays_whole(void **state) {
    (void)state;
    frozen model = new_frozen(KN_SHAPE(ROWS, 512), KN_SHAPE(500, 512), KN_F32);
    for (int run = 0; run < RUNS; run++) assert_true(result_of(&model) == model.first_result);
    assert_true(is_whole(&model, model.weight));
    free_frozen(&model);
}

#if defined(KN_WITHOUT_THREADS) || defined(_WIN32)
static void threads_multiply_by_a_weight_and_read_it(void **state) {
    (void)state;
    print_message("This build has no POSIX threads.\n");
    skip();
}
#else
typedef struct user {
    const frozen *model;
    int reads_every, faults;
} user;

static void *use_weight(void *argument) {
    user *self = argument;
    for (int run = 1; run <= 150; run++) {
        self->faults += result_of(self->model) != self->model->first_result;
        if (run % self->reads_every == 0)
            self->faults += !is_whole(self->model, self->model->weight);
    }
    return NULL;
}

static void threads_multiply_by_a_weight_and_read_it(void **state) {
    (void)state;
    frozen model = new_frozen(KN_SHAPE(5, 200), KN_SHAPE(130, 200), KN_F32);
    user users[] = {{&model, 7, 0}, {&model, 1000, 0}, {&model, 23, 0}};
    pthread_t threads[KN_COUNT_OF(users)];
    for (size_t i = 0; i < KN_COUNT_OF(users); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, use_weight, &users[i]), 0);
    for (size_t i = 0; i < KN_COUNT_OF(users); i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < KN_COUNT_OF(users); i++) assert_int_equal(users[i].faults, 0);
    free_frozen(&model);
}
#endif

#ifdef KILN_TESTS_CORE_ONLY
static void loading_replaces_a_packed_weight(void **state) {
    (void)state;
    print_message("The core cannot load files.\n");
    skip();
}
#else
static double output_size(const kn_module *layer) {
    double size = 0;
    for (int run = 0; run < RUNS; run++) {
        const kn_scope scope = kn_scope_open();
        const kn_tensor y = kn_forward(layer, kn_ones(KN_SHAPE(ROWS, SIDE), NULL));
        assert_ok(kn_read_f64(kn_sum_all(kn_abs(y)), &size, 1));
        kn_scope_close(scope);
    }
    return size;
}

static void loading_replaces_a_packed_weight(void **state) {
    (void)state;
    kn_module *saved = kn_linear_new(KN_ROOT, "saved", SIDE, SIDE, NULL);
    kn_module *loaded = kn_linear_new(KN_ROOT, "loaded", SIDE, SIDE, NULL);
    char folder[] = "/tmp/kiln-packed-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/layer.safetensors", folder);
    assert_true(output_size(saved) != output_size(loaded));
    assert_ok(kn_module_save(saved, path, NULL));
    assert_ok(kn_module_load(loaded, path, NULL));
    assert_true(output_size(saved) == output_size(loaded));
    assert_int_equal(remove(path) + rmdir(folder), 0);
    kn_module_free(saved);
    kn_module_free(loaded);
}
#endif

static void nothing_is_kept_near_the_memory_limit(void **state) {
    (void)state;
    const kn_tensor weight = new_weight();
    const uint64_t with_weight = live_bytes();
    kn_set_memory_limit(3 * (size_t)with_weight);
    check_products(weight, 0, false);
    assert_int_equal(live_bytes(), with_weight);
    kn_set_memory_limit(0);
    assert_ok(kn_release(weight));
}

int main(void) {
    kn_device cpu;
    if (kn_device_find("cpu", &cpu) != KN_OK || kn_set_default_device(cpu) != KN_OK ||
        kn_set_threads(2) != KN_OK)
        return 1;
    const struct CMUnitTest split[] = {
        cmocka_unit_test(a_weight_that_is_bound_in_ranges_stays_whole)};
    if (getenv("KILN_MAX_BINDING_BYTES")) return cmocka_run_group_tests(split, NULL, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_packed_weight_lasts_until_it_is_written),
        cmocka_unit_test(a_winograd_convolution_keeps_its_weight_too),
        cmocka_unit_test(a_packed_weight_replaces_a_frozen_one_until_that_is_read),
        cmocka_unit_test(threads_multiply_by_a_weight_and_read_it),
        cmocka_unit_test(loading_replaces_a_packed_weight),
        cmocka_unit_test(nothing_is_kept_near_the_memory_limit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
