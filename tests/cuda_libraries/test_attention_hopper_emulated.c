/* The source of Hopper's attention kernels, run on an emulated GPU. */
#include "attention_case.h"
#include "emulated_warpgroup.h"

static kn_hopper_kernel running;
static int slots;
static hopper_arguments arguments;

#define kiln_kernel(parameter) run_pipeline(void)
#define HEAD (running.plain.head)
#define HAS_BIAS (running.plain.has_bias)
#define HAS_DROPOUT (running.plain.has_dropout)
#define HAS_F32_BIAS (running.plain.has_f32_bias)
#define HAS_SOFTCAP (running.plain.has_softcap)
#define FINDS_DK (running.plain.finds_dk)
#define FINDS_DV (running.plain.finds_dv)
#define OWNS_KEYS (running.plain.pass == KN_ATTENTION_KEY_GRADIENT)
#define FINDS_DQ (running.plain.pass == KN_ATTENTION_QUERY_GRADIENT)
#define OWN_TILES (1 + (FINDS_DQ || FINDS_DK))
#define STRIPS 1
#define SLOTS slots
#define WARPGROUPS (running.tiling.warpgroups)
#define STEP (running.tiling.step)
#define OWN_SLOTS (running.tiling.own_slots)
#define OVERLAPS (running.tiling.overlaps)
#define TAKES_TURNS (running.tiling.takes_turns)

#define multiply_shared(sums, a, b, adds)                                                          \
    take_a_from_shared(add_product(sums, b, STEP, false, adds), a)
#define multiply_registers(sums, a, b, adds)                                                       \
    take_a_from_registers(add_product(sums, b, HEAD, true, adds), a)

#include "backend/cuda/attention/cu/attention_common.cu"

#include "backend/cuda/attention/cu/hopper_pipeline.cu"

#include "backend/cuda/attention/cu/hopper_products.cu"

#define run_task forward
#include "backend/cuda/attention/cu/hopper_forward.cu"
#undef run_task
#define run_task query_gradient
#include "backend/cuda/attention/cu/hopper_query_gradient.cu"
#undef run_task
#define run_task key_gradient
#include "backend/cuda/attention/cu/hopper_key_gradient.cu"
#undef run_task

static void run_task(const attention_arguments *a, consumer *c) {
    void (*const passes[])(const attention_arguments *, consumer *) = {forward, query_gradient,
                                                                       key_gradient};
    passes[running.plain.pass](a, c);
}

static void run_kernel(void) {
    run_pipeline();
    await_other_warps();
}

static void emulate(const kn_kernel *kernel, bool allows_tf32, void *const *arrays,
                    const uint64_t *parameters) {
    const kn_cuda_target target = {
        .architecture = 90, .multiprocessors = 2, .max_shared_bytes = 227 << 10, .has_wgmma = true};
    const kn_claim *claim = kernel->claim;
    uint64_t addresses[KN_MAX_CLAIM_TENSORS];
    for (int i = 0; i < kernel->buffer_count; i++) addresses[i] = (uintptr_t)arrays[i];
    const size_t bytes = kn_hopper_workspace_bytes(claim) + 16;
    void *workspace = memset(aligned_alloc(16, bytes), 0xFF, bytes);
    static unsigned counter;
    arguments = (hopper_arguments){
        .common = kn_attention_arguments(claim, addresses, parameters, (uintptr_t)workspace),
        .counter = &counter};
    kn_attention_kernel plain[KN_ATTENTION_MAX_KERNELS];
    kn_hopper_kernel kernels[KN_ATTENTION_MAX_KERNELS];
    const int count = kn_attention_plan(claim, &target, allows_tf32, plain);
    assert_true(count > 0 && kn_hopper_plan(claim, &target, plain, count, kernels));
    assert_true(kn_hopper_is_aligned(&arguments.common));
    for (int i = 0; i < count; i++) {
        running = kernels[i];
        slots = kn_hopper_slots(&running);
        assert_true(slots >= KN_MAX(Y_TILES, 3));
        assert_ok(kn_hopper_arguments(&running, encode_plainly, &arguments));
        const emulated_launch launch = {run_kernel, running.plain.format,
                                        kn_hopper_threads(&running) / 32,
                                        kn_hopper_shared_bytes(&running)};
        assert_true(launch.shared_bytes <= target.max_shared_bytes);
        const int blocks = kn_hopper_blocks(&running, &arguments, &target);
        for (int block = 0; block < blocks; block++) run_persistent_block(launch, block, blocks);
        assert_int_equal(counter, 0);
    }
    free(workspace);
}

static void check(attention_case test) {
    skip_under_sanitizers();
    check_attention(test, emulate);
}

#define SIZES(l, s, key, value)                                                                    \
    .queries = (l), .keys = (s), .key_width = (key), .value_width = (value)
#define HEADS(b, h, g) .batches = (b), .heads = (h), .groups = (g)

static void many_tasks_pass_through_a_block(void **state) {
    (void)state;
    check((attention_case){.dtype = KN_BF16,
                           HEADS(1, 2, 1),
                           SIZES(270, 270, 16, 8),
                           .is_causal = true,
                           .layout = HEADS_INSIDE});
    check((attention_case){.dtype = KN_F16, HEADS(2, 2, 2), SIZES(1, 140, 8, 8)});
    check((attention_case){.dtype = KN_F16, HEADS(1, 2, 2), SIZES(200, 250, 8, 8)});
}

static void windows_and_softcaps_match_plain_loops(void **state) {
    (void)state;
    check((attention_case){
        .dtype = KN_BF16, HEADS(1, 1, 1), SIZES(400, 260, 8, 8), .window = 20, .softcap = 2});
}

static void dropout_and_padding_masks_match_plain_loops(void **state) {
    (void)state;
    check((attention_case){.dtype = KN_F16,
                           HEADS(2, 1, 1),
                           SIZES(70, 150, 8, 8),
                           .bias = F32_BIAS,
                           .shares_bias = true,
                           .dropout = 0.25});
}

static void wide_heads_match_plain_loops(void **state) {
    (void)state;
    check((attention_case){
        .dtype = KN_BF16, HEADS(1, 1, 1), SIZES(130, 70, 80, 72), .is_causal = true});
    check((attention_case){.dtype = KN_F16, HEADS(1, 1, 1), SIZES(20, 40, 24, 256)});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_tasks_pass_through_a_block),
        cmocka_unit_test(windows_and_softcaps_match_plain_loops),
        cmocka_unit_test(dropout_and_padding_masks_match_plain_loops),
        cmocka_unit_test(wide_heads_match_plain_loops)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
