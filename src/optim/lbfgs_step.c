/* The iterations of L-BFGS. Vectors stay on the device; only the scalars that steer the search are
 * read to the host. */
#include "optim/lbfgs.h"
#include "optim/line_search.h"

/* A pair with less curvature would make the estimate of the Hessian singular. */
#define LEAST_CURVATURE 1e-10

typedef struct descent {
    kn_lbfgs *lbfgs;
    kn_loss_function function;
    void *user;
    int64_t evaluations;
    kn_line_point here;
    kn_tensor kept_gradient;     /* keeps that of `here` from one iteration's scope to the next */
    kn_tensor origin, direction; /* of the present iteration */
    bool is_over;
} descent;

static kn_tensor dot(kn_tensor a, kn_tensor b) {
    return kn_sum_all(kn_mul(a, b));
}

/* Reads two scalars with one wait for the device. */
static kn_status read_two(kn_tensor first, kn_tensor second, double values[2]) {
    return kn_read_f64(kn_stack((kn_tensor[]){first, second}, 2, 0), values, 2);
}

/* The parameters as one vector, or else their gradients. */
static kn_tensor as_vector(kn_lbfgs *lbfgs, const kn_gradients *gradients) {
    for (size_t i = 0; i < lbfgs->parameters.count; i++) {
        const kn_tensor variable = lbfgs->parameters.items[i].variable;
        kn_tensor piece = gradients ? kn_gradient(*gradients, variable) : variable;
        if (kn_is_absent(piece)) piece = kn_zeros_like(variable);
        lbfgs->pieces[i] =
            kn_reshape(kn_cast(piece, lbfgs->place.dtype), KN_SHAPE(kn_tensor_count(variable)));
    }
    return kn_cat(lbfgs->pieces, lbfgs->parameters.count, 0);
}

static void assign_parameters(const kn_lbfgs *lbfgs, kn_tensor vector) {
    int64_t start = 0;
    for (size_t i = 0; i < lbfgs->parameters.count; i++) {
        const kn_tensor variable = lbfgs->parameters.items[i].variable;
        const int64_t count = kn_tensor_count(variable);
        if (kn_is_trainable(variable))
            kn_assign(variable,
                      kn_reshape(kn_narrow(vector, 0, start, count), kn_tensor_shape(variable)));
        start += count;
    }
}

static kn_status set_parameters(const kn_lbfgs *lbfgs, kn_tensor vector) {
    const kn_step step = kn_step_begin();
    assign_parameters(lbfgs, vector);
    return kn_step_end(step);
}

static void assign_numbers(const kn_lbfgs *lbfgs) {
    const kn_tensor_options place = {KN_F64, kn_tensor_device(lbfgs->numbers)};
    kn_assign(lbfgs->numbers,
              kn_from_data(lbfgs->known, KN_F64, kn_tensor_shape(lbfgs->numbers), &place));
}

/* The loss and gradient at the parameters as they are, and the slope along the direction if any. */
static kn_status measure(descent *run, kn_line_point *point) {
    run->evaluations++;
    const kn_step step = kn_step_begin();
    const kn_tensor loss = run->function(run->user);
    const kn_gradients gradients = kn_backward(loss);
    if (kn_check_reach("kn_lbfgs_step", &run->lbfgs->parameters, gradients) != KN_OK)
        kn_fail_step(kn_current_context());
    const kn_tensor kept[] = {kn_keep(loss), kn_keep(as_vector(run->lbfgs, &gradients))};
    kn_status status = kn_step_end(step);
    if (status == KN_OK) status = kn_read_f64(kept[0], &point->loss, 1);
    if (status == KN_OK) point->gradient = kn_detach(kept[1]);
    kn_release(kept[0]);
    kn_release(kept[1]);
    KN_TRY(status);
    const kn_tensor g = point->gradient;
    double values[2];
    KN_TRY(read_two(dot(g, kn_is_absent(run->direction) ? g : run->direction),
                    kn_max_all(kn_abs(g)), values));
    point->slope = values[0];
    point->largest_gradient = values[1];
    return KN_OK;
}

