/* Buffer assignment. Results get buffers of their own, and a variable's new value takes its old
 * one's where it may (buffer donation). An elementwise kernel or a scatter overwrites an input
 * that nothing reads later. The rest is packed by lifetime into scratch regions. */
#include "base/shape.h"
#include "compile/arena.h"
#include "compile/layout.h"
#include "compile/passes.h"
#include "compile/split/binding_range.h"

typedef struct planner {
    kn_compiler *compiler;
    KN_VECTOR(kn_slot) slots;
    kn_arena arena;
    int first_scratch_region;
    size_t largest_bytes;
} planner;

static size_t bytes_of(const planner *state, const kn_value *value) {
    const uint64_t size = state->compiler->target->limits.storage_bytes[value->is.dtype];
    return kn_clamp_to_size((uint64_t)value->count * size);
}

static kn_status give_slot(planner *state, kn_value *value, int region, size_t offset) {
    const kn_target *target = state->compiler->target;
    const size_t bytes = bytes_of(state, value);
    if (bytes > target->limits.max_region_bytes) {
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "a %s tensor of shape %s takes %zu bytes, but a buffer on %s holds %llu: "
                       "use a smaller batch",
                       kn_dtype_name((kn_dtype)value->is.dtype), KN_SHAPE_TEXT(value->is), bytes,
                       target->name, (unsigned long long)target->limits.max_region_bytes);
    }
    if (value->is.kind != KN_VALUE_INPUT && bytes > state->largest_bytes) {
        state->largest_bytes = bytes;
        /* A copy that only stores a node is made after lowering, so a message names what it
         * copies. */
        state->compiler->plan->largest_node =
            value->node < 0 ? value->is.operands[0]->node : value->node;
    }
    value->slot = (int)state->slots.count;
    return KN_PUSH(state->slots, (kn_slot){region, offset, bytes}) ? KN_OK : KN_ERROR_MEMORY;
}

static int buffer_of(const kn_value_list *buffers, const kn_value *value) {
    for (size_t i = 0; i < buffers->count; i++) {
        if (buffers->items[i] == value) return (int)i;
    }
    return -1;
}

static bool is_elementwise(const kn_kernel *kernel, kn_level level, int access) {
    return level == KN_LEVEL_FULL && kn_access_is_identity(&kernel->accesses[access]);
}

/* Whether `next` may take the memory of `old`, which the kernel that writes `next` reads last. */
static bool can_overwrite(const kn_compiler *compiler, const kn_value *old, const kn_value *next) {
    const kn_kernel *kernel = &compiler->plan->program.kernels[next->first_kernel];
    if (old->is.dtype != next->is.dtype || old->count != next->count ||
        kn_value_is_oversize(compiler, old))
        return false;
    const int buffer = buffer_of(&compiler->kernel_buffers.items[next->first_kernel], old);
    if (kernel->kind == KN_KERNEL_SCATTER) {
        const kn_scatter_shape *scatter = &kernel->scatter;
        return buffer == scatter->base_buffer && kn_access_is_identity(&scatter->base) &&
               buffer != scatter->index_buffer && buffer != scatter->source_buffer;
    }
    if (old->count != kernel->count || next->is.kind != KN_VALUE_MAP ||
        (kernel->kind != KN_KERNEL_MAP && kernel->kind != KN_KERNEL_ROW))
        return false;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *load = &kernel->instructions[i];
        if (load->buffer != buffer) continue;
        if (load->op != KN_OP_LOAD || !is_elementwise(kernel, load->level, load->access))
            return false;
    }
    return true;
}

static void measure_lifetimes(kn_compiler *compiler) {
    kn_plan *plan = compiler->plan;
    for (int k = 0; k < plan->program.kernel_count; k++) {
        const kn_value_list *buffers = &compiler->kernel_buffers.items[k];
        for (size_t i = 0; i < buffers->count; i++) {
            if (buffers->items[i]->first_kernel < 0) buffers->items[i]->first_kernel = k;
            buffers->items[i]->last_kernel = k;
        }
    }
    for (size_t i = 0; i < compiler->checks.count; i++) {
        const kn_value *flag = compiler->checks.items[i];
        if (flag->is_root)
            plan->checked_kernels = KN_MAX(plan->checked_kernels, flag->first_kernel + 1);
    }
}

