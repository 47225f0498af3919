/* kiln inspect: what a weight file or an ONNX model holds. */
#include "commands.h"

#include <kiln/kiln.h>

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_COLUMN 60

typedef struct shown {
    char text[1024];
} shown;

static shown show(const char *name) {
    shown result;
    const size_t capacity = sizeof result.text - strlen("...");
    if (kn_escape_name(name, result.text, capacity) >= capacity)
        memcpy(result.text + strlen(result.text), "...", sizeof "...");
    return result;
}

static int widen(int column, const char *name) {
    const size_t length = kn_escape_name(name, NULL, 0);
    return length <= MAX_COLUMN && (int)length > column ? (int)length : column;
}

static void print_total(size_t tensors, uint64_t values, uint64_t bytes) {
    printf("%zu tensor%s, %" PRIu64 " values, %" PRIu64 " bytes\n", tensors,
           tensors == 1 ? "" : "s", values, bytes);
}

static void print_entry(size_t index, const char *key, const char *value) {
    printf("%s  %s: %s\n", index ? "" : "Metadata:\n", show(key).text, show(value).text);
}

static void print_weights(const kn_weights *weights) {
    const size_t count = kn_weights_count(weights);
    int column = 0;
    for (size_t i = 0; i < count; i++) column = widen(column, kn_weights_info(weights, i).name);
    uint64_t values = 0, bytes = 0;
    for (size_t i = 0; i < count; i++) {
        const kn_weight_info info = kn_weights_info(weights, i);
        printf("%-*s  %s [", column, show(info.name).text,
               info.dtype ? kn_dtype_name(info.dtype) : "unsupported");
        for (int axis = 0; axis < info.shape.rank; axis++)
            printf("%s%" PRId64, axis ? ", " : "", info.shape.dims[axis]);
        puts("]");
        values += (uint64_t)kn_shape_count(info.shape);
        bytes += (uint64_t)kn_shape_count(info.shape) * kn_dtype_size(info.dtype);
    }
    print_total(count, values, bytes);
    const char *key;
    for (size_t i = 0; (key = kn_weights_metadata_key(weights, i)); i++)
        print_entry(i, key, kn_weights_metadata(weights, key));
}

static void print_ports(const char *title, const kn_onnx_port *ports, size_t count) {
    int column = 0;
    for (size_t i = 0; i < count; i++) column = widen(column, ports[i].name);
    printf("%s:%s\n", title, count ? "" : " none");
    for (size_t i = 0; i < count; i++) {
        printf("  %-*s  %s%s\n", column, show(ports[i].name).text, ports[i].type,
               ports[i].is_optional ? ", optional" : "");
    }
}

static void print_text(const char *title, const char *text) {
    if (*text) printf("%s: %s\n", title, show(text).text);
}

static void print_origin(const kn_onnx_info *info) {
    print_text("Producer version", info->producer_version);
    if (info->ir_version) printf("IR version: %" PRId64 "\n", info->ir_version);
    if (info->model_version) printf("Model version: %" PRId64 "\n", info->model_version);
    print_text("Domain", info->domain);
    print_text("Graph", info->graph_name);
    print_text("Description", info->doc_string);
    for (size_t i = 0; i < info->metadata_count; i++)
        print_entry(i, info->metadata[i].key, info->metadata[i].value);
}

static void print_model(const kn_onnx_info *info) {
    printf("ONNX model, opset %d%s%s\n", info->opset, *info->producer ? ", from " : "",
           info->producer);
    print_origin(info);
    print_ports("Inputs", info->inputs, info->input_count);
    print_ports("Outputs", info->outputs, info->output_count);
    puts("Operators:");
    int column = 0;
    for (size_t i = 0; i < info->operator_count; i++)
        column = widen(column, info->operators[i].name);
    for (size_t i = 0; i < info->operator_count; i++) {
        const kn_onnx_usage *usage = &info->operators[i];
        printf("  %-*s  %zu%s\n", column, usage->name, usage->count,
               usage->is_supported ? "" : ", not supported");
    }
    print_ports("Initialisers", info->initializers, info->initializer_count);
}

/* jansson takes only UTF-8, which an ONNX name need not be. */
static json_t *text_json(const char *text) {
    json_t *exact = json_string(text);
    return exact ? exact : json_string(show(text).text);
}

/* Like the functions below, it gives NULL and frees its arguments when memory ran out. */
static json_t *append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0) return array;
    json_decref(array);
    return NULL;
}

