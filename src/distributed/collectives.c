/* The public collectives on tensors. Each communicates eagerly; a composite then links its result
 * to its input, so that autodiff can differentiate it. */
#include "distributed/exchange.h"
#include "distributed/optimizer.h"

#include <inttypes.h>
#include <math.h>

typedef struct collective_request {
    kn_collective_kind kind;
    kn_rank_reduction reduction;
    int root;
} collective_request;

enum { INPUT, RESULT };
enum { KIND, REDUCTION, ROOT, SETTING_COUNT };

static void take_result(const kn_composite_call *call, kn_tensor *outputs) {
    outputs[0] = call->inputs[RESULT];
}

static kn_tensor reduction_gradient(collective_request asked, kn_tensor x, kn_tensor y,
                                    kn_tensor g) {
    const bool scatters = asked.kind == KN_REDUCE_SCATTER;
    g = scatters ? kn_all_gather(g) : kn_all_reduce(g, KN_RANKS_SUM);
    if (asked.reduction == KN_RANKS_SUM) return g;
    if (asked.reduction == KN_RANKS_MEAN) return kn_mul_scalar(g, 1.0 / kn_rank_count());
    const kn_tensor wins = kn_cast(kn_equal(x, scatters ? kn_all_gather(kn_detach(y)) : y), KN_F32);
    return kn_mul(g, kn_div(wins, kn_all_reduce(wins, KN_RANKS_SUM)));
}

static void differentiate(const kn_composite_call *call, const kn_tensor *outputs,
                          const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    const collective_request asked = {(kn_collective_kind)call->settings[KIND],
                                      (kn_rank_reduction)call->settings[REDUCTION],
                                      (int)call->settings[ROOT]};
    const kn_tensor x = call->inputs[INPUT], g = output_gradients[0];
    if (asked.kind == KN_ALL_GATHER) {
        input_gradients[INPUT] = kn_reshape(kn_reduce_scatter(g, KN_RANKS_SUM), kn_tensor_shape(x));
    } else if (asked.kind == KN_BROADCAST) {
        /* Not a plain zero: a second derivative must reach the collective on every rank. */
        const kn_tensor sum = kn_all_reduce(g, KN_RANKS_SUM);
        const kn_tensor is_root = kn_cast(kn_number_like(sum, asked.root == kn_rank()), KN_BOOL);
        input_gradients[INPUT] = kn_where(is_root, sum, kn_zeros_like(sum));
    } else {
        input_gradients[INPUT] = reduction_gradient(asked, x, outputs[0], g);
    }
}

static const kn_composite collective = {
    .name = "a collective", .decompose = take_result, .backward = differentiate};

/* Checks the call, and gives the result's shape. */
static kn_status check(const char *op, collective_request asked, kn_tensor x, kn_shape *shape) {
    const kn_node *node = kn_input(op, x);
    if (!node) return kn_error_status();
    const int ranks = kn_rank_count();
    *shape = kn_ints_shape(node->shape);
    if (kn_current_context()->is_planning)
        return kn_report(op, KN_ERROR_STATE, "a custom op's `forward` cannot hold a collective");
    if (asked.root < 0 || asked.root >= ranks)
        return kn_report(op, KN_ERROR_ARGUMENT, "there is no rank %d in a job of %d", asked.root,
                         ranks);
    if ((unsigned)asked.reduction > KN_RANKS_MIN)
        return kn_report(op, KN_ERROR_ARGUMENT, "%d is no kn_rank_reduction", (int)asked.reduction);
    if (asked.reduction == KN_RANKS_MEAN && !kn_check_floating(op, node)) return kn_error_status();
    if (asked.kind == KN_REDUCE_SCATTER) {
        if (shape->rank == 0 || shape->dims[0] % ranks != 0)
            return kn_report(op, KN_ERROR_SHAPE, "the first axis of %s must divide among %d ranks",
                             KN_SHAPE_TEXT(*shape), ranks);
        shape->dims[0] /= ranks;
    }
    if (asked.kind != KN_ALL_GATHER) return KN_OK;
    if (shape->rank == 0) *shape = KN_SHAPE(1);
    if (shape->dims[0] > INT64_MAX / ranks)
        return kn_report(op, KN_ERROR_SHAPE, "%d times %s is too large", ranks,
                         KN_SHAPE_TEXT(*shape));
    shape->dims[0] *= ranks;
    return kn_check_shape(op, shape) ? KN_OK : kn_error_status();
}

static kn_collective call_for(collective_request asked, kn_tensor x) {
    static const kn_collective_op ops[] = {
        [KN_RANKS_MAX] = KN_TAKES_MAX, [KN_RANKS_MIN] = KN_TAKES_MIN};
    kn_dtype dtype = kn_tensor_dtype(x);
    if (kn_collective_reduces(asked.kind) && dtype != KN_I32 && dtype != KN_U64)
        dtype = kn_dtype_is_float(dtype) ? kn_compute_dtype(dtype) : KN_I64;
    const int64_t pieces = asked.kind == KN_REDUCE_SCATTER ? kn_rank_count() : 1;
    return (kn_collective){.kind = asked.kind,
                           .op = ops[asked.reduction],
                           .root = asked.root,
                           .dtype = dtype,
                           .count = (size_t)(kn_tensor_count(x) / pieces)};
}

