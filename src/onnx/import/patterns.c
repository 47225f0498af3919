/* Finds GELU, layer norm, RMS norm, attention and atan2 in the subgraphs that exporters decompose
 * them into, and puts an operator of ops/nn/fused.h in their place. */
#include "onnx/import/matcher.h"
#include "onnx/ops/nn/fused.h"

#include <math.h>

#define NO_AXIS INT64_MIN

/* Replacing an attention score by this or less counts as masking it. */
#define HIDING_FILL (-1e9)

/* The value of a scalar floating-point constant; else NaN. */
static double number_in(const kn_onnx_matcher *work, int slot) {
    const kn_onnx_value *value = &work->model->slots.items[slot];
    return value->floats && !value->shape.rank ? *value->floats : NAN;
}

/* Whether `slot` is the constant `number`, to the precision of its type. */
static bool holds(const kn_onnx_matcher *work, int slot, double number) {
    const kn_dtype dtype = work->model->slots.items[slot].dtype;
    const double tolerance = dtype == KN_F64   ? 1e-15
                             : dtype == KN_F32 ? 2e-7
                             : dtype == KN_F16 ? 1e-3
                                               : 4e-3;
    return fabs(number_in(work, slot) - number) <= tolerance * number;
}

/* x, for a slot that is `name`(x, number) in either order; else 0. */
static int beside(const kn_onnx_matcher *work, int slot, const char *name, double number) {
    const kn_onnx_node *node = kn_onnx_made_by(work, slot, name, 2);
    for (int i = 0; node && i < 2; i++) {
        if (holds(work, node->inputs[i], number)) return node->inputs[1 - i];
    }
    return 0;
}

static int input_of(const kn_onnx_matcher *work, int slot, const char *name) {
    const kn_onnx_node *node = kn_onnx_made_by(work, slot, name, 1);
    return node ? node->inputs[0] : 0;
}

/* x, for a slot that is x * factor or x / (1 / factor); else 0. */
static int unscaled(const kn_onnx_matcher *work, int slot, double factor) {
    const kn_onnx_node *quotient = kn_onnx_made_by(work, slot, "Div", 2);
    return quotient && holds(work, quotient->inputs[1], 1 / factor)
               ? quotient->inputs[0]
               : beside(work, slot, "Mul", factor);
}

/* x, for a slot that is x to the power `exponent`, written with Pow or Mul; else 0. */
static int base_of(const kn_onnx_matcher *work, int slot, int exponent) {
    const kn_onnx_node *power = kn_onnx_made_by(work, slot, "Pow", 2),
                       *product = kn_onnx_made_by(work, slot, "Mul", 2);
    if (exponent == 1) return slot;
    if (power) {
        const kn_onnx_value *given = &work->model->slots.items[power->inputs[1]];
        const bool is_whole = given->ints && !given->shape.rank && *given->ints == exponent;
        return is_whole || number_in(work, power->inputs[1]) == exponent ? power->inputs[0] : 0;
    }
    for (int i = 0; product && i < 2; i++) {
        if (base_of(work, product->inputs[i], exponent - 1) == product->inputs[1 - i])
            return product->inputs[1 - i];
    }
    return 0;
}

static kn_status add_constant(const kn_onnx_matcher *work, int64_t number, int *slot) {
    *slot = (int)work->model->slots.count;
    const int64_t *kept = kn_onnx_take_copy(&work->model->arena, &number, 1, sizeof number);
    return kept && KN_PUSH(work->model->slots, kn_onnx_host_value(KN_I64, &(kn_shape){0}, kept))
               ? KN_OK
               : KN_ERROR_MEMORY;
}

/* The GELU whose gate, 1 + erf(..) or 1 + tanh(..) of x, is in `slot`; else NULL. */
static const kn_onnx_operator *gelu_of(const kn_onnx_matcher *work, int slot, int x) {
    const int curve = beside(work, slot, "Add", 1);
    if (unscaled(work, input_of(work, curve, "Erf"), M_SQRT1_2) == x) return &kn_onnx_fused_gelu;
    const kn_onnx_node *sum = kn_onnx_made_by(
        work, unscaled(work, input_of(work, curve, "Tanh"), sqrt(M_2_PI)), "Add", 2);
    for (int i = 0; sum && i < 2; i++) {
        if (sum->inputs[i] == x &&
            base_of(work, unscaled(work, sum->inputs[1 - i], 0.044715), 3) == x)
            return &kn_onnx_fused_gelu_tanh;
    }
    return NULL;
}

