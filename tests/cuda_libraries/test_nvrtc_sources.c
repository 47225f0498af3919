/* Which attention claims are taken, and that NVRTC compiles the sources. It needs no GPU. */
#include "arrays.h"
#include "backend/cuda/attention/hopper.h"
#include "backend/cuda/libraries/staged.h"
#include "backend/cuda/recurrence/plan.h"

#include <stdio.h>

extern const char kn_cu_trial[];

static void compile(const char *source, int architecture) {
    static bool is_loaded;
    if (!is_loaded && kn_cuda_load_compiler(CUDA_VERSION, &architecture, 1) != KN_OK) {
        print_message("skipped: %s\n", kn_error_message());
        skip();
    }
    is_loaded = true;
    char option[32];
    snprintf(option, sizeof option, "-arch=sm_%d%s", architecture, architecture == 90 ? "a" : "");
    nvrtcProgram program;
    assert_int_equal(kn_cu.nvrtcCreateProgram(&program, source, "test.cu", 0, NULL, NULL), 0);
    if (kn_cu.nvrtcCompileProgram(program, 2, (const char *[]){option, "-w"}) != NVRTC_SUCCESS) {
        size_t bytes = 0;
        kn_cu.nvrtcGetProgramLogSize(program, &bytes);
        char *log = test_calloc(bytes + 1, 1);
        kn_cu.nvrtcGetProgramLog(program, log);
        fail_msg("%s", log);
    }
    kn_cu.nvrtcDestroyProgram(&program);
}

static kn_claim claim_of(bool is_gradient, kn_dtype dtype, int64_t width, bool has_bias) {
    kn_claim claim = {.kind = is_gradient ? KN_CLAIM_ATTENTION_GRADIENT : KN_CLAIM_ATTENTION,
                      .input_count = (is_gradient ? 6 : 3) + has_bias,
                      .output_count = is_gradient ? 3 : 2};
    for (int i = 0; i < claim.input_count + claim.output_count; i++)
        claim.tensors[i] = (kn_claim_tensor){
            .dtype = dtype, .rank = 4, .dims = {8, 8, 999, width}, .strides = {0, 0, width, 1}};
    claim.settings[KN_ATTENTION_SCALE] = 1;
    claim.tensors[is_gradient ? 4 : claim.input_count + 1].dtype = kn_compute_dtype(dtype);
    return claim;
}

static int plan(kn_claim claim, int architecture, int shared_kilobytes, bool allows_tf32,
                kn_attention_kernel *kernels) {
    const kn_cuda_target target = {.architecture = architecture,
                                   .multiprocessors = 80,
                                   .max_shared_bytes = shared_kilobytes << 10};
    return kn_attention_plan(&claim, &target, allows_tf32, kernels);
}

static void claims_are_declined_only_where_they_cannot_run(void **state) {
    (void)state;
    kn_attention_kernel kernels[KN_ATTENTION_MAX_KERNELS];
    assert_int_equal(plan(claim_of(false, KN_F16, 128, false), 86, 99, false, kernels), 1);
    assert_int_equal(plan(claim_of(true, KN_F32, 128, true), 75, 64, true, kernels), 2);
    assert_int_equal(kernels[1].format, KN_WARP_F32);
    assert_true(kn_attention_shared_bytes(&kernels[1]) <= 64 << 10);
    assert_int_equal(plan(claim_of(true, KN_F32, 128, true), 75, 48, true, kernels), 0);
    assert_int_equal(plan(claim_of(false, KN_F16, 64, false), 75, 64, false, kernels), 0);
    assert_int_equal(plan(claim_of(false, KN_F16, 257, false), 90, 227, false, kernels), 0);
    assert_int_equal(plan(claim_of(true, KN_F32, 256, false), 86, 99, false, kernels), 3);
    assert_int_equal(plan(claim_of(false, KN_F64, 64, false), 90, 227, false, kernels), 0);
}

