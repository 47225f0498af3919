/* Buffer assignment. Results get buffers of their own, and a variable's new value takes its old
 * one's where it may (buffer donation). An elementwise kernel or a scatter overwrites an input
 * that nothing reads later. The rest is packed by lifetime into scratch regions. */
#include "base/shape.h"
#include "compile/layout.h"
#include "compile/passes.h"
#include "compile/split/binding_range.h"

#include <limits.h>
#include <stdlib.h>

#define SCRATCH (-1)

typedef struct planner {
    kn_compiler *compiler;
    KN_VECTOR(kn_slot) slots;
    KN_VECTOR(size_t) end_of_slot; /* of a scratch slot: its last event */
} planner;

static kn_status give_slot(planner *state, kn_value *value, int region) {
    const kn_target *target = state->compiler->target;
    kn_memory_needs *needs = &state->compiler->needs;
    const uint8_t size = target->limits.storage_bytes[value->is.dtype];
    if (!kn_size_at_most(value->count, target->limits.max_region_bytes / size)) {
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "a %s tensor of shape %s takes %zu bytes, but a buffer on %s holds %llu: "
                       "use a smaller batch",
                       kn_dtype_name((kn_dtype)value->is.dtype), KN_SHAPE_TEXT(value->is),
                       kn_clamp_to_size((uint64_t)value->count * size), target->name,
                       (unsigned long long)target->limits.max_region_bytes);
    }
    /* A copy that only stores a node is made after lowering, so a message names what it copies. */
    const kn_value *named =
        value->node < 0 && value->is.operands[0] ? value->is.operands[0] : value;
    const bool is_scratch = region == SCRATCH;
    value->slot = (int)state->slots.count;
    const bool fits =
        KN_PUSH(state->slots, (kn_slot){.region = is_scratch ? 0 : region}) &&
        KN_PUSH(needs->slots, (kn_slot_need){named->node, size, is_scratch}) &&
        KN_PUSH(needs->elements, value->count) &&
        (!is_scratch ||
         (KN_PUSH(needs->events, (kn_slot_event){2 * value->first_kernel, value->slot}) &&
          KN_PUSH(needs->events, (kn_slot_event){2 * value->last_kernel + 1, value->slot}))) &&
        KN_PUSH(state->end_of_slot, needs->events.count - 1);
    return fits ? KN_OK : KN_ERROR_MEMORY;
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
    const kn_placed_kernel *placed = &compiler->kernels.items[next->first_kernel];
    const kn_kernel *kernel = &placed->kernel;
    if (old->is.dtype != next->is.dtype || old->spans_trips || next->spans_trips ||
        kn_value_is_oversize(compiler, old))
        return false;
    const int buffer = buffer_of(&placed->values, old);
    if (kernel->kind == KN_KERNEL_SCATTER) {
        const kn_scatter_shape *scatter = &kernel->scatter;
        for (int i = 0; i < kernel->instruction_count; i++) {
            if (kernel->instructions[i].buffer == buffer) return false;
        }
        return buffer == scatter->base_buffer && kn_access_is_identity(&scatter->base) &&
               buffer != scatter->index_buffer && buffer != scatter->source_buffer &&
               kn_size_equal(old->count, next->count);
    }
    if (next->is.kind != KN_VALUE_MAP ||
        (kernel->kind != KN_KERNEL_MAP && kernel->kind != KN_KERNEL_ROW))
        return false;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *load = &kernel->instructions[i];
        if (load->buffer != buffer) continue;
        if (load->op != KN_OP_LOAD || !is_elementwise(kernel, load->level, load->access))
            return false;
    }
    return kn_size_equal(old->count, kernel->count) && kn_size_equal(old->count, next->count);
}

/* Memory that a loop uses but does not own lives through all of the loop. Returns the last kernel
 * that the use lasts to. */
