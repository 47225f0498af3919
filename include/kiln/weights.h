/* Weight files: safetensors, PyTorch's and NumPy's.
 *
 * A save writes beside the target and renames, so the path holds the old file or the whole new one,
 * even after a crash. A load into modules changes every variable or none. */
#ifndef KILN_WEIGHTS_H
#define KILN_WEIGHTS_H

#include <kiln/quantize.h>

KN_BEGIN_DECLS

/** Options of kn_module_save and kn_weights_save. */
typedef struct kn_save_options {
    bool checksum; /**< Refuse any format but safetensors, whose checksum a load can require. */
    const char *symbol; /**< In C source, the table's name. Default "embedded_weights". */
    bool no_checksum;   /**< Write safetensors without the checksum that every load verifies. */
} kn_save_options;

/** Changes the tensors whose names match. Rules apply in order, each to the names that the ones
 *  before it left. */
typedef struct kn_weight_rule {
    /** A whole name, in which each of up to 8 stars stands for any text. Default "*". */
    const char *match;
    const char *rename; /**< The new name. Its stars take what those of `match` stood for. */
    bool skip;          /**< Drop these tensors. */
    bool only;          /**< Drop all others. */
    bool transpose;     /**< Swap the last two axes, where there are two. */
    kn_dtype dtype;     /**< Cast floating-point tensors to this one; none may overflow it. */
} kn_weight_rule;

/** How a name keeps weights from fitting a model. */
typedef enum kn_mismatch {
    KN_MISMATCH_MISSING = 1,    /**< A variable has no tensor. */
    KN_MISMATCH_UNEXPECTED = 2, /**< A tensor has no variable. */
    KN_MISMATCH_SHAPE = 3,
    KN_MISMATCH_TIE = 4 /**< Another name of the same variable has other values. */
} kn_mismatch;

/** Options of kn_module_load, kn_weights_load and kn_weights_assign. */
typedef struct kn_load_options {
    bool allow_missing;    /**< A variable that the file lacks keeps its value. */
    bool allow_unexpected; /**< A tensor that no variable takes is ignored. */
    bool require_checksum; /**< A file without a checksum is KN_ERROR_FORMAT. */
    /** Leave out a pickle's objects of other classes, rather than refuse it. None is ever run. */
    bool skip_unknown_objects;
    /** The most that a file's tensors may take. Default: 32 times its size, and 64 MiB more. */
    uint64_t max_bytes;
    const kn_weight_rule *rules; /**< Applied as a file is opened, so not by kn_weights_assign. */
    size_t rule_count;
    /** Hears of every mismatch, allowed ones too, before anything changes. It must not change the
     *  modules. */
    void (*report)(void *user, kn_mismatch kind, const char *name);
    void *user; /**< Passed to `report`. */
} kn_load_options;

/** Saves every variable under its dotted path, and a tied one under each of its paths, like
 *  PyTorch's state_dict. The file is written as by kn_weights_save. */
KN_API kn_status kn_module_save(const kn_module *module, const char *path,
                                const kn_save_options *options);

/** kn_weights_load and kn_weights_assign for one module. */
KN_API kn_status kn_module_load(kn_module *module, const char *path,
                                const kn_load_options *options);

/** Named tensors with text metadata: the content of one file. It keeps its tensors, so it needs no
 *  scope and may be handed to another thread. Calls that take it as const may run concurrently. */
typedef struct kn_weights kn_weights;

/** An empty set, or NULL when memory ran out. Every function accepts NULL. */
KN_API kn_weights *kn_weights_new(void);

/** Releases the tensors and frees the set, from any thread. */
KN_API void kn_weights_free(kn_weights *weights);

/** A tensor and its name, which is UTF-8 and not "__metadata__". */
typedef struct kn_named_tensor {
    const char *name;
    kn_tensor tensor;
} kn_named_tensor;

/** Adds the tensors' present values, taken together as by kn_keep_many; later updates do not show.
 *  A name that is taken is KN_ERROR_ARGUMENT. On failure it adds nothing. */
KN_API kn_status kn_weights_add(kn_weights *weights, const kn_named_tensor *tensors, size_t count);

/** A module whose variables are called "name.path", or just "path" if `name` is NULL. */
typedef struct kn_named_module {
    const char *name;
    const kn_module *module;
} kn_named_module;

/** kn_weights_add of all variables of these modules, such as a model and kn_optimizer_state. */
KN_API kn_status kn_weights_add_modules(kn_weights *weights, const kn_named_module *modules,
                                        size_t count);

/** Sets or replaces a metadata entry. Both texts are UTF-8 and are copied. The key
 *  "kiln.checksum" is reserved. */
KN_API kn_status kn_weights_set_metadata(kn_weights *weights, const char *key, const char *value);

