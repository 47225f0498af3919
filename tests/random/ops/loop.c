/* A recurrence, which the library runs as a loop. */
#include "random/ops/along_axis.h"

enum { MAX_STEPS = 70 };

/* Operands: the sequence, the first state, and a factor that the body captures. The flag reverses.
 */
static bool choose_scan(generator *g, instruction *in) {
    add_operand(in, pick(g, FLOATS, 1, KN_MAX_RANK));
    const array x = array_at(g, in->operands[0]);
    in->axis = any_axis(g, x.shape.rank);
    in->flag = chance(g, 50);
    const int axis = positive_axis(in->axis, x.shape.rank);
    if (x.shape.dims[axis] > MAX_STEPS) return false;
    const kn_shape item = without_axis(x.shape, axis);
    add_operand(in, pick_shaped(g, x.dtype, item));
    add_operand(in, pick_shaped(g, x.dtype, any_shape_within(g, item)));
    return true;
}

/* The state after each step, plus the last one. */
static array reference_scan(const call *c) {
    const array x = c->x[0], first = c->x[1], factor = array_broadcast(c->x[2], first.shape);
    const array result = array_new(x.dtype, x.shape);
    const int64_t steps = size_along_axis(c);
    int64_t inner = 1;
    for (int axis = axis_of(c) + 1; axis < x.shape.rank; axis++) inner *= x.shape.dims[axis];
    for (int64_t i = 0; i < first.count; i++) {
        const int64_t start = i / inner * steps * inner + i % inner;
        real state = first.items[i];
        for (int64_t step = 0; step < steps; step++) {
            const int64_t at = start + (c->in->flag ? steps - 1 - step : step) * inner;
            state = real_add(real_mul(state, factor.items[i]), x.items[at]);
            result.items[at] = state = real_function(RULE_TANH, state);
        }
        for (int64_t at = start; at < start + steps * inner; at += inner)
            result.items[at] = real_add(result.items[at], state);
    }
    return result;
}

static void step_of_scan(void *factor, kn_tensor *states, const kn_tensor *items,
                         kn_tensor *outputs) {
    const kn_tensor scaled = kn_mul(states[0], *(const kn_tensor *)factor);
    outputs[0] = states[0] = kn_tanh(kn_add(scaled, items[0]));
}

static kn_tensor run_scan(const call *c) {
    kn_tensor last = c->t[1], factor = c->t[2], stack;
    if (!kn_shape_equal(c->x[1].shape, without_axis(c->x[0].shape, axis_of(c))))
        return kn_tensor_fail(KN_ERROR_SHAPE, "the reference needs a state as large as an item");
    kn_scan(step_of_scan, &factor, &(kn_scan_tensors){&last, 1, c->t, 1, &stack, 1},
            &(kn_scan_options){.axis = c->in->axis, .reverse = c->in->flag});
    return kn_add(stack, kn_unsqueeze(last, c->in->axis));
}

const op loop_ops[] = {OWN_ROW(scan, 1, FLOATS), {0}};
