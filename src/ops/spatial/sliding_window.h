/* Windows that slide along one axis; a tap is one element of a window. Pools, kn_unfold2d and
 * kn_fold2d work axis by axis. */
#ifndef KILN_OPS_SPATIAL_SLIDING_WINDOW_H
#define KILN_OPS_SPATIAL_SLIDING_WINDOW_H

#include "ops/shape/slicing.h"

/* Bounds sizes and settings, so that every position fits an i32. */
#define KN_MAX_WINDOW_SETTING ((int64_t)1 << 29)

/* Tap t of window i is at i * stride - padding + t * dilation, which may be outside the axis.
 * Adaptive windows have stride 0: window i covers the i-th part of the axis, rounded outward, and
 * `kernel` is the length of the longest. */
typedef struct kn_windows {
    int axis;
    int64_t size, count, kernel, stride, padding, dilation;
} kn_windows;

/* What a caller says about the windows on each of the last `axes` axes. */
typedef struct kn_window_options {
    int axes;
    kn_shape kernel;                            /* a size for each axis, or one for all */
    const int64_t *stride, *padding, *dilation; /* the last may be NULL */
    bool is_pool; /* the stride defaults to the kernel, and the padding is at most half of it */
    bool ceil_mode;
} kn_window_options;

/* Refuses `.stride = {2}` for several axes, which reads as if it held for all. NULL passes. */
bool kn_check_each_axis(const char *op, const char *name, const int64_t *values, int axes);

/* The same for a padding. It passes if the first axis alone has a `reach`, such as its kernel's
 * size, above 1: nobody would pad the others. */
bool kn_check_padding(const char *op, const char *name, const int64_t *padding,
                      const int64_t *reach, int axes);

static inline int64_t kn_padding_amount(int64_t given) {
    return given == KN_NO_PADDING ? 0 : given;
}

/* Its inverse, for paddings that no user wrote. */
static inline int64_t kn_explicit_padding(int64_t amount) {
    return amount ? amount : KN_NO_PADDING;
}

/* Checks the options, and sets all but `axis`, `size` and `count`. */
bool kn_resolve_windows(const char *op, const kn_window_options *options, kn_windows *windows);

/* Checks for [channels, ...] or [batch, channels, ...] with so many spatial axes, none empty. */
bool kn_check_image(const char *op, const kn_shape *shape, int axes);

/* Makes both checks, and sets every field of the windows, for an image of this shape once its
 * channels are last. */
bool kn_place_windows(const char *op, const kn_window_options *options, const kn_shape *shape,
                      kn_windows *windows);

/* Moves the channels behind the spatial axes, and back. Convolutions store them there, and so the
 * broadcasts, gathers and scatters in between, which are row-major, run along memory. */
kn_tensor kn_channels_to_back(kn_tensor x, int axes);
kn_tensor kn_channels_to_front(kn_tensor x, int axes);

/* The position of each window's first tap, as i32 along `axis` of a shape of this rank. */
kn_tensor kn_window_starts(const kn_windows *windows, int device, int rank);

/* How many taps of each undilated window lie in [-margin, size + margin); shaped likewise. */
kn_tensor kn_window_lengths(const kn_windows *windows, int device, int rank, int64_t margin);

/* One tap of every window, or `fill` outside. Copies nothing. Not for adaptive windows. */
kn_tensor kn_window_tap(kn_tensor x, const kn_windows *windows, int64_t tap, double fill);

/* The element at an offset, which lies inside it, of each adaptive window. */
kn_tensor kn_adaptive_tap(kn_tensor x, const kn_windows *w, kn_tensor offsets);

/* Whether each tap is inside, as [count, kernel] from `axis` on, in a shape of this rank. */
kn_tensor kn_window_mask(const kn_windows *windows, int device, int rank);

/* The axis becomes the two axes [count, kernel], with `fill` outside. */
kn_tensor kn_take_windows(kn_tensor x, const kn_windows *windows, double fill);

/* Its transpose: adds each tap into the position that it was taken from. */
kn_tensor kn_add_windows(kn_tensor taps, const kn_windows *windows);

/* Adds each window's value to all of its undilated taps, or, given `offsets`, to the one that is so
 * far from its start. */
kn_tensor kn_spread_windows(kn_tensor values, kn_tensor offsets, const kn_windows *windows);

#endif
