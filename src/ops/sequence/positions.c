/* Sinusoidal position embeddings and rotary ones (RoPE). */
#include "ops/sequence/attention.h"

#include <math.h>

#define DEFAULT_BASE 10000

static bool resolve_base(const char *op, double *base) {
    if (*base == 0) *base = DEFAULT_BASE;
    if (*base >= 1 && isfinite(*base)) return true;
    kn_report(op, KN_ERROR_ARGUMENT, "the base is %g, but must be finite and at least 1", *base);
    return false;
}

/* The settings are the width and the base. */
static void decompose_angles(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor positions = call->inputs[0];
    const double width = call->settings[0], base = call->settings[1];
    const kn_tensor_options like = {kn_tensor_dtype(positions), kn_tensor_device(positions)};
    const kn_tensor exponents =
        kn_mul_scalar(kn_arange(0, (int64_t)width, 2, &like), -log(base) / fmax(width, 1));
    outputs[0] = kn_mul(positions, kn_exp(exponents));
}

/* Positions [...] to angles [..., pairs], in the compute type of `dtype`. As a composite it has no
 * run-time scalars, so the calls of all layers merge as one common subexpression. */
static kn_tensor angles_of(kn_tensor positions, int64_t width, double base, kn_dtype dtype) {
    static const kn_composite definition = {.name = "angles", .decompose = decompose_angles};
    positions = kn_unsqueeze(kn_cast(positions, kn_compute_dtype(dtype)), -1);
    if (kn_tensor_status(positions) != KN_OK) return positions;
    kn_shape shape = kn_tensor_shape(positions);
    shape.dims[shape.rank - 1] = kn_ceil_div(width, 2);
    if (!kn_check_shape(definition.name, &shape)) return kn_failed();
    return kn_composite_result((kn_composite_use){.definition = &definition,
                                                  .inputs = &positions,
                                                  .input_count = 1,
                                                  .settings = (double[]){(double)width, base},
                                                  .setting_count = 2,
                                                  .shape = &shape});
}

static kn_tensor interleave(kn_tensor even, kn_tensor odd) {
    return kn_flatten(kn_stack((kn_tensor[]){even, odd}, 2, -1), -2, -1);
}

kn_tensor kn_sinusoidal_embedding(kn_tensor positions, int64_t width,
                                  const kn_sinusoidal_options *options) {
    kn_sinusoidal_options chosen = options ? *options : (kn_sinusoidal_options){0};
    if (!chosen.dtype) chosen.dtype = KN_F32;
    const kn_node *node = kn_input(__func__, positions);
    if (!node || !resolve_base(__func__, &chosen.base) ||
        !kn_check_dtype(__func__, node->device, chosen.dtype))
        return kn_failed();
    if (width < 0 || width > INT32_MAX) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT,
                         "the width is %lld, but must be 0 to 2^31 - 1", (long long)width);
    }
    if (!kn_dtype_is_float(chosen.dtype)) {
        return KN_REFUSE(__func__, KN_ERROR_TYPE, "the type is %s, but must be floating-point",
                         kn_dtype_name(chosen.dtype));
    }
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor angles = angles_of(positions, width, chosen.base, chosen.dtype);
    const kn_tensor waves = kn_narrow(interleave(kn_sin(angles), kn_cos(angles)), -1, 0, width);
    return kn_scope_return(scope, kn_cast(waves, chosen.dtype));
}

bool kn_resolve_rotary(const char *op, const kn_rotary_options *options, int64_t width,
                       kn_rotary_options *result) {
    *result = options ? *options : (kn_rotary_options){0};
    if (!result->width) result->width = width;
    if (result->width >= 0 && result->width <= width && result->width % 2 == 0)
        return resolve_base(op, &result->base);
    kn_report(op, KN_ERROR_ARGUMENT,
              "%lld of %lld elements cannot turn: the rotary width must be even and fit in a row",
              (long long)result->width, (long long)width);
    return false;
}

static bool check_positions(const char *op, kn_tensor positions, const kn_node *x) {
    const kn_node *node = kn_input(op, positions);
    if (!node || !kn_same_device(op, x, node)) return false;
    kn_shape rows = kn_ints_shape(x->shape), joined = kn_ints_shape(node->shape);
    rows.rank--;
    if (kn_broadcast_shapes(&joined, &rows, &joined) && kn_shape_equal(joined, rows)) return true;
    kn_report(op, KN_ERROR_SHAPE, "positions of shape %s do not broadcast to the rows of %s",
              KN_NODE_SHAPE_TEXT(node), KN_NODE_SHAPE_TEXT(x));
    return false;
}

static kn_tensor turned(kn_tensor x, kn_tensor positions, const kn_rotary_options *options) {
    const kn_dtype dtype = kn_tensor_dtype(x);
    const int64_t width = options->width, step = options->interleaved ? 2 : 1;
    const int64_t second_start = options->interleaved ? 1 : width / 2;
    const kn_tensor angles = angles_of(positions, width, options->base, dtype);
    const kn_tensor cosine = kn_cos(angles), sine = kn_sin(angles);
    const kn_tensor wide = kn_cast(x, kn_compute_dtype(dtype));
    const kn_tensor a = kn_slice(wide, -1, 0, width - second_start, step),
                    b = kn_slice(wide, -1, second_start, width, step);
    const kn_tensor pair[] = {kn_cast(kn_sub(kn_mul(a, cosine), kn_mul(b, sine)), dtype),
                              kn_cast(kn_add(kn_mul(b, cosine), kn_mul(a, sine)), dtype)};
    return options->interleaved ? interleave(pair[0], pair[1]) : kn_cat(pair, 2, -1);
}

kn_tensor kn_rotary_embedding(kn_tensor x, kn_tensor positions, const kn_rotary_options *options) {
    const kn_node *node = kn_input(__func__, x);
    if (!node || !kn_check_floating(__func__, node)) return kn_failed();
    const kn_shape shape = kn_ints_shape(node->shape);
    if (shape.rank < 2) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE, "the shape is %s, but must be [..., L, D]",
                         KN_SHAPE_TEXT(shape));
    }
    const int64_t width = shape.dims[shape.rank - 1];
    kn_rotary_options chosen;
    if (!kn_resolve_rotary(__func__, options, width, &chosen) ||
        (!kn_is_absent(positions) && !check_positions(__func__, positions, node)))
        return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    if (kn_is_absent(positions))
        positions = kn_positions(node->device, 1, 0, shape.dims[shape.rank - 2]);
    kn_tensor y = turned(x, positions, &chosen);
    if (chosen.width < width)
        y = kn_cat((kn_tensor[]){y, kn_slice(x, -1, chosen.width, width, 1)}, 2, -1);
    return kn_scope_return(scope, y);
}
