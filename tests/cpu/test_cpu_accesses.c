/* Loads, stores, gathers, iota and Philox through strided accesses, against one address at a time.
 */
#include "harness.h"

#include <stdlib.h>
#include <string.h>

typedef struct layout {
    kn_access access;
    int64_t positions, elements;
} layout;

/* A permuted, sliced view; unless `is_injective`, also with broadcast axes. */
static layout random_layout(bool is_injective) {
    layout result = {dense_access(1), 1, 1};
    kn_access *access = &result.access;
    const int rank = access->rank = (int)random_between(1, 4);
    int order[4] = {0};
    for (int i = 0; i < rank; i++) {
        access->size[i] = result.positions > 400 ? ONE_OF(2, 3) : ONE_OF(2, 3, 8, 10, 16, 70, 131);
        result.positions *= access->size[i];
        const int other = (int)ONE_OF(0, 0, random_between(0, i));
        order[i] = order[other];
        order[other] = i;
    }
    for (int i = 0; i < rank; i++) {
        const int part = order[i];
        const int64_t step =
            !is_injective && random_between(0, 3) == 0 ? 0 : ONE_OF(1, 1, 1, 1, 2, -1);
        access->stride[part] = step * result.elements;
        const int64_t reach = (access->size[part] - 1) * llabs(access->stride[part]);
        if (step < 0) access->offset += reach;
        result.elements += reach;
    }
    const int64_t skipped = ONE_OF(0, 0, 1, 6);
    access->offset += skipped;
    result.elements += skipped;
    return result;
}

static void check_copy(const test_kernel *test, const void *context) {
    (void)context;
    for (int64_t i = 0; i < test->kernel.count; i++) {
        const int64_t from = address_of(&test->accesses[0], i);
        if (from < 0 || from >= test->buffers[0].count) continue;
        assert_close(value_at(test, 1, address_of(&test->accesses[1], i)), value_at(test, 0, from),
                     0);
    }
}

static void every_type_is_copied_through_views(void **state) {
    (void)state;
    for (int round = 0; round < 390; round++) {
        const kn_dtype dtype = round % 2 ? KN_F32 : (kn_dtype)(KN_BOOL + round / 2 % KN_F64);
        const bool stores_strided = round % 3 == 0;
        layout view = random_layout(stores_strided);
        const layout dense = {dense_access(view.positions), view.positions, view.positions};
        if (!stores_strided && round % 5 == 0) {
            view.access.guarded = true;
            view.access.offset += ONE_OF(-9, 9);
        }
        const layout *from = stores_strided ? &dense : &view, *to = stores_strided ? &view : &dense;
        test_kernel test;
        begin_kernel(&test, KN_KERNEL_MAP, view.positions);
        const int value = add_load(&test, add_buffer(&test, dtype, from->elements), from->access);
        add_store(&test, value, add_buffer(&test, dtype, to->elements), to->access);
        run_and_check(&test, check_copy, NULL);
        end_kernel(&test);
    }
}

static void check_gather(const test_kernel *test, const void *context) {
    (void)context;
    const kn_instruction *gather = &test->instructions[1];
    for (int64_t i = 0; i < test->kernel.count; i++) {
        const int64_t index = (int64_t)value_at(test, 0, address_of(&test->accesses[0], i));
        const int64_t row = KN_MAX(0, KN_MIN(index, gather->index_limit - 1));
        const int64_t address = address_of(&test->accesses[1], i) + row * gather->index_stride;
        assert_close(value_at(test, 2, i), value_at(test, 1, address), 0);
    }
}

/* From [outer][extent][inner], or with the last two axes swapped in memory. */
static void rows_and_elements_of_every_type_are_gathered(void **state) {
    (void)state;
    for (int round = 0; round < 260; round++) {
        const kn_dtype dtype = round % 2 ? KN_F32 : (kn_dtype)(KN_BOOL + round / 2 % KN_F64);
        const int64_t inner = ONE_OF(1, 1, 2, 3, 5, 8, 21, 64, 700), outer = ONE_OF(1, 3);
        const int64_t extent = ONE_OF(1, 9, 400), picked = ONE_OF(2, 7, 5000 / inner);
        const int64_t count = outer * picked * inner;
        const bool is_swapped = round % 5 == 0, shares_index = round % 7 != 0;
        kn_access index = kn_access_at(0), table = kn_access_at(0);
        kn_access_append(&index, outer, ONE_OF(0, picked));
        kn_access_append(&index, picked, 1);
        kn_access_append(&index, inner, 0);
        kn_access_append(&table, outer, extent * inner);
        kn_access_append(&table, picked, 0);
        kn_access_append(&table, inner, is_swapped ? extent : 1);
        test_kernel test;
        begin_kernel(&test, KN_KERNEL_MAP, count);
        const kn_dtype index_type = (kn_dtype)ONE_OF(KN_I32, KN_I64);
        char *indices = test.data[add_buffer(&test, index_type, count)];
        for (int64_t i = 0; i < count; i++, indices += kn_dtype_size(index_type))
            kn_convert(indices, index_type, &(int64_t){random_between(-1, extent)}, KN_I64, 1);
        const int load = add_load(&test, 0, shares_index ? index : dense_access(count));
        const kn_instruction gather = {.op = KN_OP_GATHER,
                                       .type = kn_compute_dtype(dtype),
                                       .level = KN_LEVEL_FULL,
                                       .operands = {load},
                                       .buffer = add_buffer(&test, dtype, outer * extent * inner),
                                       .access = add_access(&test, table),
                                       .index_stride = is_swapped ? 1 : inner,
                                       .index_limit = extent};
        add_result(&test, add_instruction(&test, gather), dtype, count);
        run_and_check(&test, check_gather, NULL);
        end_kernel(&test);
    }
}

