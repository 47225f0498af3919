/* Loads the stored tensors. ONNX does not say which are trainable, so each becomes a parameter, a
 * buffer or a constant according to how the graph uses it. */
#include "nn/module.h"
#include "onnx/import/import.h"
#include "tensor/load/replace.h"

#include <stdio.h>

/* No weight is this negative: a tensor with such a value is an attention mask, which an optimizer
 * would ruin. */
#define MASK_MAGNITUDE 1e9
#define MAX_MASK_COUNT ((size_t)1 << 22)

/* Tensors up to this size go through an ordinary upload, which records the range of integers and so
 * saves index checks. */
#define MAX_COPIED_BYTES ((size_t)1 << 16)

enum { AS_SETTING = 1, AS_STATISTIC = 2, AS_WEIGHT = 4 };

/* Whether a tensor of one element is a weight or a bias here, rather than a factor or a limit. */
static bool takes_weights(const char *name) {
    static const char *const names[] = {"Add", "Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"};
    for (size_t i = 0; i < KN_COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0) return true;
    }
    return strstr(name, "Normalization") != NULL;
}

static kn_status note_uses(void *user, kn_onnx_node *node) {
    uint8_t *uses = user;
    for (int i = 0; i < node->input_count; i++) {
        const unsigned bit = i < 32 ? KN_INPUT(i) : 0;
        uses[node->inputs[i]] |= (node->row->settings & bit ? AS_SETTING : 0) |
                                 (node->row->statistics & bit ? AS_STATISTIC : 0) |
                                 (takes_weights(node->row->name) ? AS_WEIGHT : 0);
    }
    return KN_OK;
}

static bool is_variable(const kn_onnx_stored *stored, const kn_onnx_value *value, unsigned uses) {
    if (!stored->name || (uses & AS_SETTING)) return false;
    if (uses & AS_STATISTIC) return true;
    if (!kn_dtype_is_float(value->dtype)) return value->count > KN_ONNX_HOST_COUNT;
    return value->count > 1 || (value->count && value->shape.rank && (uses & AS_WEIGHT));
}

static bool is_mask(const kn_onnx_value *value, const char *data) {
    float chunk[256];
    for (size_t done = 0; done < value->count && value->count <= MAX_MASK_COUNT;) {
        const size_t count = KN_MIN(value->count - done, KN_COUNT_OF(chunk));
        kn_convert(chunk, KN_F32, data + done * kn_dtype_size(value->dtype), value->dtype, count);
        const float lowest = value->dtype == KN_F16 ? -65504.0F : -(float)MASK_MAGNITUDE;
        int found = 0;
        for (size_t i = 0; i < count; i++) found |= chunk[i] <= lowest;
        if (found) return true;
        done += count;
    }
    return false;
}

/* Where a tensor is read to. A large one on the cpu goes straight to its buffer. */
typedef struct destination {
    void *data;
    kn_buffer *buffer; /* that holds `data`; NULL if that is from kn_alloc_aligned */
} destination;

static destination new_destination(kn_device device, const kn_onnx_stored *stored,
                                   const kn_onnx_value *value) {
    const size_t bytes = value->count * kn_dtype_size(value->dtype);
    kn_open_device *open = kn_device_by_id(device.id);
    const bool is_copied = bytes <= MAX_COPIED_BYTES && !stored->layout.has_dense_columns;
    if (!open->backend->is_host || is_copied || value->dtype == KN_BOOL)
        return (destination){.data = kn_alloc_aligned(KN_MAX(bytes, 1))};
    kn_buffer *buffer = kn_pool_take(&open->pool, bytes);
    return (destination){buffer ? buffer->memory : NULL, buffer};
}

static kn_tensor keep_on_device(kn_device device, const kn_onnx_value *value, destination read) {
    if (read.buffer)
        return kn_keep_buffer(kn_buffer_retain(read.buffer), device.id, value->dtype,
                              &value->shape);
    return kn_keep(kn_from_data(read.data, value->dtype, value->shape,
                                &(kn_tensor_options){.device = device}));
}

/* The name in the file, made printable and unique if need be: subgraphs may repeat a name. */
static const char *variable_name(kn_onnx_import *import, const kn_onnx_stored *stored) {
    const char *name = stored->name;
    bool is_plain =
        *name && !kn_onnx_names_find(&import->names, KN_SCOPE_VARIABLES, kn_octets_of(name));
    for (const char *at = name; *at; at++) is_plain &= *at >= ' ' && *at <= '~';
    if (!is_plain) {
        char text[sizeof(kn_printable_text) + 16];
        const kn_printable_text printable = kn_printable(name);
        const bool is_taken = !*name || kn_onnx_names_find(&import->names, KN_SCOPE_VARIABLES,
                                                           kn_octets_of(printable.text));
        snprintf(text, sizeof text, is_taken ? "%s#%d" : "%s", printable.text, stored->slot);
        name = kn_onnx_text(import, kn_octets_of(text));
    }
    return name && kn_onnx_names_set(&import->names, KN_SCOPE_VARIABLES, kn_octets_of(name), 1) ==
                       KN_OK
               ? name
               : NULL;
}

