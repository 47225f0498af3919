/* Lists the candidates for the autotuner and builds its cache key. Without a tuned choice, a large
 * matmul or convolution takes the library's first suggestion. */
#include "backend/cuda/tune/choose.h"

#include "backend/cuda/codegen/product/product.h"
#include "backend/cuda/libraries/libraries.h"
#include "backend/cuda/libraries/staged.h"
#include "backend/cuda/step.h"
#include "backend/cuda/tune/trial.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/settings.h"

#define LARGE_TERMS 5e7         /* multiply-adds; three times as many without tensor cores */
#define LARGE_OPERAND_COUNT 2e6 /* elements, where reading them takes the time */
#define NARROW_CONV_CHANNELS 32 /* below which cuDNN's tiles are mostly empty */
#define NARROW_CONV_TERMS 1e9   /* from which it is tried on those too */
#define OWN_TILINGS 2           /* each must be compiled, and later ones hardly ever win */
#define MOST_BATCHED 128        /* classes of one program */
#define CUDNN_PLANNING_SECONDS                                                                     \
    25e-6 /* over a millisecond for each size, shared by some 50 runs                              \
           */
#define SECONDS_FOR_A_PRODUCT 0.5

static bool uses_tensor_cores(const kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32) {
    const kn_dtype dtype = kernel->product_dtype;
    if (dtype == KN_F16) return true;
    return cuda->target.architecture >= 80 &&
           (dtype == KN_BF16 || (dtype == KN_F32 && allows_tf32));
}

bool kn_product_is_large(const kn_kernel *kernel, bool has_tensor_cores) {
    const double terms = kn_product_terms(kernel);
    const bool has_many_terms = terms >= LARGE_TERMS * (has_tensor_cores ? 1 : 3);
    if (kernel->kind == KN_KERNEL_MATMUL) {
        const kn_matmul_shape *shape = &kernel->matmul;
        if (shape->grouped) return false; /* neither cuBLASLt nor a trial knows its groups */
        return has_many_terms || terms / (double)KN_MIN(shape->m, shape->n) >= LARGE_OPERAND_COUNT;
    }
    const int64_t channels = KN_MAX(kernel->conv.input_channels, kernel->conv.output_channels);
    return channels < NARROW_CONV_CHANNELS ? terms >= NARROW_CONV_TERMS : has_many_terms;
}

static bool lay_out(const kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32, int family,
                    kn_product_layout *layout) {
    switch (family) {
    case KN_FAMILY_PADDED:
        return uses_tensor_cores(cuda, kernel, allows_tf32) &&
               kn_lay_out_product(kernel, true, true, layout);
    case KN_FAMILY_LIBRARY: return kn_lay_out_product(kernel, true, false, layout);
    default:
        return kn_lay_out_product(kernel, false, false, layout) &&
               layout->epilogue.last != kn_leading_epilogue(kernel, true).last;
    }
}

kn_status kn_make_candidate(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                            kn_candidate candidate, kn_cuda_choice *choice, bool *exists) {
    *exists = candidate.family == KN_FAMILY_OWN;
    *choice = (kn_cuda_choice){.tiling = *exists ? candidate.rank : 0};
    kn_product_layout layout;
    if (*exists || !lay_out(cuda, kernel, allows_tf32, candidate.family, &layout)) return KN_OK;
    KN_TRY((kernel->kind == KN_KERNEL_MATMUL ? kn_cublas_routine : kn_cudnn_routine)(
        cuda, kernel, &layout, allows_tf32, candidate.rank, &choice->routine));
    *exists = choice->routine != NULL;
    return KN_OK;
}

