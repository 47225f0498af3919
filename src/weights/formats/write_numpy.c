/* Writes a weight set as .npy or .npz. NumPy has no bf16, so such tensors are widened to f32. */
#include "base/error.h"
#include "base/text.h"
#include "weights/formats/npy.h"
#include "weights/formats/writer.h"

#include <kiln/elementwise.h>

static kn_status add_widened(kn_weights *result, const kn_weights *weights, size_t index) {
    const kn_weight_info info = kn_weights_info(weights, index);
    if (info.dtype != KN_BF16) return kn_weights_share(result, weights, index);
    if (kn_weights_source(weights, index)) {
        kn_stored_tensor source = *kn_weights_source(weights, index);
        source.dtype = KN_F32;
        if (source.stored == KN_BF16 || source.float8)
            return kn_weights_add_source(result, info.name, &source);
    }
    const kn_scope scope = kn_scope_open();
    const kn_tensor wide = kn_cast(kn_weights_at(weights, index).tensor, KN_F32);
    const kn_status status = kn_weights_add(result, &(kn_named_tensor){info.name, wide}, 1);
    kn_scope_close(scope);
    return status;
}

/* NumPy has no bf16. NULL on failure. */
static kn_weights *widened(const kn_weights *weights) {
    kn_weights *result = kn_weights_new();
    for (size_t i = 0; result && i < kn_weights_count(weights); i++) {
        if (add_widened(result, weights, i) == KN_OK) continue;
        kn_weights_free(result);
        return NULL;
    }
    return result;
}

kn_status kn_write_npy(kn_atomic_file *file, const kn_weights *weights,
                       const kn_save_options *options) {
    (void)options;
    if (kn_weights_count(weights) != 1) {
        return kn_fail(KN_ERROR_ARGUMENT, "cannot write %s: it holds one tensor, not %zu; use .npz",
                       file->path, kn_weights_count(weights));
    }
    kn_weights *wide = widened(weights);
    if (!wide) return kn_error_status();
    const kn_weight_info info = kn_weights_info(wide, 0);
    const kn_npy_prefix prefix = kn_npy_format(info.dtype, &info.shape);
    kn_status status = kn_atomic_write(file, prefix.bytes, prefix.size);
    if (status == KN_OK) status = kn_write_values(file, wide, 0, NULL);
    kn_weights_free(wide);
    return status;
}

kn_status kn_write_npz(kn_atomic_file *file, const kn_weights *weights,
                       const kn_save_options *options) {
    (void)options;
    /* libzip writes nothing for an archive without entries. */
    static const char empty_archive[22] = "PK\x05\x06";
    if (!kn_weights_count(weights))
        return kn_atomic_write(file, empty_archive, sizeof empty_archive);
    kn_weights *wide = widened(weights);
    if (!wide) return kn_error_status();
    kn_zip_writer *writer = kn_zip_writer_new(file, wide);
    kn_status status = KN_OK;
    for (size_t i = 0; i < kn_weights_count(wide) && status == KN_OK; i++) {
        const kn_weight_info info = kn_weights_info(wide, i);
        const kn_npy_prefix prefix = kn_npy_format(info.dtype, &info.shape);
        kn_text name = {0};
        kn_text_append(&name, "%s.npy", info.name);
        if (name.failed) status = KN_ERROR_MEMORY;
        if (status == KN_OK)
            kn_zip_writer_add(writer,
                              (kn_zip_entry){name.data, prefix.bytes, prefix.size, (int64_t)i});
        kn_text_free(&name);
    }
    status = kn_zip_writer_finish(writer, status);
    kn_weights_free(wide);
    return status;
}
