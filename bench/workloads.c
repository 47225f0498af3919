/* The table of workloads: for each, its model, its batch and what one step computes. */
#include "workloads.h"

#include "models.h"

static kn_tensor normal(kn_shape shape) {
    return kn_random_normal(shape, 0, 1, NULL);
}

static batch labelled(kn_shape shape, int64_t items, int64_t classes) {
    const kn_tensor x = normal(shape);
    return (batch){x, kn_random_integers(KN_SHAPE(items), 0, classes, NULL)};
}

static batch mlp_batch(void) {
    return labelled(KN_SHAPE(32, 64), 32, 10);
}

static batch mnist_batch(void) {
    return labelled(KN_SHAPE(64, 1, 28, 28), 64, 10);
}

static batch cell_batch(void) {
    return labelled(KN_SHAPE(32, 16, 128), 16, 10);
}

static batch tasnet_batch(void) {
    const kn_tensor x = normal(KN_SHAPE(2, 100, 40));
    return (batch){x, normal(KN_SHAPE(2, 100, 2, 40))};
}

/* Channels last in memory, as the peer has them. */
static batch images(int64_t count) {
    batch data = labelled(KN_SHAPE(count, 224, 224, 3), count, 1000);
    data.x = kn_permute(data.x, KN_AXES(0, 3, 1, 2));
    return data;
}

static batch one_image(void) {
    return images(1);
}

static batch few_images(void) {
    return images(8);
}

static batch many_images(void) {
    return images(256);
}

static const gpt_sizes gpt_small = {256, 128, 256, 4, 4}, gpt2 = {50304, 1024, 768, 12, 12};

static kn_module *gpt_small_new(void) {
    return gpt_new(gpt_small);
}

static kn_module *gpt2_new(void) {
    return gpt_new(gpt2);
}

static batch tokens(gpt_sizes sizes, int64_t count) {
    const kn_shape shape = KN_SHAPE(count, sizes.length);
    const kn_tensor x = kn_random_integers(shape, 0, sizes.vocabulary, NULL);
    return (batch){x, kn_random_integers(shape, 0, sizes.vocabulary, NULL)};
}

static batch gpt_small_batch(void) {
    return tokens(gpt_small, 8);
}

static batch gpt2_batch(void) {
    return tokens(gpt2, 16);
}

static batch matmul_batch(void) {
    const kn_tensor x = normal(KN_SHAPE(1024, 1024));
    return (batch){x, normal(KN_SHAPE(1024, 1024))};
}

static batch large_matmul_batch(void) {
    const kn_tensor x = normal(KN_SHAPE(4096, 4096));
    return (batch){x, normal(KN_SHAPE(4096, 4096))};
}

static batch gelu_batch(void) {
    return (batch){.x = normal(KN_SHAPE(1 << 24))};
}

static kn_tensor classify(const kn_module *model, batch data) {
    const kn_tensor logits = kn_forward(model, data.x);
    return kn_cross_entropy(kn_flatten(logits, 0, -2), kn_flatten(data.y, 0, -1), NULL);
}

static kn_tensor regress(const kn_module *model, batch data) {
    return kn_mse_loss(kn_forward(model, data.x), data.y, NULL);
}

static kn_tensor infer(const kn_module *model, batch data) {
    return kn_forward(model, data.x);
}

static kn_tensor multiply(const kn_module *model, batch data) {
    (void)model;
    return kn_matmul(data.x, data.y);
}

/* Op by op, as the peer has it, so that this times the fuser and not kn_gelu_tanh. */
static kn_tensor spelled_out_gelu(const kn_module *model, batch data) {
    (void)model;
    const kn_tensor x = data.x;
    const kn_tensor cubic = kn_mul(kn_mul(kn_mul_scalar(x, 0.044715), x), x);
    const kn_tensor gate = kn_tanh(kn_mul_scalar(kn_add(x, cubic), 0.7978845608));
    return kn_mul(kn_mul_scalar(x, 0.5), kn_add_scalar(gate, 1));
}

const workload workloads[] = {
    {"mlp", mlp_new, mlp_batch, classify, .trains = true},
    {"mnist", guide_cnn_new, mnist_batch, classify, .trains = true},
    {"cell", hand_written_cell_new, cell_batch, classify, .trains = true},
    {"tasnet", tasnet_new, tasnet_batch, regress, .trains = true},
    {"resnet18", resnet18_new, few_images, classify, .trains = true},
    {"gpt-small", gpt_small_new, gpt_small_batch, classify, .trains = true},
    {"resnet18-bf16", resnet18_new, many_images, classify, .trains = true, .autocast = KN_BF16},
    {"resnet18-small-bf16", resnet18_new, few_images, classify, .trains = true,
     .autocast = KN_BF16},
    {"gpt-small-bf16", gpt_small_new, gpt_small_batch, classify, .trains = true,
     .autocast = KN_BF16},
    {"gpt2-bf16", gpt2_new, gpt2_batch, classify, .trains = true, .autocast = KN_BF16},
    {"matmul", NULL, matmul_batch, multiply, .trains = false},
    {"matmul-4096", NULL, large_matmul_batch, multiply, .trains = false, .forbids_tf32 = true},
    {"gelu", NULL, gelu_batch, spelled_out_gelu, .trains = false},
    {"resnet18-infer", resnet18_new, one_image, infer, .trains = false},
    {0},
};
