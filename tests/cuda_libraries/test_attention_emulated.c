/* The attention kernels' own source, run on an emulated GPU. */
#include "attention_case.h"
#include "backend/cuda/attention/plan.h"
#include "emulated_warp.h"

static kn_attention_kernel running;

#define HEAD (running.head)
#define HAS_BIAS (running.has_bias)
#define HAS_KEY_BIAS (running.has_key_bias)
#define HAS_DROPOUT (running.has_dropout)
#define HAS_F32_BIAS (running.has_f32_bias)
#define HAS_SOFTCAP (running.has_softcap)
#define FINDS_DK (running.finds_dk)
#define FINDS_DV (running.finds_dv)
#define SPLITS_OPERANDS (running.splits_operands)
#define STRIPS (running.tiling.strips)
#define STEP (running.tiling.step)
#define KEEPS_FRAGMENTS (running.tiling.keeps_fragments)

#include "backend/cuda/attention/cu/attention_common.cu"

#include "backend/cuda/attention/cu/attention_tiles.cu"

#include "backend/cuda/attention/cu/attention_products.cu"

#define kiln_kernel forward
#include "backend/cuda/attention/cu/attention_forward.cu"
#undef kiln_kernel
#define kiln_kernel query_gradient
#include "backend/cuda/attention/cu/attention_query_gradient.cu"
#undef kiln_kernel
#define kiln_kernel key_gradient
#include "backend/cuda/attention/cu/attention_key_gradient.cu"

static kn_cuda_target target;
static attention_arguments arguments;

static void run_pass(void) {
    void (*const passes[])(attention_arguments) = {forward, query_gradient, key_gradient};
    passes[running.pass](arguments);
}

static void emulate(const kn_kernel *kernel, bool allows_tf32, void *const *arrays,
                    const uint64_t *parameters) {
    uint64_t addresses[KN_MAX_CLAIM_TENSORS];
    for (int i = 0; i < kernel->buffer_count; i++) addresses[i] = (uintptr_t)arrays[i];
    void *workspace = aligned_alloc(16, kn_attention_workspace_bytes(kernel->claim) + 16);
    arguments = kn_attention_arguments(kernel->claim, addresses, parameters, (uintptr_t)workspace);
    kn_attention_kernel kernels[KN_ATTENTION_MAX_KERNELS];
    const int count = kn_attention_plan(kernel->claim, &target, allows_tf32, kernels);
    assert_true(count > 0);
    for (int i = 0; i < count; i++) {
        running = kernels[i];
        const emulated_launch launch = {run_pass, running.format, running.tiling.warps,
                                        kn_attention_shared_bytes(&running)};
        assert_true(launch.shared_bytes <= target.max_shared_bytes);
        for (int block = 0; block < kn_attention_blocks(&running, kernel->claim); block++)
            run_blocks(launch, block, 1);
    }
    free(workspace);
}

/* With no multiprocessors to fill, small cases get the tiles of large ones. */
static void check_on(int multiprocessors, int shared_kilobytes, attention_case test) {
    skip_under_sanitizers();
    target = (kn_cuda_target){.architecture = shared_kilobytes > 99   ? 90
                                              : shared_kilobytes > 64 ? 86
                                                                      : 75,
                              .multiprocessors = multiprocessors,
                              .max_shared_bytes = shared_kilobytes << 10};
    check_attention(test, emulate);
}

static void narrow_types_match_plain_loops(void **state) {
    (void)state;
    check_on(0, 227,
             (attention_case){KN_BF16, false, 1, 1, 1, 150, 150, 32, 32, true, NO_BIAS, DENSE,
                              false, 0, 0, 0});
    check_on(132, 227,
             (attention_case){KN_F16, false, 2, 2, 1, 20, 70, 24, 8, false, BIAS_ALIKE,
                              HEADS_INSIDE, false, 0, 0, 0});
    check_on(132, 99,
             (attention_case){KN_F16, false, 1, 1, 1, 9, 40, 128, 72, true, NO_BIAS, DENSE, false,
                              0, 0, 0});
    check_on(132, 227,
             (attention_case){KN_BF16, false, 1, 2, 2, 35, 17, 5, 19, true, BIAS_ALIKE, AWKWARD,
                              false, 0, 0, 0});
    check_on(132, 227,
             (attention_case){KN_BF16, false, 1, 2, 1, 20, 35, 8, 8, false, F32_BIAS, DENSE, false,
                              0, 0, 0});
}

