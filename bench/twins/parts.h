/* Layers, batches and losses that several families share, as in peer/families/parts.py. */
#ifndef KILN_BENCH_PARTS_H
#define KILN_BENCH_PARTS_H

#include "twins.h"

/* An embedding that starts with a deviation of 0.02. */
kn_module *small_embedding_new(kn_module *parent, const char *name, int64_t count, int64_t width);

/* Adds the first rows of the embedding `positions` to x [batch, length, width]. */
kn_tensor add_positions(kn_tensor x, const kn_module *positions);

/* Bool [batch, length]: true at the places before each of `lengths`. */
kn_tensor within_lengths(kn_tensor lengths, int64_t length);

/* [batch, length, heads * depth] to [batch, heads, length, depth], and back. */
kn_tensor split_heads(kn_tensor x, int64_t heads);
kn_tensor join_heads(kn_tensor x);

kn_module *self_attention_new(kn_module *parent, const char *name, const twin_sizes *sizes);

/* `mask` may be absent. */
kn_tensor self_attention_forward(const kn_module *module, kn_tensor x, kn_tensor mask,
                                 bool is_causal);

/* Linear, GELU, linear. */
kn_module *feed_forward_new(kn_module *parent, const char *name, int64_t width, int64_t hidden);

/* Adds a transformer block that normalises before its attention and before its "mlp", which
 * `make_mlp` makes. */
void add_pre_norm_block(kn_module *sequence, const twin_sizes *sizes, bool is_causal,
                        kn_module *(*make_mlp)(kn_module *parent, const char *name,
                                               const twin_sizes *sizes));

/* Square images of side `size`, each with a label. */
twin_batch labelled_images(feed *source, const twin_sizes *sizes, int64_t size);

/* Tokens [batch, size], and as many to predict. */
twin_batch token_batch(feed *source, const twin_sizes *sizes, int64_t size);

/* The cross-entropy of logits [..., classes] with labels [...]. */
kn_tensor label_loss(kn_tensor logits, kn_tensor labels);

/* label_loss of the model's result for x, with y. */
kn_tensor classifier_loss(const kn_module *model, const twin_batch *data);

#endif
