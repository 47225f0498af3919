/* The WGSL generator: turns a kernel into a compute shader and the sizes of its dispatches. It
 * touches no device. */
#ifndef KILN_BACKEND_WEBGPU_SHADER_H
#define KILN_BACKEND_WEBGPU_SHADER_H

#include "backend/codegen/source.h"

/* The files of wgsl/, embedded by the build. */
extern const char kn_wgsl_words[], kn_wgsl_int64[], kn_wgsl_without_int64[], kn_wgsl_integer[],
    kn_wgsl_float[], kn_wgsl_elementwise[], kn_wgsl_map[], kn_wgsl_reduce[], kn_wgsl_reduce_parts[],
    kn_wgsl_scatter[], kn_wgsl_scatter_base[], kn_wgsl_scatter_sorted[], kn_wgsl_sort[],
    kn_wgsl_custom[], kn_wgsl_quantized[];
extern const char kn_wgsl_product[], kn_wgsl_product_order[], kn_wgsl_product_direct[],
    kn_wgsl_product_tiled[], kn_wgsl_matmul[], kn_wgsl_conv[], kn_wgsl_conv_landing[],
    kn_wgsl_conv_forward[], kn_wgsl_conv_input_gradient[], kn_wgsl_conv_weight_gradient[],
    kn_wgsl_strip[], kn_wgsl_strip_conv[], kn_wgsl_strip_weight_gradient[];
extern const char kn_wgsl_attention[], kn_wgsl_attention_products[], kn_wgsl_attention_sums[],
    kn_wgsl_attention_forward[], kn_wgsl_attention_backward[];

#define KN_SHADER_THREADS 256

/* The arguments that tell a kernel's dispatches apart. */
#define KN_STAGE_WORD 0
#define KN_FIRST_GROUP_WORD 1

/* Work is estimated in multiply-adds of a tiled matmul. A read or write of memory takes this many.
 */
#define KN_ACCESS_WORK 16.0
#define KN_INSTRUCTION_WORK 8.0 /* between an addition and a logarithm */

/* The constants of wgsl/product/product_tiled.wgsl. */
typedef struct kn_shader_tile {
    int lanes_m, lanes_n, quads_m, quads_n;
} kn_shader_tile;

typedef struct kn_shader_target {
    bool has_int64, has_f16, is_software;
    bool unrolls;              /* a software driver would spend longer compiling than it saves */
    int64_t busy_threads;      /* how many fill the device */
    int64_t coalesced_threads; /* how many neighbours share one read of memory */
    uint64_t max_workspace_bytes;
    uint64_t most_saved_bytes; /* of workspace, for what a kernel would otherwise compute twice */
    uint32_t shared_memory_bytes;
    int max_bindings;
    kn_shader_tile tile;      /* zeroed, a rule chooses it */
    int64_t least_wide_tiles; /* of 128 by 128, from which that rule takes them; 0 is never */
} kn_shader_target;

typedef struct kn_shader_stage {
    int64_t groups;
    double work; /* of them all */
} kn_shader_stage;

/* Binding 0 holds the arguments; then come the kernel's buffers, and the workspace if it has one. A
 * kernel runs in stages, each a dispatch of the same shader: split-K has two. */
typedef struct kn_shader {
    kn_source source;
    kn_text text; /* to follow the prelude, once it is unrolled */
    KN_VECTOR(kn_shader_stage) stages;
    const char *workspace_type; /* of its elements; NULL if the shader binds none */
    size_t workspace_bytes;
} kn_shader;

/* The functions that every shader of a target may call. */
void kn_shader_prelude(kn_text *text, const kn_shader_target *target);

/* Free the shader whether or not this succeeds. */
kn_status kn_shader_write(kn_shader *shader, const kn_kernel *kernel,
                          const kn_shader_target *target);
void kn_shader_free(kn_shader *shader);

/* The estimated work of the kernel's instructions, at one position and at all. */
static inline double kn_position_work(const kn_kernel *kernel) {
    return KN_ACCESS_WORK * kernel->buffer_count + KN_INSTRUCTION_WORK * kernel->instruction_count;
}

static inline double kn_shader_scalar_work(const kn_kernel *kernel) {
    return (double)kernel->count * kn_position_work(kernel);
}

/* For the writers of each kind of kernel. */

/* A stage without workgroups is not dispatched, but keeps its number. */
void kn_shader_add_stage(kn_shader *shader, int64_t groups, double work);
void kn_shader_constant(kn_shader *shader, const char *name, int64_t value);
void kn_shader_flag(kn_shader *shader, const char *name, bool value);

/* Adds read_NAME(address), and for a buffer that is written write_NAME(address, value). Both use
 * its compute type, or u32 for bool. */
void kn_shader_write_buffer(kn_shader *shader, const char *name, int buffer);

/* At how many positions a thread runs the kernel's scalar program at once: 1, 2 or 4. */
int kn_shader_items(const kn_kernel *kernel, const kn_shader_target *target);

/* Adds that program and wgsl/elementwise.wgsl. */
void kn_shader_write_elementwise(kn_shader *shader, const kn_shader_target *target);

/* The parts of kn_shader_write for matmul and convolutions, and for scatter. */
kn_status kn_shader_write_product(kn_shader *shader, const kn_shader_target *target);
void kn_shader_write_scatter(kn_shader *shader, const kn_shader_target *target);

bool kn_shader_claims(const kn_claim *claim, const kn_shader_target *target);

/* For each kind of claim. */
bool kn_shader_claims_custom(const kn_claim *claim);
void kn_shader_write_custom(kn_shader *shader);
bool kn_shader_claims_quantized(const kn_claim *claim);
void kn_shader_write_quantized(kn_shader *shader);
bool kn_shader_claims_sort(const kn_claim *claim, const kn_shader_target *target);
void kn_shader_write_sort(kn_shader *shader, const kn_shader_target *target);
bool kn_shader_claims_attention(const kn_claim *claim, const kn_shader_target *target);
void kn_shader_write_attention(kn_shader *shader, const kn_shader_target *target);

#endif
