/* Trains a GPT on the characters of a text file, scores it on the part that it has not seen, and
 * lets it write with a KV cache. Try --help. */
#include "text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef KILN_EXAMPLE_DATA
#define KILN_EXAMPLE_DATA "data"
#endif

/* ---- Settings. ---- */

enum { PRECISION_F32, PRECISION_BF16 };
enum { MAX_CONTEXT = 4096 };

typedef struct settings {
    char data[1024], prompt[1024];
    int steps, batch_size, context, width, heads, layers, precision, sample;
    double learning_rate, dropout, temperature;
    uint64_t seed;
} settings;

static const kn_config_field fields[] = {
    KN_CONFIG_FLAG(settings, data, KN_CONFIG_TEXT, "", NULL,
                   "A text file. Without it, the one that comes with Kiln."),
    KN_CONFIG_FIELD(settings, steps, KN_CONFIG_INT, "1000", "[1, inf)", "Updates to make."),
    KN_CONFIG_FIELD(settings, batch_size, KN_CONFIG_INT, "16", "[1, 65536]", "Passages in a step."),
    KN_CONFIG_FIELD(settings, context, KN_CONFIG_INT, "64", "[2, 4096]",
                    "Characters in a passage."),
    KN_CONFIG_FIELD(settings, width, KN_CONFIG_INT, "128", "[2, 65536]", "Of the model."),
    KN_CONFIG_FIELD(settings, heads, KN_CONFIG_INT, "4", "[1, 32768]", "Of each attention layer."),
    KN_CONFIG_FIELD(settings, layers, KN_CONFIG_INT, "3", "[1, 4096]", "Transformer layers."),
    KN_CONFIG_FIELD(settings, dropout, KN_CONFIG_REAL, "0", "[0, 1)", "Inside each layer."),
    KN_CONFIG_FIELD(settings, learning_rate, KN_CONFIG_REAL, "3e-3", "(0, inf)",
                    "AdamW's highest rate."),
    KN_CONFIG_FIELD(settings, precision, KN_CONFIG_CHOICE, "f32", "f32|bf16",
                    "Of the products; the weights stay f32."),
    KN_CONFIG_FIELD(settings, seed, KN_CONFIG_UINT, "42", NULL, "Of weights, order and samples."),
    KN_CONFIG_FLAG(settings, sample, KN_CONFIG_INT, "400", "[0, inf)", "Characters to write."),
    KN_CONFIG_FLAG(settings, prompt, KN_CONFIG_TEXT, "", NULL,
                   "What they continue. Without it, the first character of the text."),
    KN_CONFIG_FLAG(settings, temperature, KN_CONFIG_REAL, "0.7", "[0.001, 1000]",
                   "Lower is more predictable."),
};
static const kn_config_schema schema =
    KN_CONFIG_SCHEMA(fields, "Trains a character-level GPT on a text, and samples from it.");

/* ---- The model: a causal transformer with rotary positions. ---- */

typedef struct gpt {
    kn_module *root, *embedding, *transformer, *head;
    kn_dtype precision;
} gpt;

static gpt gpt_new(const settings *config, int vocabulary) {
    const kn_transformer_options options = {.feedforward_width = 4 * (int64_t)config->width,
                                            .activation = kn_gelu_tanh,
                                            .dropout = KN_SET(config->dropout),
                                            .norm_first = true,
                                            .final_norm = true,
                                            .batch_first = true,
                                            .is_rotary = true};
    gpt model = {.root = kn_module_new(KN_ROOT, "model", "Gpt"),
                 .precision = config->precision == PRECISION_BF16 ? KN_BF16 : KN_F32};
    model.embedding = kn_embedding_new(model.root, "embedding", vocabulary, config->width, NULL);
    model.transformer = kn_transformer_encoder_new(model.root, "transformer", config->width,
                                                   config->heads, config->layers, &options);
    model.head = kn_linear_new(model.root, "head", config->width, vocabulary, NULL);
    return model;
}

