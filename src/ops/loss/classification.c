/* Classification losses of scores [batch, classes, ...], with class weights and ignored labels. */
#include "ops/elementwise/zero_factor.h"
#include "ops/loss/cross_entropy.h"
#include "ops/loss/loss.h"

#define DEFAULT_IGNORE_INDEX (-100)

/* The operands with a batch axis and a class axis, which has size 1 in labels. */
typedef struct classified {
    kn_loss loss;
    kn_tensor scores, target, weights;
    kn_optional ignored;
    int64_t classes;
    bool is_single, is_soft, all_count;
} classified;

static bool check_shapes(const char *op, const kn_node *scores, const kn_node *target, bool is_soft,
                         kn_tensor weight) {
    const kn_shape shape = kn_ints_shape(scores->shape);
    const int axis = shape.rank > 1;
    kn_shape expected = {0};
    for (int i = 0; i < shape.rank; i++) {
        if (i != axis || is_soft) expected.dims[expected.rank++] = shape.dims[i];
    }
    if (!shape.rank || !shape.dims[axis] ||
        !kn_shape_equal(expected, kn_ints_shape(target->shape))) {
        kn_report(
            op, KN_ERROR_SHAPE,
            "logits of shape %s need at least one class, and a%s target of shape %s, not %s%s",
            KN_SHAPE_TEXT(shape), is_soft ? " floating-point" : "n integer",
            KN_SHAPE_TEXT(expected), KN_NODE_SHAPE_TEXT(target),
            shape.rank > 2 ? "; the classes are axis 1, so if yours come last, pass "
                             "kn_movedim(logits, -1, 1)"
                           : "");
        return false;
    }
    if (kn_is_absent(weight)) return true;
    const kn_node *node = kn_input(op, weight);
    if (!node || (node->shape->count == 1 && node->shape->items[0] == shape.dims[axis]))
        return node != NULL;
    kn_report(op, KN_ERROR_SHAPE, "there are %lld classes, but the weight has shape %s",
              (long long)shape.dims[axis], KN_NODE_SHAPE_TEXT(node));
    return false;
}

/* Takes the operands as they were given, and with `is_soft` set if probabilities are allowed. */
static bool open_loss(classified *item, const char *op, kn_reduction reduction) {
    const kn_node *scores = kn_input(op, item->scores),
                  *target = scores ? kn_input(op, item->target) : NULL;
    if (!target || !kn_check_floating(op, scores)) return false;
    item->is_soft &= kn_dtype_is_float(target->dtype);
    const kn_dtype dtype =
        item->is_soft ? kn_promote_dtypes(scores->dtype, target->dtype) : scores->dtype;
    if (!check_shapes(op, scores, target, item->is_soft, item->weights) ||
        !kn_loss_open(&item->loss, op, reduction, dtype))
        return false;
    const int rank = scores->shape->count;
    const double ignored = kn_value_or(item->ignored, -1);
    item->is_single = rank == 1;
    item->classes = scores->shape->items[rank > 1];
    item->all_count = item->is_soft || (kn_is_known_in_range(target, item->classes) &&
                                        (ignored < 0 || ignored >= (double)item->classes));
    if (item->loss.wide == KN_F64) item->scores = kn_cast(item->scores, KN_F64);
    if (item->is_single) {
        item->scores = kn_unsqueeze(item->scores, 0);
        item->target = kn_unsqueeze(item->target, 0);
    }
    if (!item->is_soft) {
        item->target =
            kn_unsqueeze(kn_checked_indices(op, item->target, item->classes, item->ignored), 1);
    }
    if (!kn_is_absent(item->weights)) {
        item->weights = kn_reshape(kn_cast(kn_detach(item->weights), item->loss.wide),
                                   (kn_shape){KN_MAX(rank, 2), {1, -1, 1, 1, 1, 1, 1, 1}});
    }
    return true;
}

static kn_tensor label_scores(const classified *item) {
    return kn_cast(kn_gather_unchecked(item->scores, 1, item->target), item->loss.wide);
}

