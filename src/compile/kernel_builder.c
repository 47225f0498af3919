#include "compile/kernel_builder.h"

#include "compile/split/binding_range.h"
#include "compile/view.h"

static int emit_value(kn_draft *draft, kn_value *value, kn_level level);

/* Returns an index that is safe to use; the draft is thrown away. */
static int refuse(kn_draft *draft) {
    draft->is_refused = true;
    return 0;
}

static bool is_member(const kn_draft *draft, const kn_value *value) {
    return value->member_stamp == draft->stamp;
}

int kn_draft_buffer(kn_draft *draft, kn_value *value, bool is_written) {
    if (!is_written && is_member(draft, value)) return refuse(draft);
    kn_kernel *kernel = &draft->kernel;
    for (int i = 0; i < kernel->buffer_count; i++) {
        if (draft->buffer_values[i] != value) continue;
        if (draft->buffers[i].is_written != is_written) return refuse(draft);
        if (!kn_value_is_oversize(draft->compiler, value)) return i;
        if (is_written) return refuse(draft);
    }
    if (kernel->buffer_count == KN_MAX_BUFFERS) return refuse(draft);
    draft->has_windows |= kn_value_is_oversize(draft->compiler, value);
    draft->buffer_values[kernel->buffer_count] = value;
    draft->buffers[kernel->buffer_count] =
        (kn_kernel_buffer){-1, (kn_dtype)value->is.dtype, value->count, !is_written, is_written};
    return kernel->buffer_count++;
}

static bool same_access(const kn_access *a, const kn_access *b) {
    const size_t bytes = (size_t)a->rank * sizeof(int64_t);
    return a->rank == b->rank && a->offset == b->offset &&
           a->offset_parameter == b->offset_parameter && a->guarded == b->guarded &&
           memcmp(a->size, b->size, bytes) == 0 && memcmp(a->stride, b->stride, bytes) == 0;
}

static int add_access(kn_draft *draft, const kn_access *access) {
    kn_kernel *kernel = &draft->kernel;
    /* A window moves its access, so once there is one, accesses are not shared. */
    for (int i = 0; !draft->has_windows && i < kernel->access_count; i++) {
        if (same_access(&draft->accesses[i], access)) return i;
    }
    if (kernel->access_count == (int)KN_COUNT_OF(draft->accesses)) return refuse(draft);
    draft->accesses[kernel->access_count] = *access;
    return kernel->access_count++;
}

static kn_instruction instruction_for(kn_op op, const kn_value *value, kn_level level) {
    return (kn_instruction){.op = op,
                            .type = kn_compute_dtype((kn_dtype)value->is.dtype),
                            .level = level,
                            .operands = {-1, -1, -1},
                            .buffer = -1,
                            .access = -1,
                            .parameter = KN_NO_PARAMETER};
}

static int append(kn_draft *draft, const kn_instruction *instruction) {
    if (draft->kernel.instruction_count == KN_MAX_INSTRUCTIONS) return refuse(draft);
    draft->instructions[draft->kernel.instruction_count] = *instruction;
    return draft->kernel.instruction_count++;
}

/* For instructions without operands, which several views may lead to. */
static int append_once(kn_draft *draft, const kn_instruction *new) {
    for (int i = 0; i < draft->kernel.instruction_count; i++) {
        const kn_instruction *old = &draft->instructions[i];
        if (old->op == new->op && old->type == new->type && old->level == new->level &&
            old->buffer == new->buffer && old->access == new->access &&
            old->parameter == new->parameter && old->bits == new->bits) {
            return i;
        }
    }
    return append(draft, new);
}

static int emit_generator(kn_draft *draft, kn_value *operand, const kn_order *order,
                          kn_level level) {
    const kn_value *base = kn_value_base(operand);
    const kn_op op = (kn_op)base->is.op;
    kn_instruction instruction =
        instruction_for(op, base, base->is_uniform ? KN_LEVEL_UNIFORM : level);
    if (op == KN_OP_CONSTANT) instruction.bits = base->is.bits;
    if (op == KN_OP_PARAMETER || op == KN_OP_RANDOM) instruction.parameter = (int)base->is.bits;
    if (!base->is_uniform) {
        kn_access access = kn_value_access(operand, order);
        access.guarded = false;
        instruction.access = add_access(draft, &access);
    }
    return append_once(draft, &instruction);
}

/* Whether each full position reads the reduced value of its own row. */
static bool reads_own_row(const kn_draft *draft, const kn_value *base, const kn_access *access) {
    const kn_reduction_shape *shape = &draft->kernel.reduction;
    if (!draft->reductions || shape->inner != 1 || base->count != shape->outer) return false;
    kn_access rows = {2, KN_NO_PARAMETER, 0, {shape->outer, shape->extent}, {1, 0}, false};
    if (shape->outer == 1) rows = (kn_access){1, KN_NO_PARAMETER, 0, {shape->extent}, {0}, false};
    return same_access(access, &rows);
}