static void overwrite_variables(kn_compiler *compiler) {
    for (size_t i = 0; i < compiler->commits.count; i++) {
        const kn_request_commit *commit = &compiler->request->commits.items[i];
        const kn_value *old = compiler->of_node.items[commit->old];
        kn_value *next = compiler->commits.items[i];
        if (!commit->owns_old || !next->is_root || next->slot >= 0 || old->is_result ||
            old->is_commit || next->first_kernel < compiler->plan->checked_kernels) {
            continue;
        }
        if (old->last_kernel < next->first_kernel ||
            (old->last_kernel == next->first_kernel && can_overwrite(compiler, old, next))) {
            next->slot = old->slot;
        }
    }
}

static kn_status place_inputs_and_results(planner *state) {
    kn_compiler *compiler = state->compiler;
    const kn_value_list *values = &compiler->values;
    for (size_t i = 0; i < values->count; i++) {
        kn_value *value = values->items[i];
        if (value->is.kind == KN_VALUE_INPUT) KN_TRY(give_slot(state, value, value->is.input, 0));
    }
    overwrite_variables(compiler);
    int region = (int)compiler->request->inputs.count;
    for (size_t i = 0; i < values->count; i++) {
        kn_value *value = values->items[i];
        if (value->slot >= 0 || !(value->is_result || value->is_commit)) continue;
        KN_TRY(give_slot(state, value, region++, 0));
        if (!KN_PUSH(compiler->plan->fresh_bytes, bytes_of(state, value))) return KN_ERROR_MEMORY;
    }
    state->first_scratch_region = region;
    return KN_OK;
}

static bool is_dying_scratch(const planner *state, const kn_value *value, int kernel) {
    return value->slot >= 0 && value->last_kernel == kernel &&
           state->slots.items[value->slot].region >= state->first_scratch_region;
}

static size_t padded(const planner *state, size_t bytes) {
    return kn_round_up(bytes, KN_MAX(state->compiler->target->limits.alignment, KN_ALIGNMENT));
}

static kn_status place_scratch(planner *state, int kernel) {
    const kn_value_list *buffers = &state->compiler->kernel_buffers.items[kernel];
    bool is_inherited[KN_MAX_BUFFERS] = {false};
    for (size_t i = 0; i < buffers->count; i++) {
        kn_value *value = buffers->items[i];
        for (size_t j = 0; j < buffers->count && value->slot < 0; j++) {
            const kn_value *old = buffers->items[j];
            if (is_inherited[j] || old->first_kernel == kernel ||
                !is_dying_scratch(state, old, kernel) ||
                !can_overwrite(state->compiler, old, value)) {
                continue;
            }
            value->slot = old->slot;
            is_inherited[j] = true;
        }
        if (value->slot >= 0) continue;
        kn_arena_block extent;
        if (!kn_arena_take(&state->arena, padded(state, bytes_of(state, value)), &extent))
            return KN_ERROR_MEMORY;
        KN_TRY(give_slot(state, value, state->first_scratch_region + extent.region, extent.offset));
    }
    for (size_t i = 0; i < buffers->count; i++) {
        if (is_inherited[i] || !is_dying_scratch(state, buffers->items[i], kernel) ||
            buffer_of(buffers, buffers->items[i]) != (int)i)
            continue;
        const kn_slot *slot = &state->slots.items[buffers->items[i]->slot];
        const kn_arena_block extent = {slot->region - state->first_scratch_region, slot->offset,
                                       padded(state, slot->bytes)};
        if (!kn_arena_give(&state->arena, extent)) return KN_ERROR_MEMORY;
    }
    return KN_OK;
}