/* Padding costs a pass over the tensors, which only a matmul with no short side repays. */
static kn_status choose_by_rule(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                                kn_cuda_choice *choice) {
    static const int families[] = {KN_FAMILY_PADDED, KN_FAMILY_LIBRARY, KN_FAMILY_BARE};
    const kn_matmul_shape *shape = &kernel->matmul;
    const bool pads =
        kernel->kind == KN_KERNEL_MATMUL && KN_MIN(shape->k, KN_MIN(shape->m, shape->n)) >= 128;
    if (kn_cuda_has_narrow_groups(kernel)) return KN_OK; /* cuDNN's engines for these are slow */
    bool exists = false;
    for (size_t i = pads ? 0 : 1; !exists && i < KN_COUNT_OF(families); i++) {
        for (int rank = 0; !exists && rank < KN_LIBRARY_RANKS; rank++) {
            KN_TRY(kn_make_candidate(cuda, kernel, allows_tf32, (kn_candidate){families[i], rank},
                                     choice, &exists));
        }
    }
    return KN_OK;
}

static size_t library_version(kn_cuda *cuda, const kn_kernel *kernel) {
    if (kernel->kind == KN_KERNEL_MATMUL) {
        const kn_cublas *lt = kn_cublas_of(cuda);
        return lt ? lt->cublasLtGetVersion() : 0;
    }
    const kn_cudnn *dnn = kn_cudnn_of(cuda);
    return dnn ? dnn->cudnnGetVersion() : 0;
}

static uint64_t describe(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32, kn_text *key) {
    const uint64_t problem = kn_describe_product(kernel, key);
    if (allows_tf32 && kernel->product_dtype == KN_F32) kn_text_append(key, " tf32");
    kn_product_layout layout, padded;
    if (kn_lay_out_product(kernel, true, false, &layout)) {
        const kn_epilogue *taken = &layout.epilogue;
        const bool is_all = kernel->store_count == 1 && kernel->stores[0].value == taken->last;
        kn_text_append(key, " layout %d%d%d%d%d epilogue %d%d%d %s", layout.sums_last_axis[0],
                       layout.sums_last_axis[1], layout.operands[0].is_copied,
                       layout.operands[1].is_copied,
                       kn_lay_out_product(kernel, false, true, &padded), taken->bias >= 0,
                       taken->residual >= 0, is_all, kn_dtype_name(taken->dtype));
    }
    /* What a library leaves of the epilogue costs it a pass over the result. */
    kn_text_append(key, " stores %d, instructions ~%lld", kernel->store_count,
                   (long long)kn_size_class(1 + kernel->instruction_count / 8));
    kn_text_append(key, " library %zu on %s", library_version(cuda, kernel), cuda->identity);
    return problem;
}

static bool run_trial(void *context, kn_candidate candidate, kn_trial *trial) {
    kn_trial_rig *rig = context;
    kn_cuda_choice choice;
    bool exists;
    kn_status status =
        kn_make_candidate(rig->cuda, rig->kernel, rig->allows_tf32, candidate, &choice, &exists);
    if (status == KN_OK && exists) status = kn_run_trial(rig, choice, trial);
    if (choice.routine) choice.routine->free(choice.routine);
    if (status != KN_OK) kn_log_line(KN_LOG_WARNING, "a trial failed: %s", kn_error_message());
    return status == KN_OK && exists;
}

static kn_candidate tune(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32, const char *key,
                         uint64_t problem) {
    kn_candidate candidates[KN_FAMILY_COUNT * KN_LIBRARY_RANKS];
    int count = 0;
    for (int rank = 0; rank < KN_LIBRARY_RANKS; rank++) {
        for (int family = 0; family < KN_FAMILY_COUNT; family++) {
            if (family != KN_FAMILY_OWN || rank < OWN_TILINGS)
                candidates[count++] = (kn_candidate){family, rank};
        }
    }
    kn_trial_rig rig = {.cuda = cuda, .kernel = kernel, .allows_tf32 = allows_tf32};
    const kn_candidate winner =
        kn_tune(&(kn_tuning){.key = key,
                             .problem = problem,
                             .candidates = candidates,
                             .count = count,
                             .run_trial = run_trial,
                             .context = &rig,
                             .budget_seconds = SECONDS_FOR_A_PRODUCT,
                             .planning_seconds = kn_is_conv(kernel) ? CUDNN_PLANNING_SECONDS : 0});
    kn_free_trial_rig(&rig);
    return winner;
}

