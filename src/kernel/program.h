/* A program: the distinct kernels of a plan, and the calls that run them, in order and in loops.
 *
 * A back end prepares each kernel once, however many layers call it, and walks the calls with a
 * cursor, which hides the loops from it. */
#ifndef KILN_KERNEL_PROGRAM_H
#define KILN_KERNEL_PROGRAM_H

#include "kernel/kernel.h"

#define KN_NO_LOOP (-1)

/* A piece of one of the run's regions. */
typedef struct kn_slot {
    int region;
    size_t offset; /* a multiple of the device's alignment */
    size_t bytes;
    /* A loop's state is double-buffered: while the parameter `counter` is odd, this slot stands for
     * the one that is `twin_distance` further. Every other slot has 0 here. */
    int twin_distance, counter;
} kn_slot;

typedef struct kn_call {
    int kernel;
    /* In `operands`: a slot for each of the kernel's buffers, and then one of the run's parameters
     * for each of the kernel's. */
    int first_operand;
    int loop; /* the innermost that it is in, or KN_NO_LOOP */
} kn_call;

/* parameters[target] = parameters[base] + parameters[start] * stride. A base that is
 * KN_NO_PARAMETER counts as 0, and such a start as 1. */
typedef struct kn_derived_parameter {
    int target, base, start;
    int64_t stride;
} kn_derived_parameter;

/* Calls that run `trips` times, at least once. The parameter `counter` counts from 0, and is 0
 * outside the loop. */
typedef struct kn_loop {
    int64_t trips;
    int first_call, end_call;
    int first_derived, end_derived; /* the parameters that may depend on the counter */
    int counter, parent;
} kn_loop;

/* A run supplies the regions, and the parameters that are neither derived nor counters. */
typedef struct kn_program {
    kn_kernel *kernels;
    kn_call *calls;
    int *operands;
    kn_slot *slots;
    kn_loop *loops;
    kn_derived_parameter *derived;
    int kernel_count, call_count, operand_count, slot_count, loop_count, derived_count;
    int region_count, parameter_count;
    int early_calls;  /* if not 0: what `download_early` waits for; they cut no loop */
    bool allows_tf32; /* f32 products may round their operands to 10 bits of fraction */
} kn_program;

/* A copy with arrays of its own. After a failure it must still be freed. */
bool kn_program_copy(kn_program *copy, const kn_program *program);
void kn_program_free(kn_program *program);
size_t kn_program_bytes(const kn_program *program);

/* How often a call runs, and how many kernels these calls run in all. */
int64_t kn_call_trips(const kn_program *program, const kn_call *call);
int64_t kn_count_launches(const kn_program *program, int first_call, int end_call);

/* What one run of a program works on. */
typedef struct kn_run {
    void *const *regions; /* from `allocate`; NULL for one that no kernel uses */
    uint64_t *parameters; /* with room for all of the program's */
    void *workspace; /* from `allocate`, at least as large as `prepare` asked; NULL if it asked 0 */
    int first_call, end_call; /* they cut no loop, unless `is_one_call` */
    /* Only the first call runs, once, with the parameters that another cursor has set. */
    bool is_one_call;
    /* Only if the back end `times_kernels`: when not NULL, `run` waits, and adds to the entry of
     * each call that it ran its time on the device. */
    double *call_seconds;
    struct kn_buffer *const *buffers; /* behind the regions; may be NULL */
    int input_count;                  /* the first regions, which hold values from before the run */
} kn_run;

/* Where a run has got to. It keeps the run's counters and derived parameters up to date. */
typedef struct kn_call_cursor {
    const kn_program *program;
    const kn_run *run;
    const kn_call *call; /* NULL before the first */
} kn_call_cursor;

kn_call_cursor kn_walk_calls(const kn_program *program, const kn_run *run);

/* Moves on to the next call; false after the last. */
bool kn_next_call(kn_call_cursor *cursor);

static inline int kn_call_number(const kn_call_cursor *cursor) {
    return (int)(cursor->call - cursor->program->calls);
}

/* Where a call's buffer is while the run has these parameters. */
static inline const kn_slot *kn_call_slot(const kn_program *program, const kn_call *call,
                                          int buffer, const uint64_t *parameters) {
    const kn_slot *slot = &program->slots[program->operands[call->first_operand + buffer]];
    return slot->twin_distance && parameters[slot->counter] % 2 ? slot + slot->twin_distance : slot;
}

/* Copies a call's parameters out of the run's, as its kernel numbers them. */
static inline void kn_call_parameters(const kn_program *program, const kn_call *call,
                                      const uint64_t *parameters, uint64_t *own) {
    const kn_kernel *kernel = &program->kernels[call->kernel];
    const int *numbers = program->operands + call->first_operand + kernel->buffer_count;
    for (int i = 0; i < kernel->parameter_count; i++) own[i] = parameters[numbers[i]];
}

/* A program that calls one kernel `repeats` times, with buffer i in region i, for trials. The
 * kernel's parameters come first, and then one counter. It points into itself. */
typedef struct kn_lone_program {
    kn_program program;
    kn_kernel kernel;
    kn_call call;
    kn_loop loop;
    kn_slot slots[KN_MAX_BUFFERS];
    int operands[KN_MAX_BUFFERS + KN_MAX_PARAMETERS];
} kn_lone_program;

/* `storage_bytes` is the device's, by type. */
void kn_lone_program_init(kn_lone_program *lone, const kn_kernel *kernel,
                          const uint8_t *storage_bytes, int repeats);

#endif