/* Runs the collective, and gives the flattened result. `status` is that of the argument checks. */
static kn_tensor communicate(const char *op, collective_request asked, kn_tensor x,
                             const kn_shape *shape, kn_status status) {
    kn_exchange exchange = {0};
    if (status == KN_OK) {
        exchange = (kn_exchange){.call = call_for(asked, x), .home = kn_tensor_device(x)};
        if (kn_choose_route(exchange.home) != KN_OK) return kn_failed();
        status = kn_exchange_prepare(&exchange, op);
    }
    if (status == KN_OK && (asked.kind != KN_BROADCAST || asked.root == kn_rank()))
        status = kn_exchange_load(&exchange, kn_cast(x, exchange.call.dtype));
    const uint64_t terms =
        kn_hash_text(asked.reduction, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
    status = kn_vote(op, kn_exchange_terms(&exchange, terms), status);
    if (status == KN_OK) status = kn_exchange_start(&exchange, NULL);
    kn_tensor result = status == KN_OK ? kn_exchange_finish(&exchange) : kn_failed();
    kn_exchange_free(&exchange);
    if (status != KN_OK) return result;
    if (asked.reduction == KN_RANKS_MEAN) result = kn_mul_scalar(result, 1.0 / kn_rank_count());
    return kn_cast(result, kn_tensor_dtype(x));
}

/* MPI and NCCL do not define max and min for NaN, so a second collective counts the NaNs. */
static kn_tensor let_nan_win(const char *op, collective_request asked, kn_tensor x,
                             const kn_shape *shape, kn_tensor result) {
    const bool compares = asked.reduction == KN_RANKS_MAX || asked.reduction == KN_RANKS_MIN;
    if (!compares || kn_tensor_status(result) != KN_OK || !kn_dtype_is_float(kn_tensor_dtype(x)))
        return result;
    const kn_tensor own = kn_cast(kn_isnan(x), KN_I32);
    asked.reduction = KN_RANKS_SUM;
    const kn_tensor nans = communicate(op, asked, own, shape, kn_tensor_status(own));
    return kn_where(kn_greater_scalar(nans, 0), kn_full_like(result, NAN), result);
}

static kn_tensor apply(const char *op, collective_request asked, kn_tensor x) {
    kn_shape shape = {0};
    const kn_status status = check(op, asked, x, &shape);
    if (!kn_is_launched()) return status == KN_OK ? kn_reshape(x, shape) : kn_failed();
    const kn_scope scope = kn_enter_op(op);
    const kn_scope unrecorded = kn_scope_open_with(&(kn_scope_options){.no_grad = true});
    const kn_tensor flat =
        let_nan_win(op, asked, x, &shape, communicate(op, asked, x, &shape, status));
    const kn_tensor result = kn_scope_return(unrecorded, kn_reshape(flat, shape));
    if (kn_tensor_status(result) != KN_OK || !kn_is_recording() ||
        !kn_dtype_is_float(kn_tensor_dtype(x)))
        return kn_scope_return(scope, result);
    const kn_composite_use use = {.definition = &collective,
                                  .inputs = (kn_tensor[]){x, result},
                                  .input_count = 2,
                                  .settings = (double[]){asked.kind, asked.reduction, asked.root},
                                  .setting_count = SETTING_COUNT,
                                  .shape = &shape};
    return kn_scope_return(scope, kn_composite_result(use));
}

kn_tensor kn_all_reduce(kn_tensor x, kn_rank_reduction reduction) {
    return apply(__func__, (collective_request){KN_ALL_REDUCE, reduction, 0}, x);
}

kn_tensor kn_broadcast(kn_tensor x, int root) {
    return apply(__func__, (collective_request){KN_BROADCAST, KN_RANKS_SUM, root}, x);
}

kn_tensor kn_all_gather(kn_tensor x) {
    return apply(__func__, (collective_request){KN_ALL_GATHER, KN_RANKS_SUM, 0}, x);
}

kn_tensor kn_reduce_scatter(kn_tensor x, kn_rank_reduction reduction) {
    return apply(__func__, (collective_request){KN_REDUCE_SCATTER, reduction, 0}, x);
}

static kn_status check_weight(const char *op, kn_tensor loss, int64_t items) {
    if (items < 0 || items > INT64_MAX / kn_rank_count())
        return kn_report(op, KN_ERROR_ARGUMENT, "%" PRId64 " is no number of items", items);
    if (items == 0 && kn_is_absent(loss)) return KN_OK;
    const kn_node *node = kn_input(op, loss);
    return node && kn_check_floating(op, node) ? KN_OK : kn_error_status();
}

kn_tensor kn_weigh_and_count(kn_tensor loss, int64_t *items) {
    static const char op[] = "kn_weigh_loss";
    const int64_t own = *items;
    if (kn_vote(op, 0, check_weight(op, loss, own)) != KN_OK ||
        (kn_is_launched() && kn_add_over_ranks(own, items) != KN_OK))
        return kn_failed();
    if (own == 0) return kn_is_absent(loss) ? kn_zeros((kn_shape){0}, NULL) : kn_zeros_like(loss);
    return kn_mul_scalar(loss, (double)(own * kn_rank_count()) / (double)*items);
}

kn_tensor kn_weigh_loss(kn_tensor loss, int64_t items) {
    return kn_weigh_and_count(loss, &items);
}
