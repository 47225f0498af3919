/* Turns the expressions of a group of fusion roots into a kernel's instructions, loads and
 * stores. */
#include "compile/kernel_builder.h"

#include "compile/split/binding_range.h"
#include "compile/view.h"

static int emit_value(kn_kernel_builder *builder, kn_value *value, kn_level level);

/* Returns an index that is safe to use, since the caller throws this kernel away. */
static int refuse(kn_kernel_builder *builder) {
    builder->is_refused = true;
    return 0;
}

static bool is_member(const kn_kernel_builder *builder, const kn_value *value) {
    return value->member_stamp == builder->stamp;
}

static bool is_column_sum(const kn_kernel_builder *builder, const kn_value *member) {
    return builder->sums_columns && member->is.kind == KN_VALUE_REDUCE &&
           member->is.reduction.inner != 1;
}

int kn_builder_buffer(kn_kernel_builder *builder, kn_value *value, bool is_written) {
    if (!is_written && is_member(builder, value)) return refuse(builder);
    kn_kernel *kernel = &builder->kernel;
    for (int i = 0; i < kernel->buffer_count; i++) {
        if (builder->buffer_values[i] != value) continue;
        if (builder->buffers[i].is_written != is_written) return refuse(builder);
        if (!kn_value_is_oversize(builder->compiler, value)) return i;
        if (is_written) return refuse(builder);
    }
    if (kernel->buffer_count == KN_MAX_BUFFERS) return refuse(builder);
    builder->has_ranges |= kn_value_is_oversize(builder->compiler, value);
    builder->buffer_values[kernel->buffer_count] = value;
    builder->buffers[kernel->buffer_count] =
        (kn_kernel_buffer){(kn_dtype)value->is.dtype, value->count, !is_written, is_written};
    return kernel->buffer_count++;
}

static bool same_access(const kn_access *a, const kn_access *b) {
    return a->rank == b->rank && a->offset_parameter == b->offset_parameter &&
           a->guarded == b->guarded && kn_size_equal(a->offset, b->offset) &&
           kn_sizes_equal(a->stride, b->stride, a->rank) &&
           kn_sizes_equal(a->size, b->size, a->rank);
}