typedef struct trial_batch {
    uint64_t keys[MOST_BATCHED]; /* hashed */
    kn_cuda_step steps[MOST_BATCHED * (OWN_TILINGS + 1)];
    int key_count, step_count;
} trial_batch;

/* Kiln's own tilings, and the elementwise kernel that follows the library's call. */
static kn_status write_trials(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                              trial_batch *batch) {
    for (int tiling = 0; tiling < OWN_TILINGS; tiling++) {
        KN_TRY(kn_cuda_write_step(&batch->steps[batch->step_count++], cuda, kernel, allows_tf32,
                                  (kn_cuda_choice){.tiling = tiling}));
    }
    const kn_epilogue taken = kn_leading_epilogue(kernel, true);
    kn_cuda_routine stand_in = {.result_instruction = taken.last, .result_dtype = taken.dtype};
    kn_cuda_step *step = &batch->steps[batch->step_count++];
    const kn_status status =
        kn_cuda_write_step(step, cuda, kernel, allows_tf32, (kn_cuda_choice){.routine = &stand_in});
    step->routine = NULL;
    return status;
}

static kn_status add_to_batch(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                              trial_batch *batch) {
    kn_text key = {0};
    describe(cuda, kernel, allows_tf32, &key);
    const uint64_t hash = kn_hash_text(0, kn_text_string(&key), key.length);
    bool is_new = batch->key_count < MOST_BATCHED;
    for (int i = 0; i < batch->key_count; i++) is_new &= batch->keys[i] != hash;
    if (is_new) batch->keys[batch->key_count++] = hash;
    kn_status status = key.failed ? KN_ERROR_MEMORY : KN_OK;
    if (status == KN_OK && is_new && kn_needs_tuning(key.data))
        status = write_trials(cuda, kernel, allows_tf32, batch);
    kn_text_free(&key);
    return status;
}

kn_status kn_cuda_prepare_trials(kn_cuda *cuda, const kn_program *program, bool *tunes) {
    trial_batch *batch = NULL;
    kn_status status = KN_OK;
    for (int i = 0; status == KN_OK && i < program->kernel_count; i++) {
        const kn_kernel *kernel = &program->kernels[i];
        if (!kn_is_product(kernel) ||
            !kn_product_is_large(kernel, uses_tensor_cores(cuda, kernel, program->allows_tf32))) {
            continue;
        }
        if (!batch) batch = kn_alloc(1, sizeof *batch);
        status = batch ? add_to_batch(cuda, kernel, program->allows_tf32, batch) : KN_ERROR_MEMORY;
    }
    *tunes = batch && batch->step_count;
    if (!batch) return status;
    if (status == KN_OK)
        status = kn_cuda_compile_steps(cuda, batch->steps, batch->step_count, true);
    for (int i = 0; i < batch->step_count; i++) kn_cuda_free_step(&batch->steps[i]);
    kn_free(batch);
    return status;
}

kn_status kn_cuda_choose_product(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                                 kn_cuda_choice *choice) {
    if (!kn_product_is_large(kernel, uses_tensor_cores(cuda, kernel, allows_tf32))) return KN_OK;
    kn_text key = {0};
    const uint64_t problem = describe(cuda, kernel, allows_tf32, &key);
    const bool has_key = !key.failed;
    const kn_candidate winner = has_key ? tune(cuda, kernel, allows_tf32, key.data, problem)
                                        : (kn_candidate){KN_BY_RULE, 0};
    kn_text_free(&key);
    if (!has_key) return KN_ERROR_MEMORY;
    bool exists = false;
    if (winner.family != KN_BY_RULE)
        KN_TRY(kn_make_candidate(cuda, kernel, allows_tf32, winner, choice, &exists));
    return exists ? KN_OK : choose_by_rule(cuda, kernel, allows_tf32, choice);
}
