/* The image-quality metrics PSNR and SSIM. Each batch gives a mean, weighted by its pixels or its
 * images. */
#include "train/metrics/metric.h"

#include "base/error.h"

#include <kiln/conv.h>
#include <kiln/create.h>
#include <kiln/elementwise.h>
#include <kiln/reduce.h>
#include <kiln/shape.h>

#include <math.h>

/* The window and constants of Wang, Bovik, Sheikh and Simoncelli's SSIM. */
enum { WINDOW = 11 };
static const double window_deviation = 1.5, luminance_floor = 0.01, contrast_floor = 0.03;

static bool have_one_shape(const kn_metric_input *input) {
    return kn_shape_equal(kn_tensor_shape(input->output), kn_tensor_shape(input->target));
}

static kn_status reduce_squared_error(kn_metric *metric, const kn_metric_input *input,
                                      kn_metric_batch *batch) {
    (void)metric;
    if (!have_one_shape(input)) return kn_metric_refuse_shapes(input, "two tensors of one shape");
    batch->summary = kn_mean_all(
        kn_square(kn_sub(kn_metric_widen(input->output), kn_metric_widen(input->target))));
    batch->known[0] = (double)kn_tensor_count(input->output);
    return KN_OK;
}

static kn_status finish_psnr(const kn_metric *metric, const kn_tally *tally, double *value) {
    KN_TRY(kn_metric_ratio(metric, tally, value));
    *value = 20 * log10(metric->options.data_range) - 10 * log10(*value);
    return KN_OK;
}

static kn_tensor gaussian_window(kn_tensor like) {
    double weights[WINDOW], sum = 0;
    for (int i = 0; i < WINDOW; i++) {
        const double distance = (i - (WINDOW - 1) / 2.0) / window_deviation;
        weights[i] = exp(-distance * distance / 2);
        sum += weights[i];
    }
    for (int i = 0; i < WINDOW; i++) weights[i] /= sum;
    const kn_tensor_options place = {kn_tensor_dtype(like), kn_tensor_device(like)};
    return kn_from_f64(weights, KN_SHAPE(1, 1, 1, WINDOW), &place);
}

static kn_tensor blur(kn_tensor planes, kn_tensor window) {
    const kn_tensor along_rows = kn_conv2d(planes, window, KN_ABSENT, NULL);
    return kn_conv2d(along_rows, kn_reshape(window, KN_SHAPE(1, 1, WINDOW, 1)), KN_ABSENT, NULL);
}

/* (2 * product + floor^2) / (squares + floor^2) */
static kn_tensor similarity(kn_tensor product, kn_tensor squares, double floor) {
    return kn_div(kn_add_scalar(kn_mul_scalar(product, 2), floor * floor),
                  kn_add_scalar(squares, floor * floor));
}

static kn_status reduce_ssim(kn_metric *metric, const kn_metric_input *input,
                             kn_metric_batch *batch) {
    const kn_shape shape = kn_tensor_shape(input->output);
    if (!have_one_shape(input) || shape.rank != 4 || shape.dims[2] < WINDOW ||
        shape.dims[3] < WINDOW) {
        return kn_metric_refuse_shapes(input,
                                       "two [batch, channels, height, width] of 11 by 11 or more");
    }
    const kn_shape planes = KN_SHAPE(-1, 1, shape.dims[2], shape.dims[3]);
    const kn_tensor x = kn_reshape(kn_metric_widen(input->output), planes);
    const kn_tensor y = kn_reshape(kn_cast(input->target, kn_tensor_dtype(x)), planes);
    const kn_tensor window = gaussian_window(x);
    const kn_tensor mean_x = blur(x, window), mean_y = blur(y, window);
    const kn_tensor product = kn_mul(mean_x, mean_y);
    const kn_tensor squares = kn_add(kn_square(mean_x), kn_square(mean_y));
    const kn_tensor covariance = kn_sub(blur(kn_mul(x, y), window), product);
    const kn_tensor variances = kn_sub(blur(kn_add(kn_square(x), kn_square(y)), window), squares);
    const double range = metric->options.data_range;
    batch->summary = kn_mean_all(kn_mul(similarity(product, squares, luminance_floor * range),
                                        similarity(covariance, variances, contrast_floor * range)));
    batch->known[0] = (double)shape.dims[0];
    return KN_OK;
}

const kn_metric_rules kn_psnr_rules = {.reduce = reduce_squared_error,
                                       .count = kn_metric_weigh,
                                       .finish = finish_psnr,
                                       .compares = true};
const kn_metric_rules kn_ssim_rules = {
    .reduce = reduce_ssim, .count = kn_metric_weigh, .finish = kn_metric_ratio, .compares = true};
