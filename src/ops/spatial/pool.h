/* The pools over any number of axes, for their public forms and layers. */
#ifndef KILN_OPS_SPATIAL_POOL_H
#define KILN_OPS_SPATIAL_POOL_H

#include "ops/spatial/sliding_window.h"

/* The result points into `options`, which may be NULL. */
kn_window_options kn_max_pool_windows(int axes, kn_shape kernel,
                                      const kn_max_pool_options *options);
kn_window_options kn_avg_pool_windows(int axes, kn_shape kernel,
                                      const kn_avg_pool_options *options);
bool kn_check_pooled_size(const char *op, const kn_shape *size);

/* For windows that are known to fit a floating-point image, placed as by kn_place_windows. The
 * maximum also takes u8 and i8. The sum takes one axis of an image whose channels are last already,
 * and gives the compute type. */
kn_indexed kn_max_over_windows(const char *op, kn_tensor x, const kn_windows *windows, int axes,
                               bool wants_indices);
kn_tensor kn_sum_windows(kn_tensor x, const kn_windows *windows);

kn_indexed kn_max_pool(const char *op, kn_tensor x, kn_window_options options, bool wants_indices);
kn_tensor kn_avg_pool(const char *op, int axes, kn_tensor x, kn_shape kernel,
                      const kn_avg_pool_options *options);
kn_indexed kn_adaptive_max_pool(const char *op, kn_tensor x, kn_shape size, bool wants_indices);
kn_tensor kn_adaptive_avg_pool(const char *op, kn_tensor x, kn_shape size);

#endif
