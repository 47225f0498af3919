/* The public calls that describe or load an ONNX file. Loading runs the stages of import.h, and
 * refuses a model with unsupported operators or types before it reads any weight. */
#include "base/text.h"
#include "nn/module.h"
#include "onnx/import/import.h"
#include "onnx/import/matcher.h"

/* The error message lists unsupported operators until it is this long. */
#define LISTED_BYTES 700

/* Constant folding may keep this many bytes, plus a sixteenth of the file's size. */
#define FOLDED_BYTES ((size_t)1 << 20)

static void free_model(kn_onnx_model *model) {
    if (!model) return;
    for (size_t i = 0; i < model->slots.count; i++) {
        if (!model->slots.items[i].is_variable) kn_release(model->slots.items[i].tensor);
    }
    kn_free(model->slots.items);
    kn_onnx_arena_free(&model->arena);
    kn_free(model);
}

static kn_status fill_info(kn_onnx_import *import) {
    kn_onnx_model *model = import->model;
    kn_onnx_info *info = &model->info;
    size_t named = 0;
    for (size_t i = 0; i < import->stored.count; i++) named += import->stored.items[i].name != NULL;
    kn_onnx_port *initializers = kn_onnx_take(&model->arena, named, sizeof *initializers);
    for (size_t i = 0; initializers && i < import->stored.count; i++) {
        if (!import->stored.items[i].name) continue;
        KN_TRY(kn_onnx_describe_stored(import, &import->stored.items[i],
                                       &initializers[info->initializer_count++]));
    }
    info->initializers = initializers;
    info->inputs = model->graph.input_ports;
    info->input_count = (size_t)model->graph.input_count;
    info->outputs = model->graph.output_ports;
    info->output_count = (size_t)model->graph.output_count;
    info->operator_count = import->usage.count;
    info->operators = kn_onnx_take_copy(&model->arena, import->usage.items, import->usage.count,
                                        sizeof *info->operators);
    return initializers && info->operators ? kn_onnx_read_metadata(import) : KN_ERROR_MEMORY;
}

static kn_status begin_import(kn_onnx_import *import) {
    import->model = kn_alloc(1, sizeof *import->model);
    if (!import->model) return KN_ERROR_MEMORY;
    if (!import->path) return kn_fail(KN_ERROR_ARGUMENT, "the path is NULL");
    KN_TRY(kn_onnx_open_file(import));
    KN_TRY(kn_onnx_build(import));
    return fill_info(import);
}

/* Frees the import's temporary state. Returns the model, or NULL after a failure, which includes
 * the file having changed while it was read. */
static kn_onnx_model *end_import(kn_onnx_import *import, kn_status *outcome) {
    if (import->region) *outcome = kn_region_outcome(import->region, *outcome);
    const kn_status status = *outcome;
    if (status != KN_OK)
        kn_fail(status, "cannot load %s: %s", import->path ? import->path : "a model",
                kn_error_message());
    kn_onnx_close_file(import);
    kn_onnx_names_free(&import->names);
    kn_free(import->stored.items);
    kn_free(import->data_files.items);
    kn_free(import->usage.items);
    if (status == KN_OK) return import->model;
    free_model(import->model);
    return NULL;
}

kn_onnx_info *kn_onnx_describe(const char *path) {
    kn_onnx_import import = {.path = path};
    kn_status status = begin_import(&import);
    return (kn_onnx_info *)end_import(&import, &status);
}

void kn_onnx_info_free(kn_onnx_info *info) {
    free_model((kn_onnx_model *)info);
}

