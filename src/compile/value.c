/* Making values. They are interned by their definition, which eliminates common subexpressions. */
#include "compile/value.h"

#include "base/hash.h"
#include "compile/layout.h"
#include "compile/view.h"

#define MUCH_LARGER 16
#define NEGLIGIBLE_COUNT 65536

_Static_assert(sizeof(kn_definition) == 24 + 8 * KN_MAX_RANK + 17 * KN_MAX_PARTS + 20 +
                                            KN_OPERAND_SLOTS * sizeof(kn_value *),
               "definitions are compared as bytes");

bool kn_value_list_push(kn_value_list *list, kn_value *value) {
    if (!value) return false;
    if (list->count == list->capacity &&
        !kn_grow(&list->items, &list->capacity, list->count + 1, sizeof(kn_value *))) {
        return false;
    }
    list->items[list->count++] = value;
    return true;
}

kn_definition kn_define(kn_value_kind kind, int op, kn_dtype dtype, const kn_shape *shape) {
    kn_definition definition;
    memset(&definition, 0, sizeof definition);
    definition.kind = (int32_t)kind;
    definition.op = op;
    definition.dtype = (int32_t)dtype;
    definition.rank = shape->rank;
    memcpy(definition.dims, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
    return definition;
}

kn_shape kn_value_shape(const kn_value *value) {
    return kn_shape_of(value->is.dims, (size_t)value->is.rank);
}

#define MAX_SIZE_LISTS 4
#define MAX_SIZES (KN_MAX_RANK + 2 * KN_MAX_PARTS + 1)

typedef struct size_list {
    int64_t *items;
    int count;
} size_list;

static int list_sizes(kn_definition *is, size_list lists[MAX_SIZE_LISTS]) {
    int count = 0;
    lists[count++] = (size_list){is->dims, is->rank};
    if (is->kind == KN_VALUE_VIEW) {
        lists[count++] = (size_list){is->view.size, is->view.part_count};
        lists[count++] = (size_list){is->view.stride, is->view.part_count};
        lists[count++] = (size_list){&is->view.offset, 1};
    } else if (is->kind == KN_VALUE_REDUCE) {
        lists[count++] = (size_list){&is->reduction.outer, 1};
        lists[count++] = (size_list){&is->reduction.extent, 1};
        lists[count++] = (size_list){&is->reduction.inner, 1};
    } else if (is->kind == KN_VALUE_MAP && is->op == KN_OP_GATHER) {
        lists[count++] = (size_list){&is->index_stride, 1};
        lists[count++] = (size_list){&is->index_limit, 1};
    } else if (is->kind == KN_VALUE_GENERATOR && is->op == KN_OP_CONSTANT) {
        lists[count++] = (size_list){(int64_t *)&is->constant_bits, 1};
    }
    return count;
}

/* The definition, or under a trace a copy in `room` with numbers for its symbols. */
static const kn_definition *resolved(const kn_definition *definition, kn_definition *room) {
    if (!kn_open_size_trace) return definition;
    size_list lists[MAX_SIZE_LISTS];
    memcpy(room, definition, sizeof *room);
    for (int i = list_sizes(room, lists); i-- > 0;)
        kn_resolve_symbols(NULL, lists[i].items, lists[i].count);
    return room;
}

/* Moves the numbers out, and leaves zeros. */
static int take_sizes(kn_definition *is, int64_t sizes[MAX_SIZES]) {
    size_list lists[MAX_SIZE_LISTS];
    const int list_count = list_sizes(is, lists);
    int count = 0;
    for (int i = 0; i < list_count; count += lists[i++].count) {
        memcpy(sizes + count, lists[i].items, (size_t)lists[i].count * sizeof *sizes);
        memset(lists[i].items, 0, (size_t)lists[i].count * sizeof *sizes);
    }
    return count;
}

/* For two definitions that are equal but for their numbers. */
static bool have_equal_sizes(kn_definition a, kn_definition b) {
    int64_t sizes[2][MAX_SIZES];
    const int count = take_sizes(&a, sizes[0]);
    take_sizes(&b, sizes[1]);
    return kn_sizes_equal(sizes[0], sizes[1], count);
}

static bool is_defined_by(const kn_value *value, const kn_definition *definition) {
    kn_definition rooms[2];
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c) */
    if (memcmp(resolved(&value->is, rooms), resolved(definition, rooms + 1), sizeof *rooms) != 0)
        return false;
    return !kn_open_size_trace || have_equal_sizes(value->is, *definition);
}

static kn_value **bucket_of(const kn_compiler *compiler, const kn_definition *definition) {
    kn_definition room;
    const uint64_t hash = kn_hash_bytes(resolved(definition, &room), sizeof room);
    return &compiler->buckets[hash % compiler->bucket_count];
}

