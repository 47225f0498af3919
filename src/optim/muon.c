/* The Muon update rule: momentum, orthogonalised by Newton-Schulz iterations. */
#include "optim/rule.h"

enum {
    MOMENTUM = 1,
    WEIGHT_DECAY,
    NESTEROV,
    MATCH_ADAMW,
    ITERATIONS,
    EPSILON,
    DTYPE,
    LINEAR,
    CUBIC,
    QUINTIC,
    SETTING_COUNT
};
static const char *const setting_names[SETTING_COUNT] = {
    [MOMENTUM] = "momentum",     [WEIGHT_DECAY] = "weight_decay",
    [NESTEROV] = "nesterov",     [MATCH_ADAMW] = "match_adamw",
    [ITERATIONS] = "iterations", [EPSILON] = "epsilon",
    [DTYPE] = "dtype",           [LINEAR] = "coefficients[0]",
    [CUBIC] = "coefficients[1]", [QUINTIC] = "coefficients[2]"};

#define MOST_ITERATIONS 100
#define ADAMW_UPDATE_SIZE 0.2

/* a * x + b * y, rounded once. */
static kn_tensor blend(double a, kn_tensor x, double b, kn_tensor y) {
    const kn_dtype dtype = kn_tensor_dtype(x), wide = kn_compute_dtype(dtype);
    return kn_cast(kn_add(kn_mul_scalar(kn_cast(x, wide), a), kn_mul_scalar(kn_cast(y, wide), b)),
                   dtype);
}

/* Newton-Schulz iterations take every singular value close to 1. They use the smaller of the two
 * Gram matrices. */
static kn_tensor orthogonalised(kn_tensor x, bool is_tall, const double *settings) {
    const kn_tensor norm = kn_clamp(kn_sqrt(kn_sum_all(kn_square(x))), settings[EPSILON], INFINITY);
    x = kn_cast(kn_div(x, norm), (kn_dtype)settings[DTYPE]);
    for (int i = 0; i < (int)settings[ITERATIONS]; i++) {
        const kn_tensor gram = kn_product(x, x, is_tall, !is_tall);
        const kn_tensor factor =
            blend(settings[CUBIC], gram, settings[QUINTIC], kn_product(gram, gram, false, false));
        x = blend(settings[LINEAR], x, 1,
                  kn_product(is_tall ? x : factor, is_tall ? factor : x, false, false));
    }
    return x;
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const double *settings = call->settings, momentum = settings[MOMENTUM];
    const kn_tensor g = kn_update_input(call, KN_UPDATE_GRADIENT);
    kn_tensor push = kn_update_mean(call, outputs, 0, g, momentum);
    if (settings[NESTEROV] != 0) push = blend(1 - momentum, g, momentum, push);

    const kn_shape shape = kn_tensor_shape(g);
    push = kn_flatten(push, 1, -1);
    const double rows = (double)shape.dims[0], columns = (double)kn_tensor_size(push, 1);
    const double size = settings[MATCH_ADAMW] != 0 ? ADAMW_UPDATE_SIZE * sqrt(fmax(rows, columns))
                                                   : sqrt(fmax(1, rows / fmax(columns, 1)));
    const kn_tensor direction = kn_reshape(
        kn_cast(orthogonalised(push, rows > columns, settings), kn_tensor_dtype(g)), shape);
    const kn_tensor rate = kn_mul_scalar(call->inputs[KN_UPDATE_RATE], size);
    outputs[0] =
        kn_sub(kn_decayed_parameter(call, settings[WEIGHT_DECAY]), kn_mul(direction, rate));
}

kn_optimizer *kn_muon_new(const kn_module *module, const kn_muon_options *options) {
    static const kn_composite composite = {.name = "Muon", .decompose = decompose};
    static const double usual[] = {3.4445, -4.775, 2.0315};
    const kn_muon_options chosen = options ? *options : (kn_muon_options){0};
    const double *given = chosen.coefficients;
    const double *terms = given[0] != 0 || given[1] != 0 || given[2] != 0 ? given : usual;
    const kn_dtype dtype = chosen.dtype ? chosen.dtype : KN_BF16;
    const kn_update_rule rule = {
        .composite = &composite,
        .setting_names = setting_names,
        .moment_names = {"momentum_buffer"},
        .moment_count = 1,
        .setting_count = SETTING_COUNT,
        .settings = {[MOMENTUM] = kn_value_or(chosen.momentum, 0.95),
                     [WEIGHT_DECAY] = kn_value_or(chosen.weight_decay, 0.1),
                     [NESTEROV] = !chosen.no_nesterov,
                     [MATCH_ADAMW] = chosen.match_adamw,
                     [ITERATIONS] = kn_nonzero_or(chosen.iterations, 5),
                     [EPSILON] = kn_value_or(chosen.epsilon, 1e-7),
                     [DTYPE] = dtype,
                     [LINEAR] = terms[0],
                     [CUBIC] = terms[1],
                     [QUINTIC] = terms[2]},
        .learning_rate = options ? options->learning_rate : 1e-3,
        .least_rank = 2};
    if (kn_module_status(module) != KN_OK ||
        !kn_check_option(__func__, "momentum", rule.settings[MOMENTUM], 1) ||
        !kn_check_option(__func__, "weight_decay", rule.settings[WEIGHT_DECAY], INFINITY) ||
        !kn_check_option(__func__, "iterations", chosen.iterations, MOST_ITERATIONS) ||
        !kn_check_option(__func__, "epsilon", rule.settings[EPSILON], INFINITY)) {
        return NULL;
    }
    if (!kn_dtype_is_valid(dtype) || !kn_dtype_is_float(dtype) ||
        !isfinite(terms[0] + terms[1] + terms[2])) {
        kn_fail(KN_ERROR_ARGUMENT, "%s: needs a floating-point dtype and finite coefficients",
                __func__);
        return NULL;
    }
    return kn_optimizer_new(__func__, module, &chosen.parameters, &rule);
}
