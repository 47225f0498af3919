/* Prefix scans: running sums, products, maxima and minima. A back end may claim the scan; otherwise
 * it decomposes into log2(n) shifted elementwise passes. */
#include "ops/elementwise/zero_factor.h"
#include "ops/reduce/reduce.h"

/* The Hillis-Steele scan: each pass doubles the number of elements that every result covers. */
static kn_tensor doubling_scan(kn_op op, kn_tensor (*combine)(kn_tensor, kn_tensor), kn_tensor y) {
    const kn_pad_options neutral = {.value = op == KN_OP_MUL};
    const int64_t length = kn_tensor_size(y, -1);
    const kn_tensor positions = kn_positions_along(y, kn_tensor_rank(y) - 1);
    for (int64_t reach = 1; reach < length; reach *= 2) {
        kn_tensor earlier = kn_pad(y, -1, reach, -reach, &neutral);
        if (op == KN_OP_MAX || op == KN_OP_MIN)
            earlier = kn_where(kn_less_scalar(positions, (double)reach), y, earlier);
        y = combine(earlier, y);
    }
    return y;
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_op op = (kn_op)call->settings[0];
    outputs[0] = doubling_scan(op,
                               op == KN_OP_ADD   ? kn_add
                               : op == KN_OP_MUL ? kn_mul
                               : op == KN_OP_MAX ? kn_maximum
                                                 : kn_minimum,
                               call->inputs[0]);
}

/* Autodiff differentiates this decomposition, so it divides by nothing, and 0 times an overflowed
 * partial product stays 0. */
static void decompose_product(const kn_composite_call *call, kn_tensor *outputs) {
    outputs[0] = doubling_scan(KN_OP_MUL, kn_mul_zero_wins, call->inputs[0]);
}

static kn_tensor scan(kn_op op, kn_tensor x, int axis);

static void sum_backward(const kn_composite_call *call, const kn_tensor *outputs,
                         const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)call;
    (void)outputs;
    const kn_axes last = KN_AXES(-1);
    input_gradients[0] = kn_flip(scan(KN_OP_ADD, kn_flip(output_gradients[0], last), -1), last);
}

static kn_tensor scan_as(const kn_composite *definition, kn_op op, kn_tensor x, int axis) {
    if (kn_tensor_count(x) <= 1 || kn_tensor_size(x, axis) == 1) return x;
    const kn_tensor lanes = kn_transpose(x, axis, -1);
    const kn_tensor y = kn_composite_result((kn_composite_use){.definition = definition,
                                                               .inputs = &lanes,
                                                               .input_count = 1,
                                                               .settings = (double[]){op},
                                                               .setting_count = 1});
    return kn_transpose(y, axis, -1);
}

static kn_tensor scan(kn_op op, kn_tensor x, int axis) {
    static const kn_composite definitions[] = {
        {.name = "scan", .decompose = decompose, .claim = KN_CLAIM_SCAN, .order_like = {1}},
        {.name = "running sum",
         .decompose = decompose,
         .backward = sum_backward,
         .claim = KN_CLAIM_SCAN,
         .order_like = {1}}};
    return scan_as(&definitions[op == KN_OP_ADD], op, x, axis);
}

static kn_tensor running_product(kn_tensor x, int axis) {
    static const kn_composite definition = {.name = "running product",
                                            .decompose = decompose_product,
                                            .claim = KN_CLAIM_SCAN,
                                            .order_like = {1}};
    const kn_tensor product = scan_as(&definition, KN_OP_MUL, x, axis);
    return kn_mend_product(product, scan(KN_OP_MUL, kn_unit_factors(x), axis));
}

static kn_tensor accumulate(const char *name, kn_op op, kn_tensor x, int axis) {
    const kn_node *node = kn_input(name, x);
    if (!node || !kn_check_axis(name, node->shape->count, axis, &axis)) return kn_failed();
    const bool is_float = kn_dtype_is_float(node->dtype);
    const kn_dtype dtype = is_float ? kn_autocast_wide_dtype(node->dtype) : KN_I64;
    const kn_scope scope = kn_enter_op(name);
    x = kn_cast(x, kn_compute_dtype(dtype));
    const kn_tensor y = is_float && op == KN_OP_MUL ? running_product(x, axis) : scan(op, x, axis);
    return kn_scope_return(scope, kn_cast(y, dtype));
}

kn_tensor kn_cumsum(kn_tensor x, int axis) {
    return accumulate(__func__, KN_OP_ADD, x, axis);
}

kn_tensor kn_cumprod(kn_tensor x, int axis) {
    return accumulate(__func__, KN_OP_MUL, x, axis);
}

static kn_indexed running_extreme(const char *name, kn_op op, kn_tensor x, int axis) {
    const kn_node *node = kn_input(name, x);
    if (!node || !kn_check_axis(name, node->shape->count, axis, &axis)) return kn_failed_indexed();
    const bool is_trivial = node->shape->product <= 1;
    const kn_scope scope = kn_enter_op(name);
    if (is_trivial) return kn_return_indexed(scope, x, kn_zeros_like(x));
    const kn_tensor keys = kn_widened(kn_detach(x)), positions = kn_positions_along(x, axis);
    const kn_tensor is_record = kn_bitwise_or(kn_equal(keys, scan(op, keys, axis)), kn_isnan(keys));
    const kn_tensor indices =
        scan(KN_OP_MAX, kn_where(is_record, positions, kn_number_like(positions, 0)), axis);
    return kn_return_indexed(scope, kn_gather_unchecked(x, axis, indices), indices);
}

kn_indexed kn_cummax(kn_tensor x, int axis) {
    return running_extreme(__func__, KN_OP_MAX, x, axis);
}

kn_indexed kn_cummin(kn_tensor x, int axis) {
    return running_extreme(__func__, KN_OP_MIN, x, axis);
}