static int emit_operand(kn_draft *draft, kn_value *operand, const kn_order *order, kn_level level) {
    kn_value *base = kn_value_base(operand);
    if (base->is.kind == KN_VALUE_GENERATOR) return emit_generator(draft, operand, order, level);
    if (!base->is_unit && base->is.kind == KN_VALUE_MAP) return emit_value(draft, base, level);
    const kn_access access = kn_value_access(operand, order);
    if (!is_member(draft, base)) {
        kn_instruction load = instruction_for(KN_OP_LOAD, base, level);
        load.buffer = kn_draft_buffer(draft, base, false);
        load.access = add_access(draft, &access);
        return append_once(draft, &load);
    }
    if (base->count == operand->count && kn_access_is_identity(&access)) return base->instruction;
    if (level != KN_LEVEL_FULL || !reads_own_row(draft, base, &access)) return refuse(draft);
    draft->kernel.kind = KN_KERNEL_ROW;
    return base->instruction;
}

/* Stores and reductions need an instruction of their own level, not a row's. */
static int at_level(kn_draft *draft, int index, const kn_value *value, kn_level level) {
    if (draft->is_refused || level != KN_LEVEL_FULL ||
        draft->instructions[index].level != KN_LEVEL_REDUCED) {
        return index;
    }
    kn_instruction copy = instruction_for(KN_OP_CAST, value, level);
    copy.operands[0] = index;
    return append(draft, &copy);
}

/* Types narrower than their arithmetic round after each op, so fusing changes no result. */
static int narrowed(kn_draft *draft, int index, const kn_value *value) {
    const kn_dtype dtype = (kn_dtype)value->is.dtype;
    if (draft->is_refused || dtype == kn_compute_dtype(dtype)) return index;
    kn_instruction narrow = instruction_for(KN_OP_NARROW, value, draft->instructions[index].level);
    narrow.operands[0] = index;
    narrow.narrow_to = dtype;
    return append(draft, &narrow);
}

static int emit_map(kn_draft *draft, kn_value *value, kn_level level) {
    const kn_op op = (kn_op)value->is.op;
    kn_value *const *operands = value->is.operands;
    kn_instruction instruction = instruction_for(op, value, KN_LEVEL_UNIFORM);
    for (int i = 0; i < kn_op_operand_count(op); i++) {
        instruction.operands[i] = emit_operand(draft, operands[i], &value->order, level);
        if (draft->is_refused) return 0;
        if (draft->instructions[instruction.operands[i]].level != KN_LEVEL_UNIFORM)
            instruction.level = level;
    }
    if (op == KN_OP_GATHER) {
        const kn_access lanes = kn_value_access(operands[1], &value->order);
        instruction.level = level;
        instruction.buffer = kn_draft_buffer(draft, kn_value_base(operands[1]), false);
        instruction.access = add_access(draft, &lanes);
        instruction.index_stride = value->is.index_stride;
        instruction.index_limit = value->is.index_limit;
    }
    if (op == KN_OP_CAST && instruction.type == draft->instructions[instruction.operands[0]].type) {
        const int same = at_level(draft, instruction.operands[0], value, level);
        return operands[0]->is.dtype == value->is.dtype ? same : narrowed(draft, same, value);
    }
    const int index = append(draft, &instruction);
    const bool is_exact =
        op == KN_OP_SELECT || op == KN_OP_GATHER || op == KN_OP_MAX || op == KN_OP_MIN;
    return is_exact ? index : narrowed(draft, index, value);
}

static int emit_full_operand(kn_draft *draft, kn_value *value, kn_level level) {
    return at_level(draft, emit_operand(draft, value->is.operands[0], &value->order, level), value,
                    level);
}

static void note_origin(kn_draft *draft, const kn_value *value) {
    int *origins = draft->origins.items;
    for (int i = 0; i < KN_KERNEL_ORIGINS; i++) {
        if (origins[i] == KN_NO_ORIGIN) origins[i] = value->origin;
        if (origins[i] == value->origin) return;
    }
}

static int emit_value(kn_draft *draft, kn_value *value, kn_level level) {
    if (value->emitted_stamp == draft->stamp) return value->instruction;
    if (draft->is_refused || draft->depth > KN_MAX_INSTRUCTIONS) return refuse(draft);
    draft->depth++;
    int index;
    if (value->is.kind == KN_VALUE_MAP) {
        index = emit_map(draft, value, level);
    } else if (value->is.kind == KN_VALUE_WRITE) {
        index = emit_full_operand(draft, value, level);
    } else if (value->is.kind == KN_VALUE_REDUCE) {
        kn_instruction reduce = instruction_for(KN_OP_REDUCE, value, KN_LEVEL_REDUCED);
        reduce.combine = (kn_op)value->is.op;
        reduce.operands[0] = emit_full_operand(draft, value, KN_LEVEL_FULL);
        index = append(draft, &reduce);
    } else {
        const kn_instruction product = instruction_for(KN_OP_PRODUCT, value, KN_LEVEL_FULL);
        index = append(draft, &product);
    }
    draft->depth--;
    if (!value->is_uniform) note_origin(draft, value);
    value->emitted_stamp = draft->stamp;
    value->instruction = index;
    return index;
}