/* Tokens [batch, length] to the f32 logits of each one's successor. `cache` may be NULL. */
static kn_tensor predict(const gpt *model, kn_tensor tokens, kn_kv_cache *cache) {
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.autocast = model->precision});
    const kn_tensor hidden = kn_transformer_encoder_forward(
        model->transformer, kn_forward(model->embedding, tokens),
        &(kn_attention_forward_options){.is_causal = true, .cache = cache});
    return kn_scope_return(scope, kn_cast(kn_forward(model->head, hidden), KN_F32));
}

static kn_tensor token_tensor(const uint8_t *tokens, kn_shape shape) {
    return kn_from_data(tokens, KN_U8, shape, &(kn_tensor_options){.dtype = KN_I32});
}

/* The mean loss in bits, over the `context` tokens after each of the `starts` [batch]. */
static kn_tensor bits_after(const gpt *model, kn_tensor all_tokens, kn_tensor starts, int context) {
    const kn_tensor places = kn_add(kn_unsqueeze(starts, 1), kn_arange(0, context + 1, 1, NULL));
    const kn_tensor passages = kn_reshape(kn_index_select(all_tokens, 0, kn_flatten(places, 0, 1)),
                                          kn_tensor_shape(places));
    const kn_tensor logits = predict(model, kn_narrow(passages, 1, 0, context), NULL);
    const kn_tensor successors = kn_flatten(kn_narrow(passages, 1, 1, context), 0, 1);
    return kn_div_scalar(kn_cross_entropy(kn_flatten(logits, 0, 1), successors, NULL), log(2));
}

/* ---- Training, on passages from random places. ---- */

enum { REPORTS = 10 };

static kn_status train(const settings *config, const gpt *model, kn_tensor tokens) {
    const kn_schedule schedule = {.kind = KN_SCHEDULE_COSINE,
                                  .warmup_updates = config->steps / 20,
                                  .total_updates = config->steps};
    kn_optimizer *adam = kn_adamw_new(
        model->root, &(kn_adam_options){.learning_rate = 1e-3, .weight_decay = KN_SET(0.1)});
    kn_status status = kn_optimizer_set_clipping(adam, &(kn_clip_options){.max_norm = 1});
    for (int done = 0; done < config->steps && status == KN_OK; done++) {
        kn_optimizer_set_learning_rate(adam,
                                       config->learning_rate * kn_schedule_factor(&schedule, done));
        const kn_step step = kn_step_begin();
        const kn_tensor starts = kn_random_integers(
            KN_SHAPE(config->batch_size), 0, kn_tensor_count(tokens) - config->context, NULL);
        const kn_tensor loss = bits_after(model, tokens, starts, config->context);
        kn_optimizer_step(adam, kn_backward(loss));
        const kn_tensor kept = kn_keep(loss);
        status = kn_step_end(step);

        double bits;
        if (status == KN_OK && (done + 1) % (1 + (config->steps - 1) / REPORTS) == 0 &&
            (status = kn_read_f64(kept, &bits, 1)) == KN_OK) {
            printf("step %6d  %.3f bits\n", done + 1, bits);
            fflush(stdout);
        }
        kn_release(kept);
    }
    kn_optimizer_free(adam);
    return status;
}

/* ---- The score, on the held-out text cut into passages. ---- */

static kn_status score(const settings *config, const gpt *model, const text *data,
                       kn_tensor tokens) {
    const int64_t context = config->context, first = data->training_length - 1;
    const int64_t count = (data->length - data->training_length) / context * context;
    double total = 0;
    for (int64_t done = 0, size; done < count; done += size) {
        size = config->batch_size * context;
        if (size > count - done) size = count - done;
        const kn_scope scope = kn_scope_open();
        const kn_tensor starts = kn_arange(first + done, first + done + size, context, NULL);
        double bits;
        const kn_status status =
            kn_read_f64(bits_after(model, tokens, starts, config->context), &bits, 1);
        kn_scope_close(scope);
        if (status != KN_OK) return status;
        total += bits * (double)size;
    }
    printf("\nHeld-out bits per character: %.3f (bigram %.3f, unigram %.3f)\n",
           total / (double)count, counting_model_bits(data, count, true),
           counting_model_bits(data, count, false));
    return KN_OK;
}

/* ---- Sampling. The cache holds the earlier characters, so a step computes only the new one. ----
 */