/* `x` times the weight of each label, and 0 for an ignored one. */
static kn_tensor counted(const classified *item, kn_tensor x) {
    if (!kn_is_absent(item->weights)) {
        const kn_tensor weights = kn_expand(item->weights, kn_tensor_shape(item->scores));
        x = kn_mul_zero_wins(x, kn_gather_unchecked(weights, 1, item->target));
    }
    if (item->all_count || !kn_is_set(item->ignored)) return x;
    return kn_where(kn_equal_scalar(item->target, item->ignored.value), kn_number_like(x, 0), x);
}

static kn_tensor close_loss(const classified *item, kn_tensor losses) {
    losses = kn_squeeze(losses, 1);
    return kn_loss_close(&item->loss, item->is_single ? kn_squeeze(losses, 0) : losses);
}

/* Here a mean divides by the weights of the labels. */
static kn_tensor close_weighted(classified *item, kn_tensor losses) {
    const bool is_even = item->is_soft || (item->all_count && kn_is_absent(item->weights));
    if (item->loss.reduction != KN_REDUCTION_MEAN || is_even) return close_loss(item, losses);
    const kn_tensor total = kn_sum_all(counted(item, kn_ones_like(losses)));
    item->loss.reduction = KN_REDUCTION_NONE;
    return kn_loss_close(&item->loss, kn_div(kn_sum_all(losses), total));
}

kn_tensor kn_cross_entropy(kn_tensor logits, kn_tensor target,
                           const kn_cross_entropy_options *options) {
    const kn_cross_entropy_options chosen = options ? *options : (kn_cross_entropy_options){0};
    classified item = {.scores = logits,
                       .target = target,
                       .weights = chosen.weight,
                       .ignored = KN_SET(kn_value_or(chosen.ignore_index, DEFAULT_IGNORE_INDEX)),
                       .is_soft = true};
    if (!open_loss(&item, __func__, chosen.reduction)) return kn_failed();
    if (!(chosen.label_smoothing >= 0 && chosen.label_smoothing <= 1)) {
        return close_loss(&item, KN_REFUSE(__func__, KN_ERROR_ARGUMENT,
                                           "label_smoothing is %g, but must be from 0 to 1",
                                           chosen.label_smoothing));
    }
    return close_weighted(&item, kn_cross_entropies(item.scores, item.target, item.weights,
                                                    chosen.label_smoothing, item.ignored.value));
}

kn_tensor kn_nll_loss(kn_tensor log_probabilities, kn_tensor labels,
                      const kn_nll_options *options) {
    const kn_nll_options chosen = options ? *options : (kn_nll_options){0};
    classified item = {.scores = log_probabilities,
                       .target = labels,
                       .weights = chosen.weight,
                       .ignored = KN_SET(kn_value_or(chosen.ignore_index, DEFAULT_IGNORE_INDEX))};
    if (!open_loss(&item, __func__, chosen.reduction)) return kn_failed();
    return close_weighted(&item, counted(&item, kn_neg(label_scores(&item))));
}

kn_tensor kn_multi_margin_loss(kn_tensor scores, kn_tensor labels,
                               const kn_multi_margin_options *options) {
    const kn_multi_margin_options chosen = options ? *options : (kn_multi_margin_options){0};
    classified item = {.scores = scores, .target = labels, .weights = chosen.weight};
    if (!open_loss(&item, __func__, chosen.reduction)) return kn_failed();
    const kn_node *node = kn_input(__func__, item.scores);
    if (!node) return close_loss(&item, kn_failed());
    const kn_tensor classes = kn_positions(node->device, node->shape->count, 1, item.classes);
    const kn_tensor level = kn_sub_scalar(label_scores(&item), kn_value_or(chosen.margin, 1));
    kn_tensor terms = kn_relu(kn_sub(kn_cast(item.scores, item.loss.wide), level));
    if (chosen.squared) terms = kn_square(terms);
    terms = kn_where(kn_equal(classes, item.target), kn_number_like(terms, 0), terms);
    return close_loss(
        &item, counted(&item, kn_mean(terms, KN_AXES(1), &(kn_reduce_options){.keep_dims = true})));
}
