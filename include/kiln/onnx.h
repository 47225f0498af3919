/* ONNX models, loaded at run time as ordinary modules. */
#ifndef KILN_ONNX_H
#define KILN_ONNX_H

#include <kiln/weights.h>

KN_BEGIN_DECLS

/** Options of kn_onnx_load. */
typedef struct kn_onnx_options {
    kn_device device; /**< Default: kn_default_device(). */
} kn_onnx_options;

/** A module that computes the file's graph with ordinary ops. Its floating-point weights are
 *  parameters under their names in the file; running statistics, masks and large integer tensors
 *  are buffers. kn_forward calls a model that has one input, and gives its first output.
 *
 *  It is NULL with KN_ERROR_IO if a file cannot be read or changes meanwhile, KN_ERROR_FORMAT if it
 *  is damaged or its external data lies outside its folder, and KN_ERROR_UNSUPPORTED, which lists
 *  them all, for operators that Kiln lacks. Inside a step it is KN_ERROR_STATE. */
KN_API kn_module *kn_onnx_load(kn_module *parent, const char *name, const char *path,
                               const kn_onnx_options *options);

/** Calls a model that kn_onnx_load made. An entry i whose name is NULL stands for the model's input
 *  or output i. Inputs must have the declared types and fixed sizes, and the model's device. Each
 *  output's `tensor` is set, in the caller's scope: absent for an empty optional, and carrying the
 *  error on failure. It waits for the device only where values decide a shape or a branch. */
KN_API kn_status kn_onnx_forward(const kn_module *model, const kn_named_tensor *inputs,
                                 size_t input_count, kn_named_tensor *outputs, size_t output_count);

/** An input, output or initialiser, as the file declares it. */
typedef struct kn_onnx_port {
    const char *name; /**< As in the file, so it may hold control characters. */
    const char *type; /**< Safe to print, such as "f32 [batch, 128]" or "sequence of i64". */
    kn_dtype dtype;   /**< KN_DTYPE_DEFAULT unless it is a tensor of a type that Kiln has. */
    kn_shape shape;   /**< A size that varies is -1, and so is an unknown rank. */
    bool is_optional; /**< It may be left out. */
} kn_onnx_port;

/** An operator and how many nodes use it, with functions written out and inner graphs included. */
typedef struct kn_onnx_usage {
    const char *name; /**< Safe to print. Outside the default domain, "domain.Name". */
    size_t count;
    bool is_supported;
} kn_onnx_usage;

/** An entry of a model's metadata_props, such as a voice's sample rate or an OCR model's alphabet.
 *  Both strings are as in the file, so they may hold control characters. */
typedef struct kn_onnx_property {
    const char *key, *value;
} kn_onnx_property;

/** What a model file holds. An input that has an initialiser counts only as the latter. */
typedef struct kn_onnx_info {
    const char *producer; /**< Safe to print; may be empty. */
    int opset;            /**< Of the default domain; 0 if it uses only others. */
    const kn_onnx_port *inputs, *outputs, *initializers;
    size_t input_count, output_count, initializer_count;
    const kn_onnx_usage *operators; /**< In the order of their first use. */
    size_t operator_count;
    /** As in the file, so they may be empty or hold control characters: see kn_escape_name. */
    const char *producer_version, *domain, *doc_string, *graph_name;
    int64_t model_version, ir_version; /**< 0 if the file does not say. */
    const kn_onnx_property *metadata;  /**< In the file's order. */
    size_t metadata_count;
} kn_onnx_info;

/** Checks a file and describes it without reading its weights, also if it needs operators that Kiln
 *  lacks. NULL on failure, as for kn_onnx_load. Free it with kn_onnx_info_free. */
KN_API kn_onnx_info *kn_onnx_describe(const char *path);

/** Frees what kn_onnx_describe gave. NULL is ignored. */
KN_API void kn_onnx_info_free(kn_onnx_info *info);

/** The description of a loaded model, which owns it. NULL, with the error set, for any other
 *  module. */
KN_API const kn_onnx_info *kn_onnx_info_of(const kn_module *model);

/** The value of the last entry with this key in a loaded model's metadata, which the model owns.
 *  NULL if there is none, and as for kn_onnx_info_of. */
KN_API const char *kn_onnx_metadata(const kn_module *model, const char *key);

KN_END_DECLS

#endif
