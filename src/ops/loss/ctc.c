/* Connectionist temporal classification (Graves et al., 2006).
 *
 * A target of n labels has 2n + 1 states: its labels, with blanks around them. Each frame stays in
 * its state, moves to the next, or skips a blank between two labels that differ. */
#include "ops/loop/loop.h"
#include "ops/loss/loss.h"

#include <math.h>

/* Stands for log(0). It is finite, so that no difference is NaN. */
#define IMPOSSIBLE (-1e30)

/* The log-probability of each state's class [time, batch, states]; whether a state differs from the
 * one two before it [batch, states]; the number of frames and the last state, each [batch, 1]. */
enum { EMISSIONS, SKIPS, FRAMES, LAST_STATE, WALK_INPUT_COUNT };

/* The loss also has the forward walk, and its gradient then the losses' gradient. */
enum { ARRIVALS = WALK_INPUT_COUNT, LOSS_GRADIENT, GRADIENT_INPUT_COUNT };

/* For each state of x [batch, states], the one that lies a fixed distance before it. A clamping
 * gather fuses into the kernel of a frame, where padding would take kernels of its own. */
typedef struct neighbours {
    kn_tensor places, exist;
} neighbours;

static kn_tensor state_numbers(kn_tensor x) {
    return kn_positions(kn_tensor_device(x).id, 2, 1, kn_tensor_size(x, 1));
}

static neighbours neighbours_of(kn_tensor x, int64_t before) {
    const kn_tensor places = kn_sub_scalar(state_numbers(x), (double)before);
    return (neighbours){kn_expand(places, kn_tensor_shape(x)),
                        before > 0 ? kn_greater_equal_scalar(places, 0)
                                   : kn_less_scalar(places, (double)kn_tensor_size(x, 1))};
}

static kn_tensor at(kn_tensor x, const neighbours *from) {
    return kn_gather_unchecked(x, 1, from->places);
}

static kn_tensor only_where(kn_tensor condition, kn_tensor logarithms) {
    return kn_where(condition, logarithms, kn_number_like(logarithms, IMPOSSIBLE));
}

static kn_tensor possible(kn_tensor logarithms) {
    return kn_maximum(logarithms, kn_number_like(logarithms, IMPOSSIBLE));
}

static kn_tensor log_add(kn_tensor a, kn_tensor b, kn_tensor c) {
    const kn_tensor largest = kn_detach(kn_maximum(a, kn_maximum(b, c)));
    const kn_tensor sum = kn_add(kn_add(kn_exp(kn_sub(a, largest)), kn_exp(kn_sub(b, largest))),
                                 kn_exp(kn_sub(c, largest)));
    return kn_add(largest, kn_log(sum));
}

/* [time, batch, 1] */
static kn_tensor real_frames(const kn_tensor *in) {
    const kn_tensor frames =
        kn_positions(kn_tensor_device(in[FRAMES]).id, 3, 0, kn_tensor_size(in[EMISSIONS], 0));
    return kn_less(frames, in[FRAMES]);
}

/* The forward (direction 1) or backward (-1) recursion: the log-probability of all paths into each
 * state, [time, batch, states]. Past its last frame an item does not change. */
static kn_tensor walk(const kn_tensor *in, int64_t direction) {
    const neighbours near = neighbours_of(in[SKIPS], direction),
                     far = neighbours_of(in[SKIPS], 2 * direction);
    const kn_tensor skips =
        kn_logical_and(far.exist, direction > 0 ? in[SKIPS] : at(in[SKIPS], &far));
    const kn_tensor start = direction > 0 ? kn_zeros_like(in[LAST_STATE]) : in[LAST_STATE];
    const kn_loop_axis along = {0, direction < 0};
    kn_open_loop loop;
    kn_loop_begin(&loop, "kn_ctc_loss", kn_tensor_device(start).id,
                  kn_tensor_size(in[EMISSIONS], 0));
    const kn_tensor paths =
        kn_loop_state(&loop, only_where(kn_equal(state_numbers(in[SKIPS]), start),
                                        kn_number_like(in[EMISSIONS], 0)));
    const kn_tensor arriving = log_add(paths, only_where(near.exist, at(paths, &near)),
                                       only_where(skips, at(paths, &far)));
    const kn_tensor moved = kn_add(arriving, possible(kn_loop_item(&loop, in[EMISSIONS], along)));
    const kn_tensor next = kn_where(kn_loop_item(&loop, real_frames(in), along), moved, paths);
    kn_tensor all;
    kn_loop_carry(&loop, paths, next, NULL);
    kn_loop_stack(&loop, next, along, &all);
    kn_loop_end(&loop);
    return all;
}

