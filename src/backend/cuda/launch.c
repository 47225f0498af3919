/* Queues a step of step.h on a stream, after filling its argument struct with the addresses and
 * parameters of one run. */
#include "backend/cuda/step.h"

#include <string.h>

void kn_cuda_find_buffers(const kn_cuda_step *step, const kn_cuda_frame *frame,
                          CUdeviceptr *buffers) {
    const kn_kernel *kernel = step->kernel;
    for (int i = 0; i < kernel->buffer_count; i++) {
        const kn_slot *slot = &frame->slots[kernel->buffers[i].slot];
        buffers[i] = (uintptr_t)frame->regions[slot->region] + slot->offset;
    }
    const size_t taken = step->routine ? step->routine->workspace_bytes : 0;
    buffers[kernel->buffer_count] =
        frame->workspace + step->workspace_offset + kn_round_up(taken, KN_CUDA_ALIGNMENT);
}

static void fill_words(const kn_cuda_step *step, const kn_cuda_code *code,
                       const kn_cuda_frame *frame, uint32_t *words) {
    CUdeviceptr pointers[KN_MAX_BUFFERS + 2];
    kn_cuda_find_buffers(step, frame, pointers);
    pointers[step->kernel->buffer_count + 1] =
        frame->counters + step->counter_offset * sizeof(uint32_t);
    memcpy(words, code->source.words.items, code->source.words.count * sizeof *words);
    memcpy(words, pointers, (size_t)code->pointer_count * sizeof *pointers);
    for (size_t i = 0; i < code->source.patches.count; i++) {
        const kn_run_argument *patch = &code->source.patches.items[i];
        words[patch->word] = kn_word_of(frame->parameters[patch->parameter], patch->kind);
    }
}

void kn_cuda_fill_arguments(const kn_cuda_step *step, int launch, uint32_t pass,
                            const kn_cuda_frame *frame, bool is_batched,
                            kn_cuda_arguments *arguments) {
    const kn_cuda_code *code = &step->launches[launch].code;
    const size_t capacity = (size_t)step->launches[launch].batch_capacity,
                 words = code->source.words.count;
    if (!capacity) {
        fill_words(step, code, frame, arguments->words);
        if (pass) arguments->words[code->pass_word] = pass;
        arguments->word_count = words;
        arguments->blocks = code->blocks;
        return;
    }
    /* The layout is Batch in codegen/cu/map.cu. No block reaches the members that are left out. */
    memset(arguments->words, 0xFF, capacity * sizeof(uint32_t));
    arguments->word_count = capacity;
    arguments->blocks = 0;
    for (size_t i = 0; step; step = is_batched ? step->next_in_batch : NULL, i++) {
        arguments->words[i] = arguments->blocks;
        fill_words(step, &step->launches[0].code, frame, arguments->words + arguments->word_count);
        arguments->word_count += words;
        arguments->blocks += step->launches[0].code.blocks;
    }
}

kn_status kn_cuda_queue_routine(const kn_cuda_step *step, const kn_cuda_frame *frame,
                                CUstream stream) {
    CUdeviceptr buffers[KN_MAX_BUFFERS + 1];
    kn_cuda_find_buffers(step, frame, buffers);
    const kn_cuda_call call = {stream, buffers, frame->parameters, buffers[step->result_buffer],
                               frame->workspace + step->workspace_offset};
    return step->routine->launch(step->routine, &call);
}

kn_status kn_cuda_queue_launch(const kn_cuda_launch *launch, kn_cuda_arguments *arguments,
                               CUstream stream, bool overlaps) {
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    const CUlaunchConfig shape = {
        arguments->blocks, launch->code.splits, 1, launch->code.threads, 1, 1, 0, stream, &early,
        overlaps};
    void *pointers[] = {arguments->words};
    return kn_cu_check(kn_cu.cuLaunchKernelEx(&shape, launch->function, pointers, NULL),
                       "launch a kernel");
}

kn_status kn_cuda_queue_step(const kn_cuda_step *step, const kn_cuda_frame *frame, bool is_batched,
                             CUstream stream, bool overlaps) {
    if (step->routine) KN_TRY(kn_cuda_queue_routine(step, frame, stream));
    for (int i = 0; i < step->launch_count; i++) {
        for (uint32_t pass = 0; pass < step->launches[i].code.passes; pass++) {
            kn_cuda_arguments arguments;
            kn_cuda_fill_arguments(step, i, pass, frame, is_batched, &arguments);
            KN_TRY(kn_cuda_queue_launch(&step->launches[i], &arguments, stream, overlaps));
        }
    }
    return KN_OK;
}