static int add_access(kn_kernel_builder *builder, const kn_access *access) {
    kn_kernel *kernel = &builder->kernel;
    /* Binding a range of a buffer shifts its access, so such a kernel shares no accesses. */
    for (int i = 0; !builder->has_ranges && i < kernel->access_count; i++) {
        if (same_access(&builder->accesses[i], access)) return i;
    }
    if (kernel->access_count == (int)KN_COUNT_OF(builder->accesses)) return refuse(builder);
    builder->accesses[kernel->access_count] = *access;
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

static int append(kn_kernel_builder *builder, const kn_instruction *instruction) {
    if (builder->kernel.instruction_count == KN_MAX_INSTRUCTIONS) return refuse(builder);
    builder->instructions[builder->kernel.instruction_count] = *instruction;
    return builder->kernel.instruction_count++;
}

/* For instructions without operands, which several views may lead to. */
static int append_once(kn_kernel_builder *builder, const kn_instruction *new) {
    for (int i = 0; i < builder->kernel.instruction_count; i++) {
        const kn_instruction *old = &builder->instructions[i];
        if (old->op == new->op && old->type == new->type && old->level == new->level &&
            old->buffer == new->buffer && old->access == new->access &&
            old->parameter ==
                new->parameter &&kn_size_equal((int64_t)old->bits, (int64_t) new->bits)) {
            return i;
        }
    }
    return append(builder, new);
}

static int emit_generator(kn_kernel_builder *builder, kn_value *operand, const kn_order *order,
                          kn_level level) {
    const kn_value *base = kn_value_base(operand);
    const kn_op op = (kn_op)base->is.op;
    kn_instruction instruction =
        instruction_for(op, base, base->is_uniform ? KN_LEVEL_UNIFORM : level);
    if (op == KN_OP_CONSTANT) instruction.bits = base->is.constant_bits;
    if (op == KN_OP_PARAMETER || op == KN_OP_RANDOM) instruction.parameter = base->is.parameter;
    if (!base->is_uniform) {
        kn_access access = kn_value_access(operand, order);
        access.guarded = false;
        instruction.access = add_access(builder, &access);
    }
    return append_once(builder, &instruction);
}

/* Whether each full position reads the reduced value of its own row. */
static bool reads_own_row(const kn_kernel_builder *builder, const kn_value *base,
                          const kn_access *access) {
    const kn_reduction_shape *shape = &builder->kernel.reduction;
    if (!builder->reductions || shape->inner != 1 || !kn_size_equal(base->count, shape->outer))
        return false;
    kn_access rows = {2, KN_NO_PARAMETER, 0, {shape->outer, shape->extent}, {1, 0}, false};
    if (shape->outer == 1) rows = (kn_access){1, KN_NO_PARAMETER, 0, {shape->extent}, {0}, false};
    return same_access(access, &rows);
}

static int emit_operand(kn_kernel_builder *builder, kn_value *operand, const kn_order *order,
                        kn_level level) {
    kn_value *base = kn_value_base(operand);
    if (base->is.kind == KN_VALUE_GENERATOR) return emit_generator(builder, operand, order, level);
    if (!base->is_root && base->is.kind == KN_VALUE_MAP) return emit_value(builder, base, level);
    const kn_access access = kn_value_access(operand, order);
    if (!is_member(builder, base)) {
        kn_instruction load = instruction_for(KN_OP_LOAD, base, level);
        load.buffer = kn_builder_buffer(builder, base, false);
        load.access = add_access(builder, &access);
        return append_once(builder, &load);
    }
    if (is_column_sum(builder, base)) return refuse(builder);
    if (kn_access_is_identity(&access) && kn_size_equal(base->count, operand->count))
        return base->instruction;
    if (level != KN_LEVEL_FULL || !reads_own_row(builder, base, &access)) return refuse(builder);
    builder->kernel.kind = KN_KERNEL_ROW;
    return base->instruction;
}

/* Stores and reductions need an instruction of their own level, not a row's. */
static int at_level(kn_kernel_builder *builder, int index, const kn_value *value, kn_level level) {
    if (builder->is_refused || level != KN_LEVEL_FULL ||
        builder->instructions[index].level != KN_LEVEL_REDUCED) {
        return index;
    }
    kn_instruction copy = instruction_for(KN_OP_CAST, value, level);
    copy.operands[0] = index;
    return append(builder, &copy);
}

/* Types narrower than their arithmetic round after each op, so fusing changes no result. */
static int narrowed(kn_kernel_builder *builder, int index, const kn_value *value) {
    const kn_dtype dtype = (kn_dtype)value->is.dtype;
    if (builder->is_refused || dtype == kn_compute_dtype(dtype)) return index;
    kn_instruction narrow =
        instruction_for(KN_OP_NARROW, value, builder->instructions[index].level);
    narrow.operands[0] = index;
    narrow.narrow_to = dtype;
    return append(builder, &narrow);
}

static int emit_map(kn_kernel_builder *builder, kn_value *value, kn_level level) {
    const kn_op op = (kn_op)value->is.op;
    kn_value *const *operands = value->is.operands;
    kn_instruction instruction = instruction_for(op, value, KN_LEVEL_UNIFORM);
    for (int i = 0; i < kn_op_operand_count(op); i++) {
        instruction.operands[i] = emit_operand(builder, operands[i], &value->order, level);
        if (builder->is_refused) return 0;
        if (builder->instructions[instruction.operands[i]].level != KN_LEVEL_UNIFORM)
            instruction.level = level;
    }
    if (op == KN_OP_GATHER) {
        const kn_access lanes = kn_value_access(operands[1], &value->order);
        instruction.level = level;
        instruction.buffer = kn_builder_buffer(builder, kn_value_base(operands[1]), false);
        instruction.access = add_access(builder, &lanes);
        instruction.index_stride = value->is.index_stride;
        instruction.index_limit = value->is.index_limit;
    }
    if (op == KN_OP_CAST &&
        instruction.type == builder->instructions[instruction.operands[0]].type) {
        const int same = at_level(builder, instruction.operands[0], value, level);
        return operands[0]->is.dtype == value->is.dtype ? same : narrowed(builder, same, value);
    }
    const int index = append(builder, &instruction);
    const bool is_exact =
        op == KN_OP_SELECT || op == KN_OP_GATHER || op == KN_OP_MAX || op == KN_OP_MIN;
    return is_exact ? index : narrowed(builder, index, value);
}

static int emit_full_operand(kn_kernel_builder *builder, kn_value *value, kn_level level) {
    return at_level(builder, emit_operand(builder, value->is.operands[0], &value->order, level),
                    value, level);
}

static void note_origin(kn_kernel_builder *builder, const kn_value *value) {
    int *origins = builder->origins.items;
    for (int i = 0; i < KN_KERNEL_ORIGINS; i++) {
        if (origins[i] == KN_NO_ORIGIN) origins[i] = value->origin;
        if (origins[i] == value->origin) return;
    }
}

static int emit_value(kn_kernel_builder *builder, kn_value *value, kn_level level) {
    if (value->emitted_stamp == builder->stamp) return value->instruction;
    if (builder->is_refused || builder->depth > KN_MAX_INSTRUCTIONS) return refuse(builder);
    builder->depth++;
    int index;
    if (value->is.kind == KN_VALUE_MAP) {
        index = emit_map(builder, value, level);
    } else if (value->is.kind == KN_VALUE_WRITE) {
        index = emit_full_operand(builder, value, level);
    } else if (is_column_sum(builder, value)) {
        index = emit_full_operand(builder, value, KN_LEVEL_FULL);
    } else if (value->is.kind == KN_VALUE_REDUCE) {
        kn_instruction reduce = instruction_for(KN_OP_REDUCE, value, KN_LEVEL_REDUCED);
        reduce.combine = (kn_op)value->is.op;
        reduce.operands[0] = emit_full_operand(builder, value, KN_LEVEL_FULL);
        index = append(builder, &reduce);
    } else {
        const kn_instruction product = instruction_for(KN_OP_PRODUCT, value, KN_LEVEL_FULL);
        index = append(builder, &product);
    }
    builder->depth--;
    if (!value->is_uniform) note_origin(builder, value);
    value->emitted_stamp = builder->stamp;
    value->instruction = index;
    return index;
}

static void add_store(kn_kernel_builder *builder, kn_value *value, kn_level level) {
    if (builder->kernel.store_count == KN_MAX_STORES) {
        refuse(builder);
        return;
    }
    const bool is_write = value->is.kind == KN_VALUE_WRITE;
    const kn_view view = is_write ? value->is.view : kn_view_of(value);
    const kn_access access = kn_view_access(&view, &value->order, value->is.rank);
    const int buffer = kn_builder_buffer(builder, is_write ? value->whole : value, true);
    builder->stores[builder->kernel.store_count++] =
        (kn_store){value->instruction, level, buffer, add_access(builder, &access)};
}

static bool same_reduction(const kn_reduction_shape *a, const kn_reduction_shape *b) {
    return kn_sizes_equal((int64_t[]){a->outer, a->extent, a->inner},
                          (int64_t[]){b->outer, b->extent, b->inner}, 3);
}

/* Finds the kernel's kind and extent: one matmul, convolution or scatter, or reductions of one
 * shape. */
static void choose_kind(kn_kernel_builder *builder, kn_value *const *members, size_t count) {
    kn_kernel *kernel = &builder->kernel;
    kernel->count = members[0]->count;
    builder->sums_columns = false;
    for (size_t i = 0; builder->compiler->target->limits.least_large_count && i < count; i++) {
        const kn_definition *is = &members[i]->is;
        builder->sums_columns |= is->kind == KN_VALUE_PRODUCT ||
                                 (is->kind == KN_VALUE_REDUCE && is->reduction.inner == 1);
    }
    for (size_t i = 0; i < count; i++) {
        kn_value *member = members[i];
        const kn_value_kind kind = (kn_value_kind)member->is.kind;
        if (kind == KN_VALUE_MAP || kind == KN_VALUE_WRITE || is_column_sum(builder, member))
            continue;
        if (kind == KN_VALUE_REDUCE && (builder->reductions++ || kernel->kind == KN_KERNEL_MAP)) {
            const kn_reduction_shape *shape = &member->is.reduction;
            if (builder->reductions > 1 && !same_reduction(shape, &kernel->reduction))
                refuse(builder);
            kernel->kind = KN_KERNEL_REDUCE;
            kernel->reduction = *shape;
            kernel->count = kn_size_times(member->count, shape->extent);
            note_origin(builder, member);
        } else if (kernel->kind != KN_KERNEL_MAP || (kind != KN_VALUE_PRODUCT && count > 1)) {
            refuse(builder);
        } else {
            kernel->count = member->count;
            kn_builder_set_operands(builder, member);
            note_origin(builder, member);
        }
        if (builder->is_refused) return;
    }
}

static void add_column_sum(kn_kernel_builder *builder, kn_value *sum) {
    const kn_kernel *kernel = &builder->kernel;
    const kn_reduction_shape *shape = &sum->is.reduction;
    const bool has_rows = kernel->kind == KN_KERNEL_MATMUL
                              ? kernel->matmul.batches == 1 && !kernel->matmul.grouped
                              : builder->reductions > 0;
    if (!has_rows || sum->is.op != KN_OP_ADD || sum->is.dtype != KN_F32 || shape->outer != 1 ||
        kn_size_at_most(kernel->count, builder->compiler->target->limits.least_large_count) ||
        !kn_size_equal(shape->inner, kn_summed_columns(kernel)) ||
        !kn_size_equal(sum->is.operands[0]->count, kernel->count)) {
        refuse(builder);
        return;
    }
    emit_value(builder, sum, KN_LEVEL_FULL);
    if (!builder->is_refused) add_store(builder, sum, KN_LEVEL_COLUMN);
}

/* A matmul takes them only if it has an activation's gradient to apply anyway. Else they would
 * cost a library's GEMM another pass, and might ride along in a row kernel for nothing. */
static bool affords_column_sums(const kn_kernel *kernel) {
    const int sums = kn_column_sum_count(kernel);
    if (sums > KN_MAX_COLUMN_SUMS || kernel->instruction_count + sums > KN_MAX_INSTRUCTIONS)
        return false;
    if (!sums || kernel->kind == KN_KERNEL_ROW)
        return !sums || kn_size_at_most(kernel->reduction.extent, KN_MAX_SUMMED_ROW);
    for (int i = 0; kernel->kind == KN_KERNEL_MATMUL && i < kernel->instruction_count; i++) {
        const kn_op op = kernel->instructions[i].op;
        if (op == KN_OP_SELECT || kn_ops[op].is_transcendental) return true;
    }
    return false;
}

static int64_t longest_row(const kn_limits *limits, const kn_kernel *kernel) {
    const bool is_lone = kernel->reduction.outer == 1 && limits->max_lone_row_extent;
    return is_lone ? limits->max_lone_row_extent : limits->max_row_extent;
}

static bool is_within_limits(const kn_kernel_builder *builder) {
    const kn_limits *limits = &builder->compiler->target->limits;
    const kn_kernel *kernel = &builder->kernel;
    const kn_kernel_kind kind = kn_is_sorted_scatter(kernel) ? KN_KERNEL_REDUCE : kernel->kind;
    if (builder->has_ranges && kn_is_sorted_scatter(kernel)) return false;
    return kernel->buffer_count + limits->hidden_bindings[kind] <= limits->max_bindings &&
           (!builder->has_ranges || kernel->kind == KN_KERNEL_MAP ||
            kn_ranges_fit(builder->compiler->target, kernel)) &&
           builder->reductions <= limits->max_row_reductions &&
           (kernel->kind != KN_KERNEL_ROW ||
            kn_size_at_most(kernel->reduction.extent, (uint64_t)longest_row(limits, kernel))) &&
           kn_kernel_argument_bytes(kernel) <= limits->max_argument_bytes;
}

bool kn_build_kernel(kn_kernel_builder *builder, kn_compiler *compiler, kn_value *const *members,
                     size_t count) {
    kn_kernel *kernel = &builder->kernel;
    *kernel = (kn_kernel){.kind = KN_KERNEL_MAP,
                          .instructions = builder->instructions,
                          .accesses = builder->accesses,
                          .stores = builder->stores,
                          .buffers = builder->buffers};
    builder->compiler = compiler;
    builder->stamp = ++compiler->stamp;
    builder->reductions = builder->depth = 0;
    builder->is_refused = builder->has_ranges = false;
    builder->origins = (kn_kernel_origins){0};
    for (size_t i = 0; i < count; i++) {
        members[i]->member_stamp = builder->stamp;
        members[i]->inside_readers = 0;
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < members[i]->reads.count; j++)
            members[i]->reads.items[j]->inside_readers++;
    }
    choose_kind(builder, members, count);
    if (kernel->kind == KN_KERNEL_SCATTER && kernel->scatter.source_buffer < 0 &&
        !builder->is_refused) {
        kernel->scatter.source_instruction = emit_operand(
            builder, members[0]->is.operands[KN_SCATTER_SOURCE], &members[0]->order, KN_LEVEL_FULL);
    }
    const bool has_program = kernel->kind != KN_KERNEL_SCATTER && kernel->kind != KN_KERNEL_CLAIM;
    for (size_t i = 0; i < count && !builder->is_refused && has_program; i++) {
        kn_value *member = members[i];
        if (is_column_sum(builder, member)) {
            add_column_sum(builder, member);
            continue;
        }
        const bool is_full = kn_size_equal(member->count, kernel->count);
        const kn_level level = is_full ? KN_LEVEL_FULL : KN_LEVEL_REDUCED;
        if (!is_full && (!builder->reductions ||
                         !kn_size_equal(member->count, kn_size_times(kernel->reduction.outer,
                                                                     kernel->reduction.inner)))) {
            return false;
        }
        emit_value(builder, member, level);
        const bool is_internal = member->readers.count && !member->is_result &&
                                 !member->is_commit &&
                                 (size_t)member->inside_readers == member->readers.count;
        if (!is_internal && !builder->is_refused) add_store(builder, member, level);
    }
    /* Fused elementwise ops may disagree on where the kernel can be split. */
    if (builder->has_ranges && count > 1 && !builder->is_refused &&
        !kn_ranges_fit(compiler->target, kernel))
        return false;
    return !builder->is_refused && affords_column_sums(kernel) && is_within_limits(builder);
}
