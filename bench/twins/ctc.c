/* A speech recogniser: a bidirectional GRU with the CTC loss. A step's size is its frames. */
#include "families.h"

enum { FEATURES = 80, FRAMES_PER_LABEL = 8 };

static kn_module *recogniser_new(const twin_sizes *sizes) {
    kn_module *model = kn_module_new(KN_ROOT, "ctc", "Recogniser");
    kn_module *encoder = kn_sequential_new(model, "encoder");
    kn_gru_new(encoder, "gru", FEATURES, sizes->width,
               &(kn_recurrent_options){.layers = (int)sizes->layers, .bidirectional = true});
    kn_linear_new(encoder, "head", 2 * sizes->width, sizes->classes, NULL);
    return model;
}

static twin_batch utterances(feed *source, const twin_sizes *sizes, int64_t frames) {
    const int64_t labels = frames / FRAMES_PER_LABEL;
    twin_batch data = {.x = feed_floats(source, KN_SHAPE(frames, sizes->batch, FEATURES))};
    /* Class 0 is the blank. */
    data.y =
        kn_add_scalar(feed_integers(source, KN_SHAPE(sizes->batch, labels), sizes->classes - 1), 1);
    data.lengths = feed_lengths(source, sizes->batch, 3 * frames / 4, frames);
    data.extra = feed_lengths(source, sizes->batch, labels / 2, labels);
    return data;
}

static kn_tensor recogniser_loss(const kn_module *model, const twin_batch *data) {
    const kn_tensor logits = kn_forward(kn_module_child(model, "encoder"), data->x);
    const kn_tensor target_lengths = data->extra;
    return kn_ctc_loss(kn_log_softmax(logits, -1), data->y, data->lengths, target_lengths, NULL);
}

const twin_family ctc_family = {"ctc", recogniser_new, utterances, .loss = recogniser_loss};