static json_t *with_entry(json_t *object, const char *key, const char *value) {
    json_t *name = text_json(key);
    const int code = json_object_set_new(object, json_string_value(name), text_json(value));
    json_decref(name);
    if (code == 0) return object;
    json_decref(object);
    return NULL;
}

static json_t *tensor_json(const char *name, kn_dtype dtype, kn_shape shape) {
    json_t *sizes = shape.rank < 0 ? json_null() : json_array();
    for (int axis = 0; axis < shape.rank; axis++)
        sizes = append(sizes, json_integer(shape.dims[axis]));
    return json_pack("{so ss? so}", "name", text_json(name), "dtype",
                     dtype ? kn_dtype_name(dtype) : NULL, "shape", sizes);
}

static json_t *weights_json(const kn_weights *weights) {
    json_t *tensors = json_array(), *metadata = json_object();
    for (size_t i = 0; i < kn_weights_count(weights); i++) {
        const kn_weight_info info = kn_weights_info(weights, i);
        tensors = append(tensors, tensor_json(info.name, info.dtype, info.shape));
    }
    const char *key;
    for (size_t i = 0; (key = kn_weights_metadata_key(weights, i)); i++)
        metadata = with_entry(metadata, key, kn_weights_metadata(weights, key));
    return json_pack("{so so}", "tensors", tensors, "metadata", metadata);
}

static json_t *ports_json(const kn_onnx_port *ports, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = append(list, tensor_json(ports[i].name, ports[i].dtype, ports[i].shape));
    return list;
}

static json_t *model_json(const kn_onnx_info *info) {
    json_t *operators = json_array();
    for (size_t i = 0; i < info->operator_count; i++) {
        const kn_onnx_usage *usage = &info->operators[i];
        operators = append(operators,
                           json_pack("{so sI sb}", "name", text_json(usage->name), "count",
                                     (json_int_t)usage->count, "supported", usage->is_supported));
    }
    json_t *metadata = json_object();
    for (size_t i = 0; i < info->metadata_count; i++)
        metadata = with_entry(metadata, info->metadata[i].key, info->metadata[i].value);
    return json_pack("{si so so sI sI so so so so so so so so}", "opset", info->opset, "producer",
                     text_json(info->producer), "producer_version",
                     text_json(info->producer_version), "ir_version", (json_int_t)info->ir_version,
                     "model_version", (json_int_t)info->model_version, "domain",
                     text_json(info->domain), "graph_name", text_json(info->graph_name),
                     "doc_string", text_json(info->doc_string), "metadata", metadata, "inputs",
                     ports_json(info->inputs, info->input_count), "outputs",
                     ports_json(info->outputs, info->output_count), "operators", operators,
                     "tensors", ports_json(info->initializers, info->initializer_count));
}

static int print_json(json_t *root) {
    char *text = json_dumps(root, JSON_ENSURE_ASCII);
    json_decref(root);
    if (!text) return failed("out of memory");
    /* DEL is the one control character that jansson leaves as it is. */
    for (const char *c = text; *c; c++) *c == '\x7f' ? fputs("\\u007f", stdout) : putchar(*c);
    putchar('\n');
    free(text);
    return EXIT_SUCCESS;
}

static int inspect(const char *path, bool as_json, const kn_load_options *options) {
    const bool is_model = is_onnx_file(path);
    kn_onnx_info *info = is_model ? kn_onnx_describe(path) : NULL;
    kn_weights *weights = is_model ? NULL : kn_weights_load(path, options);
    if (!info && !weights) return failed(kn_error_message());
    int code = EXIT_SUCCESS;
    if (as_json) {
        code = print_json(info ? model_json(info) : weights_json(weights));
    } else if (info) {
        print_model(info);
    } else {
        print_weights(weights);
    }
    kn_onnx_info_free(info);
    kn_weights_free(weights);
    return code;
}

int run_inspect(int count, char **arguments) {
    const char *path = NULL;
    bool as_json = false;
    kn_load_options options = {0};
    for (int i = 0; i < count; i++) {
        if (strcmp(arguments[i], "--json") == 0) {
            as_json = true;
        } else if (strcmp(arguments[i], "--skip-unknown-objects") == 0) {
            options.skip_unknown_objects = true;
        } else if (arguments[i][0] == '-' || path) {
            return wrong_usage(arguments[i][0] == '-' ? "unknown option" : "unexpected argument",
                               arguments[i]);
        } else {
            path = arguments[i];
        }
    }
    return path ? inspect(path, as_json, &options) : wrong_usage("a file must follow", "inspect");
}
