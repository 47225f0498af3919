/* Builds the served model, answers a request with it, and trains it. */
#include "served_model.h"

#include "../twins/parts.h"

enum { VOCABULARY = 1 << 17, WIDTH = 128, HIDDEN = 256, CLASSES = 10, TOKENS = 32, BATCH = 64 };

static kn_tensor mean_of_tokens(kn_tensor x) {
    return kn_mean(x, KN_AXES(1), NULL);
}

kn_module *served_model_new(void) {
    kn_module *model = kn_sequential_new(KN_ROOT, "classifier");
    kn_embedding_new(model, "token", VOCABULARY, WIDTH, NULL);
    kn_activation_new(model, "mean", mean_of_tokens);
    feed_forward_new(model, "mlp", WIDTH, HIDDEN);
    kn_layer_norm_new(model, "norm", KN_SHAPE(WIDTH), NULL);
    kn_linear_new(model, "head", WIDTH, CLASSES, NULL);
    return model;
}

kn_status serve_request(const kn_module *model, uint64_t number) {
    int64_t tokens[TOKENS];
    float answer[CLASSES];
    for (int i = 0; i < TOKENS; i++)
        tokens[i] = (int64_t)(random_bits(number * TOKENS + i) % VOCABULARY);
    const kn_scope scope = kn_scope_open();
    const kn_tensor logits = kn_forward(model, kn_from_i64(tokens, KN_SHAPE(1, TOKENS), NULL));
    const kn_status status = kn_read_f32(kn_softmax(logits, -1), answer, CLASSES);
    kn_scope_close(scope);
    return status;
}

kn_status train_served_model(const kn_module *model, kn_optimizer *optimizer) {
    const kn_step step = kn_step_begin();
    const kn_tensor tokens = kn_random_integers(KN_SHAPE(BATCH, TOKENS), 0, VOCABULARY, NULL);
    const kn_tensor labels = kn_random_integers(KN_SHAPE(BATCH), 0, CLASSES, NULL);
    kn_optimizer_step(optimizer, kn_backward(label_loss(kn_forward(model, tokens), labels)));
    const kn_status status = kn_step_end(step);
    return status == KN_OK ? kn_sync() : status;
}
