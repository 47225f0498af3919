/* Weight initialisers, as in torch.nn.init. Each draws with ordinary ops and assigns the result. */
#include "ops/support.h"

#include "tensor/initial_value.h"

#include <math.h>

#define LEAST_MASS 1e-25

/* An f32 uniform draw is a multiple of twice this. */
#define HALF_STEP 0x1p-25

/* A variable that is being initialised, in a scope of its own. */
typedef struct init_target {
    const char *op;
    kn_tensor variable;
    kn_scope scope;
    kn_shape shape;
    kn_tensor_options place;
    double fan_in, fan_out;
} init_target;

static kn_status begin(init_target *draw, const char *op, kn_tensor variable) {
    KN_TRY(kn_tensor_status(variable));
    if (!kn_is_variable(variable))
        return kn_report(op, KN_ERROR_ARGUMENT, "the tensor is not a variable");
    *draw = (init_target){.op = op,
                          .variable = variable,
                          .shape = kn_tensor_shape(variable),
                          .place = {kn_tensor_dtype(variable), kn_tensor_device(variable)},
                          .scope = kn_enter_op(op)};
    return draw->scope.depth ? KN_OK : KN_ERROR_MEMORY;
}

static kn_status finish(const init_target *draw, kn_tensor values) {
    const kn_status status =
        kn_assign_lazily(draw->variable, values) ? KN_OK : kn_assign(draw->variable, values);
    kn_scope_close(draw->scope);
    return status;
}

kn_status kn_init_constant(kn_tensor variable, double value) {
    init_target draw = {0};
    KN_TRY(begin(&draw, __func__, variable));
    return finish(&draw, kn_full(draw.shape, value, &draw.place));
}

kn_status kn_init_uniform(kn_tensor variable, double low, double high) {
    init_target draw = {0};
    KN_TRY(begin(&draw, __func__, variable));
    return finish(&draw, kn_random_uniform(draw.shape, low, high, &draw.place));
}

kn_status kn_init_normal(kn_tensor variable, double mean, double deviation) {
    init_target draw = {0};
    KN_TRY(begin(&draw, __func__, variable));
    return finish(&draw, kn_random_normal(draw.shape, mean, deviation, &draw.place));
}

static kn_tensor cubic(kn_tensor x, const double *factors) {
    kn_tensor y = kn_number_like(x, factors[3]);
    for (int i = 2; i >= 0; i--) y = kn_add_scalar(kn_mul(y, x), factors[i]);
    return y;
}

/* The z >= 0 with this upper-tail probability under the standard normal distribution, to seven
 * digits (Wichura, 1988). */
static kn_tensor upper_quantile(kn_tensor share) {
    static const double ratios[3][2][4] = {
        {{3.3871327179, 50.434271938, 159.29113202, 59.109374720},
         {1, 17.895169469, 78.757757664, 67.187563600}},
        {{1.4234372777, 2.7568153900, 1.3067284816, 0.17023821103},
         {1, 0.73700164250, 0.12021132975, 0}},
        {{6.6579051150, 3.0812263860, 0.42868294337, 0.017337203997},
         {1, 0.24197894225, 0.012258202635, 0}}};
    const kn_tensor inner = kn_sub(kn_number_like(share, 0.5), share);
    const kn_tensor depth = kn_sqrt(kn_neg(kn_log(share)));
    const kn_tensor arguments[] = {kn_sub(kn_number_like(share, 0.180625), kn_square(inner)),
                                   kn_sub_scalar(depth, 1.6), kn_sub_scalar(depth, 5)};
    kn_tensor z[3];
    for (int i = 0; i < 3; i++)
        z[i] = kn_div(cubic(arguments[i], ratios[i][0]), cubic(arguments[i], ratios[i][1]));
    return kn_where(kn_less_equal_scalar(inner, 0.425), kn_mul(inner, z[0]),
                    kn_where(kn_less_equal_scalar(depth, 5), z[1], z[2]));
}

static double share_above(double z) {
    return erfc(z * M_SQRT1_2) / 2;
}

static kn_tensor truncated_normal(const init_target *draw, double mean, double deviation,
                                  double low, double high) {
    if (!kn_check_floating(draw->op, &(kn_node){.dtype = (uint8_t)draw->place.dtype}))
        return kn_failed();
    const double a = (low - mean) / deviation, b = (high - mean) / deviation;
    const double mass = a > 0 ? share_above(a) - share_above(b) : share_above(-b) - share_above(-a);
    if (!(deviation > 0 && mass >= LEAST_MASS)) {
        return KN_REFUSE(draw->op, KN_ERROR_ARGUMENT,
                         "[%g, %g] holds next to nothing of a normal distribution with the mean %g "
                         "and the deviation %g",
                         low, high, mean, deviation);
    }
    /* Inverse-CDF sampling. Each tail is measured from its own end, where f32 is fine enough. No
     * draw lies on an end, which may be many deviations away. */
    const kn_tensor u =
        kn_random_uniform(draw->shape, 0, 1, &(kn_tensor_options){KN_F32, draw->place.device});
    const kn_tensor below =
        kn_add_scalar(kn_mul_scalar(kn_add_scalar(u, HALF_STEP), mass), share_above(-a));
    const kn_tensor rest = kn_sub_scalar(kn_sub(kn_number_like(u, 1), u), HALF_STEP);
    const kn_tensor above = kn_add_scalar(kn_mul_scalar(rest, mass), share_above(b));
    const kn_tensor distance = upper_quantile(kn_minimum(below, above));
    const kn_tensor z = kn_cast(kn_where(kn_less(below, above), kn_neg(distance), distance),
                                kn_compute_dtype(draw->place.dtype));
    return kn_clamp(kn_add_scalar(kn_mul_scalar(z, deviation), mean), low, high);
}