/* Matches x * gate * 0.5, with the factors in any order. */
static kn_status find_gelu(const kn_onnx_matcher *work, kn_onnx_node *product) {
    for (int side = 0; side < 2; side++) {
        const kn_onnx_node *inner = kn_onnx_made_by(work, product->inputs[side], "Mul", 2);
        if (!inner) continue;
        const int factors[] = {inner->inputs[0], inner->inputs[1], product->inputs[1 - side]};
        for (int order = 0; order < 6; order++) {
            const int half = order / 2, gate = (half + 1 + order % 2) % 3,
                      x = factors[3 - half - gate];
            const kn_onnx_operator *row =
                x && holds(work, factors[half], 0.5) ? gelu_of(work, factors[gate], x) : NULL;
            if (row) return kn_onnx_replace(work, product, row, &x, 1);
        }
    }
    return KN_OK;
}

/* The axis of a ReduceMean over one axis with keepdims; else NO_AXIS. */
static int64_t mean_axis(const kn_onnx_matcher *work, int slot) {
    const kn_onnx_node *mean = kn_onnx_made_by(work, slot, "ReduceMean", 1);
    if (!mean) return NO_AXIS;
    const kn_onnx_attribute *keeps = kn_onnx_find_attribute(mean, "keepdims"),
                            *axes = kn_onnx_find_attribute(mean, "axes");
    if (keeps && (keeps->type != KN_ATTRIBUTE_INT || !*keeps->ints.items)) return NO_AXIS;
    if (axes)
        return axes->type == KN_ATTRIBUTE_INTS && axes->ints.count == 1 ? *axes->ints.items
                                                                        : NO_AXIS;
    const kn_onnx_value *given =
        &work->model->slots.items[mean->input_count > 1 ? mean->inputs[1] : 0];
    return given->ints && given->count == 1 ? *given->ints : NO_AXIS;
}

/* x, for a slot that is x minus its mean along `axis`; else 0. */
static int uncentred(const kn_onnx_matcher *work, int slot, int64_t axis) {
    const kn_onnx_node *difference = kn_onnx_made_by(work, slot, "Sub", 2);
    return difference && mean_axis(work, difference->inputs[1]) == axis &&
                   input_of(work, difference->inputs[1], "ReduceMean") == difference->inputs[0]
               ? difference->inputs[0]
               : 0;
}

/* Matches `x` / `root`, where `root` is sqrt(mean(x * x) + epsilon): RMS norm, or layer norm if `x`
 * is centred. */
static kn_status find_norm(const kn_onnx_matcher *work, kn_onnx_node *node, int x, int root) {
    const kn_onnx_node *sum = kn_onnx_made_by(work, input_of(work, root, "Sqrt"), "Add", 2);
    for (int i = 0; sum && i < 2; i++) {
        const int64_t axis = mean_axis(work, sum->inputs[i]);
        if (axis == NO_AXIS || !(number_in(work, sum->inputs[1 - i]) >= 0)) continue;
        const int base = base_of(work, input_of(work, sum->inputs[i], "ReduceMean"), 2),
                  source = uncentred(work, x, axis);
        const bool centres = source && uncentred(work, base, axis) == source;
        if (!base || (!centres && base != x)) continue;
        int inputs[KN_NORM_INPUTS] = {centres ? source : x, sum->inputs[1 - i]};
        KN_TRY(add_constant(work, axis, &inputs[KN_NORM_AXIS]));
        return kn_onnx_replace(work, node,
                               centres ? &kn_onnx_fused_layer_norm : &kn_onnx_fused_rms_norm,
                               inputs, KN_NORM_INPUTS);
    }
    return KN_OK;
}

static kn_status find_norm_by_reciprocal(const kn_onnx_matcher *work, kn_onnx_node *product) {
    for (int i = 0; i < 2; i++) {
        const kn_onnx_node *quotient = kn_onnx_made_by(work, product->inputs[i], "Div", 2);
        const int root = quotient && holds(work, quotient->inputs[0], 1)
                             ? quotient->inputs[1]
                             : input_of(work, product->inputs[i], "Reciprocal");
        if (root) return find_norm(work, product, product->inputs[1 - i], root);
    }
    return KN_OK;
}

/* Absorbs a stored vector that multiplies a norm's result, or is added to it, as its weight or
 * bias. */
static kn_status extend_norm(const kn_onnx_matcher *work, kn_onnx_node *node, int place) {
    for (int i = 0; i < 2; i++) {
        const kn_onnx_node *norm = work->producers[node->inputs[i]];
        const bool takes_it =
            norm && (norm->row == &kn_onnx_fused_layer_norm ||
                     (norm->row == &kn_onnx_fused_rms_norm && place == KN_NORM_WEIGHT));
        if (!takes_it || norm->inputs[place] || norm->inputs[KN_NORM_BIAS] ||
            work->model->slots.items[node->inputs[1 - i]].shape.rank != 1)
            continue;
        int inputs[KN_NORM_INPUTS];
        memcpy(inputs, norm->inputs, sizeof inputs);
        inputs[place] = node->inputs[1 - i];
        return kn_onnx_replace(work, node, norm->row, inputs, KN_NORM_INPUTS);
    }
    return KN_OK;
}

