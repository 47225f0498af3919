/* A flat dict of tensors, as torch.save writes it and torch.load takes it with weights_only. */
#include "base/text.h"
#include "weights/formats/torch.h"
#include "weights/formats/writer.h"

#include <stdio.h>
#include <string.h>

#define FOLDER "archive/"

/* The letters are a pickle's instructions: see pickle.c. */
static void put_number(kn_text *pickle, const char *instruction, uint64_t number, int bytes) {
    kn_text_append(pickle, "%s", instruction);
    for (int i = 0; i < bytes; i++) kn_text_append(pickle, "%c", (int)(number >> (8 * i) & 0xff));
}

static void put_integer(kn_text *pickle, int64_t number) {
    put_number(pickle, "\x8a\x08", (uint64_t)number, 8);
}

static void put_text(kn_text *pickle, const char *text) {
    put_number(pickle, "X", strlen(text), 4);
    kn_text_append(pickle, "%s", text);
}

static void put_tuple(kn_text *pickle, const int64_t *numbers, int count) {
    kn_text_append(pickle, "(");
    for (int i = 0; i < count; i++) put_integer(pickle, numbers[i]);
    kn_text_append(pickle, "t");
}

static void put_tensor(kn_text *pickle, kn_weight_info info, size_t index) {
    const kn_torch_type type = kn_torch_type_of(info.dtype);
    char key[KN_MAX_STORAGE_KEY];
    snprintf(key, sizeof key, "%zu", index);
    kn_text_append(pickle, "ctorch._utils\n_rebuild_tensor_v%d\n((", type.storage ? 2 : 3);
    put_text(pickle, "storage");
    kn_text_append(pickle, "ctorch%s\n%s\n", type.storage ? "" : ".storage",
                   type.storage ? type.storage : "UntypedStorage");
    put_text(pickle, key);
    put_text(pickle, "cpu");
    put_integer(pickle, kn_shape_count(info.shape) *
                            (type.storage ? 1 : (int64_t)kn_dtype_size(info.dtype)));
    kn_text_append(pickle, "tQ");
    put_integer(pickle, 0);
    put_tuple(pickle, info.shape.dims, info.shape.rank);
    const kn_stored_tensor dense = kn_stored_tensor_at((kn_extent){0}, info.dtype, info.shape);
    put_tuple(pickle, dense.strides, info.shape.rank);
    kn_text_append(pickle, "\x89%s", "ccollections\nOrderedDict\n)R");
    if (!type.storage) kn_text_append(pickle, "ctorch\n%s\n", type.name);
    kn_text_append(pickle, "tR");
}

kn_status kn_write_torch(kn_atomic_file *file, const kn_weights *weights,
                         const kn_save_options *options) {
    (void)options;
    kn_text pickle = {0};
    kn_text_append(&pickle, "\x80\x02}");
    for (size_t i = 0; i < kn_weights_count(weights); i++) {
        const kn_weight_info info = kn_weights_info(weights, i);
        put_text(&pickle, info.name);
        put_tensor(&pickle, info, i);
        kn_text_append(&pickle, "s");
    }
    kn_text_append(&pickle, ".");
    kn_zip_writer *writer = kn_zip_writer_new(file, weights);
    kn_zip_writer_add(writer, (kn_zip_entry){FOLDER "data.pkl", pickle.data, pickle.length, -1});
    kn_zip_writer_add(writer, (kn_zip_entry){FOLDER "byteorder", "little", strlen("little"), -1});
    for (size_t i = 0; i < kn_weights_count(weights); i++) {
        char name[sizeof FOLDER + KN_MAX_STORAGE_KEY];
        snprintf(name, sizeof name, FOLDER "data/%zu", i);
        kn_zip_writer_add(writer, (kn_zip_entry){.name = name, .tensor = (int64_t)i});
    }
    kn_zip_writer_add(writer, (kn_zip_entry){FOLDER "version", "3\n", strlen("3\n"), -1});
    const kn_status status = kn_zip_writer_finish(writer, pickle.failed ? KN_ERROR_MEMORY : KN_OK);
    kn_text_free(&pickle);
    return status;
}
