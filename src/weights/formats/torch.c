/* The allowlist of globals that a checkpoint may name, as with torch.load's weights_only, and the
 * decoding of _rebuild_tensor calls into an offset, a shape and strides in a storage. */
#include "weights/formats/torch.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"

#include <stdio.h>
#include <string.h>

#define NAME_CAPACITY 128

static const kn_torch_type types[KN_DTYPE_COUNT] = {
    [KN_BOOL] = {"bool", "BoolStorage"},
    [KN_I8] = {"int8", "CharStorage"},
    [KN_I16] = {"int16", "ShortStorage"},
    [KN_I32] = {"int32", "IntStorage"},
    [KN_I64] = {"int64", "LongStorage"},
    [KN_U8] = {"uint8", "ByteStorage"},
    [KN_U16] = {"uint16", NULL},
    [KN_U32] = {"uint32", NULL},
    [KN_U64] = {"uint64", NULL},
    [KN_F16] = {"float16", "HalfStorage"},
    [KN_BF16] = {"bfloat16", "BFloat16Storage"},
    [KN_F32] = {"float32", "FloatStorage"},
    [KN_F64] = {"float64", "DoubleStorage"},
};

static const struct {
    const char *name;
    int tag;
} known_globals[] = {
    {"collections.OrderedDict", KN_TORCH_DICT},
    {"torch._utils._rebuild_tensor", KN_TORCH_TENSOR},
    {"torch._utils._rebuild_tensor_v2", KN_TORCH_TENSOR},
    {"torch._utils._rebuild_tensor_v3", KN_TORCH_TYPED_TENSOR},
    {"torch._utils._rebuild_parameter", KN_TORCH_PARAMETER},
    {"torch._utils._rebuild_parameter_with_state", KN_TORCH_PARAMETER},
    {"torch._tensor._rebuild_from_type_v2", KN_TORCH_SUBCLASS},
    {"torch.storage.UntypedStorage", KN_TORCH_STORAGE + KN_U8},
    {"torch._utils._rebuild_sparse_tensor", KN_TORCH_FOREIGN_TENSOR},
    {"torch._utils._rebuild_qtensor", KN_TORCH_FOREIGN_TENSOR},
    {"torch._utils._rebuild_nested_tensor", KN_TORCH_FOREIGN_TENSOR},
    {"torch._utils._rebuild_meta_tensor_no_storage", KN_TORCH_FOREIGN_TENSOR},
    {"torch.ComplexFloatStorage", KN_TORCH_FOREIGN_STORAGE + 8},
    {"torch.ComplexDoubleStorage", KN_TORCH_FOREIGN_STORAGE + 16},
    {"torch.QInt8Storage", KN_TORCH_FOREIGN_STORAGE + 1},
    {"torch.QUInt8Storage", KN_TORCH_FOREIGN_STORAGE + 1},
    {"torch.QUInt4x2Storage", KN_TORCH_FOREIGN_STORAGE + 1},
    {"torch.QUInt2x4Storage", KN_TORCH_FOREIGN_STORAGE + 1},
    {"torch.QInt32Storage", KN_TORCH_FOREIGN_STORAGE + 4},
    {"torch.serialization._get_layout", KN_TORCH_IGNORED},
    {"torch.Tensor", KN_TORCH_IGNORED},
    {"torch.Size", KN_TORCH_IGNORED},
    {"torch.device", KN_TORCH_IGNORED},
    {"collections.Counter", KN_TORCH_IGNORED},
    {"builtins.set", KN_TORCH_IGNORED},
    {"__builtin__.set", KN_TORCH_IGNORED},
    {"_codecs.encode", KN_TORCH_IGNORED},
};

kn_torch_type kn_torch_type_of(kn_dtype dtype) {
    return types[dtype];
}

static int tag_of(const char *name) {
    for (size_t i = 0; i < KN_COUNT_OF(known_globals); i++) {
        if (strcmp(name, known_globals[i].name) == 0) return known_globals[i].tag;
    }
    if (strncmp(name, "torch.", strlen("torch.")) != 0) return KN_TORCH_UNKNOWN;
    name += strlen("torch.");
    if (strncmp(name, "cuda.", strlen("cuda.")) == 0) name += strlen("cuda.");
    for (int dtype = KN_BOOL; dtype < KN_DTYPE_COUNT; dtype++) {
        if (strcmp(name, types[dtype].name) == 0) return KN_TORCH_DTYPE + dtype;
        if (types[dtype].storage && strcmp(name, types[dtype].storage) == 0)
            return KN_TORCH_STORAGE + dtype;
    }
    for (int i = 0; i < KN_FLOAT8_COUNT; i++) {
        if (strcmp(name, kn_float8_types[i].torch_name) == 0) return KN_TORCH_FLOAT8 + i;
    }
    /* How the names of other types, and of ways to quantize, begin. */
    static const char *const families[] = {"complex", "float", "bits", "qint", "quint", "per_"};
    for (size_t i = 0; i < KN_COUNT_OF(families); i++) {
        if (strstr(name, families[i]) == name) return KN_TORCH_IGNORED;
    }
    return KN_TORCH_UNKNOWN;
}

