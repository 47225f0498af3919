/* The interpreter that runs fused elementwise ops on the CPU with no compiler: it builds a vector
 * program (see step.h) from a kernel's instructions, and runs that over tiles of positions. */
#ifndef KILN_BACKEND_CPU_INTERPRETER_PROGRAM_H
#define KILN_BACKEND_CPU_INTERPRETER_PROGRAM_H

#include "backend/cpu/isa.h"

kn_status kn_vector_program_build(kn_vector_program *program, const kn_kernel *kernel,
                                  const kn_isa *isa, int64_t tile);
void kn_vector_program_free(kn_vector_program *program);

/* Runs the setup. */
void kn_frame_begin(kn_cpu_frame *frame, const kn_vector_program *program, char *const *buffers,
                    const uint64_t *parameters, char *scratch);
void kn_frame_run(kn_cpu_frame *frame, kn_cpu_phase phase);

/* One store of both numbers. Compilers load them as one, and after two stores that would wait until
 * the last tile's results had all reached the cache. */
static inline void kn_set_span(kn_cpu_frame *frame, kn_level level, kn_position_run span) {
    typedef int64_t pair __attribute__((vector_size(16), aligned(8), may_alias));
    *(pair *)&frame->spans[level] = (pair){span.start, span.count};
}

/* Runs the body over any number of full positions. `product` is a GEMM's results, for an epilogue,
 * or NULL. */
void kn_frame_map(kn_cpu_frame *frame, kn_position_run span, char *product);

/* Steps that move data or make it, in steps.c. */
kn_step_function kn_step_constant, kn_step_load, kn_step_load_uniform, kn_step_load_period,
    kn_step_repeat_period, kn_step_begin_band, kn_step_load_band, kn_step_gather, kn_step_iota,
    kn_step_product, kn_step_fold, kn_step_spread, kn_step_store;

/* Every op that has no vector form, in scalar.c. */
kn_step_function kn_step_scalar;

/* Copies the first element of a block to the others. */
void kn_fill_block(char *block, size_t size);

#endif
