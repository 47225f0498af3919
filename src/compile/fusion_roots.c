/* The first half of fusion: which elementwise ops are inlined into their users, and which become
 * fusion roots, computed once. */
#include "compile/kernel_builder.h"
#include "compile/passes.h"
#include "compile/view.h"

/* An elementwise op that several roots need is recomputed in each of them if it costs at most so
 * many additions, and reads no more memory than its result would take. */
#define MAX_REPEATED_COST 12

/* In an interpreter each op costs about as much as a load from the cache. There more repeating only
 * pays as memory that is not held for a late user, such as the backward pass. */
#define MAX_INTERPRETED_COST 4
#define LATE_VALUES 256

/* Expressions this small fit any device, so no kernel is built to test them. */
#define SURE_INSTRUCTIONS 48
#define SURE_READS 2

static bool is_inlined(const kn_value *value) {
    return value->is.kind == KN_VALUE_MAP && !value->is_root;
}

static bool is_computed(const kn_value *value) {
    return kn_kind_is_computed(value->is.kind);
}

bool kn_narrows_a_product(const kn_value *value) {
    return value->is.kind == KN_VALUE_MAP && value->is.op == KN_OP_CAST &&
           value->is.operands[0]->is.kind == KN_VALUE_PRODUCT &&
           (value->is.dtype == KN_F16 || value->is.dtype == KN_BF16);
}

/* NULL unless the value gathers from one that the plan computes. */
static const kn_value *computed_table(const kn_value *value) {
    if (value->is.kind != KN_VALUE_MAP || value->is.op != KN_OP_GATHER) return NULL;
    const kn_value *table = kn_value_base(value->is.operands[1]);
    return is_computed(table) ? table : NULL;
}

/* Inlined into a late user, a gather would keep all of its table alive until then, and many would
 * keep many. Fusion still merges it with a user that comes soon. */
static void mark_gathers_of_little(const kn_compiler *compiler) {
    const kn_value_list *values = &compiler->values;
    int64_t gathers = 0;
    for (size_t i = 0; i < values->count; i++) gathers += computed_table(values->items[i]) != NULL;
    for (size_t i = 0; gathers && i < values->count; i++) {
        kn_value *value = values->items[i];
        const kn_value *table = computed_table(value);
        value->frees_memory =
            table && kn_is_worth_freeing(table, gathers) && kn_is_much_larger(table, value);
    }
}

void kn_mark_needed(kn_compiler *compiler) {
    mark_gathers_of_little(compiler);
    for (size_t i = compiler->values.count; i-- > 0;) {
        kn_value *value = compiler->values.items[i];
        const bool is_wanted = value->is_result || value->is_commit;
        value->is_needed |= is_wanted;
        if (!value->is_needed || !is_computed(value)) continue;
        value->is_root |= is_wanted || value->is.kind != KN_VALUE_MAP ||
                          kn_narrows_a_product(value) || value->frees_memory ||
                          (!compiler->target->fuses && !value->is_uniform);
        for (size_t j = 0; j < value->writes.count; j++) value->writes.items[j]->is_needed = true;
        for (int j = 0; kn_value_operands(value)[j]; j++) {
            kn_value *operand = kn_value_operands(value)[j], *base = kn_value_base(operand);
            base->is_needed = true;
            if (!is_inlined(base)) continue;
            /* What no trip changes is computed once, before the loop. */
            base->is_root = !kn_value_inlines(value, j) ||
                            !(base->is_uniform || (base->loop == value->loop &&
                                                   kn_value_is_aligned(operand, &value->order)));
        }
        /* A loop's state needs its next value, which comes later. */
        if (value->twin && !value->twin->is_needed) {
            value->twin->is_needed = true;
            i = (size_t)value->twin->number + 1;
        }
    }
}

static void mark_shared(kn_compiler *compiler) {
    for (size_t i = compiler->values.count; i-- > 0;) {
        kn_value *value = compiler->values.items[i];
        if (!value->is_needed || !is_computed(value)) continue;
        kn_value *owner = value->is_root || value->is_shared ? value : value->owner;
        for (int j = 0; kn_value_operands(value)[j]; j++) {
            kn_value *base = kn_value_base(kn_value_operands(value)[j]);
            base->is_shared |= base->owner && base->owner != owner;
            base->owner = owner;
            base->last_owner = KN_MAX(base->last_owner, owner->number);
        }
    }
}

static void note_held(kn_value *value, kn_value *held) {
    if (!held) return;
    if (!value->first_held || held->number < value->first_held->number) value->first_held = held;
    if (!value->last_held || held->number > value->last_held->number) value->last_held = held;
}

static bool has_one_user(const kn_value *value) {
    return is_computed(value) && !value->is_shared && !value->is_result && !value->is_commit;
}

static void find_held(kn_value *value) {
    for (int i = 0; value->is.operands[i] && kn_value_inlines(value, i); i++) {
        kn_value *base = kn_value_base(value->is.operands[i]);
        if (!has_one_user(base) || base->loop != value->loop ||
            kn_size_less(base->count, value->count))
            continue;
        const bool is_map = base->is.kind == KN_VALUE_MAP;
        note_held(value, is_map ? base->first_held : base);
        note_held(value, is_map ? base->last_held : base);
    }
}

