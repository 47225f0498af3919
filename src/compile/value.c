/* Making values. They are interned by their definition, which eliminates common subexpressions. */
#include "compile/value.h"

#include "base/hash.h"
#include "compile/layout.h"
#include "compile/view.h"

_Static_assert(sizeof(kn_definition) ==
                   24 + 8 * KN_MAX_RANK + 17 * KN_MAX_PARTS + 20 + 4 * sizeof(kn_value *),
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

static kn_value **bucket_of(const kn_compiler *compiler, const kn_definition *definition) {
    return &compiler
                ->buckets[kn_hash_bytes(definition, sizeof *definition) % compiler->bucket_count];
}

static bool is_always_new(const kn_definition *definition) {
    return definition->kind == KN_VALUE_WRITE || definition->kind == KN_VALUE_CONCAT ||
           definition->kind == KN_VALUE_CLAIM;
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

kn_value *kn_value_intern(kn_compiler *compiler, const kn_definition *definition, bool *is_new) {
    const bool is_unique = is_always_new(definition);
    const bool is_recomputed = compiler->recomputes && kn_kind_is_computed(definition->kind);
    if (is_new) *is_new = false;
    if (compiler->values.count > compiler->bucket_count && !grow_table(compiler)) return NULL;
    kn_value **bucket = bucket_of(compiler, definition);
    for (kn_value *known = is_unique ? NULL : *bucket; known; known = known->same_hash) {
        if (known->is_recomputed != is_recomputed) continue;
        /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c) */
        if (memcmp(&known->is, definition, sizeof *definition) == 0) return known;
    }
    kn_value *value = kn_alloc(1, sizeof *value);
    if (!kn_value_list_push(&compiler->values, value)) {
        kn_free(value);
        return NULL;
    }
    memcpy(&value->is, definition, sizeof *definition);
    value->count = kn_shape_count(kn_value_shape(value));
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
    bool is_uniform = true, is_new;
    for (int i = 0; i < count; i++) {
        if (!operands[i]) return NULL;
        is_uniform &= kn_value_base(operands[i])->is_uniform;
    }
    kn_definition definition =
        kn_define(KN_VALUE_MAP, (int)op, dtype, is_uniform ? &(kn_shape){0} : shape);
    for (int i = 0; i < count; i++) {
        definition.operands[i] =
            is_uniform ? kn_value_base(operands[i]) : kn_view_expand(compiler, operands[i], shape);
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
