/* The attention kernels on a GPU, against plain loops. */
#include "attention_case.h"
#include "backend/cuda/attention/attention.h"

#include <string.h>

static void run_twice(const kn_kernel *kernel, bool allows_tf32, void *const *arrays,
                      const uint64_t *parameters) {
    kn_cuda *cuda = test_gpu();
    if (!kn_cuda_claims_attention(cuda, kernel->claim)) {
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
    static const int lengths[][2] = {{1, 1}, {1, 200}, {130, 3}, {64, 64}, {97, 131}, {140, 140}};
    for (size_t i = 0; i < KN_COUNT_OF(lengths); i++) {
        test.batches = 1 + (i < 3);
        test.heads = 2;
        test.groups = 1 + (int)i % 2;
        test.queries = lengths[i][0];
        test.keys = lengths[i][1];
        test.is_causal = i != 1 && (i == 5 || ONE_OF(0, 1));
        test.layout = (attention_layout)random_between(DENSE, AWKWARD);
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
    check_attention((attention_case){KN_F16, false, 1, heads, heads, 129, 129, 8, 8, true, NO_BIAS,
                                     DENSE, false, 0},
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrow_types_match_plain_loops),
        cmocka_unit_test(tf32_matches_plain_loops),
        cmocka_unit_test(f32_matches_plain_loops),
        cmocka_unit_test(dropout_and_padding_masks_match_plain_loops),
        cmocka_unit_test(many_heads_take_the_largest_tiles),
        cmocka_unit_test(a_16_bit_query_takes_an_f32_bias)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
