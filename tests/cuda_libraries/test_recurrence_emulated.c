/* The source of a recurrent layer's kernels, run on an emulated GPU. */
#include "backend/cuda/recurrence/plan.h"
#include "emulated_warp.h"
#include "recurrence_case.h"

static kn_recurrence_plan running;

#define KIND_TANH KN_RECURRENCE_TANH
#define KIND_LSTM KN_RECURRENCE_LSTM
#define KIND_GRU KN_RECURRENCE_GRU
#define KIND (running.kind)
#define IS_GRADIENT (running.is_gradient)
#define UNITS (running.units)
#define SLICES (running.slices)

#include "backend/cuda/recurrence/cu/recurrence_team.cu"

#define kiln_kernel forward
#include "backend/cuda/recurrence/cu/recurrence_forward.cu"
#undef kiln_kernel
#define kiln_kernel gradient
#include "backend/cuda/recurrence/cu/recurrence_gradient.cu"

static kn_cuda_target target = {
    .architecture = 90, .max_shared_bytes = 227 << 10, .launches_cooperatively = true};
static recurrence_arguments arguments;

static void run_pass(void) {
    (running.is_gradient ? gradient : forward)(arguments);
}

static void emulate(const kn_kernel *kernel, bool allows_tf32, void *const *arrays) {
    assert_true(kn_plan_recurrence(kernel->claim, &target, allows_tf32, &running));
    assert_true(running.blocks <= target.multiprocessors);
    uint64_t addresses[KN_MAX_CLAIM_TENSORS];
    for (int i = 0; i < kernel->buffer_count; i++) addresses[i] = (uintptr_t)arrays[i];
    void *workspace = calloc(running.workspace_bytes, 1);
    arguments =
        kn_recurrence_arguments(&running, kernel->claim, addresses, NULL, (uintptr_t)workspace);
    run_blocks((emulated_launch){run_pass, running.format, RECURRENCE_WARPS, running.shared_bytes},
               0, running.blocks);
    free(workspace);
}

static void check_on(int multiprocessors, recurrence_case test) {
    skip_under_sanitizers();
    target.multiprocessors = multiprocessors;
    check_recurrence(test, emulate);
}

static void each_kind_matches_its_decomposition(void **state) {
    (void)state;
    check_on(8, (recurrence_case){KN_RECURRENCE_GRU, KN_F32, false, 1, 3, 4, 19, true});
    check_on(8, (recurrence_case){KN_RECURRENCE_LSTM, KN_F32, true, 2, 2, 5, 17, true});
    check_on(8, (recurrence_case){KN_RECURRENCE_TANH, KN_F16, false, 1, 9, 4, 20, false});
    check_on(8, (recurrence_case){KN_RECURRENCE_RELU, KN_F32, false, 1, 1, 4, 5, true});
}

static void a_small_gpu_takes_turns_with_more_units(void **state) {
    (void)state;
    check_on(4, (recurrence_case){KN_RECURRENCE_GRU, KN_F32, true, 1, 21, 4, 50, false});
    assert_true(running.units == 32 && running.teams == 2 && running.turns == 2 &&
                running.slices == 2);
    check_on(2, (recurrence_case){KN_RECURRENCE_LSTM, KN_BF16, false, 1, 10, 4, 33, true});
}

/* With so little shared memory, a block has 8 units: half a strip of weights for each gate. */
static void a_wide_layer_takes_fewer_units(void **state) {
    (void)state;
    const recurrence_case cases[] = {{KN_RECURRENCE_LSTM, KN_F32, true, 1, 2, 4, 132, true},
                                     {KN_RECURRENCE_GRU, KN_F32, false, 1, 3, 4, 131, false},
                                     {KN_RECURRENCE_TANH, KN_BF16, false, 1, 8, 4, 20, true}};
    const int shared_kib[] = {44, 36, 10};
    for (int i = 0; i < 3; i++) {
        target.max_shared_bytes = shared_kib[i] << 10;
        check_on(17, cases[i]);
        assert_int_equal(running.units, 8);
    }
}

static bool takes(int64_t sequences, int64_t steps, int64_t width) {
    kn_claim claim = {.kind = KN_CLAIM_RECURRENCE,
                      .input_count = 6,
                      .output_count = 2,
                      .settings = {KN_RECURRENCE_GRU}};
    for (int i = 0; i < 8; i++)
        claim.tensors[i] = (kn_claim_tensor){.dtype = KN_F32, .dims = {2, sequences, width}};
    claim.tensors[0].dims[2] = steps;
    return kn_plan_recurrence(&claim, &target, true, &running);
}

static void what_does_not_fit_or_pay_is_declined(void **state) {
    (void)state;
    target.multiprocessors = 132;
    target.max_shared_bytes = 227 << 10;
    assert_true(takes(32, 600, 512));
    assert_true(running.blocks == 128 && running.turns == 1);
    assert_false(takes(32, 600, 2048));
    assert_false(takes(1024, 600, 512));
    assert_false(takes(32, 1, 512));
    assert_false(takes(32, 1000000, 512));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_kind_matches_its_decomposition),
                                       cmocka_unit_test(a_small_gpu_takes_turns_with_more_units),
                                       cmocka_unit_test(a_wide_layer_takes_fewer_units),
                                       cmocka_unit_test(what_does_not_fit_or_pay_is_declined)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