static kn_status refuse_global(const char *name) {
    const char *advice = "skip unknown objects, or save only a state_dict";
    if (strstr(name, "torch.nn.") == name || strstr(name, "__torch__") == name) {
        advice = "save the model's state_dict instead";
    } else if (strstr(name, "torch.") == name) {
        advice = "Kiln reads only dense tensors of the types that it has";
    }
    return kn_fail(KN_ERROR_UNSUPPORTED,
                   "its pickle asks for %s, which is refused and was not run; %s",
                   KN_PRINTABLE(name), advice);
}

kn_status kn_checkpoint_resolve(kn_checkpoint *checkpoint) {
    kn_pickle *pickle = &checkpoint->pickle;
    for (size_t i = 0; i < pickle->values.count; i++) {
        kn_pickle_value *value = &pickle->values.items[i];
        if (value->kind != KN_PICKLE_GLOBAL) continue;
        kn_pickle_items parts = kn_pickle_items_of(pickle, value);
        const kn_pickle_value *module = kn_pickle_next(&parts), *member = kn_pickle_next(&parts);
        char name[2 * NAME_CAPACITY + 2];
        snprintf(name, sizeof name, "%.*s.%.*s", (int)KN_MIN(module->count, NAME_CAPACITY),
                 module->text, (int)KN_MIN(member->count, NAME_CAPACITY), member->text);
        value->tag = (uint8_t)tag_of(name);
        if (!value->tag && !checkpoint->reader->options->skip_unknown_objects)
            return refuse_global(name);
    }
    return KN_OK;
}

/* KN_DTYPE_DEFAULT unless the value is a global of that family. */
static kn_dtype dtype_of(const kn_pickle_value *value, kn_torch_tag family) {
    const kn_dtype dtype = (kn_dtype)(value->tag - (int)family);
    return kn_dtype_is_valid(dtype) ? dtype : KN_DTYPE_DEFAULT;
}

static kn_stored_tensor unreadable(const kn_checkpoint *checkpoint, kn_shape shape,
                                   const char *role, const kn_pickle_value *global) {
    char name[NAME_CAPACITY] = "";
    if (global->kind == KN_PICKLE_GLOBAL) {
        kn_pickle_items parts = kn_pickle_items_of(&checkpoint->pickle, global);
        kn_pickle_next(&parts);
        const kn_pickle_value *member = kn_pickle_next(&parts);
        snprintf(name, sizeof name, "%.*s", (int)KN_MIN(member->count, NAME_CAPACITY),
                 member->text);
    }
    return kn_unreadable_tensor(checkpoint->reader->file, shape, "the %s %s", role,
                                KN_PRINTABLE(name));
}

static bool is_size(const kn_pickle_value *value) {
    return value->kind == KN_PICKLE_INTEGER && value->integer >= 0;
}

/* ("storage", class, key, device, size), and in the legacy format None or (key, first, size). */
kn_status kn_checkpoint_storage_id(const kn_checkpoint *checkpoint,
                                   const kn_pickle_value *persistent, kn_storage_id *id) {
    const kn_pickle *pickle = &checkpoint->pickle;
    kn_pickle_items items = kn_pickle_items_of(pickle, persistent);
    items = kn_pickle_items_of(pickle, kn_pickle_next(&items));
    const kn_pickle_value *fields[6];
    for (size_t i = 0; i < KN_COUNT_OF(fields); i++) fields[i] = kn_pickle_next(&items);
    kn_pickle_items view = kn_pickle_items_of(pickle, fields[5]);
    kn_pickle_next(&view);
    const kn_pickle_value *first = kn_pickle_next(&view);
    const int tag = fields[1]->tag;
    *id = (kn_storage_id){fields[2], fields[1],
                          tag > KN_TORCH_FOREIGN_STORAGE
                              ? (size_t)(tag - KN_TORCH_FOREIGN_STORAGE)
                              : kn_dtype_size(dtype_of(fields[1], KN_TORCH_STORAGE)),
                          is_size(first) ? first->integer : 0};
    if (persistent->kind != KN_PICKLE_PERSISTENT || !kn_pickle_is_text(fields[0], "storage") ||
        id->key->kind != KN_PICKLE_TEXT || id->key->count > KN_MAX_STORAGE_KEY ||
        (fields[5]->kind != KN_PICKLE_NONE && !is_size(first))) {
        return kn_fail(KN_ERROR_FORMAT, "a tensor's storage is not described as PyTorch does it");
    }
    return id->width ? KN_OK : kn_fail(KN_ERROR_UNSUPPORTED, "a tensor has a type that Kiln lacks");
}

