/* The composites that keep an overflow or a masked logit, times 0, from becoming NaN. */
#include "ops/elementwise/zero_factor.h"

#include "ops/support.h"

static kn_tensor is_zero_and_infinite(kn_tensor a, kn_tensor b) {
    return kn_logical_and(kn_equal_scalar(a, 0), kn_isinf(b));
}

static void decompose_mul(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor a = call->inputs[0], b = call->inputs[1];
    outputs[0] = kn_masked_fill(
        kn_mul(a, b), kn_logical_or(is_zero_and_infinite(a, b), is_zero_and_infinite(b, a)), 0);
}

static void mul_backward(const kn_composite_call *call, const kn_tensor *outputs,
                         const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)outputs;
    for (int i = 0; i < 2; i++) {
        if (call->wanted & (1U << i))
            input_gradients[i] = kn_mul_zero_wins(output_gradients[0], call->inputs[1 - i]);
    }
}

kn_tensor kn_mul_zero_wins(kn_tensor a, kn_tensor b) {
    static const kn_composite definition = {.name = "kn_mul",
                                            .is_elementwise = true,
                                            .decompose = decompose_mul,
                                            .backward = mul_backward};
    const kn_shape shape = kn_tensor_shape(kn_mul(a, b));
    if (shape.rank < 0) return kn_failed();
    return kn_composite_result((kn_composite_use){.definition = &definition,
                                                  .inputs = (kn_tensor[]){a, b},
                                                  .input_count = 2,
                                                  .shape = &shape});
}

kn_tensor kn_unit_factors(kn_tensor x) {
    x = kn_detach(x);
    return kn_where(kn_logical_and(kn_isfinite(x), kn_not_equal_scalar(x, 0)), kn_sign(x), x);
}

static void decompose_mended(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor units = call->inputs[1];
    outputs[0] = kn_where(kn_equal_scalar(kn_abs(units), 1), call->inputs[0], units);
}

static void mended_backward(const kn_composite_call *call, const kn_tensor *outputs,
                            const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)call, (void)outputs;
    input_gradients[0] = output_gradients[0];
}

kn_tensor kn_mend_product(kn_tensor product, kn_tensor unit_product) {
    static const kn_composite definition = {.name = "product",
                                            .is_elementwise = true,
                                            .decompose = decompose_mended,
                                            .backward = mended_backward};
    return kn_composite_result((kn_composite_use){.definition = &definition,
                                                  .inputs = (kn_tensor[]){product, unit_product},
                                                  .input_count = 2});
}