/* A running sum of products that was inlined into its last addition would keep every product alive
 * until then. So an expression that joins two of them ends before it would wait for a third; as the
 * second one's epilogue, it costs no kernel. */
static void cut_running_sums(const kn_compiler *compiler) {
    for (size_t i = 0; i < compiler->values.count; i++) {
        kn_value *value = compiler->values.items[i];
        if (!value->is_needed || value->is.kind != KN_VALUE_MAP) continue;
        find_held(value);
        for (int j = 0; value->last_held && value->is.operands[j]; j++) {
            kn_value *base = kn_value_base(value->is.operands[j]);
            if (has_one_user(base) && base->first_held != base->last_held &&
                base->last_held->number < value->last_held->number && kn_is_worth_freeing(base, 1))
                base->is_root = base->frees_memory = true;
        }
    }
}

static int cost_of(kn_op op) {
    if (op == KN_OP_RANDOM || op == KN_OP_GATHER) return MAX_REPEATED_COST + 1;
    if (op == KN_OP_SQRT || op == KN_OP_POW || op == KN_OP_ATAN2 || kn_ops[op].is_transcendental)
        return 6;
    return kn_ops[op].is_elementwise || op == KN_OP_NARROW;
}

/* Counts the expression as a tree, which can only overestimate. */
static void bound_expression(kn_value *value) {
    const int most = 1 << 20;
    int instructions = 2, reads = 0;
    for (int i = 0; value->is.operands[i]; i++) {
        const kn_value *base = kn_value_base(value->is.operands[i]);
        instructions += is_inlined(base) ? base->instruction_bound : 1;
        reads += is_inlined(base) ? base->read_bound : !base->is_uniform || base->is_root;
    }
    value->instruction_bound = KN_MIN(instructions, most);
    value->read_bound = KN_MIN(reads, most);
}

/* Makes roots of the largest operands until the value's own kernel fits the device. */
static kn_status split_to_fit(kn_compiler *compiler, kn_kernel_builder *builder, kn_value *value) {
    while (!kn_build_kernel(builder, compiler, &value, 1)) {
        kn_value *largest = NULL;
        for (int i = 0; value->is.operands[i]; i++) {
            kn_value *base = kn_value_base(value->is.operands[i]);
            if (!is_inlined(base)) continue;
            if (!largest || base->read_bound > largest->read_bound ||
                (base->read_bound == largest->read_bound &&
                 base->instruction_bound > largest->instruction_bound)) {
                largest = base;
            }
        }
        if (!largest) {
            return kn_fail(KN_ERROR_UNSUPPORTED, "a single op exceeds the limits of %s",
                           compiler->target->name);
        }
        largest->is_root = true;
        bound_expression(value);
    }
    return KN_OK;
}

static bool is_worth_repeating(const kn_target *target, const kn_kernel_builder *builder,
                               const kn_value *value) {
    int large_reads = 0, cost = 0;
    for (int i = 0; i < builder->kernel.instruction_count; i++) {
        const kn_instruction *instruction = &builder->instructions[i];
        if (instruction->level != KN_LEVEL_UNIFORM) cost += cost_of(instruction->op);
    }
    for (int i = 0; i < builder->kernel.buffer_count; i++) {
        large_reads +=
            builder->buffers[i].is_read && !kn_size_less(builder->buffers[i].count, value->count);
    }
    const bool is_dear =
        target->limits.is_interpreter && value->last_owner - value->number < LATE_VALUES;
    return cost <= (is_dear ? MAX_INTERPRETED_COST : MAX_REPEATED_COST) && large_reads <= 1;
}

/* A value that becomes a root only because a later user was too large adds a read to each of its
 * earlier users, so they are all measured again until nothing changes. */
static kn_status fit_all(kn_compiler *compiler, kn_kernel_builder *builder, size_t *root_count) {
    for (size_t i = 0; i < compiler->values.count; i++) {
        kn_value *value = compiler->values.items[i];
        if (!value->is_needed || !is_computed(value) || kn_value_is_passive(value)) continue;
        /* A scalar that needs a load from memory can no longer be inlined at any shape. */
        for (int j = 0; value->is_uniform && value->is.operands[j]; j++) {
            value->is_root |= value->is.operands[j]->is_root;
        }
        bound_expression(value);
        const bool is_repeated = value->is_shared && is_inlined(value) && !value->is_uniform;
        if (is_repeated || compiler->cuts_eagerly || value->instruction_bound > SURE_INSTRUCTIONS ||
            value->read_bound > SURE_READS) {
            KN_TRY(split_to_fit(compiler, builder, value));
        }
        if (is_repeated && !is_worth_repeating(compiler->target, builder, value))
            value->is_root = true;
    }
    *root_count = 0;
    for (size_t i = 0; i < compiler->values.count; i++)
        *root_count += compiler->values.items[i]->is_root;
    return KN_OK;
}

kn_status kn_choose_fusion_roots(kn_compiler *compiler) {
    mark_shared(compiler);
    cut_running_sums(compiler);
    kn_kernel_builder *builder = kn_alloc(1, sizeof *builder);
    kn_status status = builder ? KN_OK : KN_ERROR_MEMORY;
    for (size_t roots = 0, before = 1; status == KN_OK && roots != before;) {
        before = roots;
        status = fit_all(compiler, builder, &roots);
    }
    kn_free(builder);
    return status;
}
