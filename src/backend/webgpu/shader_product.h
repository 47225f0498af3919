/* What the writers of matmuls and convolutions share. */
#ifndef KILN_BACKEND_WEBGPU_SHADER_PRODUCT_H
#define KILN_BACKEND_WEBGPU_SHADER_PRODUCT_H

#include "backend/codegen/gemm.h"
#include "backend/webgpu/shader.h"

/* Adds a convolution's sizes and its addressing functions. */
kn_status kn_shader_write_conv(kn_shader *shader);

/* Adds the operands of a convolution as an implicit GEMM. An input gradient has a batch for each
 * group and phase, so `shape` may change. */
void kn_shader_write_conv_operands(kn_shader *shader, kn_gemm *shape);

/* The number of a transposed convolution's taps that land on one pixel along an axis, at most. */
int64_t kn_landing_taps(const kn_conv_shape *shape, int axis);

/* Whether it is a convolution whose groups would leave a tile nearly empty. */
bool kn_has_small_groups(const kn_kernel *kernel);
void kn_shader_write_small_groups(kn_shader *shader, const kn_shader_target *target);

/* Adds wgsl/product/product.wgsl. With `sums_parts`, a second stage adds the chunks, and each of
 * its workgroups takes so many results. */
void kn_shader_write_parts(kn_shader *shader, const kn_shader_target *target, int64_t chunks,
                           bool sums_parts, int64_t group_results);

#endif