static int note_use(kn_value *value, const kn_placed_kernel *placed, int number) {
    const kn_value_loop *home = value->twin ? value->loop->parent : value->loop;
    const kn_value_loop *loop = kn_loop_inside(home, placed->loop);
    if (value->first_kernel < 0) value->first_kernel = loop ? loop->first_call : number;
    value->last_kernel = loop ? loop->end_call - 1 : number;
    value->spans_trips |= loop != NULL;
    return value->last_kernel;
}

static void measure_lifetimes(kn_compiler *compiler) {
    kn_plan *plan = compiler->plan;
    kn_measure_loops(compiler);
    for (int k = 0; k < (int)compiler->kernels.count; k++) {
        const kn_placed_kernel *placed = &compiler->kernels.items[k];
        for (size_t i = 0; i < placed->values.count; i++) {
            kn_value *value = placed->values.items[i];
            const int last = note_use(value, placed, k);
            if (value->is_check && placed->kernel.buffers[i].is_written)
                plan->checked_calls = last + 1;
        }
    }
}

static void overwrite_variables(kn_compiler *compiler) {
    int first_overwriting = INT_MAX;
    for (size_t i = 0; i < compiler->commits.count; i++) {
        const kn_request_commit *commit = &compiler->request->commits.items[i];
        const kn_value *old = compiler->of_node.items[commit->old];
        kn_value *next = compiler->commits.items[i];
        if (!commit->owns_old || !next->is_root || next->slot >= 0 || old->is_result ||
            old->is_commit || next->first_kernel < compiler->plan->checked_calls) {
            continue;
        }
        if (old->last_kernel < next->first_kernel ||
            (old->last_kernel == next->first_kernel && can_overwrite(compiler, old, next))) {
            next->slot = old->slot;
            first_overwriting = KN_MIN(first_overwriting, next->first_kernel);
        }
    }
    /* Other threads may read the variables until then, so it is as late as it can be. */
    if (first_overwriting < INT_MAX) compiler->plan->checked_calls = first_overwriting;
}

static kn_status place_inputs_and_results(planner *state) {
    kn_compiler *compiler = state->compiler;
    const kn_value_list *values = &compiler->values;
    for (size_t i = 0; i < values->count; i++) {
        kn_value *value = values->items[i];
        if (value->is.kind == KN_VALUE_INPUT) KN_TRY(give_slot(state, value, value->is.input));
    }
    overwrite_variables(compiler);
    int region = (int)compiler->request->inputs.count;
    for (size_t i = 0; i < values->count; i++) {
        kn_value *value = values->items[i];
        if (value->slot >= 0 || !(value->is_result || value->is_commit)) continue;
        KN_TRY(give_slot(state, value, region++));
    }
    compiler->needs.input_regions = (int)compiler->request->inputs.count;
    compiler->needs.own_regions = region;
    return KN_OK;
}

static bool is_dying_scratch(const planner *state, const kn_value *value, int kernel) {
    return value->slot >= 0 && value->first_kernel < kernel && value->last_kernel == kernel &&
           state->compiler->needs.slots.items[value->slot].is_scratch;
}

static kn_status place_scratch(planner *state, int kernel) {
    kn_compiler *compiler = state->compiler;
    const kn_value_list *buffers = &compiler->kernels.items[kernel].values;
    bool is_inherited[KN_MAX_BUFFERS] = {false};
    for (size_t i = 0; i < buffers->count; i++) {
        kn_value *value = buffers->items[i];
        for (size_t j = 0; j < buffers->count && value->slot < 0; j++) {
            const kn_value *old = buffers->items[j];
            if (is_inherited[j] || !is_dying_scratch(state, old, kernel) ||
                !can_overwrite(compiler, old, value)) {
                continue;
            }
            value->slot = old->slot;
            compiler->needs.events.items[state->end_of_slot.items[old->slot]].time =
                2 * value->last_kernel + 1;
            is_inherited[j] = true;
        }
        if (value->slot >= 0) continue;
        KN_TRY(give_slot(state, value, SCRATCH));
        const kn_value *twin = value->twin;
        if (!twin || twin->slot < 0) continue;
        kn_slot *own = &state->slots.items[value->slot], *other = &state->slots.items[twin->slot];
        own->counter = other->counter = value->loop->counter;
        own->twin_distance = twin->slot - value->slot;
        other->twin_distance = -own->twin_distance;
    }
    return KN_OK;
}

