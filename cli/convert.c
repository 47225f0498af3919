/* kiln convert: the weights of a file, a folder or an ONNX model, in another format. */
#include "commands.h"

#include <kiln/kiln.h>

#include <stdlib.h>
#include <string.h>

typedef struct request {
    const char *in, *out;
    kn_load_options load;
    kn_save_options save;
    kn_weight_rule *rules;
    size_t rule_count;
    kn_quantization format; /* 0 for none */
    kn_quantize_options quantize;
} request;

static bool is(const char *argument, const char *word) {
    return strcmp(argument, word) == 0;
}

static int add_rule(request *asked, kn_weight_rule rule) {
    asked->rules[asked->rule_count++] = rule;
    return EXIT_SUCCESS;
}

static int add_cast(request *asked, char *name) {
    static const kn_dtype floats[] = {KN_F16, KN_BF16, KN_F32, KN_F64};
    for (size_t i = 0; i < sizeof floats / sizeof *floats; i++) {
        if (is(name, kn_dtype_name(floats[i])))
            return add_rule(asked, (kn_weight_rule){.dtype = floats[i]});
    }
    return wrong_usage("expected f16, bf16, f32 or f64, not", name);
}

static int add_renaming(request *asked, char *pair) {
    char *equals = strchr(pair, '=');
    if (!equals) return wrong_usage("expected PATTERN=NAME, not", pair);
    *equals = '\0';
    return add_rule(asked, (kn_weight_rule){.match = pair, .rename = equals + 1});
}

static int add_only(request *asked, char *pattern) {
    return add_rule(asked, (kn_weight_rule){.match = pattern, .only = true});
}

static int add_skip(request *asked, char *pattern) {
    return add_rule(asked, (kn_weight_rule){.match = pattern, .skip = true});
}

static int add_transpose(request *asked, char *pattern) {
    return add_rule(asked, (kn_weight_rule){.match = pattern, .transpose = true});
}

static int set_format(request *asked, char *name) {
    if (!is(name, "int8") && !is(name, "int4"))
        return wrong_usage("expected int8 or int4, not", name);
    asked->format = is(name, "int8") ? KN_QUANTIZE_INT8 : KN_QUANTIZE_INT4;
    return EXIT_SUCCESS;
}

static int set_block_size(request *asked, char *number) {
    char *end;
    asked->quantize.block_size = strtoll(number, &end, 10);
    if (!*end && asked->quantize.block_size > 0 && asked->quantize.block_size % 32 == 0)
        return EXIT_SUCCESS;
    return wrong_usage("expected a multiple of 32, not", number);
}

static int take_option(request *asked, const char *option, char *value) {
    const struct {
        const char *name;
        int (*take)(request *asked, char *value);
        const char **text;
    } options[] = {{"--only", add_only, NULL},
                   {"--skip", add_skip, NULL},
                   {"--rename", add_renaming, NULL},
                   {"--transpose", add_transpose, NULL},
                   {"--dtype", add_cast, NULL},
                   {"--quantize", set_format, NULL},
                   {"--block-size", set_block_size, NULL},
                   {"--keep-float", NULL, &asked->quantize.exclude},
                   {"--symbol", NULL, &asked->save.symbol}};
    for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
        if (!is(option, options[i].name)) continue;
        if (!value) return wrong_usage("a value must follow", option);
        if (options[i].take) return options[i].take(asked, value);
        if (*options[i].text) return wrong_usage("give only one", option);
        *options[i].text = value;
        return EXIT_SUCCESS;
    }
    return wrong_usage("unknown option", option);
}

static int check_files(const request *asked) {
    static const char *const extensions[] = {".safetensors", ".pt",  ".pth", ".bin",
                                             ".npz",         ".npy", ".c",   NULL};
    if (!asked->out) return wrong_usage("two files must follow", "convert");
    if (!asked->format && (asked->quantize.block_size || asked->quantize.exclude))
        return wrong_usage("--block-size and --keep-float need", "--quantize");
    for (const char *const *extension = extensions; *extension; extension++) {
        if (has_extension(asked->out, *extension)) return EXIT_SUCCESS;
    }
    return wrong_usage("the extension names no format that can be written in", asked->out);
}

static int parse(int count, char **arguments, request *asked) {
    for (int i = 0; i < count; i++) {
        char *argument = arguments[i];
        if (is(argument, "--checksum")) {
            asked->save.checksum = true;
        } else if (is(argument, "--no-checksum")) {
            asked->save.no_checksum = true;
        } else if (is(argument, "--skip-unknown-objects")) {
            asked->load.skip_unknown_objects = true;
        } else if (argument[0] == '-') {
            char *value = strchr(argument, '=');
            if (value) *value++ = '\0';
            if (!value && ++i < count) value = arguments[i];
            const int code = take_option(asked, argument, value);
            if (code != EXIT_SUCCESS) return code;
        } else if (asked->out) {
            return wrong_usage("unexpected argument", argument);
        } else {
            *(asked->in ? &asked->out : &asked->in) = argument;
        }
    }
    return check_files(asked);
}

static kn_weights *weights_of_model(const char *path) {
    kn_onnx_options on_cpu = {0};
    if (kn_device_find("cpu", &on_cpu.device) != KN_OK) return NULL;
    kn_module *model = kn_onnx_load(KN_ROOT, "model", path, &on_cpu);
    kn_weights *weights = model ? kn_weights_new() : NULL;
    if (weights &&
        kn_weights_add_modules(weights, &(kn_named_module){.module = model}, 1) != KN_OK) {
        kn_weights_free(weights);
        weights = NULL;
    }
    kn_module_free(model);
    return weights;
}

/* Replaces the set, or gives NULL. */
static kn_weights *quantized(kn_weights *weights, const request *asked) {
    kn_weights *result = kn_weights_quantize(weights, asked->format, &asked->quantize);
    if (result && kn_weights_count(result) == kn_weights_count(weights)) {
        kn_weights_free(result);
        result = NULL;
        kn_fail(KN_ERROR_ARGUMENT, "there is no floating-point matrix to quantize whose columns "
                                   "are a multiple of the block size");
    }
    kn_weights_free(weights);
    return result;
}

/* A failed call gives NULL, which the next one passes on. */
static kn_status convert(const request *asked) {
    kn_weights *read = is_onnx_file(asked->in) ? weights_of_model(asked->in)
                                               : kn_weights_load(asked->in, &asked->load);
    kn_weights *weights = kn_weights_select(read, asked->rules, asked->rule_count);
    kn_status status = KN_OK;
    if (weights && !kn_weights_count(weights)) {
        status = kn_weights_count(read)
                     ? kn_fail(KN_ERROR_ARGUMENT, "the patterns leave no tensor")
                     : kn_fail(KN_ERROR_FORMAT, "the input has no tensor%s",
                               asked->load.skip_unknown_objects
                                   ? " outside objects of unknown classes; save a state_dict"
                                   : "");
    }
    kn_weights_free(read);
    if (status == KN_OK && asked->format) weights = quantized(weights, asked);
    if (status == KN_OK) status = kn_weights_save(weights, asked->out, &asked->save);
    kn_weights_free(weights);
    return status;
}

int run_convert(int count, char **arguments) {
    request asked = {.rules = calloc((size_t)count + 1, sizeof *asked.rules)};
    if (!asked.rules) return failed("out of memory");
    int code = parse(count, arguments, &asked);
    if (code == EXIT_SUCCESS && convert(&asked) != KN_OK) code = failed(kn_error_message());
    free(asked.rules);
    return code;
}