static void compile_attention(kn_claim claim, int architecture, bool allows_tf32) {
    kn_attention_kernel kernels[KN_ATTENTION_MAX_KERNELS];
    const int count = plan(claim, architecture, 64, allows_tf32, kernels);
    assert_true(count > 0);
    for (int i = 0; i < count; i++) {
        kn_text source = {0};
        kn_attention_source(&kernels[i], &source);
        compile(kn_text_string(&source), architecture);
        kn_text_free(&source);
    }
}

static void attention_compiles_in_each_format(void **state) {
    (void)state;
    compile_attention(claim_of(true, KN_BF16, 16, false), 90, false);
    compile_attention(claim_of(false, KN_F16, 16, true), 80, false);
    kn_claim with_dropout = claim_of(true, KN_BF16, 16, true);
    with_dropout.settings[KN_ATTENTION_DROPOUT] = 0.1;
    with_dropout.settings[KN_ATTENTION_SOFTCAP] = 30;
    compile_attention(with_dropout, 89, false);
    compile_attention(claim_of(false, KN_F32, 16, false), 86, true);
    compile_attention(claim_of(false, KN_F32, 16, false), 75, false);
    compile_attention(claim_of(false, KN_F32, 16, false), 80, false);
}

static int plan_for_hopper(kn_claim claim, kn_hopper_kernel *kernels) {
    const kn_cuda_target target = {.architecture = 90,
                                   .multiprocessors = 132,
                                   .max_shared_bytes = 227 << 10,
                                   .has_wgmma = true};
    kn_attention_kernel plain[KN_ATTENTION_MAX_KERNELS];
    const int count = kn_attention_plan(&claim, &target, true, plain);
    return kn_hopper_plan(&claim, &target, plain, count, kernels) ? count : 0;
}

static void hopper_takes_aligned_rows_of_16_bits(void **state) {
    (void)state;
    kn_hopper_kernel kernels[KN_ATTENTION_MAX_KERNELS];
    assert_int_equal(plan_for_hopper(claim_of(false, KN_F32, 64, false), kernels), 0);
    assert_int_equal(plan_for_hopper(claim_of(false, KN_F16, 60, false), kernels), 0);
    assert_int_equal(plan_for_hopper(claim_of(false, KN_F16, 64, true), kernels), 0);
    assert_int_equal(plan_for_hopper(claim_of(true, KN_F16, 256, false), kernels), 3);
    for (int is_gradient = 0; is_gradient < 2; is_gradient++) {
        const int count = plan_for_hopper(claim_of(is_gradient, KN_BF16, 24, false), kernels);
        assert_int_equal(count, 1 + is_gradient);
        for (int i = 0; i < count; i++) {
            kn_text source = {0};
            kn_hopper_source(&kernels[i], &source);
            compile(kn_text_string(&source), 90);
            kn_text_free(&source);
        }
    }
}

static void recurrent_layers_compile_in_each_format(void **state) {
    (void)state;
    const kn_recurrence kinds[] = {KN_RECURRENCE_GRU, KN_RECURRENCE_LSTM, KN_RECURRENCE_TANH,
                                   KN_RECURRENCE_GRU};
    for (int format = KN_WARP_F32; format <= KN_WARP_BF16; format++) {
        kn_text source = {0};
        kn_recurrence_source(&(kn_recurrence_plan){.kind = kinds[format],
                                                   .is_gradient = format % 2,
                                                   .format = (kn_warp_format)format,
                                                   .units = 16,
                                                   .slices = 1},
                             &source);
        compile(kn_text_string(&source), format == KN_WARP_F32 ? 75 : 90);
        kn_text_free(&source);
    }
}

static void the_helpers_compile(void **state) {
    (void)state;
    compile(kn_cu_trial, 75);
    kn_text source = {0};
    kn_repack_source(KN_BF16, 3, &source);
    compile(kn_text_string(&source), 75);
    kn_text_free(&source);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(claims_are_declined_only_where_they_cannot_run),
        cmocka_unit_test(attention_compiles_in_each_format),
        cmocka_unit_test(hopper_takes_aligned_rows_of_16_bits),
        cmocka_unit_test(recurrent_layers_compile_in_each_format),
        cmocka_unit_test(the_helpers_compile)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
