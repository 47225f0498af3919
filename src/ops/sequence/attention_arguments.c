/* The public attention functions. They check and broadcast their arguments, fold the mask into the
 * bias, and reshape to the four axes of the composite in attention.c. */
#include "ops/sequence/attention.h"

#include <float.h>
#include <math.h>

enum { Q, K, V };

typedef struct sizes {
    kn_shape scores; /* [..., H, L, S], of rank 3 or more */
    int64_t groups;
    int rank; /* of the result */
} sizes;

static int64_t heads_of(const kn_shape *shape) {
    return shape->rank > 2 ? shape->dims[shape->rank - 3] : 1;
}

static int64_t from_end(const kn_shape *shape, int place) {
    return shape->dims[shape->rank - place];
}

static bool fit_together(const kn_shape *shapes, sizes *result) {
    kn_shape *scores = &result->scores;
    *result = (sizes){0};
    for (int i = Q; i <= V; i++) {
        kn_shape leading = shapes[i];
        leading.rank = KN_MAX(leading.rank - 3, 0);
        if (shapes[i].rank < 2 || !kn_broadcast_shapes(scores, &leading, scores)) return false;
        result->rank = KN_MAX(result->rank, shapes[i].rank);
    }
    const int64_t query_heads = heads_of(&shapes[Q]), key_heads = heads_of(&shapes[K]),
                  value_heads = heads_of(&shapes[V]);
    const int64_t groups = result->groups = key_heads == 1 ? value_heads : key_heads;
    const int64_t heads = query_heads == 1 ? groups : query_heads;
    scores->dims[scores->rank++] = heads;
    scores->dims[scores->rank++] = from_end(&shapes[Q], 2);
    scores->dims[scores->rank++] = from_end(&shapes[K], 2);
    return (value_heads == groups || value_heads == 1) && (groups ? heads % groups : heads) == 0 &&
           from_end(&shapes[Q], 1) == from_end(&shapes[K], 1) &&
           from_end(&shapes[K], 2) == from_end(&shapes[V], 2);
}

static bool check_operands(const char *op, const kn_tensor *operands, sizes *result) {
    const kn_node *nodes[3];
    kn_shape shapes[3];
    for (int i = Q; i <= V; i++) {
        nodes[i] = kn_input(op, operands[i]);
        if (!nodes[i] || !kn_check_floating(op, nodes[i])) return false;
        if (!kn_same_device(op, nodes[Q], nodes[i])) return false;
        shapes[i] = kn_ints_shape(nodes[i]->shape);
        if (nodes[i]->dtype == nodes[Q]->dtype) continue;
        kn_report(op, KN_ERROR_TYPE, "needs tensors of one type, not %s and %s; use kn_cast",
                  kn_dtype_name(nodes[Q]->dtype), kn_dtype_name(nodes[i]->dtype));
        return false;
    }
    if (fit_together(shapes, result)) return kn_check_shape(op, &result->scores);
    kn_report(op, KN_ERROR_SHAPE,
              "query %s, key %s and value %s must be [..., H, L, D], [..., G, S, D] and "
              "[..., G, S, E], where G divides H",
              KN_SHAPE_TEXT(shapes[Q]), KN_SHAPE_TEXT(shapes[K]), KN_SHAPE_TEXT(shapes[V]));
    return false;
}

bool kn_check_attention_mask(const char *op, kn_tensor x, bool is_bias, const kn_shape *scores) {
    if (kn_is_absent(x)) return true;
    const kn_node *node = kn_input(op, x);
    if (!node) return false;
    if (is_bias ? !kn_dtype_is_float(node->dtype) : node->dtype != KN_BOOL) {
        kn_report(op, KN_ERROR_TYPE, "the %s is %s, but a mask is bool and a bias floating-point%s",
                  is_bias ? "bias" : "mask", kn_dtype_name(node->dtype),
                  is_bias ? ""
                          : "; if it holds 1 for a key that is seen and 0 for the others, pass "
                            "kn_cast(mask, KN_BOOL)");
        return false;
    }
    kn_shape shape = kn_ints_shape(node->shape);
    if (kn_broadcast_shapes(&shape, scores, &shape) && kn_shape_equal(shape, *scores)) return true;
    kn_report(op, KN_ERROR_SHAPE, "a %s of shape %s does not broadcast to the scores, %s",
              is_bias ? "bias" : "mask", KN_NODE_SHAPE_TEXT(node), KN_SHAPE_TEXT(*scores));
    return false;
}

