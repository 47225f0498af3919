/* cuBLASLt and cuDNN on a GPU, against plain loops. */
#include "backend/cuda/compile.h"
#include "backend/cuda/libraries/libraries.h"
#include "backend/cuda/tune/choose.h"
#include "backend/cuda/tune/trial.h"
#include "base/system.h"
#include "base/system/disk_cache.h"
#include "product_case.h"

#include <kiln/settings.h>

#include <stdlib.h>
#include <unistd.h>

static const kn_dtype dtypes[] = {KN_F32, KN_F32, KN_BF16, KN_F16, KN_F64}; /* the first as TF32 */

static kn_cuda *gpu_with(bool needs_cudnn) {
    kn_cuda *cuda = test_gpu();
    if (needs_cudnn ? !kn_cudnn_of(cuda) : !kn_cublas_of(cuda)) {
        print_message("skipped: this test needs %s\n", needs_cudnn ? "cuDNN 9" : "cuBLASLt");
        skip();
    }
    return cuda;
}

static void print_axes(const char *name, const int64_t *values) {
    print_message(" %s %d,%d,%d", name, (int)values[0], (int)values[1], (int)values[2]);
}

static void print_product(const kn_kernel *kernel) {
    const kn_conv_shape *s = &kernel->conv;
    print_message("%s %s", kn_dtype_name(kernel->product_dtype),
                  kn_kernel_kinds[kernel->kind].name);
    if (kernel->kind == KN_KERNEL_MATMUL) {
        print_axes("m,n,k",
                   (const int64_t[]){kernel->matmul.m, kernel->matmul.n, kernel->matmul.k});
        return;
    }
    print_message(" batch %d", (int)s->batch);
    print_axes("channels,groups",
               (const int64_t[]){s->input_channels, s->output_channels, s->groups});
    print_axes("input", s->input_size);
    print_axes("output", s->output_size);
    print_axes("kernel", s->kernel_size);
    print_axes("stride", s->stride);
    print_axes("padding", s->padding);
    print_axes("dilation", s->dilation);
}

/* Sums of eighths are exact, so only the last rounding differs, and the last bits from an engine
 * that transforms its operands. Looks at about 300 positions. */
static void check_routine(const product_case *test, kn_cuda_routine *routine) {
    const int64_t count = test->kernel.count;
    const kn_dtype dtype = routine->result_dtype;
    void *result = test_malloc((size_t)count * kn_dtype_size(dtype));
    run_routine(routine, &test->kernel, test->arrays, test->parameters, result);
    for (int64_t i = count - 1; i >= 0; i -= random_between(1, 1 + count / 150)) {
        const double actual = element_of(result, dtype, i);
        const double expected = plain_value(test, routine->result_instruction, i);
        if (is_close(actual, expected, kn_dtype_size(dtype) == 2 ? 1.0 / 128 : 1e-4)) continue;
        print_product(&test->kernel);
        fail_msg(": element %lld is %g, not %g", (long long)i, actual, expected);
    }
    test_free(result);
    routine->free(routine);
}

/* Adds to the count of each family that has a candidate, and frees the case. */
static void check_families(kn_cuda *cuda, product_case *test, bool allows_tf32, int *counts) {
    for (int family = KN_FAMILY_OWN + 1; family < KN_FAMILY_COUNT; family++) {
        for (int rank = 0; rank < 2; rank++) {
            kn_cuda_choice choice;
            bool exists;
            assert_ok(kn_make_candidate(cuda, &test->kernel, allows_tf32,
                                        (kn_candidate){family, rank}, &choice, &exists));
            if (exists) check_routine(test, choice.routine);
            counts[family] += exists && rank == 0;
        }
    }
    free_product_case(test);
}

static void matmuls_match_plain_loops(void **state) {
    (void)state;
    kn_cuda *cuda = gpu_with(false);
    static const char *const epilogues[] = {"n", "nbn", "n+n", "nbn+nr", "nr", "nbntn", "Bn"};
    for (size_t type = 0; type < KN_COUNT_OF(dtypes); type++) {
        int counts[KN_FAMILY_COUNT] = {0};
        for (int round = 0; round < 42; round++) {
            product_case test;
            const int64_t batches = ONE_OF(1, 1, 3, 4), m = ONE_OF(1, 7, 64, 130);
            const int64_t n = ONE_OF(1, 33, 64, 72), k = ONE_OF(1, 19, 64, 1000);
            start_matmul(&test, dtypes[type], batches, m, n, k, false);
            add_epilogue(&test, epilogues[round % KN_COUNT_OF(epilogues)]);
            check_families(cuda, &test, type == 0, counts);
        }
        print_message("%s: of 42 matmuls, %d padded, %d as they are, %d bare\n",
                      kn_dtype_name(dtypes[type]), counts[KN_FAMILY_PADDED],
                      counts[KN_FAMILY_LIBRARY], counts[KN_FAMILY_BARE]);
        assert_true(counts[KN_FAMILY_LIBRARY] >= 21);
    }
}

static void convolutions_match_plain_loops(void **state) {
    (void)state;
    kn_cuda *cuda = gpu_with(true);
    for (int kind = KN_KERNEL_CONV_FORWARD; kind <= KN_KERNEL_CONV_WEIGHT_GRADIENT; kind++) {
        int counts[KN_FAMILY_COUNT] = {0};
        for (size_t round = 0; round < 40; round++) {
            product_case test;
            const size_t type = round % KN_COUNT_OF(dtypes);
            start_random_conv(&test, dtypes[type], (kn_kernel_kind)kind);
            add_epilogue(&test, "n");
            check_families(cuda, &test, type == 0, counts);
        }
        print_message("%s: of 40, %d padded, %d as they are\n", kn_kernel_kinds[kind].name,
                      counts[KN_FAMILY_PADDED], counts[KN_FAMILY_LIBRARY]);
        assert_true(counts[KN_FAMILY_LIBRARY] >= 10);
    }
}

