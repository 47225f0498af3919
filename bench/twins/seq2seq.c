/* An encoder-decoder transformer of the library's own layers, with padded sources, dropout and
 * label smoothing. A step's size is the sources' length; the targets are a quarter longer. */
#include "families.h"
#include "parts.h"

typedef struct seq2seq {
    kn_module *token, *position, *encoder, *decoder, *head;
} seq2seq;

static int64_t target_length(int64_t source_length) {
    return source_length + source_length / 4;
}

static kn_module *seq2seq_new(const twin_sizes *sizes) {
    const kn_transformer_options options = {
        .feedforward_width = sizes->hidden, .dropout = KN_SET(sizes->dropout), .batch_first = true};
    const int64_t width = sizes->width;
    const int layers = (int)sizes->layers;
    kn_module *model = kn_module_new(KN_ROOT, "seq2seq", "Seq2Seq");
    seq2seq net;
    net.token = kn_embedding_new(model, "token", sizes->classes, width, NULL);
    net.position = kn_embedding_new(model, "position", target_length(sizes->most), width, NULL);
    net.encoder =
        kn_transformer_encoder_new(model, "encoder", width, sizes->heads, layers, &options);
    net.decoder =
        kn_transformer_decoder_new(model, "decoder", width, sizes->heads, layers, &options);
    net.head = kn_linear_new(model, "head", width, sizes->classes, NULL);
    kn_module_define(model, NULL, &net, sizeof net);
    return model;
}

static twin_batch sentence_pairs(feed *source, const twin_sizes *sizes, int64_t length) {
    twin_batch data = {.x = feed_integers(source, KN_SHAPE(sizes->batch, length), sizes->classes)};
    data.lengths = feed_lengths(source, sizes->batch, length / 2, length);
    data.y = feed_integers(source, KN_SHAPE(sizes->batch, target_length(length)), sizes->classes);
    return data;
}

static kn_tensor embed(const seq2seq *net, kn_tensor tokens) {
    return add_positions(kn_forward(net->token, tokens), net->position);
}

static kn_tensor seq2seq_loss(const kn_module *model, const twin_batch *data) {
    const seq2seq *net = kn_module_data(model);
    const int64_t predicted = kn_tensor_size(data->y, 1) - 1;
    const kn_attention_forward_options padded = {.key_padding_mask = kn_logical_not(within_lengths(
                                                     data->lengths, kn_tensor_size(data->x, 1)))};
    const kn_tensor memory =
        kn_transformer_encoder_forward(net->encoder, embed(net, data->x), &padded);
    const kn_tensor decoded = kn_transformer_decoder_forward(
        net->decoder, embed(net, kn_narrow(data->y, 1, 0, predicted)), memory,
        &(kn_transformer_decoder_forward_options){.target = {.is_causal = true}, .memory = padded});
    return kn_cross_entropy(kn_flatten(kn_forward(net->head, decoded), 0, 1),
                            kn_flatten(kn_narrow(data->y, 1, 1, predicted), 0, 1),
                            &(kn_cross_entropy_options){.label_smoothing = 0.1});
}

const twin_family seq2seq_family = {"seq2seq", seq2seq_new, sentence_pairs, .loss = seq2seq_loss};
