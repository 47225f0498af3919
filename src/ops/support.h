/* What all ops are written with: argument checks, unchecked forms of the primitives, and a way to
 * record a composite. Functions that can refuse set the error and return false. */
#ifndef KILN_OPS_SUPPORT_H
#define KILN_OPS_SUPPORT_H

#include "base/optional.h"
#include "base/shape.h"
#include "ops/autocast.h"
#include "tensor/call.h"
#include <kiln/core.h>

#define KN_NODE_SHAPE_TEXT(node) (kn_describe_dims((node)->shape->items, (node)->shape->count).text)

static inline kn_tensor_options kn_options_like(const kn_node *node, kn_dtype dtype) {
    return (kn_tensor_options){dtype, {node->device}};
}

/* The type of a result "in floating point". */
static inline kn_dtype kn_floating_dtype(kn_dtype dtype) {
    return kn_dtype_is_float(dtype) ? dtype : KN_F32;
}

/* Counts a negative axis from the end. As in PyTorch, a rank-0 tensor takes axis 0 and -1. */
bool kn_check_axis(const char *op, int rank, int64_t axis, int *result);

/* The axes as a bit set. */
bool kn_check_axes(const char *op, int rank, const kn_axes *axes, unsigned *result);
bool kn_check_shape(const char *op, const kn_shape *shape);
bool kn_check_floating(const char *op, const kn_node *node);
bool kn_check_dtype(const char *op, int device, kn_dtype dtype);

/* Checks a new tensor's shape and options, and fills in the defaults. */
bool kn_resolve_options(const char *op, const kn_shape *shape, const kn_tensor_options *options,
                        kn_dtype fallback, kn_tensor_options *result);

/* The same for a floating-point type, f32 by default. */
bool kn_resolve_floating_options(const char *op, const kn_shape *shape,
                                 const kn_tensor_options *options, kn_tensor_options *result);

/* A rank-0 constant with the type and device of `like`. */
kn_tensor kn_number_like(kn_tensor like, double value);

/* An iota: 0, 1, 2 ... along `axis` of a shape of this rank whose other sizes are 1. */
kn_tensor kn_positions(int device, int rank, int axis, int64_t size);

/* The same along a valid axis of `x`, which is not negative. */
kn_tensor kn_positions_along(kn_tensor x, int axis);

/* Sums the axes along which a tensor of `shape` was broadcast to `x`. */
kn_tensor kn_sum_to_shape(kn_tensor x, const kn_shape *shape);

/* Random u32 words: the next draw of the context's stream. */
kn_tensor kn_random_words(int device, const kn_shape *shape);

/* The indices as i32 or i64, under a deferred check: the submission fails unless they are in
 * [0, limit) or equal `ignored`. */
kn_tensor kn_checked_indices(const char *op, kn_tensor index, int64_t limit, kn_optional ignored);

/* The same for an op with several such arguments, or for ones that are no indices: the error has
 * this name. */
kn_tensor kn_checked_argument(const char *op, const char *name, kn_tensor integers, int64_t limit);

/* `x` as a KN_CHECKED node, whose attributes are the KN_CHECK_WORDS of `message`. */
kn_tensor kn_under_check(kn_tensor x, const int64_t *message, kn_tensor flag);

/* Whether the host already knows that these integers are all in [0, limit). */
bool kn_is_known_in_range(const kn_node *index, int64_t limit);

/* kn_gather for an index that is known to be valid and has the other sizes of `x`. */
kn_tensor kn_gather_unchecked(kn_tensor x, int axis, kn_tensor index);

/* The scatters for an index that is known to be valid. All three have the same other sizes. */
kn_tensor kn_scatter_unchecked(kn_tensor x, int axis, kn_tensor index, kn_tensor source);
kn_tensor kn_scatter_add_unchecked(kn_tensor x, int axis, kn_tensor index, kn_tensor source);

/* The same gather and assignment where no lane repeats an index, so nothing need be combined. */
kn_tensor kn_gather_distinct(kn_tensor x, int axis, kn_tensor index);
kn_tensor kn_scatter_distinct(kn_tensor x, int axis, kn_tensor index, kn_tensor source);

/* A KN_MATMUL of matrices, or batches of them, that are known to fit. */
kn_tensor kn_product(kn_tensor a, kn_tensor b, bool transposes_a, bool transposes_b);

/* The same, but neither it nor its gradient is ever rounded to TF32. */
kn_tensor kn_exact_product(kn_tensor a, kn_tensor b, bool transposes_a, bool transposes_b);

/* One call of a composite, for kn_apply_composite, or for kn_composite_result if it has one output.
 * The outputs have the device of the inputs, none of which may be absent. */
typedef struct kn_composite_use {
    const kn_composite *definition;
    const kn_tensor *inputs;
    int input_count;
    const double *settings;
    int setting_count, output_count;
    const kn_shape *shape;       /* NULL: that of the first input */
    kn_dtype dtype;              /* 0: that of the first input */
    const kn_output_type *types; /* of each output, if they differ; then without the two above */
} kn_composite_use;

/* A handle to output `index` of a composite that has several. */
kn_tensor kn_output_of(kn_node *composite, int index);

void kn_apply_composite(const kn_composite_use *use, kn_tensor *outputs);
kn_tensor kn_composite_result(kn_composite_use use);

#endif
