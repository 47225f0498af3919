/* The inner op of resizing: weighted sums of a few elements along one axis, as a composite that a
 * back end may claim. The op and its transpose are each other's gradient. */
#include "ops/spatial/grid_sample.h"

enum { X, POSITIONS, WEIGHTS };

typedef struct resampling {
    int axis;
    bool is_transposed;
    int64_t length; /* of the result */
} resampling;

static resampling resampling_of(const kn_composite_call *call) {
    return (resampling){(int)call->settings[0], call->settings[1] != 0, (int64_t)call->settings[2]};
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const resampling r = resampling_of(call);
    const kn_tensor x = call->inputs[X];
    kn_shape shape = kn_tensor_shape(x), line = shape;
    const kn_shape table = kn_tensor_shape(call->inputs[POSITIONS]);
    const int64_t rows = table.dims[0], taps = table.dims[1];
    for (int axis = 0; axis < line.rank; axis++) line.dims[axis] = 1;
    const kn_tensor weights =
        kn_reshape(call->inputs[WEIGHTS], kn_split_axis(line, r.axis, rows, taps));
    line.dims[r.axis] = shape.dims[r.axis] = rows * taps;
    const kn_tensor index = kn_expand(kn_reshape(call->inputs[POSITIONS], line), shape);
    if (r.is_transposed) {
        const kn_tensor terms = kn_reshape(kn_mul(kn_unsqueeze(x, r.axis + 1), weights), shape);
        shape.dims[r.axis] = r.length;
        outputs[0] =
            kn_scatter_add_unchecked(kn_expand(kn_number_like(x, 0), shape), r.axis, index, terms);
    } else {
        const kn_tensor taken = kn_reshape(kn_gather_unchecked(x, r.axis, index),
                                           kn_split_axis(shape, r.axis, rows, taps));
        outputs[0] = kn_sum(kn_mul(taken, weights), KN_AXES(r.axis + 1), NULL);
    }
}

static kn_tensor record(kn_tensor x, const kn_tensor *inputs, resampling r);

static void backward(const kn_composite_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)outputs;
    const resampling r = resampling_of(call);
    input_gradients[X] =
        record(output_gradients[0], call->inputs,
               (resampling){r.axis, !r.is_transposed, kn_tensor_size(call->inputs[X], r.axis)});
}

/* Takes the positions and the weights from `inputs`. */
static kn_tensor record(kn_tensor x, const kn_tensor *inputs, resampling r) {
    static const kn_composite definition = {.name = "resample",
                                            .decompose = decompose,
                                            .backward = backward,
                                            .claim = KN_CLAIM_RESAMPLE,
                                            .order_like = {1}};
    kn_shape shape = kn_tensor_shape(x);
    shape.dims[r.axis] = r.length;
    return kn_composite_result(
        (kn_composite_use){.definition = &definition,
                           .inputs = (kn_tensor[]){x, inputs[POSITIONS], inputs[WEIGHTS]},
                           .input_count = 3,
                           .settings = (double[]){r.axis, r.is_transposed, (double)r.length},
                           .setting_count = 3,
                           .shape = &shape});
}

kn_tensor kn_resample_axis(kn_tensor x, int axis, kn_tensor positions, kn_tensor weights) {
    if (kn_tensor_status(positions) != KN_OK) return positions;
    return record(x, (kn_tensor[]){x, positions, weights},
                  (resampling){axis, false, kn_tensor_size(positions, 0)});
}
