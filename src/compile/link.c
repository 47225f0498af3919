/* The last pass. Each kernel gets numbers of its own for its parameters, so that those of repeated
 * layers become equal, and the program keeps one of each. */
#include "compile/passes.h"
#include "kernel/visit.h"

#include <stdlib.h>
#include <string.h>

typedef struct linker {
    kn_program *program;
    KN_VECTOR(kn_kernel) kernels;
    KN_VECTOR(int) operands;
    KN_VECTOR(kn_derived_parameter) constants;
    kn_word_table known;
    kn_words description;
    size_t first_parameter; /* in `operands`, of the call that is being made */
    bool fits;
} linker;

static void renumber(void *context, int *parameter, int count) {
    linker *state = context;
    size_t place = state->first_parameter;
    while (place < state->operands.count && state->operands.items[place] != *parameter) place++;
    if (place == state->operands.count) {
        for (int i = 0; i < count; i++) state->fits &= KN_PUSH(state->operands, *parameter + i);
    }
    *parameter = (int)(place - state->first_parameter);
}

/* Kernels that differ only in which element of a vector they read, as an optimizer's do, become
 * one. */
static void pass_uniform_offsets(linker *state, kn_kernel *kernel) {
    if (kernel->kind != KN_KERNEL_MAP || kernel->count == 1) return;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *load = &kernel->instructions[i];
        if (load->op != KN_OP_LOAD || load->level != KN_LEVEL_UNIFORM ||
            kernel->buffers[load->buffer].count == 1)
            continue;
        kn_access *access = &kernel->accesses[load->access];
        if (access->offset_parameter != KN_NO_PARAMETER) continue;
        access->offset_parameter = state->program->parameter_count++;
        const kn_derived_parameter constant = {access->offset_parameter, KN_NO_PARAMETER,
                                               KN_NO_PARAMETER, access->offset};
        state->fits &= KN_PUSH(state->constants, constant);
        access->offset = 0;
    }
}

static bool add_call(linker *state, kn_placed_kernel *placed) {
    kn_kernel *kernel = &placed->kernel;
    kn_call *call = &state->program->calls[state->program->call_count++];
    call->first_operand = (int)state->operands.count;
    call->loop = placed->loop ? placed->loop->number : KN_NO_LOOP;
    for (int i = 0; i < kernel->buffer_count; i++)
        state->fits &= KN_PUSH(state->operands, placed->slots[i]);
    state->first_parameter = state->operands.count;
    pass_uniform_offsets(state, kernel);
    kn_visit_kernel_parameters(kernel, renumber, state);
    kernel->parameter_count = (int)(state->operands.count - state->first_parameter);
    state->description.count = 0;
    if (!state->fits || !kn_write_kernel(kernel, &state->description)) return false;
    bool is_new;
    call->kernel = kn_word_table_intern(&state->known, state->description.items,
                                        state->description.count, &is_new);
    if (call->kernel < 0 || (is_new && !KN_PUSH(state->kernels, *kernel))) return false;
    if (is_new) *kernel = (kn_kernel){0};
    return true;
}

static int outer_and_earlier_first(const void *left, const void *right) {
    const kn_value_loop *a = *(void *const *)left, *b = *(void *const *)right;
    return a->first_call != b->first_call ? a->first_call - b->first_call : a->depth - b->depth;
}

static bool runs(const kn_own_parameter *parameter) {
    return parameter->is.start != KN_NO_PARAMETER &&
           (!parameter->loop || parameter->loop->end_call);
}