/* A small constant stays on the host. If it is likely an operand, it is on the device too. */
static kn_status store_constant(kn_onnx_model *model, kn_onnx_value *value, destination read,
                                unsigned uses) {
    if (value->count <= KN_ONNX_HOST_COUNT && !value->word_bits) {
        void *host = kn_onnx_take(&model->arena, value->count, 8);
        const int packed_bits = value->packed_bits;
        if (!host) return KN_ERROR_MEMORY;
        kn_convert(host, kn_onnx_host_dtype(value->dtype), read.data, value->dtype, value->count);
        *value = kn_onnx_host_value(value->dtype, &value->shape, host);
        value->packed_bits = packed_bits;
        if (value->count <= 1 || value->dtype == KN_I64 || value->dtype == KN_F64 ||
            (uses & AS_SETTING))
            return KN_OK;
    }
    value->tensor = keep_on_device(model->device, value, read);
    return kn_tensor_status(value->tensor);
}

static kn_status store_variable(kn_onnx_import *import, const kn_onnx_stored *stored,
                                destination read, unsigned uses, kn_module *module) {
    kn_onnx_value *value = &import->model->slots.items[stored->slot];
    const char *name = variable_name(import, stored);
    if (!name) return KN_ERROR_MEMORY;
    const bool is_parameter =
        kn_dtype_is_float(value->dtype) && !(uses & AS_STATISTIC) && !is_mask(value, read.data);
    const kn_tensor initial = keep_on_device(import->model->device, value, read);
    value->tensor = kn_module_add(module, name, initial, is_parameter);
    kn_release(initial);
    if (value->word_bits && stored->layout.has_dense_columns) kn_onnx_accept_widened(value->tensor);
    return kn_tensor_status(value->tensor);
}

static kn_status store(kn_onnx_import *import, const kn_onnx_stored *stored, unsigned uses,
                       kn_module *module) {
    const kn_onnx_element element = kn_onnx_element_of(stored->element);
    if (!element.dtype) return kn_fail(KN_ERROR_UNSUPPORTED, "Kiln has no type %s", element.name);
    kn_onnx_value *value = &import->model->slots.items[stored->slot];
    *value = (kn_onnx_value){.kind = KN_ONNX_TENSOR,
                             .dtype = element.dtype,
                             .packed_bits = element.bits < 8 ? element.bits : 0,
                             .shape = stored->shape,
                             .count = (size_t)kn_shape_count(stored->shape)};
    if (stored->layout.word_bits) kn_onnx_describe_words(stored, value);
    value->is_variable = is_variable(stored, value, uses);
    const destination read = new_destination(import->model->device, stored, value);
    kn_status status = read.data ? kn_onnx_read_stored(import, stored, read.data) : KN_ERROR_MEMORY;
    if (status == KN_OK && value->word_bits) status = kn_onnx_make_words(stored, value, read.data);
    if (status == KN_OK && read.buffer && stored->layout.has_dense_columns && !value->word_bits)
        status = kn_onnx_make_columns_dense(value, read.buffer);
    if (status == KN_OK) {
        status = value->is_variable ? store_variable(import, stored, read, uses, module)
                                    : store_constant(import->model, value, read, uses);
    }
    if (!read.buffer) kn_free_aligned(read.data);
    kn_buffer_release(read.buffer);
    return status;
}

kn_status kn_onnx_store(kn_onnx_import *import, kn_module *module) {
    uint8_t *uses = kn_alloc(import->model->slots.count, 1);
    int *counts = kn_onnx_count_uses(import->model);
    kn_status status = uses && counts ? kn_onnx_each_node(&import->model->graph, note_uses, uses)
                                      : KN_ERROR_MEMORY;
    for (size_t i = 0; i < import->stored.count && status == KN_OK; i++) {
        const kn_onnx_stored *stored = &import->stored.items[i];
        if (!counts[stored->slot]) continue;
        const kn_scope scope = kn_scope_open();
        status = store(import, stored, uses[stored->slot], module);
        if (status != KN_OK) {
            kn_fail(status, "tensor \"%s\": %s",
                    KN_PRINTABLE_BYTES(kn_wire_bytes(stored->message, KN_STORED_NAME)),
                    kn_error_message());
        }
        kn_scope_close(scope);
    }
    kn_free(uses);
    kn_free(counts);
    return status;
}