static kn_status measure_along(void *user, kn_line_point *point) {
    descent *run = user;
    KN_TRY(set_parameters(run->lbfgs,
                          kn_add(run->origin, kn_mul_scalar(run->direction, point->step))));
    return measure(run, point);
}

/* Makes a pair of the last move, and clears that move so that it cannot count twice. */
static kn_status remember_last_move(kn_lbfgs *lbfgs, kn_tensor gradient) {
    const kn_tensor change = kn_sub(gradient, lbfgs->last_gradient);
    double products[2], *known = lbfgs->known;
    KN_TRY(read_two(dot(change, lbfgs->last_move), dot(change, change), products));
    if (!(products[0] > LEAST_CURVATURE)) return KN_OK;
    const int64_t slot = (int64_t)known[KN_LBFGS_PAIRS_MADE]++ % lbfgs->options.history_size;
    known[KN_LBFGS_WEIGHTS + slot] = 1 / products[0];
    known[KN_LBFGS_SCALE] = products[0] / products[1];
    const kn_step step = kn_step_begin();
    kn_assign(lbfgs->pairs[slot].move, lbfgs->last_move);
    kn_assign(lbfgs->pairs[slot].change, change);
    kn_assign(lbfgs->last_move, kn_zeros_like(change));
    assign_numbers(lbfgs);
    return kn_step_end(step);
}

/* The two-loop recursion: minus the estimate of the inverse Hessian, times the gradient. */
static kn_tensor direction_for(const kn_lbfgs *lbfgs, kn_tensor gradient) {
    const double *weights = lbfgs->known + KN_LBFGS_WEIGHTS;
    const int64_t size = lbfgs->options.history_size;
    const int64_t end = (int64_t)lbfgs->known[KN_LBFGS_PAIRS_MADE], first = KN_MAX(end - size, 0);
    kn_tensor *shares = kn_alloc((size_t)size, sizeof *shares);
    if (!shares) return kn_failed();
    const kn_scope scope = kn_scope_open();
    kn_tensor d = kn_neg(gradient);
    for (int64_t i = end - 1; i >= first; i--) {
        const kn_curvature_pair *pair = &lbfgs->pairs[i % size];
        shares[i % size] = kn_mul_scalar(dot(pair->move, d), weights[i % size]);
        d = kn_sub(d, kn_mul(pair->change, shares[i % size]));
    }
    if (end > 0) d = kn_mul_scalar(d, lbfgs->known[KN_LBFGS_SCALE]);
    for (int64_t i = first; i < end; i++) {
        const kn_curvature_pair *pair = &lbfgs->pairs[i % size];
        const kn_tensor overlap = kn_mul_scalar(dot(pair->change, d), weights[i % size]);
        d = kn_add(d, kn_mul(pair->move, kn_sub(shares[i % size], overlap)));
    }
    kn_free(shares);
    return kn_scope_return(scope, d);
}

static kn_status commit_move(const descent *run, double length) {
    kn_lbfgs *lbfgs = run->lbfgs;
    lbfgs->known[KN_LBFGS_ITERATIONS]++;
    const kn_step step = kn_step_begin();
    const kn_tensor move = kn_mul_scalar(run->direction, length);
    assign_parameters(lbfgs, kn_add(run->origin, move));
    kn_assign(lbfgs->last_move, move);
    kn_assign(lbfgs->last_gradient, run->here.gradient);
    assign_numbers(lbfgs);
    return kn_step_end(step);
}

/* Trials overwrite the parameters, so a failure puts them back. */
static kn_status search_and_move(descent *run, double reach, kn_line_point *next) {
    const kn_lbfgs_options *options = &run->lbfgs->options;
    kn_line_search search = {measure_along, run, run->here, options->change_tolerance.value / reach,
                             options->max_evaluations - run->evaluations};
    kn_status status = kn_search_line(&search, next);
    if (status == KN_OK) status = commit_move(run, next->step);
    if (status == KN_OK) return KN_OK;
    kn_error *cause = kn_error_capture();
    set_parameters(run->lbfgs, run->origin);
    status = kn_error_raise(cause);
    kn_error_release(cause);
    return status;
}