size_t kn_storage_key_length(const kn_pickle_value *key) {
    return strnlen(key->text, key->count);
}

int64_t kn_storage_lookup(const kn_string_map *map, const kn_pickle_value *key) {
    if (key->kind != KN_PICKLE_TEXT || key->count > KN_MAX_STORAGE_KEY) return -1;
    return kn_string_map_get(map, key->text, kn_storage_key_length(key));
}

static bool read_sizes(const kn_pickle *pickle, const kn_pickle_value *tuple, int rank,
                       int64_t *sizes) {
    kn_pickle_items items = kn_pickle_items_of(pickle, tuple);
    if (tuple->kind != KN_PICKLE_TUPLE || items.left != (uint32_t)rank) return false;
    for (int axis = 0; axis < rank; axis++) {
        const kn_pickle_value *size = kn_pickle_next(&items);
        if (!is_size(size)) return false;
        sizes[axis] = size->integer;
    }
    return true;
}

/* Moves the extent's start on by whole elements. One that passes the end leaves nothing. */
static void skip(kn_extent *extent, int64_t count, size_t width) {
    const size_t bytes =
        (uint64_t)count > extent->size / width ? extent->size : (size_t)count * width;
    extent->offset += bytes;
    extent->size -= bytes;
}

/* (storage, offset, sizes, strides, requires_grad, hooks, [type], [flags]) */
kn_status kn_checkpoint_tensor(const kn_checkpoint *checkpoint, const kn_pickle_value *function,
                               const kn_pickle_value *arguments, kn_stored_tensor *source) {
    if (function->tag == KN_TORCH_FOREIGN_TENSOR) {
        *source = unreadable(checkpoint, (kn_shape){0}, "layout of", function);
        return KN_OK;
    }
    const kn_pickle *pickle = &checkpoint->pickle;
    kn_pickle_items items = kn_pickle_items_of(pickle, arguments);
    const kn_pickle_value *fields[8];
    for (size_t i = 0; i < KN_COUNT_OF(fields); i++) fields[i] = kn_pickle_next(&items);
    kn_storage_id id;
    KN_TRY(kn_checkpoint_storage_id(checkpoint, fields[0], &id));
    const bool is_typed = function->tag == KN_TORCH_TYPED_TENSOR;
    const kn_pickle_value *type = is_typed ? fields[6] : id.type;
    const int place_of_float8 = type->tag - KN_TORCH_FLOAT8;
    const bool is_float8 = place_of_float8 >= 0 && place_of_float8 < KN_FLOAT8_COUNT;
    const kn_dtype dtype =
        is_float8 ? KN_U8 : dtype_of(type, is_typed ? KN_TORCH_DTYPE : KN_TORCH_STORAGE);
    const uint32_t rank = kn_pickle_items_of(pickle, fields[2]).left;
    if (rank > KN_MAX_RANK) {
        *source = kn_unreadable_tensor(checkpoint->reader->file, (kn_shape){0}, "%u axes", rank);
        return KN_OK;
    }
    *source = (kn_stored_tensor){.stored = dtype,
                                 .dtype = is_float8 ? KN_BF16 : dtype,
                                 .shape.rank = (int)rank,
                                 .is_swapped = checkpoint->is_swapped,
                                 .float8 = is_float8 ? &kn_float8_types[place_of_float8] : NULL};
    if (!is_size(fields[1]) || !read_sizes(pickle, fields[2], (int)rank, source->shape.dims) ||
        !read_sizes(pickle, fields[3], (int)rank, source->strides)) {
        return kn_fail(KN_ERROR_FORMAT, "its offset, sizes or strides are not valid");
    }
    if (!dtype || kn_pickle_items_of(pickle, fields[6 + is_typed]).left) {
        const kn_shape shape = kn_shape_count(source->shape) < 0 ? (kn_shape){0} : source->shape;
        *source = dtype ? kn_unreadable_tensor(checkpoint->reader->file, shape,
                                               "a negated view (see resolve_neg)")
                        : unreadable(checkpoint, shape, "type", type);
        return KN_OK;
    }
    const int64_t place = kn_storage_lookup(&checkpoint->storage_index, id.key);
    if (place < 0) return kn_fail(KN_ERROR_FORMAT, "its storage is not in the file");
    kn_extent extent = checkpoint->storages.items[place];
    const size_t held = extent.size;
    skip(&extent, id.first, id.width);
    skip(&extent, fields[1]->integer, kn_dtype_size(dtype));
    source->region = extent.region;
    source->offset = extent.offset;
    if (kn_stored_tensor_fits(source, extent.size)) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT,
                   "%s %s with strides %s reaches outside its storage of %zu bytes",
                   kn_dtype_name(dtype), KN_SHAPE_TEXT(source->shape),
                   kn_describe_dims(source->strides, (int)rank).text, held);
}