static void tf32_matches_plain_loops(void **state) {
    (void)state;
    check_on(132, 227,
             (attention_case){KN_F32, true, 1, 2, 1, 70, 70, 20, 20, true, NO_BIAS, HEADS_INSIDE,
                              false, 0, 0, 0});
    check_on(132, 227,
             (attention_case){KN_F32, true, 1, 1, 1, 3, 33, 7, 9, false, BIAS_ALIKE, AWKWARD, false,
                              0, 0, 0});
}

static void f32_matches_plain_loops(void **state) {
    (void)state;
    check_on(132, 227,
             (attention_case){KN_F32, false, 1, 1, 1, 67, 45, 16, 12, true, BIAS_ALIKE, DENSE,
                              false, 0, 0, 0});
    check_on(132, 64,
             (attention_case){KN_F32, false, 1, 1, 1, 20, 20, 100, 3, false, NO_BIAS, AWKWARD,
                              false, 0, 0, 0});
}

static void dropout_and_padding_masks_match_plain_loops(void **state) {
    (void)state;
    check_on(0, 227,
             (attention_case){KN_BF16, false, 1, 1, 1, 140, 100, 16, 16, false, NO_BIAS, DENSE,
                              false, 0.25, 0, 0});
    check_on(132, 227,
             (attention_case){KN_F16, false, 2, 2, 1, 20, 70, 8, 8, false, F32_BIAS, HEADS_INSIDE,
                              true, 0.1, 0, 0});
    check_on(132, 227,
             (attention_case){KN_F32, false, 1, 1, 1, 50, 53, 70, 3, true, BIAS_ALIKE, AWKWARD,
                              false, 0.5, 0, 0});
}

static void windows_and_softcaps_match_plain_loops(void **state) {
    (void)state;
    check_on(0, 227,
             (attention_case){KN_BF16, false, 1, 1, 1, 200, 200, 8, 8, true, NO_BIAS, DENSE, false,
                              0, 37, 0});
    check_on(132, 227,
             (attention_case){KN_F32, false, 1, 2, 1, 140, 50, 4, 4, false, BIAS_ALIKE, DENSE,
                              false, 0.25, 9, 2});
    check_on(132, 227,
             (attention_case){KN_F16, false, 1, 1, 1, 20, 140, 8, 8, false, NO_BIAS, DENSE, false,
                              0, 15, 3});
}

static void wide_heads_match_plain_loops(void **state) {
    (void)state;
    check_on(132, 99,
             (attention_case){KN_BF16, false, 1, 1, 1, 9, 20, 256, 136, false, NO_BIAS, DENSE,
                              false, 0, 0, 0});
    check_on(132, 99,
             (attention_case){KN_F32, false, 1, 1, 1, 18, 9, 132, 256, true, NO_BIAS, DENSE, false,
                              0, 0, 0});
}

static void blocks_cover_more_heads_than_a_section(void **state) {
    (void)state;
    int seen[5][9][3] = {0};
    for (gpu.block = 0; gpu.block < 5 * 9 * 3; gpu.block++) {
        const assignment at = assignment_of_block(5, 9, 3);
        assert_true(at.batch < 5 && at.head < 9 && at.tile < 3);
        assert_int_equal(seen[at.batch][at.head][at.tile]++, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrow_types_match_plain_loops),
        cmocka_unit_test(tf32_matches_plain_loops),
        cmocka_unit_test(f32_matches_plain_loops),
        cmocka_unit_test(dropout_and_padding_masks_match_plain_loops),
        cmocka_unit_test(windows_and_softcaps_match_plain_loops),
        cmocka_unit_test(wide_heads_match_plain_loops),
        cmocka_unit_test(blocks_cover_more_heads_than_a_section)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
