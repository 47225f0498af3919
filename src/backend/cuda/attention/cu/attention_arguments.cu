// What the host passes to the attention kernels. The host includes this file too.

// Strides are in bytes.
typedef struct attention_tensor {
    char *data;
    int64_t batch_stride, head_stride, row_stride, column_stride;
} attention_tensor;

// What the query gradient's kernel leaves for the key gradient's. An attention weight is factor *
// exp(score - lse), where lse is the row's log-sum-exp.
typedef struct __attribute__((aligned(16))) row_statistics {
    float lse, factor;
    float overlap; // the sum of dy * y
    float unused;
} row_statistics;

typedef struct attention_arguments {
    attention_tensor q, k, v, bias, kept, y, lse, dy, dq, dk, dv;
    row_statistics *statistics; // [batches][heads][queries]
    int batches, heads, groups, group_heads, queries, keys, key_width, value_width;
    int before, after; // query i sees the keys from i - before to i + after
    float scale, softcap, kept_scale;
} attention_arguments;
