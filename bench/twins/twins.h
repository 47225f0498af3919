/* Twins: training workloads that exist in C here and in PyTorch in peer/families/, with the same
 * parameter names and the same data. Their sizes are stated only on this side. */
#ifndef KILN_BENCH_TWINS_H
#define KILN_BENCH_TWINS_H

#include "feed.h"

/* The most that `layers` may be. */
#define MAX_LAYERS 24

/* A family uses the fields that it needs. */
typedef struct twin_sizes {
    int64_t batch, width, hidden, layers, heads;
    int64_t classes; /* or the rows of an embedding */
    double dropout;
    int64_t least, most; /* of a step's size: a length, an image's side or a count of nodes */
    int64_t cycle;       /* steps until the sizes repeat; 0 if all have the range's middle */
} twin_sizes;

typedef struct twin_batch {
    kn_tensor x, y, lengths;
    kn_tensor extra; /* what else the family needs, such as a graph's edges */
} twin_batch;

typedef struct twin_family {
    const char *name;
    kn_module *(*make_model)(const twin_sizes *sizes);
    twin_batch (*make_batch)(feed *source, const twin_sizes *sizes, int64_t size);
    kn_tensor (*loss)(const kn_module *model, const twin_batch *data);
    kn_optimizer *(*make_optimizer)(const kn_module *model); /* NULL for AdamW at 1e-4 */
} twin_family;

typedef enum twin_scale { SCALE_DEFAULT, SCALE_SMALL, SCALE_LARGE } twin_scale;

/* TF32 is f32 on a CPU. bf16 is autocast, with TF32 for what stays f32. */
typedef enum twin_precision {
    PRECISION_DEFAULT,
    PRECISION_F32,
    PRECISION_TF32,
    PRECISION_BF16
} twin_precision;

typedef struct twin {
    const char *name;
    const twin_family *family;
    twin_sizes small, large;
    bool large_is_bf16;
} twin;

/* Ends with an entry whose name is NULL. */
extern const twin twins[];

/* NULL if the table has none of that name. */
const twin *find_twin(const twin *table, const char *name);

/* A twin at one scale and precision. */
typedef struct twin_setup {
    const twin_family *family;
    twin_sizes sizes;
    twin_precision precision;
} twin_setup;

twin_setup twin_setup_of(const twin *entry, twin_scale scale, twin_precision precision);

const char *precision_name(twin_precision precision);

/* A cycle has evenly spaced sizes from the least to the most, in a shuffled order. */
int64_t size_at(const twin_sizes *sizes, int64_t step);

#endif