static kn_status draw_next(const gpt *model, kn_kv_cache *cache, const uint8_t *unseen, int count,
                           double temperature, uint8_t *next) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor logits = predict(model, token_tensor(unseen, KN_SHAPE(1, count)), cache);
    const kn_tensor token =
        kn_random_categorical(kn_div_scalar(kn_select(logits, 1, -1), temperature), 1,
                              &(kn_categorical_options){.from_logits = true});
    const kn_status status = kn_read(token, KN_U8, next, 1);
    kn_scope_close(scope);
    return status;
}

static kn_status sample(const settings *config, const gpt *model, const text *data) {
    const int context = config->context;
    kn_kv_cache *cache = kn_kv_cache_new(
        config->layers, KN_SHAPE(1, config->heads, context, config->width / config->heads),
        &(kn_kv_cache_options){.dtype = model->precision});
    if (!cache) return kn_error_status();

    uint8_t recent[MAX_CONTEXT + 1] = {data->tokens[0]};
    const int given = (int)strlen(config->prompt), skipped = given > context ? given - context : 0;
    int count = given ? given - skipped : 1;
    for (int i = skipped; i < given; i++)
        recent[i - skipped] = (uint8_t)data->token_of[(uint8_t)config->prompt[i]];
    printf("\n%s", config->prompt);
    if (!given) putchar(data->byte_of[recent[0]]);

    kn_status status = KN_OK;
    for (int i = 0; i < config->sample && status == KN_OK; i++) {
        if (count > context) { /* Start again from the later half. */
            memmove(recent, recent + count - context / 2, (size_t)context / 2);
            count = context / 2;
            if ((status = kn_kv_cache_reset(cache)) != KN_OK) break;
        }
        const int seen = (int)kn_kv_cache_length(cache, 0);
        status = draw_next(model, cache, recent + seen, count - seen, config->temperature,
                           &recent[count]);
        if (status == KN_OK) putchar(data->byte_of[recent[count++]]);
    }
    putchar('\n');
    kn_kv_cache_free(cache);
    return status;
}

static kn_status check_text(const settings *config, const text *data) {
    if (data->length - data->training_length < config->context) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "the text has %lld characters, but needs 10 times --context",
                       (long long)data->length);
    }
    for (const char *at = config->prompt; *at; at++) {
        if (data->token_of[(uint8_t)*at] < 0)
            return kn_fail(KN_ERROR_ARGUMENT, "byte %d of the prompt is nowhere in the text",
                           (int)(at - config->prompt) + 1);
    }
    return KN_OK;
}

static kn_status run(const settings *config, const text *data) {
    kn_set_seed(config->seed);
    const gpt model = gpt_new(config, data->vocabulary);
    const kn_scope scope = kn_scope_open();
    kn_status status = kn_module_status(model.root);
    if (status == KN_OK) {
        printf("Training %lld parameters on %lld characters of %d kinds, on %s.\n",
               (long long)kn_module_parameter_count(model.root), (long long)data->training_length,
               data->vocabulary, kn_device_name(kn_default_device()));
        const kn_tensor tokens = token_tensor(data->tokens, KN_SHAPE(data->length));
        status = kn_tensor_status(tokens);
        if (status == KN_OK)
            status = train(config, &model, kn_narrow(tokens, 0, 0, data->training_length));
        if (status == KN_OK) status = score(config, &model, data, tokens);
    }
    if (status == KN_OK && config->sample) status = sample(config, &model, data);
    kn_scope_close(scope);
    kn_module_free(model.root);
    return status;
}

int main(int argc, char **argv) {
    settings config;
    int exit_code;
    if (!kn_config_from_main(&schema, &config, argc, argv, &exit_code)) return exit_code;
    if (config.width % (2 * config.heads)) {
        fputs("gpt: --width must be a multiple of twice --heads\n", stderr);
        return 2;
    }
    text data;
    kn_status status =
        read_text(*config.data ? config.data : KILN_EXAMPLE_DATA "/text/genesis.txt", &data);
    if (status == KN_OK) status = check_text(&config, &data);
    if (status == KN_OK) status = run(&config, &data);
    free(data.tokens);
    if (status == KN_OK) return 0;
    fflush(stdout);
    fprintf(stderr, "gpt: %s\n", kn_error_message());
    return 1;
}
