/* Builds single kernels and runs them straight on the WebGPU back end. */
#ifndef KILN_TESTS_WEBGPU_RIG_H
#define KILN_TESTS_WEBGPU_RIG_H

#include "backend/webgpu/variant.h"
#include "base/memory.h"
#include "support/check.h"

typedef enum gpu_kind {
    GPU_PLAIN,
    GPU_CRAMPED, /* 4 bindings, no i64 or f16, 3 workgroups an axis, wide tiles, much splitting */
    GPU_KIND_COUNT,
    /* No loop over the kinds reaches these. */
    GPU_DISCRETE, /* the shaders of a large GPU, 3 workgroups an axis, much splitting */
    GPU_SAVING,   /* attention's gradient saves the pairs of a few small heads at a time */
    GPU_TUNED     /* times every product */
} gpu_kind;

/* Of one submission on GPU_CRAMPED, so that most kernels are cut. */
#define CRAMPED_WORK 1e6

typedef struct test_gpu {
    void *device;
    kn_limits limits;
} test_gpu;

/* Skips the test if there is no adapter, unless KILN_REQUIRE_WEBGPU is set. */
const test_gpu *gpu_of(gpu_kind kind);

#define RIG_PARAMETERS 4
#define RIG_CAPACITY 24

typedef struct rig {
    const test_gpu *gpu;
    kn_kernel kernel;
    kn_lone_program lone;
    kn_instruction instructions[RIG_CAPACITY];
    kn_access accesses[RIG_CAPACITY];
    kn_store stores[RIG_CAPACITY];
    kn_kernel_buffer buffers[RIG_CAPACITY];
    size_t first_offset; /* of buffer 0 in its region */
    const void *inputs[RIG_CAPACITY];
    void *outputs[RIG_CAPACITY];
    uint64_t parameters[RIG_PARAMETERS];
} rig;

void rig_start(rig *r, gpu_kind gpu, kn_kernel_kind kind, int64_t count);
kn_access strided(int64_t count, int64_t stride);

/* Each returns the number of what it added. `input` or `output` may be NULL. */
int rig_buffer(rig *r, kn_dtype dtype, int64_t count, const void *input, void *output);
int rig_access(rig *r, kn_access access);
int rig_add(rig *r, kn_instruction instruction);
int rig_load(rig *r, int buffer);
int rig_input(rig *r, kn_dtype dtype, const void *data);
/* The result is full if any operand is. Pass -1 for no second operand. */
int rig_op(rig *r, kn_op op, kn_dtype type, int first, int second);
int rig_reduce(rig *r, kn_op combine, int operand);

void rig_store(rig *r, int value, int buffer);
void rig_output(rig *r, int value, kn_dtype dtype, void *data);

/* A program that runs the kernel so many times. */
const kn_program *rig_program(rig *r, int repeats);
/* Uploads, prepares, runs and downloads. */
kn_status rig_run(rig *r);

/* A number from `least` to `most`. */
int64_t draw(uint32_t *seed, int64_t least, int64_t most);

float *zeros(int64_t count);
/* Multiples of 1/8 from -1 to 1, so that sums of their products are exact in any order. */
float *eighths(int64_t count, uint32_t seed);
void assert_same_floats(const float *actual, const float *expected, int64_t count);

#endif