/* A map looks through a filled tensor, and other users of one are seldom equal. */
static bool is_always_new(const kn_definition *definition) {
    return definition->kind == KN_VALUE_WRITE || definition->kind == KN_VALUE_CONCAT ||
           definition->kind == KN_VALUE_CLAIM || definition->kind == KN_VALUE_EMPTY ||
           (definition->kind == KN_VALUE_VIEW && definition->operands[0]->is_uniform &&
            !definition->owner);
}

/* The table starts from the number of nodes, but a composite can expand to any number of values. */
static bool grow_table(kn_compiler *compiler) {
    const size_t count = 4 * compiler->bucket_count + 1;
    kn_value **buckets = kn_alloc(count, sizeof(kn_value *));
    if (!buckets) return false;
    kn_free(compiler->buckets);
    compiler->buckets = buckets;
    compiler->bucket_count = count;
    for (size_t i = 0; i < compiler->values.count; i++) {
        kn_value *value = compiler->values.items[i];
        if (is_always_new(&value->is)) continue;
        kn_value **bucket = bucket_of(compiler, &value->is);
        value->same_hash = *bucket;
        *bucket = value;
    }
    return true;
}

bool kn_is_worth_freeing(const kn_value *value, int64_t copies) {
    return !kn_size_at_most(value->count, (uint64_t)(NEGLIGIBLE_COUNT / copies));
}

bool kn_is_much_larger(const kn_value *read, const kn_value *value) {
    return kn_size_less(kn_size_times(value->count, kn_size_literal(MUCH_LARGER)), read->count);
}

kn_value_loop *kn_loop_inside(const kn_value_loop *outer, kn_value_loop *loop) {
    while (loop && loop->parent != outer) loop = loop->parent;
    return loop;
}

static kn_value_loop *loop_of_parameter(const kn_compiler *compiler, int parameter) {
    const int index = parameter - compiler->graph_parameters;
    return index < 0 ? NULL : compiler->parameters.items[index].loop;
}

int kn_derive_parameter(kn_compiler *compiler, int base, int start, int64_t stride) {
    const int number = compiler->graph_parameters + (int)compiler->parameters.count;
    const kn_own_parameter derived = {.is = {number, base, start, stride},
                                      .loop = kn_inner_loop(loop_of_parameter(compiler, base),
                                                            loop_of_parameter(compiler, start))};
    return KN_PUSH(compiler->parameters, derived) ? number : KN_NO_PARAMETER;
}

static kn_value_loop *loop_of(const kn_compiler *compiler, const kn_definition *definition) {
    kn_value_loop *loop = definition->kind == KN_VALUE_VIEW
                              ? loop_of_parameter(compiler, definition->view.offset_parameter)
                              : NULL;
    for (int i = 0; definition->operands[i]; i++)
        loop = kn_inner_loop(loop, definition->operands[i]->loop);
    return loop;
}

/* An instance must not have two values that a compile would have merged, nor one to split. */
static void trace_new_value(const kn_compiler *compiler, const kn_value *value) {
    const kn_definition *is = &value->is;
    const kn_limits *limits = &compiler->target->limits;
    const unsigned bytes = KN_MAX(limits->storage_bytes[is->dtype],
                                  limits->storage_bytes[kn_compute_dtype((kn_dtype)is->dtype)]);
    if (!kn_size_at_most(value->count, limits->max_binding_bytes / KN_MAX(bytes, 1)))
        kn_abandon_size_trace();
    /* Other values differ if their operands do. */
    const bool may_merge =
        (is->kind == KN_VALUE_GENERATOR && (is->op == KN_OP_CONSTANT || is->op == KN_OP_IOTA)) ||
        (is->kind == KN_VALUE_VIEW && !is->operands[0]->is_uniform);
    if (!may_merge) return;
    union {
        kn_definition is;
        uint64_t words[sizeof(kn_definition) / sizeof(uint64_t)];
    } kind = {*is};
    int64_t sizes[MAX_SIZES];
    const int count = take_sizes(&kind.is, sizes);
    kn_trace_distinct(kind.words, KN_COUNT_OF(kind.words), sizes, count);
}

kn_value *kn_value_intern(kn_compiler *compiler, const kn_definition *definition, bool *is_new) {
    const bool is_unique = is_always_new(definition);
    const bool is_recomputed = compiler->recomputes && kn_kind_is_computed(definition->kind);
    if (is_new) *is_new = false;
    if (compiler->values.count > compiler->bucket_count && !grow_table(compiler)) return NULL;
    kn_value **bucket = bucket_of(compiler, definition);
    for (kn_value *known = is_unique ? NULL : *bucket; known; known = known->same_hash) {
        if (known->is_recomputed == is_recomputed && is_defined_by(known, definition)) return known;
    }
    kn_value *value = kn_alloc(1, sizeof *value);
    if (!kn_value_list_push(&compiler->values, value)) {
        kn_free(value);
        return NULL;
    }
    memcpy(&value->is, definition, sizeof *definition);
    value->count = kn_size_product(definition->dims, definition->rank);
    value->loop = loop_of(compiler, definition);
    value->number = (int)compiler->values.count - 1;
    value->node = compiler->node;
    /* A copy that is made after lowering counts for what it copies. */
    const kn_value *first = definition->operands[0];
    value->origin = compiler->origin == KN_NO_ORIGIN && first ? first->origin : compiler->origin;
    value->is_recomputed = is_recomputed;
    value->order = kn_row_major();
    value->slot = value->first_kernel = value->last_kernel = -1;
    if (!is_unique) {
        value->same_hash = *bucket;
        *bucket = value;
    }
    if (kn_open_size_trace) trace_new_value(compiler, value);
    if (is_new) *is_new = true;
    return value;
}

