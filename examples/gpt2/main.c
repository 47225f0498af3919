/* Continues a text with a pretrained GPT-2, or scores one, in f32 or quantized. Try --help. */
#include "files.h"
#include "model.h"
#include "tokenizer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* ---- Settings. ---- */

enum { QUANTIZE_NONE, QUANTIZE_INT8, QUANTIZE_INT4 };

typedef struct settings {
    char model[1024], prompt[16384], perplexity[1024], encode[1024], save[1024], load[1024];
    int tokens, top_k, quantize;
    double temperature;
    uint64_t seed;
    bool numbers;
} settings;

static const kn_config_field fields[] = {
    KN_CONFIG_FLAG(settings, model, KN_CONFIG_TEXT, "openai-community/gpt2", NULL,
                   "A folder, or a name on the Hugging Face hub."),
    KN_CONFIG_FLAG(settings, prompt, KN_CONFIG_TEXT, "The kiln had cooled by morning, and", NULL,
                   "The text to continue."),
    KN_CONFIG_FIELD(settings, tokens, KN_CONFIG_INT, "50", "[0, inf)",
                    "The most to write; the end of the text or of the context comes first."),
    KN_CONFIG_FIELD(settings, temperature, KN_CONFIG_REAL, "0", "[0, 1000]",
                    "Higher is more surprising. 0 always takes the likeliest token."),
    KN_CONFIG_FIELD(settings, top_k, KN_CONFIG_INT, "40", "[1, inf)",
                    "Draw from so many of the likeliest tokens."),
    KN_CONFIG_FIELD(settings, seed, KN_CONFIG_UINT, "42", NULL, "Of the draws."),
    KN_CONFIG_FIELD(settings, quantize, KN_CONFIG_CHOICE, "none", "none|int8|int4",
                    "The integers that stand for the weights."),
    KN_CONFIG_FLAG(settings, save, KN_CONFIG_TEXT, "", NULL, "Write the weights to this file."),
    KN_CONFIG_FLAG(settings, load, KN_CONFIG_TEXT, "", NULL,
                   "Take the weights from a file that --save wrote."),
    KN_CONFIG_FLAG(settings, numbers, KN_CONFIG_BOOL, "false", NULL,
                   "Print the new tokens' numbers, not the text."),
    KN_CONFIG_FLAG(settings, perplexity, KN_CONFIG_TEXT, "", NULL,
                   "Score this text file rather than write."),
    KN_CONFIG_FLAG(settings, encode, KN_CONFIG_TEXT, "", NULL,
                   "Only print the token numbers of this text file."),
};
static const kn_config_schema schema =
    KN_CONFIG_SCHEMA(fields, "Continues a text with a pretrained GPT-2.");

/* ---- Writing. The cache holds the earlier tokens, so each pass computes only the new one. ---- */

static kn_tensor choose(const settings *config, kn_tensor logits) {
    if (config->temperature == 0) return kn_argmax(logits, 0, NULL);
    const int64_t count = kn_tensor_count(logits);
    const kn_indexed top = kn_topk(logits, 0, config->top_k < count ? config->top_k : count, NULL);
    const kn_tensor drawn = kn_random_categorical(kn_div_scalar(top.values, config->temperature), 1,
                                                  &(kn_categorical_options){.from_logits = true});
    return kn_index_select(top.indices, 0, drawn);
}

/* The step makes one plan of the pass and of its writes to the cache. */
static kn_status predict(const settings *config, const gpt2 *model, kn_kv_cache *cache,
                         const int32_t *unseen, int64_t count, int32_t *next) {
    const kn_step step = kn_step_begin_with(&(kn_scope_options){.no_grad = true});
    const kn_tensor last = kn_select(gpt2_features(model, unseen, count, cache), 0, -1);
    const kn_tensor logits = kn_keep(kn_forward(model->head, last));
    kn_status status = kn_step_end(step);

    const kn_scope choice = kn_scope_open();
    if (status == KN_OK) status = kn_read(choose(config, logits), KN_I32, next, 1);
    kn_scope_close(choice);
    kn_release(logits);
    return status;
}