/* The target type of the Cast that produces `slot`; 0 if no Cast does. */
static kn_dtype cast_type(const kn_onnx_matcher *work, int slot) {
    const kn_onnx_node *cast = kn_onnx_made_by(work, slot, "Cast", 1);
    const kn_onnx_attribute *to = cast ? kn_onnx_find_attribute(cast, "to") : NULL;
    return to && to->type == KN_ATTRIBUTE_INT ? kn_onnx_element_of(*to->ints.items).dtype
                                              : KN_DTYPE_DEFAULT;
}

/* x, for a slot that is x cast to f32, and then the flag `step` is set in `steps`; else the slot
 * itself. */
static int before_f32(const kn_onnx_matcher *work, int slot, int step, int *steps) {
    if (cast_type(work, slot) != KN_F32) return slot;
    *steps |= step;
    return input_of(work, slot, "Cast");
}

/* Skips the casts of the attention weights to the values' type; there may be several in a row. */
static int before_casts(const kn_onnx_matcher *work, int slot) {
    const kn_dtype last = cast_type(work, slot);
    while (kn_dtype_is_float(last) && cast_type(work, slot) == last)
        slot = input_of(work, slot, "Cast");
    return slot;
}

/* x, for a slot that is x times something, which goes to `factor`; else the slot itself. */
static int before_factor(const kn_onnx_matcher *work, int slot, int *factor) {
    const kn_onnx_node *product = kn_onnx_made_by(work, slot, "Mul", 2);
    if (!product) return slot;
    const int side = work->model->slots.items[product->inputs[0]].floats ? 0 : 1;
    *factor = product->inputs[side];
    return product->inputs[1 - side];
}

/* Matches the scaled and masked q k' that produces `slot`, and fills in those `inputs`. */
static bool find_scores(const kn_onnx_matcher *work, int slot, int *inputs, int *steps) {
    const kn_onnx_node *choice = kn_onnx_made_by(work, slot, "Where", 3);
    for (int i = 1; choice && i < 3 && !inputs[KN_ATTEND_FILL]; i++) {
        if (!(number_in(work, choice->inputs[i]) <= HIDING_FILL)) continue;
        inputs[i == 1 ? KN_ATTEND_HIDDEN : KN_ATTEND_SEEN] = choice->inputs[0];
        inputs[KN_ATTEND_FILL] = choice->inputs[i];
        slot = before_f32(work, choice->inputs[3 - i], KN_ATTEND_MASKS_IN_F32, steps);
    }
    const kn_onnx_node *quotient = kn_onnx_made_by(work, slot, "Div", 2);
    if (quotient) inputs[KN_ATTEND_DIVISOR] = quotient->inputs[1];
    slot = before_factor(work, quotient ? quotient->inputs[0] : slot, &inputs[KN_ATTEND_FACTOR]);
    const kn_onnx_node *product = kn_onnx_made_by(work, slot, "MatMul", 2);
    if (!product) return false;
    inputs[KN_ATTEND_QUERY] =
        before_factor(work, product->inputs[0], &inputs[KN_ATTEND_QUERY_FACTOR]);
    inputs[KN_ATTEND_TRANSPOSED_KEY] =
        before_factor(work, product->inputs[1], &inputs[KN_ATTEND_KEY_FACTOR]);
    return true;
}

/* Finds the Expands by which a decoder with grouped queries repeats its keys and values. */
static void find_groups(const kn_onnx_matcher *work, int *inputs) {
    static const int64_t last_two[] = {0, 1, 3, 2};
    const kn_onnx_node *turn =
        kn_onnx_made_by(work, inputs[KN_ATTEND_TRANSPOSED_KEY], "Transpose", 1);
    const kn_onnx_attribute *order = turn ? kn_onnx_find_attribute(turn, "perm") : NULL;
    if (!order || order->type != KN_ATTRIBUTE_INTS || order->ints.count != KN_COUNT_OF(last_two) ||
        memcmp(order->ints.items, last_two, sizeof last_two) != 0)
        return;
    const int keys = input_of(work, turn->inputs[0], "Reshape"),
              values = input_of(work, inputs[KN_ATTEND_VALUE], "Reshape");
    if (!input_of(work, keys, "Expand") || !input_of(work, values, "Expand")) return;
    inputs[KN_ATTEND_KEY_GROUPS] = input_of(work, keys, "Expand");
    inputs[KN_ATTEND_KEY_REPEATS] = keys;
    inputs[KN_ATTEND_VALUE_GROUPS] = input_of(work, values, "Expand");
    inputs[KN_ATTEND_VALUE_REPEATS] = values;
}

