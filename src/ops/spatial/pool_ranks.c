/* The public pooling functions for one, two and three axes: thin wrappers of pool.c. */
#include "ops/spatial/pool.h"

kn_tensor kn_max_pool1d(kn_tensor x, kn_shape kernel, const kn_max_pool_options *options) {
    return kn_max_pool(__func__, x, kn_max_pool_windows(1, kernel, options), false).values;
}

kn_tensor kn_max_pool2d(kn_tensor x, kn_shape kernel, const kn_max_pool_options *options) {
    return kn_max_pool(__func__, x, kn_max_pool_windows(2, kernel, options), false).values;
}

kn_tensor kn_max_pool3d(kn_tensor x, kn_shape kernel, const kn_max_pool_options *options) {
    return kn_max_pool(__func__, x, kn_max_pool_windows(3, kernel, options), false).values;
}

kn_indexed kn_max_pool1d_with_indices(kn_tensor x, kn_shape kernel,
                                      const kn_max_pool_options *options) {
    return kn_max_pool(__func__, x, kn_max_pool_windows(1, kernel, options), true);
}

kn_indexed kn_max_pool2d_with_indices(kn_tensor x, kn_shape kernel,
                                      const kn_max_pool_options *options) {
    return kn_max_pool(__func__, x, kn_max_pool_windows(2, kernel, options), true);
}

kn_indexed kn_max_pool3d_with_indices(kn_tensor x, kn_shape kernel,
                                      const kn_max_pool_options *options) {
    return kn_max_pool(__func__, x, kn_max_pool_windows(3, kernel, options), true);
}

kn_tensor kn_avg_pool1d(kn_tensor x, kn_shape kernel, const kn_avg_pool_options *options) {
    return kn_avg_pool(__func__, 1, x, kernel, options);
}

kn_tensor kn_avg_pool2d(kn_tensor x, kn_shape kernel, const kn_avg_pool_options *options) {
    return kn_avg_pool(__func__, 2, x, kernel, options);
}

kn_tensor kn_avg_pool3d(kn_tensor x, kn_shape kernel, const kn_avg_pool_options *options) {
    return kn_avg_pool(__func__, 3, x, kernel, options);
}

kn_tensor kn_adaptive_avg_pool1d(kn_tensor x, int64_t length) {
    return kn_adaptive_avg_pool(__func__, x, KN_SHAPE(length));
}

kn_tensor kn_adaptive_avg_pool2d(kn_tensor x, int64_t height, int64_t width) {
    return kn_adaptive_avg_pool(__func__, x, KN_SHAPE(height, width));
}

kn_tensor kn_adaptive_avg_pool3d(kn_tensor x, int64_t depth, int64_t height, int64_t width) {
    return kn_adaptive_avg_pool(__func__, x, KN_SHAPE(depth, height, width));
}

kn_tensor kn_adaptive_max_pool1d(kn_tensor x, int64_t length) {
    return kn_adaptive_max_pool(__func__, x, KN_SHAPE(length), false).values;
}

kn_tensor kn_adaptive_max_pool2d(kn_tensor x, int64_t height, int64_t width) {
    return kn_adaptive_max_pool(__func__, x, KN_SHAPE(height, width), false).values;
}

kn_tensor kn_adaptive_max_pool3d(kn_tensor x, int64_t depth, int64_t height, int64_t width) {
    return kn_adaptive_max_pool(__func__, x, KN_SHAPE(depth, height, width), false).values;
}

kn_indexed kn_adaptive_max_pool1d_with_indices(kn_tensor x, int64_t length) {
    return kn_adaptive_max_pool(__func__, x, KN_SHAPE(length), true);
}

kn_indexed kn_adaptive_max_pool2d_with_indices(kn_tensor x, int64_t height, int64_t width) {
    return kn_adaptive_max_pool(__func__, x, KN_SHAPE(height, width), true);
}

kn_indexed kn_adaptive_max_pool3d_with_indices(kn_tensor x, int64_t depth, int64_t height,
                                               int64_t width) {
    return kn_adaptive_max_pool(__func__, x, KN_SHAPE(depth, height, width), true);
}