static double seconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static kn_status generate(const settings *config, const gpt2 *model, const tokenizer *words,
                          const int32_t *prompt, int64_t length) {
    if (length > model->context)
        return kn_fail(KN_ERROR_ARGUMENT, "the prompt has %lld tokens, but the model takes %lld",
                       (long long)length, (long long)model->context);
    kn_kv_cache *cache = gpt2_cache_new(model);
    if (!cache) return kn_error_status();
    kn_set_seed(config->seed);
    if (!config->numbers) fputs(config->prompt, stdout);

    kn_status status = KN_OK;
    int32_t token = end_of_text(words); /* also the start of one, if there is no prompt */
    int written = 0;
    double start = 0;
    while (written < config->tokens && kn_kv_cache_length(cache, 0) < model->context) {
        status = written || !length ? predict(config, model, cache, &token, 1, &token)
                                    : predict(config, model, cache, prompt, length, &token);
        if (status != KN_OK) break;
        if (config->numbers)
            printf("%d ", token);
        else
            print_token(words, token);
        fflush(stdout);
        if (!written++) start = seconds();
        if (token == end_of_text(words)) break;
    }
    if (status == KN_OK && written > 1)
        printf("\n\n%d tokens on %s; after the first, %.1f a second.", written,
               kn_device_name(kn_default_device()), (written - 1) / (seconds() - start));
    putchar('\n');
    kn_kv_cache_free(cache);
    return status;
}

/* ---- Perplexity, over passages of the whole context that do not overlap. ---- */

static int compare_tokens(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* The best that can be done without looking at earlier tokens. Sorts the tokens. */
static double unigram_perplexity(int32_t *tokens, int64_t count) {
    qsort(tokens, (size_t)count, sizeof *tokens, compare_tokens);
    double total = 0;
    for (int64_t start = 0, end = 0; start < count; start = end) {
        while (end < count && tokens[end] == tokens[start]) end++;
        total += (double)(end - start) * log((double)count / (double)(end - start));
    }
    return exp(total / (double)count);
}

static kn_status score(const gpt2 *model, int32_t *tokens, int64_t length) {
    const int64_t count = length - 1;
    if (count < 1) return kn_fail(KN_ERROR_ARGUMENT, "a text to score needs at least two tokens");
    double total = 0;
    for (int64_t done = 0, size; done < count; done += size) {
        size = count - done < model->context ? count - done : model->context;
        const kn_scope scope = kn_scope_open();
        const kn_tensor logits =
            kn_forward(model->head, gpt2_features(model, tokens + done, size, NULL));
        const kn_tensor successors = kn_from_data(tokens + done + 1, KN_I32, KN_SHAPE(size), NULL);
        double loss;
        const kn_status status = kn_read_f64(kn_cross_entropy(logits, successors, NULL), &loss, 1);
        kn_scope_close(scope);
        if (status != KN_OK) return status;
        total += loss * (double)size;
    }
    printf("Perplexity over %lld tokens: %.3f (the text's own token counts give %.1f)\n",
           (long long)count, exp(total / (double)count), unigram_perplexity(tokens + 1, count));
    return KN_OK;
}

/* ---- The program. ---- */

static kn_status prepare(const settings *config, gpt2 *model) {
    kn_status status = gpt2_new(model, config->model);
    if (status == KN_OK)
        status = *config->load ? kn_module_load(model->root, config->load, NULL)
                               : gpt2_load_pretrained(model, config->model);
    if (status == KN_OK && config->quantize != QUANTIZE_NONE)
        status = gpt2_quantize(model, config->quantize == QUANTIZE_INT8 ? KN_QUANTIZE_INT8
                                                                        : KN_QUANTIZE_INT4);
    if (status == KN_OK && *config->save) status = kn_module_save(model->root, config->save, NULL);
    return status;
}

static int32_t *read_tokens(const settings *config, const tokenizer *words, int64_t *count) {
    const char *path = *config->encode ? config->encode : config->perplexity;
    if (!*path) return encode(words, config->prompt, strlen(config->prompt), count);
    size_t size;
    char *text = read_file(path, &size);
    int32_t *tokens = text ? encode(words, text, size, count) : NULL;
    free(text);
    return tokens;
}

static kn_status run(const settings *config, const tokenizer *words) {
    int64_t count;
    int32_t *tokens = read_tokens(config, words, &count);
    if (!tokens) return kn_error_status();
    kn_status status = KN_OK;
    if (*config->encode) {
        for (int64_t i = 0; i < count; i++) printf("%d\n", tokens[i]);
    } else {
        gpt2 model;
        if ((status = prepare(config, &model)) == KN_OK)
            status = *config->perplexity ? score(&model, tokens, count)
                                         : generate(config, &model, words, tokens, count);
        kn_module_free(model.root);
    }
    free(tokens);
    return status;
}

int main(int argc, char **argv) {
    settings config;
    int exit_code;
    if (!kn_config_from_main(&schema, &config, argc, argv, &exit_code)) return exit_code;
    tokenizer *words = tokenizer_load(config.model);
    const kn_status status = words ? run(&config, words) : kn_error_status();
    tokenizer_free(words);
    if (status == KN_OK) return 0;
    fflush(stdout);
    fprintf(stderr, "gpt2: %s\n", kn_error_message());
    return 1;
}