static void add_store(kn_draft *draft, kn_value *value, kn_level level) {
    if (draft->kernel.store_count == KN_MAX_STORES) {
        refuse(draft);
        return;
    }
    const bool is_write = value->is.kind == KN_VALUE_WRITE;
    const kn_view view = is_write ? value->is.view : kn_view_of(value);
    const kn_access access = kn_view_access(&view, &value->order, value->is.rank);
    const int buffer = kn_draft_buffer(draft, is_write ? value->whole : value, true);
    draft->stores[draft->kernel.store_count++] =
        (kn_store){value->instruction, level, buffer, add_access(draft, &access)};
}

/* Finds the kernel's kind and extent: one product or scatter, or reductions of one shape. */
static void choose_kind(kn_draft *draft, kn_value *const *members, size_t count) {
    kn_kernel *kernel = &draft->kernel;
    kernel->count = members[0]->count;
    for (size_t i = 0; i < count; i++) {
        kn_value *member = members[i];
        const kn_value_kind kind = (kn_value_kind)member->is.kind;
        if (kind == KN_VALUE_MAP || kind == KN_VALUE_WRITE) continue;
        if (kind == KN_VALUE_REDUCE && (draft->reductions++ || kernel->kind == KN_KERNEL_MAP)) {
            const kn_reduction_shape *shape = &member->is.reduction;
            if (draft->reductions > 1 && memcmp(shape, &kernel->reduction, sizeof *shape) != 0)
                refuse(draft);
            kernel->kind = KN_KERNEL_REDUCE;
            kernel->reduction = *shape;
            kernel->count = member->count * shape->extent;
        } else if (kernel->kind != KN_KERNEL_MAP || (kind != KN_VALUE_PRODUCT && count > 1)) {
            refuse(draft);
        } else {
            kernel->count = member->count;
            kn_draft_structure(draft, member);
            note_origin(draft, member);
        }
        if (draft->is_refused) return;
    }
}

static bool is_within_limits(const kn_draft *draft) {
    const kn_limits *limits = &draft->compiler->target->limits;
    const kn_kernel *kernel = &draft->kernel;
    return kernel->buffer_count + limits->hidden_bindings[kernel->kind] <= limits->max_bindings &&
           (!draft->has_windows || kernel->kind == KN_KERNEL_MAP ||
            kn_windows_fit(draft->compiler->target, kernel)) &&
           draft->reductions <= limits->max_row_reductions &&
           (kernel->kind != KN_KERNEL_ROW || kernel->reduction.extent <= limits->max_row_extent) &&
           kn_kernel_argument_bytes(kernel) <= limits->max_argument_bytes;
}

bool kn_draft_kernel(kn_draft *draft, kn_compiler *compiler, kn_value *const *members,
                     size_t count) {
    kn_kernel *kernel = &draft->kernel;
    *kernel = (kn_kernel){.kind = KN_KERNEL_MAP,
                          .instructions = draft->instructions,
                          .accesses = draft->accesses,
                          .stores = draft->stores,
                          .buffers = draft->buffers};
    draft->compiler = compiler;
    draft->stamp = ++compiler->stamp;
    draft->reductions = draft->depth = 0;
    draft->is_refused = draft->has_windows = false;
    draft->origins = (kn_kernel_origins){0};
    for (size_t i = 0; i < count; i++) {
        members[i]->member_stamp = draft->stamp;
        members[i]->inside_readers = 0;
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < members[i]->reads.count; j++)
            members[i]->reads.items[j]->inside_readers++;
    }
    choose_kind(draft, members, count);
    const bool has_program = kernel->kind != KN_KERNEL_SCATTER && kernel->kind != KN_KERNEL_CLAIM;
    for (size_t i = 0; i < count && !draft->is_refused && has_program; i++) {
        kn_value *member = members[i];
        const bool is_full = member->count == kernel->count;
        const kn_level level = is_full ? KN_LEVEL_FULL : KN_LEVEL_REDUCED;
        if (!is_full && (!draft->reductions ||
                         member->count != kernel->reduction.outer * kernel->reduction.inner)) {
            return false;
        }
        emit_value(draft, member, level);
        const bool is_internal = member->readers.count && !member->is_result &&
                                 !member->is_commit &&
                                 (size_t)member->inside_readers == member->readers.count;
        if (!is_internal && !draft->is_refused) add_store(draft, member, level);
    }
    /* Merged maps may disagree on where they can be cut. */
    if (draft->has_windows && count > 1 && !draft->is_refused &&
        !kn_windows_fit(compiler->target, kernel))
        return false;
    return !draft->is_refused && is_within_limits(draft);
}
