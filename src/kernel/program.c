/* Walking a program's calls through its loops, and copying, measuring and freeing programs. */
#include "kernel/program.h"

#include "base/memory.h"

static void derive(const kn_program *program, int first, int end, uint64_t *parameters) {
    for (int i = first; i < end; i++) {
        const kn_derived_parameter *derived = &program->derived[i];
        const uint64_t base = derived->base == KN_NO_PARAMETER ? 0 : parameters[derived->base];
        const uint64_t start = derived->start == KN_NO_PARAMETER ? 1 : parameters[derived->start];
        parameters[derived->target] = base + start * (uint64_t)derived->stride;
    }
}

kn_call_cursor kn_walk_calls(const kn_program *program, const kn_run *run) {
    if (!run->is_one_call) {
        for (int i = 0; i < program->loop_count; i++)
            run->parameters[program->loops[i].counter] = 0;
        derive(program, 0, program->derived_count, run->parameters);
    }
    return (kn_call_cursor){program, run, NULL};
}

static int call_after(const kn_call_cursor *cursor) {
    const kn_program *program = cursor->program;
    const int next = kn_call_number(cursor) + 1;
    for (int i = cursor->call->loop; i != KN_NO_LOOP && program->loops[i].end_call == next;) {
        const kn_loop *loop = &program->loops[i];
        uint64_t *counter = &cursor->run->parameters[loop->counter];
        if (++*counter == (uint64_t)loop->trips) *counter = 0;
        derive(program, loop->first_derived, loop->end_derived, cursor->run->parameters);
        if (*counter) return loop->first_call;
        i = loop->parent;
    }
    return next;
}

bool kn_next_call(kn_call_cursor *cursor) {
    const kn_run *run = cursor->run;
    if (cursor->call && run->is_one_call) return false;
    const int next = cursor->call ? call_after(cursor) : run->first_call;
    if (next == run->end_call) return false;
    cursor->call = &cursor->program->calls[next];
    return true;
}

int64_t kn_call_trips(const kn_program *program, const kn_call *call) {
    int64_t trips = 1;
    for (int i = call->loop; i != KN_NO_LOOP; i = program->loops[i].parent)
        trips *= program->loops[i].trips;
    return trips;
}

int64_t kn_count_launches(const kn_program *program, int first_call, int end_call) {
    if (!program->loop_count) return end_call - first_call;
    int64_t count = 0;
    for (int i = first_call; i < end_call; i++) count += kn_call_trips(program, &program->calls[i]);
    return count;
}

bool kn_program_copy(kn_program *copy, const kn_program *program) {
    *copy = *program;
    copy->kernel_count = 0;
    copy->kernels = kn_alloc((size_t)program->kernel_count, sizeof(kn_kernel));
    copy->calls = kn_alloc_copy(program->calls, (size_t)program->call_count, sizeof(kn_call));
    copy->operands = kn_alloc_copy(program->operands, (size_t)program->operand_count, sizeof(int));
    copy->slots = kn_alloc_copy(program->slots, (size_t)program->slot_count, sizeof(kn_slot));
    copy->loops = kn_alloc_copy(program->loops, (size_t)program->loop_count, sizeof(kn_loop));
    copy->derived = kn_alloc_copy(program->derived, (size_t)program->derived_count,
                                  sizeof(kn_derived_parameter));
    bool is_whole = copy->kernels && copy->calls && copy->operands && copy->slots && copy->loops &&
                    copy->derived;
    for (int i = 0; is_whole && i < program->kernel_count; i++)
        is_whole = kn_kernel_copy(&copy->kernels[copy->kernel_count++], &program->kernels[i]);
    return is_whole;
}

void kn_program_free(kn_program *program) {
    for (int i = 0; i < program->kernel_count; i++) kn_kernel_free(&program->kernels[i]);
    kn_free(program->kernels);
    kn_free(program->calls);
    kn_free(program->operands);
    kn_free(program->slots);
    kn_free(program->loops);
    kn_free(program->derived);
}

size_t kn_program_bytes(const kn_program *program) {
    size_t bytes = (size_t)program->call_count * sizeof(kn_call) +
                   (size_t)program->operand_count * sizeof(int) +
                   (size_t)program->slot_count * sizeof(kn_slot) +
                   (size_t)program->loop_count * sizeof(kn_loop) +
                   (size_t)program->derived_count * sizeof(kn_derived_parameter);
    for (int i = 0; i < program->kernel_count; i++) bytes += kn_kernel_bytes(&program->kernels[i]);
    return bytes;
}

void kn_lone_program_init(kn_lone_program *lone, const kn_kernel *kernel,
                          const uint8_t *storage_bytes, int repeats) {
    const int buffers = kernel->buffer_count, parameters = kernel->parameter_count;
    lone->kernel = *kernel;
    lone->call = (kn_call){.loop = repeats > 1 ? 0 : KN_NO_LOOP};
    lone->loop =
        (kn_loop){.trips = repeats, .end_call = 1, .counter = parameters, .parent = KN_NO_LOOP};
    for (int i = 0; i < buffers; i++) {
        const kn_kernel_buffer *buffer = &kernel->buffers[i];
        const uint64_t bytes = kn_aligned_bytes(buffer->count, storage_bytes[buffer->dtype]);
        lone->slots[i] = (kn_slot){.region = i, .bytes = kn_clamp_to_size(bytes)};
        lone->operands[i] = i;
    }
    for (int i = 0; i < parameters; i++) lone->operands[buffers + i] = i;
    lone->program = (kn_program){.kernels = &lone->kernel,
                                 .calls = &lone->call,
                                 .operands = lone->operands,
                                 .slots = lone->slots,
                                 .loops = &lone->loop,
                                 .kernel_count = 1,
                                 .call_count = 1,
                                 .operand_count = buffers + parameters,
                                 .slot_count = buffers,
                                 .loop_count = repeats > 1,
                                 .region_count = buffers,
                                 .parameter_count = parameters + 1};
}
