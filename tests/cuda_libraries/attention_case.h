/* Attention on random tensors, checked against plain loops in double precision. */
#ifndef KILN_TESTS_CUDA_LIBRARIES_ATTENTION_CASE_H
#define KILN_TESTS_CUDA_LIBRARIES_ATTENTION_CASE_H

#include "arrays.h"

typedef enum attention_layout {
    DENSE,
    HEADS_INSIDE, /* rows outside heads, at an aligned offset that is a parameter */
    AWKWARD,      /* misaligned; reversed, transposed and broadcast in turn */
    SHIFTED,      /* as HEADS_INSIDE, but the parameter is misaligned */
    BROADCAST     /* dense, but all batches have the same k and v */
} attention_layout;

typedef struct attention_case {
    kn_dtype dtype;
    bool allows_tf32;
    int batches, heads, groups, queries, keys, key_width, value_width;
    bool is_causal;
    /* With -inf here and there, in one whole row, and -1e9 in another. */
    enum { NO_BIAS, BIAS_ALIKE, F32_BIAS } bias;
    attention_layout layout;
    bool shares_bias; /* among the queries */
    double dropout;
    int window;
    double softcap;
} attention_case;

/* Runs the claim of `kernel`, whose buffer i is arrays[i]. */
typedef void attention_runner(const kn_kernel *kernel, bool allows_tf32, void *const *arrays,
                              const uint64_t *parameters);

/* The forward pass, and then the gradients from its results. */
void check_attention(attention_case test, attention_runner *run);

#endif
