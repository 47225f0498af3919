/* Pooling, as functions and as layers.
 *
 * An input is [batch, channels, spatial axes...] or the same without the batch. It is
 * floating-point, or for a max pool that is not adaptive also u8 or i8. Spatial sizes are from 1 to
 * 2^29. `kernel` has a size for each spatial axis, or one for all: KN_SHAPE(3). Each array in the
 * options has one entry for each spatial axis, outermost first; see KN_NO_PADDING. An axis gives
 * (size + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1 windows; none is KN_ERROR_SHAPE.
 */
#ifndef KILN_POOL_H
#define KILN_POOL_H

#include <kiln/module.h>
#include <kiln/shape.h>
#include <kiln/sort.h>

KN_BEGIN_DECLS

/** Options of the max pools. */
typedef struct kn_max_pool_options {
    int64_t stride[3];   /**< Default: the kernel's size. */
    int64_t padding[3];  /**< On both sides, at most half of the kernel. Default 0. */
    int64_t dilation[3]; /**< Default 1. */
    bool ceil_mode;      /**< Also keep a last window that overhangs, if it starts in the input. */
} kn_max_pool_options;

/** Options of the average pools. */
typedef struct kn_avg_pool_options {
    int64_t stride[3];    /**< Default: the kernel's size. */
    int64_t padding[3];   /**< Zeros on both sides, at most half of the kernel. Default 0. */
    bool ceil_mode;       /**< As in kn_max_pool_options. */
    bool exclude_padding; /**< Do not count the zeros: PyTorch's count_include_pad=False. */
    int64_t divisor;      /**< Divide each sum by this instead of by the window's size. */
} kn_avg_pool_options;

/** The largest element of each window along the last axis; NaN if any is. The first of equal
 *  ones gets the whole gradient. */
KN_API kn_tensor kn_max_pool1d(kn_tensor x, kn_shape kernel, const kn_max_pool_options *options);

/** kn_max_pool1d over the last two axes. */
KN_API kn_tensor kn_max_pool2d(kn_tensor x, kn_shape kernel, const kn_max_pool_options *options);

/** kn_max_pool1d over the last three axes. */
KN_API kn_tensor kn_max_pool3d(kn_tensor x, kn_shape kernel, const kn_max_pool_options *options);

/** kn_max_pool1d, and where each result came from: its row-major position within the spatial
 *  axes. */
KN_API kn_indexed kn_max_pool1d_with_indices(kn_tensor x, kn_shape kernel,
                                             const kn_max_pool_options *options);

/** kn_max_pool1d_with_indices over the last two axes. */
KN_API kn_indexed kn_max_pool2d_with_indices(kn_tensor x, kn_shape kernel,
                                             const kn_max_pool_options *options);

/** kn_max_pool1d_with_indices over the last three axes. */
KN_API kn_indexed kn_max_pool3d_with_indices(kn_tensor x, kn_shape kernel,
                                             const kn_max_pool_options *options);

/** The mean of each window along the last axis. */
KN_API kn_tensor kn_avg_pool1d(kn_tensor x, kn_shape kernel, const kn_avg_pool_options *options);

/** kn_avg_pool1d over the last two axes. */
KN_API kn_tensor kn_avg_pool2d(kn_tensor x, kn_shape kernel, const kn_avg_pool_options *options);

/** kn_avg_pool1d over the last three axes. */
KN_API kn_tensor kn_avg_pool3d(kn_tensor x, kn_shape kernel, const kn_avg_pool_options *options);

/** Averages the last axis down, or up, to `length`, which is from 1 to 2^29. Window i goes from
 *  floor(i * size / length) to ceil((i + 1) * size / length). */
KN_API kn_tensor kn_adaptive_avg_pool1d(kn_tensor x, int64_t length);

/** kn_adaptive_avg_pool1d over the last two axes. */
KN_API kn_tensor kn_adaptive_avg_pool2d(kn_tensor x, int64_t height, int64_t width);

