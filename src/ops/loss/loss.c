/* Chooses the types that a loss computes in and returns, and applies its kn_reduction. */
#include "ops/loss/loss.h"

bool kn_loss_open(kn_loss *loss, const char *op, kn_reduction reduction, kn_dtype dtype) {
    if ((unsigned)reduction > KN_REDUCTION_BATCH_MEAN) {
        kn_report(op, KN_ERROR_ARGUMENT, "%d is not a kn_reduction", (int)reduction);
        return false;
    }
    const kn_dtype wide = kn_compute_dtype(dtype),
                   result = kn_autocast_dtype() == KN_F32 ? dtype : wide;
    *loss = (kn_loss){op, kn_enter_op(op), reduction, result, wide};
    return loss->scope.depth != 0;
}

bool kn_loss_open_on(kn_loss *loss, const char *op, kn_reduction reduction, kn_tensor **operands,
                     int count) {
    const kn_node *first = kn_input(op, *operands[0]);
    if (!first) return false;
    kn_dtype dtype = first->dtype;
    for (int i = 1; i < count; i++) {
        const kn_node *other = kn_input(op, *operands[i]);
        if (!other) return false;
        if (other->shape != first->shape) {
            kn_report(op, KN_ERROR_SHAPE,
                      "the prediction has shape %s and the target %s; they must be equal",
                      KN_NODE_SHAPE_TEXT(first), KN_NODE_SHAPE_TEXT(other));
            return false;
        }
        dtype = kn_promote_dtypes(dtype, other->dtype);
    }
    if (!kn_loss_open(loss, op, reduction, kn_floating_dtype(dtype))) return false;
    for (int i = 0; i < count; i++) *operands[i] = kn_cast(*operands[i], loss->wide);
    return true;
}

kn_tensor kn_loss_close(const kn_loss *loss, kn_tensor losses) {
    kn_tensor y = losses;
    if (loss->reduction != KN_REDUCTION_NONE)
        y = loss->reduction == KN_REDUCTION_MEAN ? kn_mean_all(losses) : kn_sum_all(losses);
    if (loss->reduction == KN_REDUCTION_BATCH_MEAN && kn_tensor_rank(losses) > 0)
        y = kn_div_scalar(y, (double)kn_tensor_size(losses, 0));
    return kn_scope_return(loss->scope, kn_cast(y, loss->dtype));
}