static void decompose_walk(const kn_composite_call *call, kn_tensor *outputs) {
    outputs[0] = walk(call->inputs, 1);
}

/* A path ends in the last label or the blank after it. */
static kn_tensor log_likelihood(const kn_tensor *in) {
    const kn_tensor paths = kn_select(in[ARRIVALS], 0, -1);
    const kn_tensor left = kn_sub(in[LAST_STATE], state_numbers(in[SKIPS]));
    const kn_tensor ends = kn_logical_or(kn_equal_scalar(left, 0), kn_equal_scalar(left, 1));
    return kn_logsumexp(only_where(ends, paths), KN_AXES(1),
                        &(kn_reduce_options){.keep_dims = true});
}

/* The setting is `zero_infinity`. */
static kn_tensor unless_impossible(const kn_composite_call *call, kn_tensor likelihood, kn_tensor x,
                                   double otherwise) {
    return kn_where(kn_less_scalar(likelihood, IMPOSSIBLE / 2),
                    kn_number_like(x, call->settings[0] != 0 ? 0 : otherwise), x);
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor likelihood = log_likelihood(call->inputs);
    outputs[0] = unless_impossible(call, likelihood, kn_neg(likelihood), (double)INFINITY);
}

static void decompose_gradient(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor *in = call->inputs;
    const kn_tensor likelihood = log_likelihood(in);
    const kn_tensor through = kn_add(in[ARRIVALS], kn_sub(walk(in, -1), possible(in[EMISSIONS])));
    /* The limit only matters to an impossible target, and keeps its second derivative finite. */
    const kn_tensor share = kn_exp(kn_clamp(kn_sub(through, likelihood), IMPOSSIBLE, 1));
    const kn_tensor gradient =
        unless_impossible(call, likelihood, kn_mul(share, kn_neg(in[LOSS_GRADIENT])), (double)NAN);
    outputs[0] = kn_where(real_frames(in), gradient, kn_number_like(gradient, 0));
}

/* The emissions get all of the gradient, so the forward walk is differentiated only for a second
 * derivative. */
static void backward(const kn_composite_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    static const kn_composite definition = {.name = "kn_ctc_loss gradient",
                                            .decompose = decompose_gradient};
    (void)outputs;
    const kn_tensor *in = call->inputs;
    const kn_tensor inputs[] = {in[EMISSIONS],  in[SKIPS],    in[FRAMES],
                                in[LAST_STATE], in[ARRIVALS], output_gradients[0]};
    input_gradients[EMISSIONS] =
        kn_composite_result((kn_composite_use){.definition = &definition,
                                               .inputs = inputs,
                                               .input_count = GRADIENT_INPUT_COUNT,
                                               .settings = call->settings,
                                               .setting_count = 1});
}

typedef struct problem {
    const char *op;
    int device;
    int64_t time, batch, classes, blank;
} problem;

/* [batch, 1] of i32, checked to be from 0 to `most`. */
static kn_tensor read_lengths(const problem *task, const char *name, kn_tensor lengths,
                              int64_t most) {
    const kn_node *node = kn_input(task->op, lengths);
    if (!node) return kn_failed();
    if (node->shape->count > 1 || node->shape->product != task->batch) {
        return KN_REFUSE(task->op, KN_ERROR_SHAPE, "a batch of %lld has %s of shape %s",
                         (long long)task->batch, name, KN_NODE_SHAPE_TEXT(node));
    }
    lengths = kn_checked_argument(task->op, name, lengths, most + 1);
    return kn_reshape(kn_cast(lengths, KN_I32), KN_SHAPE(task->batch, 1));
}

/* The class of each state, [batch, states]. */
static kn_tensor state_classes(const problem *task, kn_tensor targets, kn_tensor lengths) {
    const int64_t size = kn_tensor_size(targets, -1);
    /* No more labels than frames can be aligned, so longer targets need no states. */
    const kn_shape shape = KN_SHAPE(task->batch, 2 * KN_MIN(size, task->time + 1) + 1);
    const kn_tensor states = kn_positions(task->device, 2, 1, shape.dims[1]);
    kn_tensor places = kn_shift_right(states, kn_number_like(states, 1));
    const kn_tensor is_label =
        kn_logical_and(kn_bitwise_and(states, kn_number_like(states, 1)), kn_less(places, lengths));
    if (kn_tensor_rank(targets) == 1) {
        const kn_tensor ends = kn_checked_argument(task->op, "the sum of target_lengths",
                                                   kn_cumsum(lengths, 0), size + 1);
        places = kn_add(places, kn_sub(ends, lengths));
    }
    /* One more element, so that there is something to gather. */
    const kn_tensor rows = kn_expand(kn_pad(kn_cast(targets, KN_I64), -1, 0, 1, NULL),
                                     KN_SHAPE(task->batch, size + 1));
    const kn_tensor labels = kn_gather_unchecked(rows, 1, kn_expand(places, shape));
    return kn_checked_argument(
        task->op, "targets",
        kn_where(is_label, labels, kn_number_like(labels, (double)task->blank)), task->classes);
}