static uint64_t fingerprint(kn_trial_rig *rig, kn_cuda_choice choice) {
    kn_trial trial;
    assert_ok(kn_run_trial(rig, choice, &trial));
    assert_true(trial.seconds > 0);
    return trial.fingerprint;
}

/* The rule picks a library, and a trial finds it equal to the generated kernel. */
static void check_large(kn_cuda *cuda, product_case *test, const char *ops, const char *library) {
    add_epilogue(test, ops);
    kn_cuda_choice choice = {0};
    kn_set_autotune(false);
    assert_ok(kn_cuda_choose_product(cuda, &test->kernel, true, &choice));
    assert_string_equal(choice.routine ? choice.routine->name : "", library);
    kn_trial_rig rig = {.cuda = cuda, .kernel = &test->kernel, .allows_tf32 = true};
    const uint64_t right = fingerprint(&rig, (kn_cuda_choice){0});
    assert_true(fingerprint(&rig, choice) == right);
    if (test->kernel.kind == KN_KERNEL_MATMUL) {
        test->kernel.matmul.k -= 8;
        assert_true(fingerprint(&rig, (kn_cuda_choice){0}) != right);
        test->kernel.matmul.k += 8;
    }
    kn_free_trial_rig(&rig);
    if (choice.routine) check_routine(test, choice.routine);
    free_product_case(test);
}

static void large_matmuls_go_to_cublas_and_pass_their_trial(void **state) {
    (void)state;
    kn_cuda *cuda = gpu_with(false);
    product_case test;
    start_matmul(&test, KN_BF16, 1, 256, 1001, 1024, true);
    check_large(cuda, &test, "nbntn", "cuBLASLt");
    start_matmul(&test, KN_F32, 2, 256, 512, 768, true);
    check_large(cuda, &test, "b+r", "cuBLASLt");
}

static void large_convolutions_go_to_cudnn_and_pass_their_trial(void **state) {
    (void)state;
    kn_cuda *cuda = gpu_with(true);
    const kn_conv_shape shape = {.batch = 8,
                                 .groups = 1,
                                 .input_channels = 64,
                                 .output_channels = 128,
                                 .input_size = {1, 20, 20},
                                 .kernel_size = {1, 3, 3},
                                 .stride = {1, 1, 1},
                                 .padding = {0, 1, 1},
                                 .dilation = {1, 1, 1}};
    for (int kind = KN_KERNEL_CONV_FORWARD; kind <= KN_KERNEL_CONV_WEIGHT_GRADIENT; kind++) {
        product_case test;
        start_conv(&test, kind == KN_KERNEL_CONV_FORWARD ? KN_F32 : KN_F16, (kn_kernel_kind)kind,
                   shape, true);
        check_large(cuda, &test, "n", "cuDNN");
    }
}

/* Each choice as a number: a tiling, or past those the instruction that a library computes. */
static double sweep_rows(kn_cuda *cuda, product_case *test, int choices[200]) {
    const double start = kn_seconds();
    for (int rows = 1; rows <= 200; rows++) {
        test->kernel.matmul.m = rows;
        test->kernel.count = test->accesses[0].size[0] = rows * test->kernel.matmul.n;
        kn_cuda_choice choice = {0};
        assert_ok(kn_cuda_choose_product(cuda, &test->kernel, true, &choice));
        choices[rows - 1] =
            choice.routine ? KN_CUDA_TILINGS + choice.routine->result_instruction : choice.tiling;
        if (choice.routine) choice.routine->free(choice.routine);
    }
    return kn_seconds() - start;
}

static void a_sweep_of_batch_sizes_is_tuned_once(void **state) {
    (void)state;
    kn_cuda *cuda = gpu_with(false);
    char folder[] = "/tmp/kiln-tuning-XXXXXX";
    assert_non_null(mkdtemp(folder));
    assert_ok(kn_set_cache_dir(folder));
    kn_set_autotune(true);
    product_case test;
    start_matmul(&test, KN_F32, 1, 200, 512, 1024, true);
    add_epilogue(&test, "+r");
    int first[200], second[200];
    const uint64_t before = kn_cuda_kernels_loaded(cuda);
    const double cold = sweep_rows(cuda, &test, first);
    assert_in_range(kn_cuda_kernels_loaded(cuda) - before, 1, 10);
    const double warm = sweep_rows(cuda, &test, second);
    print_message("choosing took %.3f s, and %.3f s the second time\n", cold, warm);
    assert_memory_equal(first, second, sizeof first);
    assert_true(warm < cold / 4);
    free_product_case(&test);
    kn_disk_cache_trim(0);
    assert_int_equal(rmdir(folder), 0);
    assert_ok(kn_set_cache_dir(NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmuls_match_plain_loops),
        cmocka_unit_test(convolutions_match_plain_loops),
        cmocka_unit_test(large_matmuls_go_to_cublas_and_pass_their_trial),
        cmocka_unit_test(large_convolutions_go_to_cudnn_and_pass_their_trial),
        cmocka_unit_test(a_sweep_of_batch_sizes_is_tuned_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
