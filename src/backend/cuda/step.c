/* Generates and compiles a step's kernels: the main one, and any of side_kernels.h. */
#include "backend/cuda/step.h"

#include "backend/cuda/codegen/write.h"
#include "backend/cuda/compile.h"
#include "backend/cuda/saved_source.h"
#include "backend/cuda/side_kernels.h"

#define MOST_IN_BATCH 32

static kn_status add_launch(kn_cuda_step *step, const kn_cuda *cuda, const kn_kernel *kernel,
                            kn_cuda_code_options options) {
    kn_cuda_code *code = &step->launches[step->launch_count++].code;
    KN_TRY(kn_cuda_write(code, kernel, &cuda->target, options));
    if (code->source.words.count * sizeof(uint32_t) > KN_CUDA_ARGUMENT_BYTES ||
        (code->splits > 1 && code->blocks > KN_CUDA_COUNTERS)) {
        return kn_fail(KN_ERROR_UNSUPPORTED, "a %s kernel is too large for CUDA",
                       kn_kernel_kinds[kernel->kind].name);
    }
    step->workspace_bytes = KN_MAX(step->workspace_bytes, code->workspace_bytes);
    if (code->splits > 1) step->counter_count = KN_MAX(step->counter_count, code->blocks);
    return KN_OK;
}

static bool has_side_kernel(const kn_cuda_step *step, const kn_cuda *cuda) {
    const kn_kernel *kernel = step->kernel;
    if (step->routine) return kernel->kind != KN_KERNEL_CLAIM;
    if (kernel->kind != KN_KERNEL_SCATTER) return kn_column_sum_count(kernel) > 0;
    return kernel->scatter.base_buffer != kernel->scatter.destination_buffer &&
           !kn_cuda_scatter_reads_base(kernel, &cuda->target);
}

static kn_status add_side_kernel(kn_cuda_step *step, const kn_cuda *cuda) {
    kn_side_kernel *side = kn_alloc(1, sizeof *side);
    if (!side) return KN_ERROR_MEMORY;
    if (step->routine)
        step->result_buffer = kn_rest_of_epilogue(side, step->kernel, step->routine);
    else if (step->kernel->kind == KN_KERNEL_SCATTER)
        kn_copy_of_base(side, step->kernel);
    else
        kn_total_of_column_sums(side, step->kernel, step->launches[0].code.column_parts);
    step->staged_bytes = kn_round_up(side->staged_bytes, KN_CUDA_ALIGNMENT);
    const kn_status status = side->kernel.store_count
                                 ? add_launch(step, cuda, &side->kernel, (kn_cuda_code_options){0})
                                 : KN_OK;
    kn_free(side);
    return status;
}

kn_status kn_cuda_write_step(kn_cuda_step *step, const kn_cuda *cuda, const kn_kernel *kernel,
                             bool allows_tf32, kn_cuda_choice choice) {
    *step = (kn_cuda_step){
        .kernel = kernel, .routine = choice.routine, .result_buffer = kernel->buffer_count};
    const bool has_side = has_side_kernel(step, cuda),
               is_side_first = kernel->kind == KN_KERNEL_SCATTER;
    if (has_side && is_side_first) KN_TRY(add_side_kernel(step, cuda));
    if (!step->routine)
        KN_TRY(add_launch(step, cuda, kernel, (kn_cuda_code_options){allows_tf32, choice.tiling}));
    if (has_side && !is_side_first) KN_TRY(add_side_kernel(step, cuda));
    step->workspace_bytes += step->staged_bytes;
    if (!step->routine) return KN_OK;
    step->workspace_bytes += kn_round_up(step->routine->workspace_bytes, KN_CUDA_ALIGNMENT);
    step->counter_count = KN_MAX(step->counter_count, step->routine->counter_count);
    return KN_OK;
}

void kn_cuda_free_step(kn_cuda_step *step) {
    for (int i = 0; i < step->launch_count; i++) kn_cuda_code_free(&step->launches[i].code);
}

int kn_cuda_batch_capacity(const kn_cuda_launch *launch) {
    const size_t member_bytes = (launch->code.source.words.count + 1) * sizeof(uint32_t);
    /* Even, so that the members start where their pointers must. */
    return (int)KN_MIN(KN_CUDA_ARGUMENT_BYTES / member_bytes, MOST_IN_BATCH) / 2 * 2;
}

/* The texts to compile, and where their functions go. */
typedef struct compile_list {
    const char **sources;
    CUfunction *functions, **places;
    kn_text *batch_texts;
    size_t count;
} compile_list;

static kn_status add_source(compile_list *list, const kn_kernel *kernel, const char *source,
                            CUfunction *place, bool is_trial) {
    list->places[list->count] = place;
    list->sources[list->count++] = source;
    return is_trial ? KN_OK : kn_cuda_save_source(kernel, source);
}

static kn_status add_sources(compile_list *list, const kn_kernel *kernel, kn_cuda_launch *launch,
                             bool is_trial) {
    if (!launch->runs_only_in_batches)
        KN_TRY(add_source(list, kernel, launch->code.text.data, &launch->function, is_trial));
    if (!launch->runs_in_batches) return KN_OK;
    kn_text *text = &list->batch_texts[list->count];
    kn_text_append(text, "#define BATCH_CAPACITY %d\n", kn_cuda_batch_capacity(launch));
    kn_text_append_bytes(text, launch->code.text.data, launch->code.text.length);
    if (text->failed)
        return kn_fail(KN_ERROR_MEMORY, "out of host memory while writing a GPU kernel");
    return add_source(list, kernel, text->data, &launch->batch_function, is_trial);
}

static kn_status allow_shared_memory(const kn_cuda_launch *launch) {
    if (!launch->code.shared_bytes) return KN_OK;
    return kn_cu_check(kn_cu.cuFuncSetAttribute(launch->function,
                                                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                (int)launch->code.shared_bytes),
                       "give a kernel its shared memory");
}

kn_status kn_cuda_compile_steps(kn_cuda *cuda, kn_cuda_step *steps, int count, bool is_trial) {
    /* A step that runs in batches has only one launch. */
    const size_t most = (size_t)count * KN_CUDA_MOST_LAUNCHES;
    compile_list list = {(const char **)kn_alloc(most, sizeof(char *)),
                         (CUfunction *)kn_alloc(most, sizeof(CUfunction)),
                         (CUfunction **)kn_alloc(most, sizeof(CUfunction *)),
                         kn_alloc(most, sizeof(kn_text)), 0};
    kn_status status =
        list.sources && list.functions && list.places && list.batch_texts ? KN_OK : KN_ERROR_MEMORY;
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < steps[i].launch_count && status == KN_OK; j++)
            status = add_sources(&list, steps[i].kernel, &steps[i].launches[j], is_trial);
    }
    if (status == KN_OK) status = kn_cuda_compile(cuda, list.sources, list.count, list.functions);
    for (size_t i = 0; status == KN_OK && i < list.count; i++) *list.places[i] = list.functions[i];
    for (size_t i = 0; list.batch_texts && i < most; i++) kn_text_free(&list.batch_texts[i]);
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < steps[i].launch_count; j++) {
            kn_text_free(&steps[i].launches[j].code.text);
            if (status == KN_OK) status = allow_shared_memory(&steps[i].launches[j]);
        }
    }
    kn_free((void *)list.sources);
    kn_free((void *)list.functions);
    kn_free((void *)list.places);
    kn_free(list.batch_texts);
    return status;
}
