/* The models of peer/workloads.py, with the same layers and parameter names. */
#ifndef KILN_BENCH_MODELS_H
#define KILN_BENCH_MODELS_H

#include <kiln/kiln.h>

/* [batch, 64] to [batch, 10]. */
kn_module *mlp_new(void);

/* [batch, 1, 28, 28] to [batch, 10]. */
kn_module *guide_cnn_new(void);

/* [steps, batch, 128] to [batch, 10]. */
kn_module *hand_written_cell_new(void);

/* [batch, segments, 40] to [batch, segments, 2, 40]. */
kn_module *tasnet_new(void);

/* Adds a square convolution that pads by half its kernel, and a batch norm. */
void add_conv_and_norm(kn_module *sequence, int64_t inputs, int64_t outputs, int64_t kernel,
                       int64_t stride, int64_t groups);

/* [batch, 3, height, width] to [batch, 1000]. */
kn_module *resnet18_new(void);

/* The same layers, with `width` channels in the first stage. */
kn_module *resnet18_new_with(int64_t width, int64_t classes);

typedef struct gpt_sizes {
    int64_t vocabulary, length, width, heads, layers;
} gpt_sizes;

/* Tokens [batch, length] to [batch, length, vocabulary]. */
kn_module *gpt_new(gpt_sizes sizes);

#endif