static kn_value *filled(kn_compiler *compiler, const kn_definition *scalar, const kn_shape *shape) {
    kn_value *number = kn_value_intern(compiler, scalar, NULL);
    if (number) number->is_uniform = true;
    return kn_view_expand(compiler, number, shape);
}

kn_value *kn_value_constant(kn_compiler *compiler, uint64_t bits, kn_dtype dtype,
                            const kn_shape *shape) {
    kn_definition scalar = kn_define(KN_VALUE_GENERATOR, KN_OP_CONSTANT, dtype, &(kn_shape){0});
    scalar.constant_bits = bits;
    return filled(compiler, &scalar, shape);
}

kn_value *kn_value_parameter(kn_compiler *compiler, int parameter, kn_dtype dtype,
                             const kn_shape *shape) {
    kn_definition scalar = kn_define(KN_VALUE_GENERATOR, KN_OP_PARAMETER, dtype, &(kn_shape){0});
    scalar.parameter = parameter;
    return filled(compiler, &scalar, shape);
}

kn_value *kn_value_map(kn_compiler *compiler, kn_op op, kn_dtype dtype, const kn_shape *shape,
                       kn_value *const *operands) {
    const int count = kn_op_operand_count(op);
    const kn_value *varying = NULL;
    for (int i = count; i-- > 0;) {
        if (!operands[i]) return NULL;
        if (!kn_value_base(operands[i])->is_uniform) varying = operands[i];
    }
    const bool is_uniform = !varying;
    bool is_new;
    kn_definition definition =
        kn_define(KN_VALUE_MAP, (int)op, dtype, is_uniform ? &(kn_shape){0} : shape);
    for (int i = 0; i < count; i++) {
        kn_value *base = kn_value_base(operands[i]);
        definition.operands[i] = is_uniform ? base
                                 : base->is_uniform
                                     ? kn_view_expand_for(compiler, base, shape, varying)
                                     : kn_view_expand(compiler, operands[i], shape);
        if (!definition.operands[i]) return NULL;
    }
    kn_value *value = kn_value_intern(compiler, &definition, &is_new);
    if (is_new) {
        value->is_uniform = is_uniform;
        kn_adopt_order(value, definition.operands, (size_t)count);
    }
    return kn_view_expand(compiler, value, shape);
}

kn_value *kn_value_cast(kn_compiler *compiler, kn_value *value, kn_dtype dtype) {
    if (!value || value->is.dtype == (int32_t)dtype) return value;
    /* Widening a 16-bit float loses nothing, so narrowing it again gives it back. */
    if (value->is.kind == KN_VALUE_MAP && value->is.op == KN_OP_CAST && value->is.dtype == KN_F32 &&
        (dtype == KN_F16 || dtype == KN_BF16) && value->is.operands[0]->is.dtype == (int32_t)dtype)
        return value->is.operands[0];
    const kn_shape shape = kn_value_shape(value);
    return kn_value_map(compiler, KN_OP_CAST, dtype, &shape, &value);
}

kn_value *kn_value_copy(kn_compiler *compiler, kn_value *value, kn_order order) {
    if (!value) return NULL;
    const kn_shape shape = kn_value_shape(value);
    kn_definition definition =
        kn_define(KN_VALUE_MAP, KN_OP_CAST, (kn_dtype)value->is.dtype, &shape);
    definition.operands[0] = value;
    definition.copy_layout = kn_layout_of(&order, &shape);
    kn_value *copy = kn_value_intern(compiler, &definition, NULL);
    if (!copy) return NULL;
    copy->order = order;
    copy->is_pinned = true;
    copy->preference = KN_MAX(kn_value_base(value)->preference, KN_PREFERS_AS_STORED);
    return copy;
}

kn_value *kn_value_in_memory(kn_compiler *compiler, kn_value *value) {
    if (!value || kn_value_base(value)->is.kind != KN_VALUE_GENERATOR) return value;
    kn_value *written = kn_value_copy(compiler, kn_value_base(value), kn_row_major());
    if (!written || value->is.kind != KN_VALUE_VIEW) return written;
    const kn_shape shape = kn_value_shape(value);
    return kn_view_new(compiler, written, &shape, &value->is.view);
}
