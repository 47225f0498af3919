/* Queues a step of step.h on a stream, after filling its argument struct with the addresses and
 * parameters of one call. */
#include "backend/cuda/step.h"

#include <string.h>

void kn_cuda_set_workspace(const kn_cuda_step *step, CUdeviceptr workspace, CUdeviceptr counters,
                           kn_cuda_frame *frame) {
    const size_t taken = step->routine ? step->routine->workspace_bytes : 0;
    frame->workspace = workspace;
    frame->buffers[step->kernel->buffer_count] = workspace + kn_round_up(taken, KN_CUDA_ALIGNMENT);
    frame->scratch[0] = frame->buffers[step->kernel->buffer_count] + step->staged_bytes;
    frame->scratch[1] = counters;
}

static void fill_words(const kn_cuda_code *code, const kn_cuda_frame *frame, uint32_t *words) {
    memcpy(words, code->source.words.items, code->source.words.count * sizeof *words);
    memcpy(words, frame->buffers, (size_t)code->pointer_count * sizeof(CUdeviceptr));
    if (code->has_workspace)
        memcpy(words + 2 * (size_t)code->pointer_count, frame->scratch, sizeof frame->scratch);
    for (size_t i = 0; i < code->source.patches.count; i++) {
        const kn_run_argument *patch = &code->source.patches.items[i];
        words[patch->word] = kn_word_of(frame->parameters[patch->parameter], patch->kind);
    }
}

/* The layout is Batch in codegen/cu/map.cu. No block reaches the members that are left out. */
void kn_cuda_begin_batch(const kn_cuda_step *first, kn_cuda_arguments *arguments) {
    arguments->word_count = (size_t)kn_cuda_batch_capacity(&first->launches[0]);
    memset(arguments->words, 0xFF, arguments->word_count * sizeof(uint32_t));
    arguments->blocks = 0;
    arguments->function = first->launches[0].batch_function;
}

void kn_cuda_add_to_batch(const kn_cuda_step *step, int member, const kn_cuda_frame *frame,
                          kn_cuda_arguments *arguments) {
    const kn_cuda_code *code = &step->launches[0].code;
    arguments->words[member] = arguments->blocks;
    fill_words(code, frame, arguments->words + arguments->word_count);
    arguments->word_count += code->source.words.count;
    arguments->blocks += code->blocks;
}

void kn_cuda_fill_arguments(const kn_cuda_step *step, int launch, uint32_t pass,
                            const kn_cuda_frame *frame, kn_cuda_arguments *arguments) {
    const kn_cuda_code *code = &step->launches[launch].code;
    if (step->launches[launch].runs_only_in_batches) {
        kn_cuda_begin_batch(step, arguments);
        kn_cuda_add_to_batch(step, 0, frame, arguments);
        return;
    }
    fill_words(code, frame, arguments->words);
    if (pass) arguments->words[code->pass_word] = pass;
    arguments->word_count = code->source.words.count;
    arguments->blocks = code->blocks;
    arguments->function = step->launches[launch].function;
}

kn_status kn_cuda_queue_routine(const kn_cuda_step *step, const kn_cuda_frame *frame,
                                CUstream stream) {
    const kn_cuda_call call = {
        stream,           frame->buffers,   frame->parameters, frame->buffers[step->result_buffer],
        frame->workspace, frame->scratch[1]};
    return step->routine->launch(step->routine, &call);
}

kn_status kn_cuda_queue_launch(const kn_cuda_launch *launch, kn_cuda_arguments *arguments,
                               CUstream stream, bool overlaps) {
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    const CUlaunchConfig shape = {arguments->blocks,
                                  launch->code.splits,
                                  1,
                                  launch->code.threads,
                                  1,
                                  1,
                                  launch->code.shared_bytes,
                                  stream,
                                  &early,
                                  overlaps};
    void *pointers[] = {arguments->words};
    return kn_cu_check(kn_cu.cuLaunchKernelEx(&shape, arguments->function, pointers, NULL),
                       "launch a kernel");
}

kn_status kn_cuda_queue_step(const kn_cuda_step *step, const kn_cuda_frame *frame, CUstream stream,
                             bool overlaps) {
    if (step->routine) KN_TRY(kn_cuda_queue_routine(step, frame, stream));
    for (int i = 0; i < step->launch_count; i++) {
        for (uint32_t pass = 0; pass < step->launches[i].code.passes; pass++) {
            kn_cuda_arguments arguments;
            kn_cuda_fill_arguments(step, i, pass, frame, &arguments);
            KN_TRY(kn_cuda_queue_launch(&step->launches[i], &arguments, stream, overlaps));
        }
    }
    return KN_OK;
}