static kn_status check_operators(const kn_onnx_info *info) {
    if (info->opset > KN_ONNX_LAST_OPSET) {
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "it has opset %d, and Kiln knows those up to %d; export it with that one",
                       info->opset, KN_ONNX_LAST_OPSET);
    }
    kn_text list = {0};
    size_t count = 0, unlisted = 0;
    for (size_t i = 0; i < info->operator_count; i++) {
        if (info->operators[i].is_supported) continue;
        if (list.length < LISTED_BYTES)
            kn_text_append(&list, "%s%s", count ? ", " : "", info->operators[i].name);
        else
            unlisted++;
        count++;
    }
    if (unlisted) kn_text_append(&list, " and %zu more", unlisted);
    if (info->opset) kn_text_append(&list, " (opset %d)", info->opset);
    if (count) {
        kn_fail(KN_ERROR_UNSUPPORTED, "unsupported operator%s: %s", count > 1 ? "s" : "",
                kn_text_string(&list));
    }
    kn_text_free(&list);
    return count ? KN_ERROR_UNSUPPORTED : KN_OK;
}

/* A port without a declared type accepts any. */
static kn_status check_ports(const char *role, const kn_onnx_port *ports, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (ports[i].dtype || strncmp(ports[i].type, "undefined", strlen("undefined")) == 0)
            continue;
        return kn_fail(KN_ERROR_UNSUPPORTED, "%s \"%s\" has the unsupported type %s", role,
                       KN_PRINTABLE(ports[i].name), ports[i].type);
    }
    return KN_OK;
}

static kn_status load(kn_onnx_import *import, kn_module *module, kn_device device) {
    if (kn_current_context()->step_depth)
        return kn_fail(KN_ERROR_STATE, "a model cannot be loaded inside a step; end it first");
    KN_TRY(begin_import(import));
    kn_onnx_model *model = import->model;
    KN_TRY(check_operators(&model->info));
    KN_TRY(check_ports("input", model->info.inputs, model->info.input_count));
    KN_TRY(check_ports("output", model->info.outputs, model->info.output_count));
    int id;
    if (!kn_resolve_device(device, &id)) return kn_error_status();
    model->device.id = id;
    model->module = module;
    KN_TRY(kn_onnx_prune(model));
    KN_TRY(kn_onnx_choose_layouts(import));
    KN_TRY(kn_onnx_store(import, module));
    /* Folding would dequantize small weights and biases, but may also reveal scales. */
    KN_TRY(kn_onnx_recognise(model, kn_onnx_find_quantized));
    KN_TRY(kn_onnx_prune(model));
    KN_TRY(kn_onnx_fold(model, FOLDED_BYTES + import->file.size / 16));
    KN_TRY(kn_onnx_recognise(model, kn_onnx_find_quantized));
    KN_TRY(kn_onnx_recognise(model, kn_onnx_find_composites));
    KN_TRY(kn_onnx_prune(model));
    KN_TRY(kn_onnx_recognise(model, kn_onnx_find_fake_quantization));
    KN_TRY(kn_onnx_prepare(model));
    KN_TRY(kn_onnx_prune(model));
    return kn_module_define(module, kn_onnx_forward_one, (const void *)&model, sizeof(void *));
}

static void release(void *model) {
    free_model(model);
}

kn_module *kn_onnx_load(kn_module *parent, const char *name, const char *path,
                        const kn_onnx_options *options) {
    kn_module *module = kn_module_new(parent, name, "ONNX");
    if (!module) return NULL;
    kn_onnx_import import = {.path = path};
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.autocast = KN_F32});
    kn_status status = load(&import, module, options ? options->device : (kn_device){0});
    module->owned = end_import(&import, &status);
    module->release_owned = release;
    if (status != KN_OK) {
        /* A variable that failed to load stored its error without the file's name: replace it. */
        kn_error_release(module->error);
        module->error = NULL;
        kn_module_fail(module);
    }
    kn_scope_close(scope);
    return kn_module_finish(module);
}

const kn_onnx_info *kn_onnx_info_of(const kn_module *model) {
    if (kn_module_status(model) != KN_OK) return NULL;
    if (model->release_owned == release) return model->owned;
    kn_fail(KN_ERROR_ARGUMENT, "%s was not made by kn_onnx_load", model->path);
    return NULL;
}
