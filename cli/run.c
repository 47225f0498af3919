/* kiln run: runs an ONNX model on inputs from .npy files, and writes its outputs as .npy files. */
#include "commands.h"

#include <kiln/kiln.h>

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct run_request {
    const char *model, *out;
    kn_named_tensor *inputs;
    const char **files;
    size_t input_count;
} run_request;

/* A name may hold '=' too, so the split is at the first one after which a file exists. */
static bool add_input(run_request *asked, char *pair) {
    char *equals = strchr(pair, '=');
    struct stat facts;
    for (char *at = equals; at; at = strchr(at + 1, '=')) {
        if (stat(at + 1, &facts) != 0) continue;
        equals = at;
        break;
    }
    if (!equals) return false;
    *equals = '\0';
    asked->inputs[asked->input_count].name = pair;
    asked->files[asked->input_count++] = equals + 1;
    return true;
}

/* One --input may be followed by several pairs. */
static int parse(int count, char **arguments, run_request *asked) {
    bool takes_pairs = false;
    for (int i = 0; i < count; i++) {
        char *argument = arguments[i];
        const bool is_input = strcmp(argument, "--input") == 0,
                   is_out = strcmp(argument, "--out") == 0;
        if ((is_input || is_out) && ++i == count)
            return wrong_usage("a value must follow", argument);
        if (is_out) {
            asked->out = arguments[i];
        } else if (is_input) {
            if (!add_input(asked, arguments[i]))
                return wrong_usage("expected NAME=FILE.npy, not", arguments[i]);
        } else if (argument[0] == '-') {
            return wrong_usage("unknown option", argument);
        } else if (!takes_pairs || !add_input(asked, argument)) {
            if (asked->model) return wrong_usage("unexpected argument", argument);
            asked->model = argument;
        }
        takes_pairs = is_input || (takes_pairs && !is_out);
    }
    if (!asked->model) return wrong_usage("name a model, such as", "model.onnx");
    return asked->out && *asked->out ? EXIT_SUCCESS : wrong_usage("name a folder with", "--out");
}

/* NumPy has no bf16, so such an input is given in another type. */
static kn_tensor read_input(const kn_onnx_info *info, const char *name, const char *file) {
    kn_tensor_options options = {0};
    for (size_t i = 0; i < info->input_count; i++) {
        if (info->inputs[i].dtype == KN_BF16 && strcmp(info->inputs[i].name, name) == 0)
            options.dtype = KN_BF16;
    }
    return kn_npy_load(file, &options);
}

static kn_status make_folders(const char *path) {
    char partial[PATH_MAX];
    for (size_t end = 1; end <= strlen(path); end++) {
        if (path[end] && path[end] != '/') continue;
        snprintf(partial, sizeof partial, "%.*s", (int)end, path);
        if (mkdir(partial, 0777) != 0 && errno != EEXIST)
            return kn_fail(KN_ERROR_IO, "cannot make %s: %s", partial, strerror(errno));
    }
    return KN_OK;
}

/* All outputs are computed together, before any is written. An empty optional has no file. */
static kn_status write_outputs(const kn_named_tensor *outputs, size_t count, const char *folder) {
    kn_tensor *present = calloc(count + 1, sizeof *present);
    if (!present) return kn_fail(KN_ERROR_MEMORY, "out of memory");
    size_t present_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!kn_is_absent(outputs[i].tensor)) present[present_count++] = outputs[i].tensor;
    }
    kn_status status = kn_eval_many(present, present_count);
    free(present);
    if (status == KN_OK) status = kn_sync();
    if (status == KN_OK) status = make_folders(folder);
    for (size_t i = 0; i < count && status == KN_OK; i++) {
        char path[PATH_MAX + 32];
        snprintf(path, sizeof path, "%s/output_%zu.npy", folder, i);
        if (!kn_is_absent(outputs[i].tensor)) status = kn_npy_save(outputs[i].tensor, path);
    }
    return status;
}

static kn_status run(const kn_module *model, const run_request *asked) {
    const kn_onnx_info *info = kn_onnx_info_of(model);
    if (!info) return kn_error_status();
    kn_named_tensor *outputs = calloc(info->output_count + 1, sizeof *outputs);
    if (!outputs) return kn_fail(KN_ERROR_MEMORY, "out of memory");
    for (size_t i = 0; i < asked->input_count; i++)
        asked->inputs[i].tensor = read_input(info, asked->inputs[i].name, asked->files[i]);
    kn_status status =
        kn_onnx_forward(model, asked->inputs, asked->input_count, outputs, info->output_count);
    if (status == KN_OK) status = write_outputs(outputs, info->output_count, asked->out);
    free(outputs);
    return status;
}

int run_model(int count, char **arguments) {
    run_request asked = {.inputs = calloc((size_t)count + 1, sizeof *asked.inputs),
                         .files = (const char **)calloc((size_t)count + 1, sizeof *asked.files)};
    int code =
        asked.inputs && asked.files ? parse(count, arguments, &asked) : failed("out of memory");
    if (code == EXIT_SUCCESS && asked.out) {
        kn_module *model = kn_onnx_load(KN_ROOT, "model", asked.model, NULL);
        const kn_scope scope = kn_scope_open();
        if (run(model, &asked) != KN_OK) code = failed(kn_error_message());
        kn_scope_close(scope);
        kn_module_free(model);
    }
    free(asked.inputs);
    free((void *)asked.files);
    return code;
}
