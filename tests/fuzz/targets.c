/* The table of fuzz targets: for each parser, its seed files and the function that reads one. */
#include "fuzz/targets.h"

#include "learner/toy_run.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_TENSOR_BYTES (1 << 20)
#define MAX_ELEMENTS 100000
#define MAX_PORTS 16

static kn_status read_weights(const char *path, size_t size) {
    const kn_load_options options = {.max_bytes = MAX_TENSOR_BYTES,
                                     .skip_unknown_objects = size % 2};
    kn_weights *weights = kn_weights_load(path, &options);
    for (size_t i = 0; i < kn_weights_count(weights); i++) {
        const kn_status expected = kn_weights_info(weights, i).dtype ? KN_OK : KN_ERROR_UNSUPPORTED;
        if (kn_tensor_status(kn_weights_at(weights, i).tensor) != expected) abort();
    }
    const kn_status status = weights ? KN_OK : kn_error_status();
    kn_weights_free(weights);
    return status;
}

/* A model may fail on these inputs, or loop for ever, so only its loading is judged. */
static void call_model(const kn_module *model) {
    const kn_onnx_info *info = kn_onnx_info_of(model);
    if (info->input_count > MAX_PORTS || info->output_count > MAX_PORTS) return;
    for (size_t i = 0; i < info->operator_count; i++) {
        if (strcmp(info->operators[i].name, "Loop") == 0) return;
    }
    const kn_scope scope = kn_scope_open();
    kn_named_tensor inputs[MAX_PORTS] = {0}, outputs[MAX_PORTS] = {0};
    bool is_small = true;
    for (size_t i = 0; i < info->input_count; i++) {
        kn_shape shape = info->inputs[i].shape;
        for (int axis = 0; axis < shape.rank; axis++) {
            if (shape.dims[axis] < 0) shape.dims[axis] = 2;
        }
        is_small &= kn_shape_count(shape) <= MAX_ELEMENTS;
        inputs[i].tensor = kn_ones(shape, &(kn_tensor_options){.dtype = info->inputs[i].dtype});
    }
    if (is_small) kn_onnx_forward(model, inputs, info->input_count, outputs, info->output_count);
    for (size_t i = 0; i < info->output_count; i++) {
        if (kn_tensor_count(outputs[i].tensor) <= MAX_ELEMENTS) kn_eval(outputs[i].tensor);
    }
    kn_scope_close(scope);
}

static kn_status read_onnx(const char *path, size_t size) {
    (void)size;
    kn_onnx_info_free(kn_onnx_describe(path));
    kn_module *model = kn_onnx_load(KN_ROOT, "model", path, NULL);
    if (!model) return kn_error_status();
    call_model(model);
    kn_module_free(model);
    return KN_OK;
}

static kn_status read_first_batch(kn_dataset *dataset) {
    if (!dataset) return kn_error_status();
    kn_loader *loader = kn_loader_new(dataset, 64, NULL);
    kn_loader_next_host(loader, &(kn_batch){0});
    kn_loader_free(loader);
    kn_dataset_free(dataset);
    return KN_OK;
}

static kn_status read_idx(const char *path, size_t size) {
    (void)size;
    return read_first_batch(kn_dataset_idx(path, "x"));
}

static kn_status read_npy(const char *path, size_t size) {
    read_first_batch(kn_dataset_npy(path, "x"));
    return read_weights(path, size);
}

static kn_status read_table(const char *path, size_t size) {
    const kn_csv_options options = {.table = {.label = "kind", .allow_missing = size % 2}};
    read_first_batch(kn_dataset_json_lines(path, &options.table));
    read_first_batch(kn_dataset_csv(path, &(kn_csv_options){.no_header = size % 3 == 0}));
    return read_first_batch(kn_dataset_csv(path, &options));
}

static kn_status interrupt_at_an_update(void *user, kn_learner *learner,
                                        const kn_learner_event *event) {
    (void)user, (void)learner;
    return event->moment == KN_LEARNER_STARTED ? KN_OK : KN_INTERRUPTED;
}

/* The bytes get a new checksum, without which no mutation would be read. */
static kn_status read_checkpoint(const char *path, size_t size) {
    char *bytes = toy_read_file(path, NULL), *key = memmem(bytes, size, "kiln.checksum", 13);
    const int file = open(path, O_WRONLY | O_CLOEXEC);
    if (key && pwrite(file, "x", 1, key - bytes) != 1) abort();
    close(file);
    free(bytes);
    kn_weights *weights = kn_weights_load(path, &(kn_load_options){.max_bytes = MAX_TENSOR_BYTES});
    if (!weights) return kn_error_status();
    mkdir("run", 0700);
    mkdir("run/checkpoints", 0700);
    kn_status status = kn_weights_save(weights, "run/checkpoints/step-00000009.safetensors",
                                       &(kn_save_options){.checksum = true});
    kn_weights_free(weights);
    kn_learner_options options = toy_options("run");
    options.resume = true;
    options.callback = interrupt_at_an_update;
    toy_run run = toy_open(&options, toy_step, 0);
    if (status == KN_OK) status = kn_learner_fit(run.learner, run.train, run.valid);
    toy_close(&run);
    toy_remove_tree("run");
    return status == KN_INTERRUPTED ? KN_OK : status;
}

const fuzz_target fuzz_targets[] = {
    {"safetensors", "weights/fixtures/{types,checksummed}.safetensors", read_weights},
    {"pickle", "weights/fixtures/foreign/*.pt", read_weights},
    {"npy", "weights/fixtures/foreign/*.np[yz]", read_npy},
    {"onnx", "onnx/fixtures/models/*.onnx", read_onnx},
    {"idx", "fuzz/seeds/*.idx*", read_idx},
    {"csv", "fuzz/seeds/*.{csv,jsonl}", read_table},
    {"checkpoint", "learner/format_1/checkpoint.safetensors", read_checkpoint},
    {0},
};

static void *folder;

static void leave_folder(void) {
    toy_leave_folder(&folder);
}

kn_status fuzz(const fuzz_target *target, const uint8_t *data, size_t size) {
    if (!folder && (toy_enter_folder(&folder) != 0 || atexit(leave_folder) != 0)) abort();
    const int file = open("input", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (write(file, data, size) != (ssize_t)size || ftruncate(file, (off_t)size) != 0) abort();
    close(file);
    kn_set_memory_limit(64 << 20);
    const kn_status status = target->read("input", size);
    if (status == KN_OK) return status;
    const char *message = kn_error_message();
    bool is_clean = *message;
    for (const char *c = message; *c; c++) is_clean &= (unsigned char)*c >= ' ' && *c != '\x7f';
    if (is_clean) return status;
    fprintf(stderr, "%s\n", message);
    abort();
}
