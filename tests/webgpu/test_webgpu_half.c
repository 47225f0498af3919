/* f16 in two bytes where the adapter has it, and in four where it does not, against the CPU. */
#include "against_cpu.h"

#include <string.h>

static void every_number_survives_a_kernel(void **state) {
    (void)state;
    enum { FINITE = 0x7C00, COUNT = 2 * (FINITE + 1) + 1 }; /* odd, so it ends in half a word */
    static uint16_t given[COUNT], negated[COUNT];
    for (int i = 0; i < COUNT; i++) given[i] = (uint16_t)((i / 2) % (FINITE + 1) | (i % 2) << 15);
    for (gpu_kind gpu = 0; gpu < GPU_KIND_COUNT; gpu++) {
        rig r;
        rig_start(&r, gpu, KN_KERNEL_MAP, COUNT);
        const int x = rig_input(&r, KN_F16, given);
        rig_output(&r, rig_op(&r, KN_OP_NEG, KN_F32, x, -1), KN_F16, negated);
        memset(negated, 0xFF, sizeof negated);
        assert_ok(rig_run(&r));
        for (int i = 0; i < COUNT; i++) assert_int_equal(negated[i], given[i] ^ 0x8000);
    }
    print_message("f16 takes %d bytes\n", gpu_of(GPU_PLAIN)->limits.storage_bytes[KN_F16]);
    assert_int_equal(gpu_of(GPU_CRAMPED)->limits.storage_bytes[KN_F16], 4);
}

/* Odd sizes and offsets, through each kind of kernel. The sums are exact. */
static void each_kind_of_kernel(const void *given, kn_tensor *results) {
    const kn_dtype dtype = *(const kn_dtype *)given;
    const kn_tensor x = kn_narrow(drawn_numbers(KN_SHAPE(8, 9), dtype, -3, 3), 0, 1, 7);
    const kn_tensor images = drawn_numbers(KN_SHAPE(1, 3, 5, 7), dtype, -3, 3);
    results[0] = kn_relu(kn_matmul(x, drawn_numbers(KN_SHAPE(9, 5), dtype, -3, 3)));
    results[1] = kn_conv2d(images, drawn_numbers(KN_SHAPE(3, 1, 3, 3), dtype, -3, 3), KN_ABSENT,
                           &(kn_conv_options){.groups = 3});
    results[2] = kn_sub(x, kn_max(x, KN_AXES(1), &(kn_reduce_options){.keep_dims = true}));
    results[3] = kn_index_copy(x, 0, drawn_numbers(KN_SHAPE(3), KN_I32, 0, 6),
                               drawn_numbers(KN_SHAPE(3, 9), dtype, -3, 3));
    results[4] = kn_sum_all(x);
}

static void kernels_read_and_write_16_bit_types(void **state) {
    (void)state;
    static const kn_dtype half = KN_F16, brain = KN_BF16;
    check_against_cpu(GPU_PLAIN, each_kind_of_kernel, &half, 0, "");
    check_against_cpu(GPU_CRAMPED, each_kind_of_kernel, &half, 0, "");
    check_against_cpu(GPU_PLAIN, each_kind_of_kernel, &brain, 0, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_number_survives_a_kernel),
        cmocka_unit_test(kernels_read_and_write_16_bit_types),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