static kn_status iterate(descent *run, bool is_last) {
    kn_lbfgs *lbfgs = run->lbfgs;
    const kn_lbfgs_options *options = &lbfgs->options;
    const double tolerance = options->change_tolerance.value;
    const kn_tensor gradient = run->here.gradient;
    KN_TRY(remember_last_move(lbfgs, gradient));
    run->origin = as_vector(lbfgs, NULL);
    run->direction = direction_for(lbfgs, gradient);
    KN_TRY(kn_eval_many((kn_tensor[]){run->origin, run->direction}, 2));
    double along[2], total = 0;
    KN_TRY(read_two(dot(gradient, run->direction), kn_max_all(kn_abs(run->direction)), along));
    run->here.step = 0;
    run->here.slope = along[0];
    run->is_over = !(along[0] <= -tolerance);
    if (run->is_over) return KN_OK;

    /* The very first direction knows no curvature, so its step is a cautious one. */
    if (lbfgs->known[KN_LBFGS_ITERATIONS] == 0)
        KN_TRY(kn_read_f64(kn_sum_all(kn_abs(gradient)), &total, 1));
    kn_line_point next = {.step = options->learning_rate / fmax(total, 1)};
    KN_TRY(options->strong_wolfe ? search_and_move(run, along[1], &next)
                                 : commit_move(run, next.step));
    run->is_over = is_last;
    if (is_last) return KN_OK;
    if (!options->strong_wolfe) KN_TRY(measure(run, &next));
    run->is_over = run->evaluations >= options->max_evaluations ||
                   next.largest_gradient <= options->gradient_tolerance.value ||
                   next.step * along[1] <= tolerance ||
                   fabs(next.loss - run->here.loss) < tolerance;
    run->here = next;
    return KN_OK;
}

static kn_status descend(descent *run, double *loss) {
    kn_lbfgs *lbfgs = run->lbfgs;
    KN_TRY(kn_read_f64(lbfgs->numbers, lbfgs->known, (size_t)kn_tensor_count(lbfgs->numbers)));
    const double pairs = lbfgs->known[KN_LBFGS_PAIRS_MADE];
    if (!(pairs >= 0 && pairs < 0x1p53))
        return kn_fail(KN_ERROR_STATE, "kn_lbfgs_step: the state counts %g pairs", pairs);
    KN_TRY(measure(run, &run->here));
    if (loss) *loss = run->here.loss;
    run->is_over = run->here.largest_gradient <= lbfgs->options.gradient_tolerance.value;
    for (int left = lbfgs->options.max_iterations; !run->is_over; left--) {
        const kn_scope scope = kn_scope_open();
        KN_TRY(iterate(run, left == 1));
        const kn_tensor gradient = kn_keep(run->here.gradient);
        kn_scope_close(scope);
        kn_release(run->kept_gradient);
        run->here.gradient = run->kept_gradient = gradient;
    }
    return KN_OK;
}

kn_status kn_lbfgs_step(kn_lbfgs *lbfgs, kn_loss_function function, void *user, double *loss) {
    if (loss) *loss = NAN;
    if (!lbfgs) return kn_missing_optimizer();
    if (!function) return kn_fail(KN_ERROR_ARGUMENT, "%s: the function is NULL", __func__);
    if (kn_current_context()->step_depth)
        return kn_fail(KN_ERROR_STATE, "%s: it opens steps of its own, so it cannot run inside one",
                       __func__);
    descent run = {.lbfgs = lbfgs, .function = function, .user = user};
    const kn_scope scope = kn_scope_open();
    const kn_status status = descend(&run, loss);
    kn_scope_close(scope);
    kn_release(run.kept_gradient);
    return status;
}
