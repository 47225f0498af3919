/* Margin losses on pairs and triplets, for ranking and metric learning. */
#include "ops/loss/loss.h"

#include <math.h>

#define LEAST_SQUARED_LENGTH 1e-12

/* Unlike kn_relu, this has a gradient at 0. */
static kn_tensor hinge(kn_tensor x) {
    return kn_clamp(x, 0, (double)INFINITY);
}

/* The target's 1 and -1, in the type `wide`. It must have the shape of `like`, and its type does
 * not affect the result's. */
static kn_tensor read_signs(const kn_loss *loss, kn_tensor target, kn_tensor like) {
    const kn_node *expected = kn_input(loss->op, like),
                  *node = expected ? kn_input(loss->op, target) : NULL;
    if (!node) return kn_failed();
    if (node->shape == expected->shape) return kn_cast(target, loss->wide);
    return KN_REFUSE(loss->op, KN_ERROR_SHAPE, "the target has shape %s, but must have %s",
                     KN_NODE_SHAPE_TEXT(node), KN_NODE_SHAPE_TEXT(expected));
}

kn_tensor kn_hinge_embedding_loss(kn_tensor x, kn_tensor target, const kn_margin_options *options) {
    const kn_margin_options chosen = options ? *options : (kn_margin_options){0};
    kn_loss loss;
    if (!kn_loss_open_on(&loss, __func__, chosen.reduction, (kn_tensor *[]){&x}, 1))
        return kn_failed();
    const kn_tensor signs = read_signs(&loss, target, x), zero = kn_number_like(x, 0);
    const kn_tensor apart = hinge(kn_sub(kn_number_like(x, kn_value_or(chosen.margin, 1)), x));
    return kn_loss_close(&loss, kn_add(kn_where(kn_equal_scalar(signs, 1), zero, apart),
                                       kn_where(kn_equal_scalar(signs, -1), zero, x)));
}

kn_tensor kn_margin_ranking_loss(kn_tensor a, kn_tensor b, kn_tensor target,
                                 const kn_margin_options *options) {
    const kn_margin_options chosen = options ? *options : (kn_margin_options){0};
    kn_loss loss;
    if (!kn_loss_open_on(&loss, __func__, chosen.reduction, (kn_tensor *[]){&a, &b}, 2))
        return kn_failed();
    const kn_tensor lag = kn_mul(read_signs(&loss, target, a), kn_sub(b, a));
    return kn_loss_close(&loss, hinge(kn_add_scalar(lag, kn_value_or(chosen.margin, 0))));
}

static kn_tensor inner_product(kn_tensor a, kn_tensor b) {
    return kn_sum(kn_mul(a, b), KN_AXES(-1), NULL);
}

static kn_tensor safe_length(kn_tensor x) {
    return kn_sqrt(kn_add_scalar(inner_product(x, x), LEAST_SQUARED_LENGTH));
}

kn_tensor kn_cosine_embedding_loss(kn_tensor a, kn_tensor b, kn_tensor target,
                                   const kn_margin_options *options) {
    const kn_margin_options chosen = options ? *options : (kn_margin_options){0};
    kn_loss loss;
    if (!kn_loss_open_on(&loss, __func__, chosen.reduction, (kn_tensor *[]){&a, &b}, 2))
        return kn_failed();
    const kn_tensor cosine = kn_div(inner_product(a, b), kn_mul(safe_length(a), safe_length(b)));
    const kn_tensor signs = read_signs(&loss, target, cosine);
    const kn_tensor unless_alike =
        kn_where(kn_equal_scalar(signs, -1),
                 hinge(kn_sub_scalar(cosine, kn_value_or(chosen.margin, 0))), kn_number_like(a, 0));
    return kn_loss_close(&loss, kn_where(kn_equal_scalar(signs, 1),
                                         kn_sub(kn_number_like(a, 1), cosine), unless_alike));
}

static kn_tensor distance(kn_tensor a, kn_tensor b, const kn_triplet_options *options) {
    return kn_vector_norm(kn_add_scalar(kn_sub(a, b), kn_value_or(options->epsilon, 1e-6)),
                          KN_AXES(-1), &(kn_vector_norm_options){.order = options->order});
}

kn_tensor kn_triplet_margin_loss(kn_tensor anchor, kn_tensor positive, kn_tensor negative,
                                 const kn_triplet_options *options) {
    const kn_triplet_options chosen = options ? *options : (kn_triplet_options){0};
    kn_loss loss;
    if (!kn_loss_open_on(&loss, __func__, chosen.reduction,
                         (kn_tensor *[]){&anchor, &positive, &negative}, 3))
        return kn_failed();
    if (!(chosen.margin >= 0)) {
        return kn_loss_close(&loss,
                             KN_REFUSE(__func__, KN_ERROR_ARGUMENT,
                                       "the margin is %g, but must be positive", chosen.margin));
    }
    const kn_tensor near = distance(anchor, positive, &chosen);
    kn_tensor far = distance(anchor, negative, &chosen);
    if (chosen.swap) far = kn_minimum(far, distance(positive, negative, &chosen));
    return kn_loss_close(
        &loss, hinge(kn_sub(kn_add_scalar(near, chosen.margin > 0 ? chosen.margin : 1), far)));
}