static bool read_problem(problem *task, const kn_node *scores, const kn_node *targets) {
    const int rank = scores->shape->count, target_rank = targets->shape->count;
    if (rank < 2 || rank > 3 || scores->shape->items[0] == 0 || target_rank < 1 ||
        target_rank > 2 ||
        (target_rank == 2 &&
         targets->shape->items[0] != (rank == 3 ? scores->shape->items[1] : 1))) {
        kn_report(task->op, KN_ERROR_SHAPE,
                  "needs [time, batch, classes] with at least one frame, and targets that are "
                  "[batch, longest] or 1-D, not %s and %s",
                  KN_NODE_SHAPE_TEXT(scores), KN_NODE_SHAPE_TEXT(targets));
        return false;
    }
    if (!kn_dtype_is_integer(targets->dtype)) {
        kn_report(task->op, KN_ERROR_TYPE, "the targets must be integers, not %s",
                  kn_dtype_name(targets->dtype));
        return false;
    }
    task->device = scores->device;
    task->time = scores->shape->items[0];
    task->batch = rank == 3 ? scores->shape->items[1] : 1;
    task->classes = scores->shape->items[rank - 1];
    if (task->blank >= 0 && task->blank < task->classes) return true;
    kn_report(task->op, KN_ERROR_ARGUMENT, "the blank is %lld, but there are %lld classes",
              (long long)task->blank, (long long)task->classes);
    return false;
}

kn_tensor kn_ctc_loss(kn_tensor log_probabilities, kn_tensor targets, kn_tensor input_lengths,
                      kn_tensor target_lengths, const kn_ctc_options *options) {
    static const kn_composite definition = {
        .name = "kn_ctc_loss", .decompose = decompose, .backward = backward};
    static const kn_composite forward_walk = {.name = "kn_ctc_loss", .decompose = decompose_walk};
    const kn_ctc_options chosen = options ? *options : (kn_ctc_options){0};
    const kn_node *scores = kn_input(__func__, log_probabilities),
                  *labels = scores ? kn_input(__func__, targets) : NULL;
    problem task = {.op = __func__, .blank = chosen.blank};
    kn_loss loss;
    if (!labels || !kn_check_floating(__func__, scores) || !read_problem(&task, scores, labels) ||
        !kn_loss_open(&loss, __func__, chosen.reduction, scores->dtype))
        return kn_failed();
    const bool is_single = scores->shape->count == 2;
    if (is_single) log_probabilities = kn_unsqueeze(log_probabilities, 1);
    const kn_tensor frames = read_lengths(&task, "input_lengths", input_lengths, task.time);
    const kn_tensor lengths =
        read_lengths(&task, "target_lengths", target_lengths, kn_tensor_size(targets, -1));
    const kn_tensor classes = state_classes(&task, targets, lengths);
    if (kn_tensor_status(classes) != KN_OK) return kn_loss_close(&loss, classes);
    const kn_shape shape = KN_SHAPE(task.time, task.batch, kn_tensor_size(classes, 1));
    const neighbours far = neighbours_of(classes, 2);
    kn_tensor inputs[ARRIVALS + 1] = {
        [EMISSIONS] = kn_cast(kn_gather_unchecked(log_probabilities, 2, kn_expand(classes, shape)),
                              loss.wide),
        [SKIPS] = kn_not_equal(classes, at(classes, &far)),
        [FRAMES] = frames,
        [LAST_STATE] = kn_mul_scalar(lengths, 2)};
    inputs[ARRIVALS] = kn_composite_result((kn_composite_use){
        .definition = &forward_walk, .inputs = inputs, .input_count = WALK_INPUT_COUNT});
    kn_tensor losses =
        kn_composite_result((kn_composite_use){.definition = &definition,
                                               .inputs = inputs,
                                               .input_count = ARRIVALS + 1,
                                               .settings = (double[]){chosen.zero_infinity},
                                               .setting_count = 1,
                                               .shape = &(kn_shape){2, {task.batch, 1}}});
    if (chosen.reduction == KN_REDUCTION_MEAN)
        losses = kn_div(losses, kn_maximum(lengths, kn_number_like(lengths, 1)));
    return kn_loss_close(&loss,
                         kn_reshape(losses, is_single ? (kn_shape){0} : KN_SHAPE(task.batch)));
}
