/* The WGSL generator: turns a kernel into a compute shader and the sizes of its dispatches. It
 * touches no device. */
#ifndef KILN_BACKEND_WEBGPU_SHADER_H
#define KILN_BACKEND_WEBGPU_SHADER_H

#include "backend/codegen/source.h"

/* The files of wgsl/, embedded by the build. */
extern const char kn_wgsl_words[], kn_wgsl_int64[], kn_wgsl_integer[], kn_wgsl_float[],
    kn_wgsl_map[], kn_wgsl_reduce[], kn_wgsl_reduce_parts[], kn_wgsl_scatter[], kn_wgsl_product[],
    kn_wgsl_product_direct[], kn_wgsl_product_tiled[], kn_wgsl_product_wide[], kn_wgsl_matmul[],
    kn_wgsl_conv[], kn_wgsl_conv_forward[], kn_wgsl_conv_input_gradient[],
    kn_wgsl_conv_weight_gradient[], kn_wgsl_quantized[];

#define KN_SHADER_THREADS 256

/* The arguments that tell a kernel's dispatches apart. */
#define KN_STAGE_WORD 0
#define KN_FIRST_GROUP_WORD 1

/* Work is estimated in multiply-adds of a tiled matmul. A read or write of memory takes this many.
 */
#define KN_ACCESS_WORK 16.0
#define KN_INSTRUCTION_WORK 8.0 /* between an addition and a logarithm */

typedef struct kn_shader_target {
    bool has_int64, is_software;
    int64_t busy_threads;      /* how many fill the device */
    int64_t coalesced_threads; /* how many neighbours share one read of memory */
    uint64_t max_workspace_bytes;
    bool halves_rows, halves_columns; /* of the tile of product_tiled.wgsl */
    int64_t least_wide_tiles;         /* from which a GEMM takes product_wide.wgsl; 0 is never */
} kn_shader_target;

/* Binding 0 holds the arguments; then come the kernel's buffers, and the workspace if it has one. A
 * kernel runs in stages, each a dispatch of the same shader: split-K has two. */
typedef struct kn_shader {
    kn_source source;
    kn_text text; /* to follow the prelude */
    int64_t stages, first_groups, later_groups;
    double first_work, later_work; /* of all the workgroups of a stage */
    size_t workspace_bytes;
} kn_shader;

bool kn_shader_has_workspace(kn_kernel_kind kind);

/* The functions that every shader of a target may call. */
void kn_shader_prelude(kn_text *text, const kn_shader_target *target);

/* Free the shader whether or not this succeeds. */
kn_status kn_shader_write(kn_shader *shader, const kn_kernel *kernel,
                          const kn_shader_target *target);
void kn_shader_free(kn_shader *shader);

/* The estimated work of the kernel's instructions, over all positions. */
static inline double kn_shader_scalar_work(const kn_kernel *kernel) {
    return (double)kernel->count * (KN_ACCESS_WORK * kernel->buffer_count +
                                    KN_INSTRUCTION_WORK * kernel->instruction_count);
}

/* The part of kn_shader_write for matmul and convolutions. */
kn_status kn_shader_write_product(kn_shader *shader, const kn_shader_target *target);

bool kn_shader_claims(void *device, const kn_claim *claim);

/* For each kind of claim. */
bool kn_shader_claims_custom(const kn_claim *claim);
void kn_shader_write_custom(kn_shader *shader);
bool kn_shader_claims_quantized(const kn_claim *claim);
void kn_shader_write_quantized(kn_shader *shader);

#endif