static kn_status find_attention(const kn_onnx_matcher *work, kn_onnx_node *product) {
    int weights = before_casts(work, product->inputs[0]), steps = 0;
    /* PyTorch zeroes the weights of a query that sees no key. */
    const kn_onnx_node *guard = kn_onnx_made_by(work, weights, "Where", 3);
    const kn_onnx_value *zero = guard ? &work->model->slots.items[guard->inputs[1]] : NULL;
    if (guard && input_of(work, guard->inputs[0], "IsNaN") == guard->inputs[2] && zero->floats &&
        zero->count == 1 && zero->shape.rank <= 1 && *zero->floats == 0) {
        weights = guard->inputs[2];
        steps = KN_ATTEND_ZEROES_NAN;
    }
    const kn_onnx_node *softmax = kn_onnx_made_by(work, weights, "Softmax", 1);
    if (!softmax) return KN_OK;
    const int scores = before_f32(work, softmax->inputs[0], KN_ATTEND_SOFTMAX_IN_F32, &steps);
    const kn_onnx_node *sum = kn_onnx_made_by(work, scores, "Add", 2);
    for (int i = 0; i < (sum ? 2 : 1); i++) {
        int inputs[KN_ATTEND_INPUTS] = {[KN_ATTEND_VALUE] = product->inputs[1],
                                        [KN_ATTEND_BIAS] = sum ? sum->inputs[1 - i] : 0};
        int all_steps = steps;
        if (!find_scores(work, sum ? sum->inputs[i] : scores, inputs, &all_steps)) continue;
        KN_TRY(add_constant(work, all_steps, &inputs[KN_ATTEND_STEPS]));
        find_groups(work, inputs);
        kn_onnx_imitate(product, softmax);
        return kn_onnx_replace(work, product, &kn_onnx_fused_attention, inputs, KN_ATTEND_INPUTS);
    }
    return KN_OK;
}

/* Whether `slot` is `name`(x, number), in that order. */
static bool is_applied(const kn_onnx_matcher *work, int slot, const char *name, int x,
                       double number) {
    const kn_onnx_node *node = kn_onnx_made_by(work, slot, name, 2);
    return node && node->inputs[0] == x && holds(work, node->inputs[1], number);
}

/* ONNX has no atan2, so PyTorch writes Atan(y / x), and moves it by pi where x is negative. That
 * gives NaN at the origin, where the model had 0. */
static kn_status find_atan2(const kn_onnx_matcher *work, kn_onnx_node *choice) {
    const int angle = choice->inputs[2];
    const kn_onnx_node *slope = kn_onnx_made_by(work, input_of(work, angle, "Atan"), "Div", 2),
                       *moved = kn_onnx_made_by(work, choice->inputs[1], "Where", 3);
    if (!slope || !moved) return KN_OK;
    const int y = slope->inputs[0], x = slope->inputs[1];
    const bool fits = is_applied(work, choice->inputs[0], "Less", x, 0) &&
                      (is_applied(work, moved->inputs[0], "Greater", y, 0) ||
                       is_applied(work, moved->inputs[0], "GreaterOrEqual", y, 0)) &&
                      beside(work, moved->inputs[1], "Add", M_PI) == angle &&
                      is_applied(work, moved->inputs[2], "Sub", angle, M_PI);
    return fits ? kn_onnx_replace(work, choice, &kn_onnx_fused_atan2, slope->inputs, 2) : KN_OK;
}

kn_status kn_onnx_find_composites(const kn_onnx_matcher *work, kn_onnx_node *node) {
    if (kn_onnx_is(node, "Mul", 2)) KN_TRY(find_gelu(work, node));
    if (kn_onnx_is(node, "Mul", 2)) KN_TRY(find_norm_by_reciprocal(work, node));
    if (kn_onnx_is(node, "Div", 2)) KN_TRY(find_norm(work, node, node->inputs[0], node->inputs[1]));
    if (kn_onnx_is(node, "Mul", 2)) KN_TRY(extend_norm(work, node, KN_NORM_WEIGHT));
    if (kn_onnx_is(node, "Add", 2)) KN_TRY(extend_norm(work, node, KN_NORM_BIAS));
    if (kn_onnx_is(node, "Where", 3)) KN_TRY(find_atan2(work, node));
    if (kn_onnx_is(node, "MatMul", 2)) KN_TRY(find_attention(work, node));
    return KN_OK;
}