/** kn_adaptive_avg_pool1d over the last three axes. */
KN_API kn_tensor kn_adaptive_avg_pool3d(kn_tensor x, int64_t depth, int64_t height, int64_t width);

/** kn_max_pool1d with the windows of kn_adaptive_avg_pool1d. */
KN_API kn_tensor kn_adaptive_max_pool1d(kn_tensor x, int64_t length);

/** kn_adaptive_max_pool1d over the last two axes. */
KN_API kn_tensor kn_adaptive_max_pool2d(kn_tensor x, int64_t height, int64_t width);

/** kn_adaptive_max_pool1d over the last three axes. */
KN_API kn_tensor kn_adaptive_max_pool3d(kn_tensor x, int64_t depth, int64_t height, int64_t width);

/** kn_adaptive_max_pool1d, with indices as in kn_max_pool1d_with_indices. */
KN_API kn_indexed kn_adaptive_max_pool1d_with_indices(kn_tensor x, int64_t length);

/** kn_adaptive_max_pool1d_with_indices over the last two axes. */
KN_API kn_indexed kn_adaptive_max_pool2d_with_indices(kn_tensor x, int64_t height, int64_t width);

/** kn_adaptive_max_pool1d_with_indices over the last three axes. */
KN_API kn_indexed kn_adaptive_max_pool3d_with_indices(kn_tensor x, int64_t depth, int64_t height,
                                                      int64_t width);

/** Calls kn_max_pool1d. */
KN_API kn_module *kn_max_pool1d_new(kn_module *parent, const char *name, kn_shape kernel,
                                    const kn_max_pool_options *options);

/** Calls kn_max_pool2d. */
KN_API kn_module *kn_max_pool2d_new(kn_module *parent, const char *name, kn_shape kernel,
                                    const kn_max_pool_options *options);

/** Calls kn_max_pool3d. */
KN_API kn_module *kn_max_pool3d_new(kn_module *parent, const char *name, kn_shape kernel,
                                    const kn_max_pool_options *options);

/** Calls kn_avg_pool1d. */
KN_API kn_module *kn_avg_pool1d_new(kn_module *parent, const char *name, kn_shape kernel,
                                    const kn_avg_pool_options *options);

/** Calls kn_avg_pool2d. */
KN_API kn_module *kn_avg_pool2d_new(kn_module *parent, const char *name, kn_shape kernel,
                                    const kn_avg_pool_options *options);

/** Calls kn_avg_pool3d. */
KN_API kn_module *kn_avg_pool3d_new(kn_module *parent, const char *name, kn_shape kernel,
                                    const kn_avg_pool_options *options);

/** Calls kn_adaptive_avg_pool1d. */
KN_API kn_module *kn_adaptive_avg_pool1d_new(kn_module *parent, const char *name, int64_t length);

/** Calls kn_adaptive_avg_pool2d. */
KN_API kn_module *kn_adaptive_avg_pool2d_new(kn_module *parent, const char *name, int64_t height,
                                             int64_t width);

/** Calls kn_adaptive_avg_pool3d. */
KN_API kn_module *kn_adaptive_avg_pool3d_new(kn_module *parent, const char *name, int64_t depth,
                                             int64_t height, int64_t width);

/** Calls kn_adaptive_max_pool1d. */
KN_API kn_module *kn_adaptive_max_pool1d_new(kn_module *parent, const char *name, int64_t length);

/** Calls kn_adaptive_max_pool2d. */
KN_API kn_module *kn_adaptive_max_pool2d_new(kn_module *parent, const char *name, int64_t height,
                                             int64_t width);

/** Calls kn_adaptive_max_pool3d. */
KN_API kn_module *kn_adaptive_max_pool3d_new(kn_module *parent, const char *name, int64_t depth,
                                             int64_t height, int64_t width);

KN_END_DECLS

#endif