/* A counting sort by loop, so that the parameters of a loop and of those inside it are a range. */
static void sort_derived(const kn_compiler *compiler, kn_program *program) {
    const kn_own_parameter *first = compiler->parameters.items;
    const size_t count = compiler->parameters.count;
    for (size_t i = 0; i < count; i++) {
        if (runs(&first[i]) && first[i].loop) program->loops[first[i].loop->number].end_derived++;
        if (runs(&first[i]) && !first[i].loop)
            program->derived[program->derived_count++] = first[i].is;
    }
    for (kn_loop *loop = program->loops; loop < program->loops + program->loop_count; loop++) {
        loop->first_derived = program->derived_count;
        program->derived_count += loop->end_derived;
        loop->end_derived = loop->first_derived;
    }
    for (size_t i = 0; i < count; i++) {
        if (runs(&first[i]) && first[i].loop)
            program->derived[program->loops[first[i].loop->number].end_derived++] = first[i].is;
    }
    for (int i = program->loop_count; i-- > 0;) {
        const kn_loop *inner = &program->loops[i];
        if (inner->parent == KN_NO_LOOP) continue;
        int *end = &program->loops[inner->parent].end_derived;
        *end = KN_MAX(*end, inner->end_derived);
    }
}

static bool link_loops(kn_compiler *compiler, kn_program *program) {
    program->loops = kn_alloc(compiler->loops.count, sizeof(kn_loop));
    program->derived = kn_alloc(compiler->parameters.count, sizeof(kn_derived_parameter));
    if (!program->loops || !program->derived) return false;
    kn_measure_loops(compiler);
    if (compiler->loops.count)
        qsort((void *)compiler->loops.items, compiler->loops.count, sizeof(void *),
              outer_and_earlier_first);
    for (size_t i = 0; i < compiler->loops.count; i++) {
        kn_value_loop *loop = compiler->loops.items[i];
        if (!loop->end_call) continue;
        loop->number = program->loop_count++;
        program->loops[loop->number] =
            (kn_loop){.trips = loop->trips,
                      .first_call = loop->first_call,
                      .end_call = loop->end_call,
                      .counter = loop->counter,
                      .parent = loop->parent ? loop->parent->number : KN_NO_LOOP};
    }
    sort_derived(compiler, program);
    return true;
}

/* No loop derives them again. */
static bool append_constants(linker *state) {
    kn_program *program = state->program;
    const size_t before = (size_t)program->derived_count, added = state->constants.count;
    if (!added) return true;
    kn_derived_parameter *all = kn_alloc(before + added, sizeof *all);
    if (!all) return false;
    memcpy(all, program->derived, before * sizeof *all);
    memcpy(all + before, state->constants.items, added * sizeof *all);
    kn_free(program->derived);
    program->derived = all;
    program->derived_count += (int)added;
    return true;
}

kn_status kn_link(kn_compiler *compiler) {
    kn_plan *plan = compiler->plan;
    kn_program *program = &plan->program;
    const size_t count = compiler->kernels.count;
    program->allows_tf32 = compiler->target->allows_tf32;
    program->parameter_count = compiler->graph_parameters + (int)compiler->parameters.count;
    program->calls = kn_alloc(count, sizeof(kn_call));
    if (compiler->target->notes_origins) plan->origins = kn_alloc(count, sizeof *plan->origins);
    linker state = {.program = program, .fits = true};
    bool fits = program->calls && (plan->origins || !compiler->target->notes_origins) &&
                link_loops(compiler, program);
    for (size_t i = 0; fits && i < count; i++) {
        if (plan->origins) plan->origins[i] = compiler->kernels.items[i].origins;
        fits = add_call(&state, &compiler->kernels.items[i]);
    }
    fits = fits && append_constants(&state);
    kn_free(state.constants.items);
    program->kernels = state.kernels.items;
    program->kernel_count = (int)state.kernels.count;
    program->operands = state.operands.items;
    program->operand_count = (int)state.operands.count;
    kn_word_table_free(&state.known);
    kn_free(state.description.items);
    return fits ? KN_OK : KN_ERROR_MEMORY;
}

void kn_free_placed_kernels(kn_placed_kernels *kernels) {
    for (size_t i = 0; i < kernels->count; i++) {
        kn_kernel_free(&kernels->items[i].kernel);
        kn_free((void *)kernels->items[i].values.items);
    }
    kn_free(kernels->items);
}
