/* Kiln with all of its host memory inside one fixed block that the caller supplies. */
#include "base/memory.h"
#include "support/check.h"

#include <kiln/core.h>

#include <string.h>

enum { BLOCK_BYTES = 1 << 20, FENCE_BYTES = 67 };
static unsigned char fenced[FENCE_BYTES + BLOCK_BYTES + FENCE_BYTES];

static kn_memory_block_stats stats(void) {
    kn_memory_block_stats now;
    assert_ok(kn_memory_block_get_stats(&now));
    return now;
}

static void bad_blocks_are_refused(void **state) {
    (void)state;
    assert_fails(kn_set_memory_block(NULL, BLOCK_BYTES), KN_ERROR_ARGUMENT, "NULL");
    assert_fails(kn_set_memory_block(fenced, 1023), KN_ERROR_ARGUMENT, "1023 bytes");
    assert_fails(kn_set_memory_block(fenced, SIZE_MAX), KN_ERROR_ARGUMENT, "bytes");
    assert_fails(kn_memory_block_get_stats(NULL), KN_ERROR_ARGUMENT, "NULL");
    memset(fenced, 0xA5, sizeof fenced);
    assert_ok(kn_set_memory_block(fenced + FENCE_BYTES, BLOCK_BYTES));
}

static void pieces_never_overlap_and_merge_again(void **state) {
    (void)state;
    enum { PIECES = 200 };
    unsigned char *pieces[PIECES] = {0};
    size_t sizes[PIECES] = {0};
    uint32_t draw = 1;
    for (int round = 0; round < 4000 + PIECES; round++) {
        draw = draw * 1664525 + 1013904223;
        const size_t i = round < 4000 ? (draw >> 8) % PIECES : (size_t)round - 4000;
        size_t intact = 0;
        while (pieces[i] && intact < sizes[i] && pieces[i][intact] == i) intact++;
        assert_int_equal(intact, pieces[i] ? sizes[i] : 0);
        kn_free(pieces[i]);
        if (round >= 4000) continue;
        sizes[i] = (draw >> 20) % (round % 7 ? 200 : 4000);
        pieces[i] = round % 2 ? kn_alloc(sizes[i], 1) : kn_alloc_aligned(sizes[i]);
        assert_non_null(pieces[i]);
        assert_int_equal((uintptr_t)pieces[i] % (round % 2 ? 16 : KN_ALIGNMENT), 0);
        memset(pieces[i], (int)i, sizes[i]);
    }
    assert_int_equal(stats().used_bytes, 0);
    assert_in_range(stats().peak_bytes, 20000, BLOCK_BYTES / 4);
    void *whole = kn_alloc(BLOCK_BYTES - 32, 1);
    assert_non_null(whole);
    assert_null(kn_alloc(1, 1));
    kn_free(whole);
    assert_fails(kn_set_memory_block(fenced, BLOCK_BYTES), KN_ERROR_STATE, "allocated already");
}

static kn_status train(const kn_module *model, kn_optimizer *optimizer, int64_t batch) {
    const kn_step step = kn_step_begin();
    const kn_tensor y = kn_forward(model, kn_ones(KN_SHAPE(batch, 16), NULL));
    kn_optimizer_step(optimizer, kn_backward(kn_mean_all(kn_mul(y, y))));
    return kn_step_end(step);
}

static void training_fits_repeats_and_survives_running_out(void **state) {
    (void)state;
    kn_module *model = kn_linear_new(KN_ROOT, "model", 16, 16, NULL);
    kn_optimizer *adam = kn_adam_new(model, NULL);
    for (int i = 0; i < 3; i++) assert_ok(train(model, adam, 8));
    const uint64_t warm = stats().allocations;
    for (int i = 0; i < 3; i++) assert_ok(train(model, adam, 8));
    assert_int_equal(stats().allocations, warm);

    assert_fails(train(model, adam, 100000), KN_ERROR_MEMORY, "out of host memory");
    /* The plans and buffers of these would fill the block many times over. */
    for (int64_t batch = 1; batch < 1500; batch += 7) assert_ok(train(model, adam, batch));
    assert_ok(kn_device_trim(kn_default_device()));
    assert_in_range(stats().used_bytes, 1, BLOCK_BYTES / 8);
    kn_optimizer_free(adam);
    kn_module_free(model);
    for (int i = 0; i < FENCE_BYTES; i++)
        assert_true(fenced[i] == 0xA5 && fenced[sizeof fenced - 1 - i] == 0xA5);
}

/* Each of these sizes is small once it is cut to 32 bits. */
static void sizes_beyond_32_bits_are_errors(void **state) {
    (void)state;
    const int64_t wraps = ((int64_t)1 << 32) + 1;
    const float one = 1;
    const kn_scope scope = kn_scope_open();
    const kn_tensor huge[] = {kn_from_f32(&one, KN_SHAPE(wraps), NULL),
                              kn_random_uniform(KN_SHAPE(wraps), 0, 1, NULL),
                              kn_random_uniform(KN_SHAPE(wraps / 4 + 1), 0, 1, NULL)};
    for (size_t i = 0; i < KN_COUNT_OF(huge); i++) {
        float last;
        const kn_tensor end = kn_narrow(kn_cumsum(huge[i], 0), 0, -1, 1);
        assert_int_not_equal(kn_read_f32(end, &last, 1), KN_OK);
        assert_non_null(strstr(kn_error_message(), "bytes"));
    }
    kn_scope_close(scope);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_blocks_are_refused),
        cmocka_unit_test(pieces_never_overlap_and_merge_again),
        cmocka_unit_test(training_fits_repeats_and_survives_running_out),
        cmocka_unit_test(sizes_beyond_32_bits_are_errors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