static uint32_t philox_word(uint64_t key, uint64_t stream, uint64_t address) {
    uint32_t x[4] = {(uint32_t)(address / 4), (uint32_t)(address / 4 >> 32), (uint32_t)stream,
                     (uint32_t)(stream >> 32)};
    uint32_t k[2] = {(uint32_t)key, (uint32_t)(key >> 32)};
    for (int round = 0; round < 10; round++, k[0] += 0x9E3779B9U, k[1] += 0xBB67AE85U) {
        const uint64_t p = (uint64_t)0xD2511F53U * x[0], q = (uint64_t)0xCD9E8D57U * x[2];
        const uint32_t next[4] = {(uint32_t)(q >> 32) ^ x[1] ^ k[0], (uint32_t)q,
                                  (uint32_t)(p >> 32) ^ x[3] ^ k[1], (uint32_t)p};
        memcpy(x, next, sizeof x);
    }
    return x[address % 4];
}

static void check_generated(const test_kernel *test, const void *context) {
    (void)context;
    for (int64_t i = 0; i < test->kernel.count; i++) {
        const uint64_t address = (uint64_t)address_of(&test->accesses[0], i) + test->parameters[2];
        const uint32_t word = philox_word(test->parameters[0], test->parameters[1], address);
        assert_close(value_at(test, 0, i), word, 0);
        assert_close(value_at(test, 1, i), (double)address, 0);
    }
}

static void random_and_iota_follow_the_address(void **state) {
    (void)state;
    assert_int_equal(philox_word(0, 0, 0), 0x6627E8D5); /* Random123's known answer */
    for (int round = 0; round < 150; round++) {
        layout view = random_layout(false);
        if (round % 3 == 0) { /* channels-last */
            const int64_t channels = ONE_OF(3, 8, 16, 24, 300), pixels = ONE_OF(4, 36, 49, 100);
            view.access =
                (kn_access){3, 0, 0, {2, pixels, channels}, {channels * pixels, 1, pixels}, false};
            view.positions = 2 * pixels * channels;
        }
        view.access.offset_parameter = 2;
        test_kernel test;
        begin_kernel(&test, KN_KERNEL_MAP, view.positions);
        test.parameters[0] = 0x0123456789ABCDEFU * (uint64_t)round;
        test.parameters[1] = 0xFEDCBA9876543210U + (uint64_t)round;
        test.parameters[2] = (uint64_t)ONE_OF(0, 3, (INT64_C(1) << 34) - 50);
        kn_instruction source = {.op = KN_OP_RANDOM,
                                 .type = KN_U32,
                                 .level = KN_LEVEL_FULL,
                                 .access = add_access(&test, view.access)};
        add_result(&test, add_instruction(&test, source), KN_U32, view.positions);
        source.op = KN_OP_IOTA;
        source.type = KN_I64;
        add_result(&test, add_instruction(&test, source), KN_I64, view.positions);
        run_and_check(&test, check_generated, NULL);
        end_kernel(&test);
    }
}

static void check_exchange(const test_kernel *test, const void *context) {
    const float *old = context;
    const int64_t count = test->kernel.count;
    for (int64_t i = 0; i < count; i++) {
        assert_close(value_at(test, 0, i), -old[count + i], 0);
        assert_close(value_at(test, 1, i), old[i], 0);
    }
}

static void loads_see_the_values_from_before_the_stores(void **state) {
    (void)state;
    enum { COUNT = 1100 };
    static float old[2][COUNT];
    test_kernel test;
    begin_kernel(&test, KN_KERNEL_MAP, COUNT);
    for (int i = 0; i < 2; i++) {
        add_load(&test, add_buffer(&test, KN_F32, COUNT), dense_access(COUNT));
        memcpy(old[i], test.data[i], sizeof old[i]);
    }
    add_store(&test, add_op(&test, KN_OP_NEG, KN_F32, 1, 0), 0, dense_access(COUNT));
    add_store(&test, 0, 1, dense_access(COUNT));
    run_and_check(&test, check_exchange, old);
    end_kernel(&test);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_is_copied_through_views),
        cmocka_unit_test(rows_and_elements_of_every_type_are_gathered),
        cmocka_unit_test(random_and_iota_follow_the_address),
        cmocka_unit_test(loads_see_the_values_from_before_the_stores)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
