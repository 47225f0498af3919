/* The image functions with empty, vast and senseless sizes, and when an allocation fails. */
#include "support/check.h"

#include "base/hash.h"
#include "base/memory.h"
#include "ops/support.h"

#include <kiln/core.h>

enum { KINDS = 13, SMALL = 4096 };

static bool is_wild;

static int64_t between(int64_t low, int64_t high) {
    static uint64_t draws;
    draws++;
    return low +
           (int64_t)((kn_hash_bytes(&draws, sizeof draws) >> 24) % (uint64_t)(high - low + 1));
}

/* A setting or a size. */
static int64_t number(int64_t least) {
    static const int64_t wild[] = {
        -1, 0, 0, 0, 17, 1 << 24, 1 << 29, INT32_MAX, (int64_t)1 << 50, INT64_MAX, INT64_MIN};
    return is_wild && !between(0, 9) ? wild[between(0, KN_COUNT_OF(wild) - 1)] : between(least, 2);
}

#define PAIR(least)                                                                                \
    { number(least), number(least) }

static kn_tensor vast(kn_shape shape) {
    while (kn_shape_count(shape) < 0) shape.dims[between(0, shape.rank - 1)] = 2;
    return kn_expand(kn_full(KN_SHAPE(1), 0.5, NULL), shape);
}

static kn_tensor image(void) {
    return vast(KN_SHAPE(number(1), number(2), number(2), number(2)));
}

static kn_tensor deform(kn_tensor x, kn_tensor weight) {
    const kn_shape in = kn_tensor_shape(x);
    const kn_tensor offset = vast(KN_SHAPE(in.dims[0], 8, in.dims[2] - 1, in.dims[3] - 1));
    return kn_deform_conv2d(x, offset, weight, KN_ABSENT,
                            &(kn_deform_conv_options){.stride = {1, number(0)}});
}

static kn_tensor call(int kind, kn_tensor x) {
    const kn_shape kernel = KN_SHAPE(number(2), number(2));
    const int64_t batch = kn_tensor_size(x, 0);
    const kn_max_pool_options max = {PAIR(0), {number(0) / 2}, {number(0)}, between(0, 1)};
    const kn_avg_pool_options average = {PAIR(0), {number(0) / 2}, true, true, number(0)};
    const kn_conv_options conv = {PAIR(0), PAIR(0), PAIR(0), number(0),
                                  .padding_mode = (kn_pad_mode)number(0)};
    const kn_conv_transpose_options transposed = {
        PAIR(0), {number(0) / 2}, PAIR(0), number(0), {number(0) / 2}};
    const kn_fold_options fold = {PAIR(0), PAIR(0), PAIR(0)};
    const kn_grid_sample_options sample = {(kn_grid_sample_mode)number(0),
                                           (kn_grid_padding)number(0), false};
    const kn_interpolate_options resize = {.size = {number(1), 3},
                                           .mode = (kn_interpolate_mode)between(0, 3),
                                           .antialias = between(0, 1)};
    switch (kind) {
    case 0: return kn_max_pool2d_with_indices(x, kernel, &max).values;
    case 1: return kn_avg_pool2d(x, kernel, &average);
    case 2: return kn_adaptive_max_pool2d_with_indices(x, number(1), 3).values;
    case 3: return kn_adaptive_avg_pool2d(x, number(1), 3);
    case 4: return kn_conv2d(x, image(), KN_ABSENT, &conv);
    case 5: return kn_conv_transpose2d(x, image(), KN_ABSENT, &transposed);
    case 6: return kn_interpolate(x, &resize);
    case 7: return kn_grid_sample(x, vast(KN_SHAPE(batch, number(1), number(1), 2)), &sample);
    case 8: return kn_affine_grid(vast(KN_SHAPE(batch, 2, 3)), kn_tensor_shape(x), NULL);
    case 9: return deform(x, image());
    case 10: return kn_unfold2d(x, kernel, &fold);
    case 11: return kn_fold2d(kn_unfold2d(x, kernel, &fold), number(2), number(2), kernel, &fold);
    default: return kn_pixel_shuffle(kn_pixel_unshuffle(x, number(1)), number(1));
    }
}

/* Records one call and its gradient, and runs them unless they are vast. */
static kn_status try_call(int kind) {
    const kn_step step = kn_step_begin();
    const kn_tensor x = image(), y = call(kind, x);
    const kn_tensor both[] = {y, kn_grad_or_zeros(kn_sum_all(kn_square(y)), x)};
    if (kn_tensor_count(x) <= SMALL && kn_tensor_count(y) <= SMALL) kn_eval_many(both, 2);
    return kn_step_end(step);
}

static void test_any_size_works_or_is_refused(void **state) {
    (void)state;
    is_wild = true;
    kn_set_memory_limit(1 << 20);
    for (int kind = 0; kind < KINDS; kind++) {
        int worked = 0;
        for (int i = 0; i < 250; i++) {
            const kn_status status = try_call(kind);
            worked += status == KN_OK;
            if (status > KN_ERROR_SHAPE && status != KN_ERROR_MEMORY)
                fail_msg("call %d: %s", kind, kn_error_message());
        }
        assert_in_range(worked, 5, 249);
    }
    kn_set_memory_limit(0);
}

static void test_any_allocation_may_fail(void **state) {
    (void)state;
    is_wild = false;
    for (int kind = 0; kind < KINDS; kind++) {
        int failures = 0;
        for (int successes = 0; successes < 120; successes++) {
            kn_context *context = kn_context_new();
            kn_context_swap(context);
            kn_fail_allocation_after(successes);
            const kn_status status = try_call(kind);
            kn_fail_allocation_after(-1);
            failures += status == KN_ERROR_MEMORY;
            if (status > KN_ERROR_SHAPE && status != KN_ERROR_MEMORY)
                fail_msg("call %d: %s", kind, kn_error_message());
            kn_context_free(context);
        }
        assert_true(failures > 10);
    }
}

/* An op may ask a value for its device and rank after an allocation has failed it. */
static void test_positions_for_a_failed_tensor_fail(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const kn_tensor x = kn_tensor_fail(KN_ERROR_MEMORY, "the cause");
    assert_fails(kn_tensor_status(kn_positions(kn_tensor_device(x).id, 1, 0, 3)), KN_ERROR_MEMORY,
                 "the cause");
    kn_scope_close(scope);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_size_works_or_is_refused),
        cmocka_unit_test(test_any_allocation_may_fail),
        cmocka_unit_test(test_positions_for_a_failed_tensor_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
