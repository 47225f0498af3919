/* Interpolation between an image's pixels, shared by resizing, grid_sample and deformable
 * convolution. */
#ifndef KILN_OPS_SPATIAL_GRID_SAMPLE_H
#define KILN_OPS_SPATIAL_GRID_SAMPLE_H

#include "ops/spatial/sliding_window.h"

/* The elements around a coordinate on one axis, and how much each counts. */
typedef struct kn_neighbours {
    kn_tensor positions; /* whole numbers in floating point, perhaps outside the axis */
    kn_tensor weights;
} kn_neighbours;

/* Keys' cubic at distances from 0 to 2. `is_near` picks its piece for those up to 1. */
kn_tensor kn_cubic_weights(kn_tensor distances, kn_tensor is_near, double a);

/* The 2 linear or 4 cubic neighbours, listed along `axis`, where `coordinates` has size 1. */
kn_neighbours kn_neighbours_of(kn_tensor coordinates, int axis, int64_t count);

/* Samples `image` [n, sizes..., channels], which gives [n, points, channels] in the type of the
 * coordinates. These are [n, points] for each axis, outermost first, and count elements. */
kn_tensor kn_sample_points(kn_tensor image, const kn_tensor *coordinates, int axes,
                           const kn_grid_sample_options *options);

/* Element n of the result along `axis` sums weights[n, t] * x[positions[n, t]]. The positions are
 * valid i32. The weights have the type of `x`, and get no gradient. */
kn_tensor kn_resample_axis(kn_tensor x, int axis, kn_tensor positions, kn_tensor weights);

/* Checks what does not depend on the input. */
bool kn_check_interpolation(const char *op, const kn_interpolate_options *options);

#endif
