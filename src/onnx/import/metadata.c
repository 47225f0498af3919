/* Reads what a model says about itself: its producer, versions, doc string and metadata_props. */
#include "onnx/import/import.h"

static const char *text_field(kn_onnx_import *import, kn_octets message, int number) {
    return kn_onnx_text(import, kn_wire_bytes(message, number));
}

static kn_status read_properties(kn_onnx_import *import, kn_onnx_info *info) {
    kn_octets rest = import->file;
    kn_onnx_property *next =
        kn_onnx_take(&import->model->arena, kn_wire_count(rest, KN_MODEL_METADATA), sizeof *next);
    if (!next) return KN_ERROR_MEMORY;
    info->metadata = next;
    for (kn_octets entry; kn_wire_next(&rest, KN_MODEL_METADATA, &entry); next++) {
        *next = (kn_onnx_property){text_field(import, entry, KN_ENTRY_KEY),
                                   text_field(import, entry, KN_ENTRY_VALUE)};
        if (!next->key || !next->value) return KN_ERROR_MEMORY;
        info->metadata_count++;
    }
    return KN_OK;
}

kn_status kn_onnx_read_metadata(kn_onnx_import *import) {
    kn_onnx_info *info = &import->model->info;
    const kn_octets file = import->file;
    info->producer = kn_onnx_text(
        import, kn_octets_of(KN_PRINTABLE_BYTES(kn_wire_bytes(file, KN_MODEL_PRODUCER))));
    info->producer_version = text_field(import, file, KN_MODEL_PRODUCER_VERSION);
    info->domain = text_field(import, file, KN_MODEL_DOMAIN);
    info->doc_string = text_field(import, file, KN_MODEL_DOC_STRING);
    info->graph_name = text_field(import, kn_wire_bytes(file, KN_MODEL_GRAPH), KN_GRAPH_NAME);
    info->model_version = kn_wire_int(file, KN_MODEL_VERSION, 0);
    info->ir_version = kn_wire_int(file, KN_MODEL_IR_VERSION, 0);
    return info->producer && info->producer_version && info->domain && info->doc_string &&
                   info->graph_name
               ? read_properties(import, info)
               : KN_ERROR_MEMORY;
}

const char *kn_onnx_metadata(const kn_module *model, const char *key) {
    const kn_onnx_info *info = kn_onnx_info_of(model);
    for (size_t i = info && key ? info->metadata_count : 0; i-- > 0;) {
        if (strcmp(info->metadata[i].key, key) == 0) return info->metadata[i].value;
    }
    return NULL;
}
