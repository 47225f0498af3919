/* Dropout and Gaussian noise, which act only in training mode. */
#include "ops/support.h"

#include <math.h>

kn_tensor kn_dropout(kn_tensor x, double probability) {
    kn_node *node = kn_input(__func__, x);
    if (!node) return kn_failed();
    if (!(probability >= 0 && probability <= 1)) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT,
                         "the probability is %g, but must be from 0 to 1", probability);
    }
    const kn_shape shape = kn_ints_shape(node->shape);
    const kn_tensor_options mask = kn_options_like(node, KN_BOOL);
    const kn_scope scope = kn_enter_op(__func__);
    kn_tensor y = kn_cast(x, kn_floating_dtype(node->dtype));
    if (kn_is_training() && probability > 0) {
        const kn_tensor is_dropped = kn_random_bernoulli(shape, probability, &mask);
        y = kn_where(is_dropped, kn_number_like(y, 0),
                     kn_mul_scalar(y, probability < 1 ? 1 / (1 - probability) : 0));
    }
    return kn_scope_return(scope, y);
}

kn_tensor kn_gaussian_noise(kn_tensor x, double deviation) {
    const kn_node *node = kn_input(__func__, x);
    if (!node) return kn_failed();
    if (!(deviation >= 0) || isinf(deviation)) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT,
                         "the deviation is %g, but must be finite and not negative", deviation);
    }
    const kn_shape shape = kn_ints_shape(node->shape);
    const kn_tensor_options place = kn_options_like(node, kn_floating_dtype(node->dtype));
    const kn_scope scope = kn_enter_op(__func__);
    kn_tensor y = kn_cast(x, place.dtype);
    if (kn_is_training() && deviation > 0)
        y = kn_add(y, kn_random_normal(shape, 0, deviation, &place));
    return kn_scope_return(scope, y);
}