/* Two values with one slot become one buffer, which the kernel reads and writes. */
static void bind_slots(kn_kernel *kernel, const kn_value_list *values) {
    int renumbered[KN_MAX_BUFFERS], count = 0;
    for (int i = 0; i < kernel->buffer_count; i++) {
        kn_kernel_buffer buffer = kernel->buffers[i];
        buffer.slot = values->items[i]->slot;
        int same = 0;
        while (same < count && (kernel->buffers[same].slot != buffer.slot ||
                                kernel->buffers[same].is_written == buffer.is_written))
            same++;
        if (same < count)
            buffer.is_read = buffer.is_written = true;
        else
            count++;
        kernel->buffers[same] = buffer;
        renumbered[i] = same;
    }
    kernel->buffer_count = count;
    for (int i = 0; i < kernel->instruction_count; i++) {
        int *buffer = &kernel->instructions[i].buffer;
        if (*buffer >= 0) *buffer = renumbered[*buffer];
    }
    for (int i = 0; i < kernel->store_count; i++)
        kernel->stores[i].buffer = renumbered[kernel->stores[i].buffer];
    if (kernel->kind != KN_KERNEL_SCATTER) return;
    kn_scatter_shape *scatter = &kernel->scatter;
    int *const roles[] = {&scatter->base_buffer, &scatter->index_buffer, &scatter->source_buffer,
                          &scatter->destination_buffer};
    for (size_t i = 0; i < KN_COUNT_OF(roles); i++) *roles[i] = renumbered[*roles[i]];
}

static kn_placement placement_of(const planner *state, int node, const kn_value *value) {
    const kn_shape shape = kn_value_shape(value);
    return (kn_placement){node, state->slots.items[value->slot].region,
                          kn_layout_of(&value->order, &shape), value->is_root};
}

static kn_status plan_memory(planner *state) {
    kn_compiler *compiler = state->compiler;
    kn_plan *plan = compiler->plan;
    measure_lifetimes(compiler);
    KN_TRY(place_inputs_and_results(state));
    for (int k = 0; k < plan->program.kernel_count; k++) {
        KN_TRY(place_scratch(state, k));
        bind_slots(&plan->program.kernels[k], &compiler->kernel_buffers.items[k]);
    }
    for (size_t i = 0; i < state->arena.region_bytes.count; i++) {
        if (!KN_PUSH(plan->fresh_bytes, state->arena.region_bytes.items[i])) return KN_ERROR_MEMORY;
    }
    plan->commits = kn_alloc(compiler->commits.count, sizeof *plan->commits);
    plan->check_regions = kn_alloc(compiler->checks.count, sizeof *plan->check_regions);
    if (!plan->commits || !plan->check_regions) return KN_ERROR_MEMORY;
    for (size_t i = 0; i < plan->results.count; i++) {
        const int node = plan->results.items[i].node;
        plan->results.items[i] = placement_of(state, node, compiler->of_node.items[node]);
    }
    for (size_t i = 0; i < plan->relayouts.count; i++) {
        const int node = plan->relayouts.items[i].node;
        plan->relayouts.items[i] = placement_of(state, node, compiler->of_node.items[node]->relaid);
    }
    for (size_t i = 0; i < compiler->commits.count; i++) {
        plan->commits[i] = placement_of(state, compiler->request->commits.items[i].value,
                                        compiler->commits.items[i]);
    }
    for (size_t i = 0; i < compiler->checks.count; i++) {
        plan->check_regions[i] = placement_of(state, -1, compiler->checks.items[i]).region;
    }
    return KN_OK;
}

kn_status kn_plan_memory(kn_compiler *compiler) {
    planner state = {.compiler = compiler};
    state.arena.max_region_bytes =
        (size_t)KN_MIN(compiler->target->limits.max_region_bytes, SIZE_MAX);
    const bool has_room = KN_RESERVE(state.slots, compiler->request->inputs.count + 1);
    const kn_status status = has_room && state.slots.items ? plan_memory(&state) : KN_ERROR_MEMORY;
    kn_program *program = &compiler->plan->program;
    program->slots = state.slots.items;
    program->slot_count = (int)state.slots.count;
    program->region_count =
        (int)(compiler->request->inputs.count + compiler->plan->fresh_bytes.count);
    kn_arena_free(&state.arena);
    return status;
}
