/* The attention kernels on a GPU, against plain loops. */
#include "attention_case.h"
#include "backend/cuda/attention/attention.h"
#include "backend/cuda/attention/plan.h"

#include <string.h>

static void run_twice(const kn_kernel *kernel, bool allows_tf32, void *const *arrays,
                      const uint64_t *parameters) {
    kn_cuda *cuda = test_gpu();
    kn_attention_kernel kernels[KN_ATTENTION_MAX_KERNELS];
    if (!kn_attention_plan(kernel->claim, &cuda->target, allows_tf32, kernels)) {
        assert_true(cuda->target.architecture < 80);
        print_message("skipped: this GPU lacks the instructions\n");
        skip();
    }
    kn_cuda_routine *routine = NULL;
    assert_ok(kn_cuda_attention_routine(cuda, kernel, allows_tf32, &routine));
    run_routine(routine, kernel, arrays, parameters, NULL);
    const int watched = kernel->buffer_count - 2; /* y, or the gradient of k */
    const kn_kernel_buffer *buffer = &kernel->buffers[watched];
    const size_t bytes = (size_t)buffer->count * kn_dtype_size(buffer->dtype);
    void *first = memcpy(test_malloc(bytes), arrays[watched], bytes);
    run_routine(routine, kernel, arrays, parameters, NULL);
    assert_memory_equal(first, arrays[watched], bytes);
    test_free(first);
    routine->free(routine);
}

/* Cases that share a kernel, which takes a second to compile. */
static void check_lengths(attention_case test) {
    test_gpu();
    static const int lengths[][2] = {{1, 1},    {1, 200},   {130, 3},   {64, 64},
                                     {97, 131}, {140, 140}, {450, 450}, {520, 270}};
    for (size_t i = 0; i < KN_COUNT_OF(lengths); i++) {
        test.batches = 1 + (i < 3);
        test.heads = 2;
        test.groups = 1 + (int)i % 2;
        test.queries = lengths[i][0];
        test.keys = lengths[i][1];
        test.is_causal = i != 1 && (i == 5 || i == 6 || ONE_OF(0, 1));
        test.layout = (attention_layout)ONE_OF(DENSE, HEADS_INSIDE, BROADCAST);
        check_attention(test, run_twice);
        test.layout = i % 2 ? AWKWARD : SHIFTED; /* which Hopper's own kernels do not take */
        check_attention(test, run_twice);
    }
}

#define WIDTHS(key, value) .key_width = (key), .value_width = (value)

static void narrow_types_match_plain_loops(void **state) {
    (void)state;
    check_lengths((attention_case){.dtype = KN_BF16, WIDTHS(64, 64)});
    check_lengths((attention_case){.dtype = KN_F16, WIDTHS(128, 40), .bias = BIAS_ALIKE});
}

static void tf32_matches_plain_loops(void **state) {
    (void)state;
    check_lengths((attention_case){.dtype = KN_F32, .allows_tf32 = true, WIDTHS(36, 48)});
}

static void f32_matches_plain_loops(void **state) {
    (void)state;
    check_lengths((attention_case){.dtype = KN_F32, WIDTHS(7, 12), .bias = BIAS_ALIKE});
}

static void many_heads_take_the_largest_tiles(void **state) {
    (void)state;
    const int heads = test_gpu()->target.multiprocessors;
    attention_case test = {.dtype = KN_F16,
                           .batches = 2,
                           .heads = heads / 2 + 1,
                           .groups = heads / 2 + 1,
                           WIDTHS(8, 8)};
    for (test.queries = 100; test.queries < 300; test.queries += 75) {
        test.keys = test.queries - 5;
        check_attention(test, run_twice);
    }
    test.queries = test.keys = 200;
    test.bias = BIAS_ALIKE;
    test.shares_bias = true;
    test.dropout = 0.1;
    test.softcap = 3;
    check_attention(test, run_twice);
    check_attention((attention_case){KN_F16, false, 1, heads, heads, 129, 129, 8, 8, true, NO_BIAS,
                                     DENSE, false, 0, 0, 0},
                    run_twice);
}

static void a_16_bit_query_takes_an_f32_bias(void **state) {
    (void)state;
    check_lengths((attention_case){.dtype = KN_BF16, WIDTHS(64, 64), .bias = F32_BIAS});
}

static void dropout_and_padding_masks_match_plain_loops(void **state) {
    (void)state;
    check_lengths((attention_case){
        .dtype = KN_BF16, WIDTHS(64, 64), .bias = F32_BIAS, .shares_bias = true, .dropout = 0.1});
    check_lengths((attention_case){.dtype = KN_F32, WIDTHS(80, 12), .dropout = 0.5});
}

static void heads_of_any_width_match_plain_loops(void **state) {
    (void)state;
    check_lengths((attention_case){.dtype = KN_F16, WIDTHS(128, 128)});
    check_lengths((attention_case){.dtype = KN_F16, WIDTHS(72, 80)});
    check_lengths((attention_case){.dtype = KN_F16, WIDTHS(32, 24)});
}

static void wide_heads_match_plain_loops(void **state) {
    (void)state;
    check_lengths((attention_case){.dtype = KN_F16, WIDTHS(256, 256)});
    check_lengths(
        (attention_case){.dtype = KN_BF16, WIDTHS(192, 128), .window = 100, .softcap = 4});
}

static void wide_f32_heads_match_plain_loops(void **state) {
    (void)state;
    attention_case test = {.dtype = KN_F32,
                           .batches = 1,
                           .heads = 2,
                           .groups = 1,
                           .queries = 70,
                           .keys = 90,
                           WIDTHS(256, 140)};
    if (test_gpu()->target.architecture < 80) skip();
    check_attention(test, run_twice);
    test.allows_tf32 = true;
    check_attention(test, run_twice);
}

static void windows_and_softcaps_match_plain_loops(void **state) {
    (void)state;
    check_lengths((attention_case){.dtype = KN_F16, WIDTHS(64, 64), .window = 70, .softcap = 3});
    check_lengths((attention_case){.dtype = KN_F32, WIDTHS(8, 8), .window = 5, .softcap = 3});
}

static void long_sequences_match_plain_loops(void **state) {
    (void)state;
    test_gpu();
    attention_case test = {.dtype = KN_F16,
                           .batches = 1,
                           .heads = 1,
                           .groups = 1,
                           .queries = 4200,
                           .keys = 4200,
                           WIDTHS(32, 24),
                           .is_causal = true};
    check_attention(test, run_twice);
    test.queries = test.keys = 9000;
    test.window = 300;
    check_attention(test, run_twice);
    test.is_causal = false;
    test.window = 0;
    test.queries = 70;
    check_attention(test, run_twice);
    test.layout = SHIFTED;
    check_attention(test, run_twice);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrow_types_match_plain_loops),
        cmocka_unit_test(tf32_matches_plain_loops),
        cmocka_unit_test(f32_matches_plain_loops),
        cmocka_unit_test(dropout_and_padding_masks_match_plain_loops),
        cmocka_unit_test(heads_of_any_width_match_plain_loops),
        cmocka_unit_test(wide_heads_match_plain_loops),
        cmocka_unit_test(wide_f32_heads_match_plain_loops),
        cmocka_unit_test(windows_and_softcaps_match_plain_loops),
        cmocka_unit_test(long_sequences_match_plain_loops),
        cmocka_unit_test(many_heads_take_the_largest_tiles),
        cmocka_unit_test(a_16_bit_query_takes_an_f32_bias)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
