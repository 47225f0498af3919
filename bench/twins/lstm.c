/* An LSTM language model with dropout. A step's size is the length. */
#include "families.h"
#include "parts.h"

static kn_module *lstm_new(const twin_sizes *sizes) {
    kn_module *model = kn_sequential_new(KN_ROOT, "lstm");
    kn_embedding_new(model, "token", sizes->classes, sizes->width, NULL);
    kn_dropout_new(model, "input_dropout", sizes->dropout);
    kn_lstm_new(model, "lstm", sizes->width, sizes->width,
                &(kn_recurrent_options){
                    .layers = (int)sizes->layers, .batch_first = true, .dropout = sizes->dropout});
    kn_dropout_new(model, "output_dropout", sizes->dropout);
    kn_linear_new(model, "head", sizes->width, sizes->classes, NULL);
    return model;
}

const twin_family lstm_family = {"lstm", lstm_new, token_batch, .loss = classifier_loss};
