/* One generated kernel (its CUDA C, its arguments and the shape of its launch), and the helpers
 * that the writers of each kind share. write.h is the entry.
 *
 * The argument struct starts with a pointer for each buffer, and for any `column_sums`; all but
 * elementwise kernels then have `workspace` and `counters`. Sizes are arguments, so the text
 * depends on them only through a few choices. */
#ifndef KILN_BACKEND_CUDA_CODEGEN_CODE_H
#define KILN_BACKEND_CUDA_CODEGEN_CODE_H

#include "backend/codegen/source.h"
#include "backend/cuda/target.h"

#define KN_CUDA_THREADS 256

typedef struct kn_cuda_code {
    kn_source source;
    const kn_cuda_target *target;
    kn_text definitions, text;
    int pointer_count; /* before the workspace */
    bool has_workspace;
    int64_t column_parts;                 /* of cu/column_sums.cu */
    bool is_hoisted[KN_MAX_INSTRUCTIONS]; /* a load that comes once, before the loop that uses it */
    bool is_wide;                         /* addresses have 64 bits */
    uint32_t blocks, threads;
    uint32_t shared_bytes; /* that the launch gives a block, beside what the text declares */
    /* If not 0, registers are limited so that a multiprocessor holds so many blocks. */
    int resident_blocks;
    /* The height of the grid, for split-K; if above 1, each of the `blocks` needs a counter. */
    uint32_t splits;
    uint32_t passes; /* launches; if above 1, each has its number in the argument `pass_word` */
    size_t pass_word;
    size_t workspace_bytes;
} kn_cuda_code;

typedef struct kn_cuda_code_options {
    bool allows_tf32;
    int tiling; /* of a GEMM: 0 is the best guess, 1 the next, and so on */
} kn_cuda_code_options;

/* Starts with no text, and with the pointers as the only arguments. */
void kn_cuda_code_begin(kn_cuda_code *code, const kn_kernel *kernel, const kn_cuda_target *target,
                        bool is_wide);
void kn_cuda_code_free(kn_cuda_code *code);

/* For the writers of each kind. The build embeds each cu/NAME.cu as the string kn_cu_NAME. */

extern const char kn_cu_prelude[], kn_cu_integer[], kn_cu_philox[], kn_cu_map[], kn_cu_arrival[],
    kn_cu_reduce_lane[], kn_cu_reduce_fold[], kn_cu_reduce_entry[], kn_cu_product_operand[],
    kn_cu_product_tiled[], kn_cu_product_direct[], kn_cu_conv[], kn_cu_conv_forward[],
    kn_cu_conv_input_gradient[], kn_cu_conv_weight_gradient[], kn_cu_scatter[],
    kn_cu_scatter_sorted[], kn_cu_scatter_shared[], kn_cu_scatter_atomic[], kn_cu_column_sums[],
    kn_cu_custom[], kn_cu_quantized[], kn_cu_product_tile[], kn_cu_product_pipelined[],
    kn_cu_product_swizzled[], kn_cu_tensor_cores[], kn_cu_narrow_window[], kn_cu_narrow_conv[],
    kn_cu_narrow_weight_gradient[], kn_cu_product_parts[], kn_cu_product_skinny[], kn_cu_sort[],
    kn_cu_scan[], kn_cu_resample[];

#define KN_EMIT(code, ...) kn_text_append(&(code)->source.body, __VA_ARGS__)

void kn_cuda_define(kn_cuda_code *code, const char *name, int64_t value);

/* Each adds an argument and gives its expression. Without a name, one is made up. */
kn_term kn_cuda_index(kn_cuda_code *code, const char *name, int64_t value);
kn_term kn_cuda_divisor(kn_cuda_code *code, const char *name, int64_t value);
kn_term kn_cuda_wide(kn_cuda_code *code, const char *name, int64_t value);
kn_term kn_cuda_wide_parameter(kn_cuda_code *code, int parameter);

/* Runs the kernel so many times, with the number of each launch in the argument `pass`. */
void kn_cuda_add_passes(kn_cuda_code *code, uint32_t passes);

/* Pads the arguments to a multiple of 8 bytes. */
void kn_cuda_pad_arguments(kn_cuda_code *code);

/* The name of the conversion between a stored type and its compute type, or "". */
const char *kn_cuda_loader(kn_dtype dtype);
const char *kn_cuda_storer(kn_dtype dtype);

/* The vector width: how many neighbouring positions a thread should take, as a divisor of `run`. */
int kn_cuda_width(const kn_cuda_code *code, int64_t run);

/* An expression for `op` on the values `a` and `b`. */
kn_term kn_cuda_combination(kn_cuda_code *code, kn_op op, kn_dtype dtype);

/* Writes cu/column_sums.cu, for a kernel that has some. */
void kn_cuda_write_column_sums(kn_cuda_code *code, int64_t parts);

void kn_cuda_write_reduction(kn_cuda_code *code);
void kn_cuda_write_product(kn_cuda_code *code, kn_cuda_code_options options);
void kn_cuda_write_scatter(kn_cuda_code *code);
void kn_cuda_write_custom(kn_cuda_code *code);
void kn_cuda_write_quantized(kn_cuda_code *code);
void kn_cuda_write_sort(kn_cuda_code *code);
void kn_cuda_write_scan(kn_cuda_code *code);
void kn_cuda_write_resample(kn_cuda_code *code);

bool kn_cuda_suits_resample(const kn_claim *claim);

#endif