/* Two values with one slot become one buffer, which the kernel reads and writes. */
static void bind_slots(kn_placed_kernel *placed) {
    kn_kernel *kernel = &placed->kernel;
    int renumbered[KN_MAX_BUFFERS], count = 0;
    for (int i = 0; i < kernel->buffer_count; i++) {
        kn_kernel_buffer buffer = kernel->buffers[i];
        const int slot = placed->values.items[i]->slot;
        int same = 0;
        while (same < count && (placed->slots[same] != slot ||
                                kernel->buffers[same].is_written == buffer.is_written))
            same++;
        if (same < count)
            buffer.is_read = buffer.is_written = true;
        else
            count++;
        kernel->buffers[same] = buffer;
        placed->slots[same] = slot;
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
                          &scatter->order_buffer, &scatter->destination_buffer};
    for (size_t i = 0; i < KN_COUNT_OF(roles); i++) {
        if (*roles[i] >= 0) *roles[i] = renumbered[*roles[i]];
    }
}

static kn_placement placement_of(const planner *state, int node, const kn_value *value) {
    const kn_shape shape = kn_value_shape(value);
    return (kn_placement){node, state->slots.items[value->slot].region,
                          kn_layout_of(&value->order, &shape), value->is_root, false};
}

static bool place_results(const planner *state) {
    const kn_compiler *compiler = state->compiler;
    kn_plan *plan = compiler->plan;
    for (size_t i = 0; i < plan->results.count; i++) {
        const int node = plan->results.items[i].node;
        plan->results.items[i] = placement_of(state, node, compiler->of_node.items[node]);
    }
    for (size_t i = 0; i < plan->relayouts.count; i++) {
        const int node = plan->relayouts.items[i].node;
        plan->relayouts.items[i] = placement_of(state, node, compiler->of_node.items[node]->relaid);
    }
    bool fits = true;
    for (size_t i = 0; fits && i < compiler->commits.count; i++) {
        fits = KN_PUSH(plan->commits, placement_of(state, compiler->request->commits.items[i].value,
                                                   compiler->commits.items[i]));
    }
    for (size_t i = 0; fits && i < compiler->checks.count; i++)
        fits = KN_PUSH(plan->checks, placement_of(state, -1, compiler->checks.items[i]));
    return fits;
}

static int earliest_first(const void *left, const void *right) {
    const kn_slot_event *a = left, *b = right;
    return a->time != b->time ? a->time - b->time : a->slot - b->slot;
}

static kn_status plan_memory(planner *state) {
    kn_compiler *compiler = state->compiler;
    measure_lifetimes(compiler);
    KN_TRY(place_inputs_and_results(state));
    for (int k = 0; k < (int)compiler->kernels.count; k++) {
        KN_TRY(place_scratch(state, k));
        bind_slots(&compiler->kernels.items[k]);
    }
    kn_slot_event *events = compiler->needs.events.items;
    if (events) qsort(events, compiler->needs.events.count, sizeof *events, earliest_first);
    return place_results(state) ? KN_OK : KN_ERROR_MEMORY;
}

kn_status kn_plan_memory(kn_compiler *compiler) {
    planner state = {.compiler = compiler};
    const bool has_room = KN_RESERVE(state.slots, compiler->request->inputs.count + 1);
    const kn_status status = has_room && state.slots.items ? plan_memory(&state) : KN_ERROR_MEMORY;
    compiler->plan->program.slots = state.slots.items;
    compiler->plan->program.slot_count = (int)state.slots.count;
    kn_free(state.end_of_slot.items);
    return status;
}