/** The number of tensors; 0 for NULL. */
KN_API size_t kn_weights_count(const kn_weights *weights);

/** What a tensor of a set is. */
typedef struct kn_weight_info {
    const char *name; /**< Owned by the set. Print one from a file through kn_escape_name. */
    kn_dtype dtype;   /**< KN_DTYPE_DEFAULT for a tensor that Kiln cannot read, as a complex one. */
    kn_shape shape;
} kn_weight_info;

/** Describes tensor `index` without reading it. Past the end, the name is NULL. */
KN_API kn_weight_info kn_weights_info(const kn_weights *weights, size_t index);

/** Copies a name, with each byte of a control character or of broken UTF-8 written as \xNN. Like
 *  snprintf, it returns the length that the whole text needs. */
KN_API size_t kn_escape_name(const char *name, char *text, size_t capacity);

/** Tensor `index`, in the order of adding or of the file's data. The set owns name and handle.
 *  Past the end, the name is NULL and the tensor absent. A tensor of a file is read to the CPU when
 *  it is first asked for, and carries the failure if it cannot be. */
KN_API kn_named_tensor kn_weights_at(const kn_weights *weights, size_t index);

/** The tensor of this name, as by kn_weights_at; absent if there is none. */
KN_API kn_tensor kn_weights_find(const kn_weights *weights, const char *name);

/** The metadata for `key`, valid until it is replaced or the set is freed; else NULL. */
KN_API const char *kn_weights_metadata(const kn_weights *weights, const char *key);

/** The key of metadata entry `index`; NULL past the end. */
KN_API const char *kn_weights_metadata_key(const kn_weights *weights, size_t index);

/** Writes the set in the format that the path's extension names: .pt, .pth or .bin for torch.load;
 *  .npz, or .npy for a single tensor, with bf16 as f32; .c for kn_module_load_embedded; and else
 *  safetensors, which alone keeps the metadata, and gets a checksum.
 *
 *  It holds one tensor at a time in host memory, and may run on a background
 *  thread while training goes on. The folder must exist. KN_ERROR_IO holds the system's reason. */
KN_API kn_status kn_weights_save(const kn_weights *weights, const char *path,
                                 const kn_save_options *options);

/** Opens safetensors, a file of torch.save, .npy or .npz, which their content tells apart; a JSON
 *  index of shards; or a model's folder. Nested dicts and lists give dotted names, their numbers
 * and texts become metadata, and a lone tensor is called "tensor".
 *
 *  Floats of 8 bits become bf16. A tensor of any other type, rank or layout that Kiln lacks is
 *  listed, and only using it is KN_ERROR_UNSUPPORTED.
 *
 *  The files stay open and values are read when they are needed; that is KN_ERROR_IO once a file
 *  has been overwritten in place. NULL on failure, with kn_error_status() KN_ERROR_IO if it cannot
 *  be read, KN_ERROR_FORMAT if it is damaged, cut short or beyond a limit, and KN_ERROR_UNSUPPORTED
 *  for a pickled class that Kiln does not take, or if none of its tensors can be used. */
KN_API kn_weights *kn_weights_load(const char *path, const kn_load_options *options);

/** A new set with the same metadata, and the tensors as the rules leave them. It reads no file.
 *  NULL on failure, with KN_ERROR_ARGUMENT for a wrong rule or two tensors of one name. */
KN_API kn_weights *kn_weights_select(const kn_weights *weights, const kn_weight_rule *rules,
                                     size_t count);

/** Gives the modules' variables the tensors of the same names in one commit, cast to each
 *  variable's type and moved to its device. A tied variable needs one of its names, and the same
 *  values under the others. Misshapen tensors are KN_ERROR_SHAPE, missing and unexpected ones
 *  KN_ERROR_FORMAT; the message names them. A floating-point value may be rounded, but any value
 *  that a variable's type cannot hold is KN_ERROR_TYPE. Other threads may run the modules
 *  meanwhile. Inside a step it is KN_ERROR_STATE. */
KN_API kn_status kn_weights_assign(const kn_weights *weights, const kn_named_module *modules,
                                   size_t count, const kn_load_options *options);

/** A new set with the same metadata, in which each floating-point matrix NAME that the options
 *  choose, and whose columns are a multiple of the block size, has become NAME.int8_v1 or
 *  NAME.int4_v1, and NAME.scales. NULL on failure, with KN_ERROR_TYPE if such a matrix holds
 *  NaN or an infinity.
 *
 *  When such a set is assigned, each layer that kn_module_quantize could change takes the quantized
 *  form, also while other threads run it; any other variable gets the dequantized values.
 *  A layer that is quantized stays so when it is given a floating-point weight. */
KN_API kn_weights *kn_weights_quantize(const kn_weights *weights, kn_quantization format,
                                       const kn_quantize_options *options);

KN_END_DECLS

#endif