kn_status kn_init_truncated_normal(kn_tensor variable, double mean, double deviation, double low,
                                   double high) {
    init_target draw = {0};
    KN_TRY(begin(&draw, __func__, variable));
    return finish(&draw, truncated_normal(&draw, mean, deviation, low, high));
}

static kn_status begin_weight(init_target *draw, const char *op, kn_tensor variable, double gain) {
    KN_TRY(begin(draw, op, variable));
    if (draw->shape.rank < 2) {
        return finish(draw, KN_REFUSE(op, KN_ERROR_SHAPE,
                                      "the variable has shape %s, but needs [outputs, inputs, ...]",
                                      KN_SHAPE_TEXT(draw->shape)));
    }
    if (!(gain >= 0) || isinf(gain)) {
        return finish(draw, KN_REFUSE(op, KN_ERROR_ARGUMENT,
                                      "the gain is %g, but must be finite and not negative", gain));
    }
    double kernel = 1;
    for (int i = 2; i < draw->shape.rank; i++) kernel *= (double)draw->shape.dims[i];
    draw->fan_in = fmax((double)draw->shape.dims[1] * kernel, 1);
    draw->fan_out = fmax((double)draw->shape.dims[0] * kernel, 1);
    return KN_OK;
}

static kn_status finish_with_deviation(const init_target *draw, double deviation, bool is_uniform) {
    const double bound = sqrt(3) * deviation;
    return finish(draw, is_uniform ? kn_random_uniform(draw->shape, -bound, bound, &draw->place)
                                   : kn_random_normal(draw->shape, 0, deviation, &draw->place));
}

static kn_status kaiming(const char *op, kn_tensor variable, const kn_kaiming_options *options,
                         bool is_uniform) {
    const double gain = options ? kn_value_or(options->gain, M_SQRT2) : M_SQRT2;
    init_target draw = {0};
    KN_TRY(begin_weight(&draw, op, variable, gain));
    const double fan = options && options->fan_out ? draw.fan_out : draw.fan_in;
    return finish_with_deviation(&draw, gain / sqrt(fan), is_uniform);
}

kn_status kn_init_kaiming_uniform(kn_tensor variable, const kn_kaiming_options *options) {
    return kaiming(__func__, variable, options, true);
}

kn_status kn_init_kaiming_normal(kn_tensor variable, const kn_kaiming_options *options) {
    return kaiming(__func__, variable, options, false);
}

static double gain_of(const kn_init_options *options) {
    return options ? kn_value_or(options->gain, 1) : 1;
}

static kn_status xavier(const char *op, kn_tensor variable, double gain, bool is_uniform) {
    init_target draw = {0};
    KN_TRY(begin_weight(&draw, op, variable, gain));
    return finish_with_deviation(&draw, gain * sqrt(2 / (draw.fan_in + draw.fan_out)), is_uniform);
}

kn_status kn_init_xavier_uniform(kn_tensor variable, const kn_init_options *options) {
    return xavier(__func__, variable, gain_of(options), true);
}

kn_status kn_init_xavier_normal(kn_tensor variable, const kn_init_options *options) {
    return xavier(__func__, variable, gain_of(options), false);
}

kn_status kn_init_orthogonal(kn_tensor variable, const kn_init_options *options) {
    init_target draw = {0};
    KN_TRY(begin_weight(&draw, __func__, variable, gain_of(options)));
    if (kn_shape_count(draw.shape) == 0) return finish(&draw, variable);
    const int64_t rows = draw.shape.dims[0], columns = (int64_t)draw.fan_in;
    const kn_tensor_options wide = {kn_compute_dtype(draw.place.dtype), draw.place.device};
    const kn_shape tall = KN_SHAPE(KN_MAX(rows, columns), KN_MIN(rows, columns));
    const kn_qr_factors factors = kn_qr(kn_random_normal(tall, 0, 1, &wide), NULL);
    /* The factorisation's own choice of signs would favour some matrices. */
    const kn_tensor scaled = kn_mul_scalar(factors.q, gain_of(options));
    const kn_tensor q =
        kn_where(kn_less_scalar(kn_diagonal(factors.r, 0, 1, 0), 0), kn_neg(scaled), scaled);
    return finish(&draw, kn_reshape(rows < columns ? kn_transpose(q, 0, 1) : q, draw.shape));
}