bool kn_check_attention_numbers(const char *op, double dropout, int64_t window, double softcap) {
    if (!(dropout >= 0 && dropout <= 1)) {
        kn_report(op, KN_ERROR_ARGUMENT, "the dropout is %g, but must be from 0 to 1", dropout);
        return false;
    }
    if (window < 0) {
        kn_report(op, KN_ERROR_ARGUMENT, "the window is %lld, but must be positive, or 0 for none",
                  (long long)window);
        return false;
    }
    if (softcap == 0 || (softcap >= FLT_MIN && softcap <= FLT_MAX)) return true;
    kn_report(op, KN_ERROR_ARGUMENT, "the softcap is %g, but must be a positive f32, or 0 for none",
              softcap);
    return false;
}

/* Broadcasts to the leading axes of `shape` with these last three, and merges the leading ones. */
static kn_tensor batched(kn_tensor x, kn_shape shape, int64_t heads, int64_t rows,
                         int64_t columns) {
    kn_shape leading = shape;
    leading.rank -= 3;
    shape.dims[leading.rank] = heads;
    shape.dims[leading.rank + 1] = rows;
    shape.dims[leading.rank + 2] = columns;
    return kn_reshape(kn_expand(x, shape), KN_SHAPE(kn_shape_count(leading), heads, rows, columns));
}

static kn_tensor batched_bias(const kn_attention_options *options, kn_tensor like,
                              const kn_shape *scores) {
    if (kn_is_absent(options->mask) && kn_is_absent(options->bias)) return KN_ABSENT;
    const kn_dtype dtype = kn_tensor_dtype(like);
    kn_tensor bias = kn_is_absent(options->bias) ? kn_number_like(like, 0) : options->bias;
    if (kn_tensor_dtype(bias) != dtype) bias = kn_cast(bias, kn_compute_dtype(dtype));
    if (!kn_is_absent(options->mask))
        bias = kn_where(options->mask, bias, kn_number_like(bias, -INFINITY));
    return batched(bias, *scores, heads_of(scores), from_end(scores, 2), from_end(scores, 1));
}

static kn_tensor attend_checked(const char *op, const kn_tensor *x,
                                const kn_attention_options *options, bool gives_weights) {
    sizes size;
    if (!check_operands(op, x, &size) ||
        !kn_check_attention_mask(op, options->mask, false, &size.scores) ||
        !kn_check_attention_mask(op, options->bias, true, &size.scores) ||
        !kn_check_attention_numbers(op, options->dropout, options->window, options->softcap))
        return kn_failed();
    const int64_t queries = from_end(&size.scores, 2), keys = from_end(&size.scores, 1),
                  width = kn_tensor_size(x[Q], -1), value_width = kn_tensor_size(x[V], -1);
    const kn_attention_operands at = {
        .q = batched(x[Q], size.scores, heads_of(&size.scores), queries, width),
        .k = batched(x[K], size.scores, size.groups, keys, width),
        .v = batched(x[V], size.scores, size.groups, keys, value_width),
        .bias = batched_bias(options, x[Q], &size.scores),
        .scale = kn_value_or(options->scale, 1 / sqrt((double)KN_MAX(width, 1))),
        .window = (double)KN_MIN(options->window, KN_MAX(queries, keys)),
        .softcap = options->softcap,
        .is_causal = options->is_causal};
    kn_shape shape = size.scores;
    if (!gives_weights) shape.dims[shape.rank - 1] = value_width;
    return kn_reshape(gives_weights ? kn_weigh_keys(&at) : kn_attend(&at, options->dropout),
                      size.rank > 2 ? shape : KN_SHAPE(queries, from_end(&shape, 1)));
}

static kn_tensor enter(const char *op, kn_tensor query, kn_tensor key, kn_tensor value,
                       const kn_attention_options *options, bool gives_weights) {
    const kn_scope scope = kn_enter_op(op);
    const kn_tensor operands[] = {kn_autocast_narrow(query), kn_autocast_narrow(key),
                                  kn_autocast_narrow(value)};
    return kn_scope_return(scope, attend_checked(op, operands,
                                                 options ? options : &(kn_attention_options){0},
                                                 gives_weights));
}

kn_tensor kn_scaled_dot_product_attention(kn_tensor query, kn_tensor key, kn_tensor value,
                                          const kn_attention_options *options) {
    return enter(__func__, query, key, value, options, false);
}

kn_tensor kn_attention_weights(kn_tensor query, kn_tensor key,
                               const kn_attention_options *options) {
    return enter(__func__, query, key, key, options, true);
}
