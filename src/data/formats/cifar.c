/* The binary versions of CIFAR-10 and CIFAR-100: records of label bytes, then three planes. */
#include <kiln/formats.h>

#include "base/error.h"
#include "base/memory.h"
#include "data/dataset.h"
#include "data/formats/text_file.h"

#include <string.h>
#include <unistd.h>

#define IMAGE_BYTES ((size_t)3 * 32 * 32)
#define MAX_FILES 5
#define MAX_LABELS 2
#define MAX_CLASSES 100

typedef struct label_kind {
    const char *field, *names_file;
    size_t offset; /* In a record. */
    int classes;
} label_kind;

typedef struct edition {
    const char *name;
    const char *files[2][MAX_FILES]; /* By kn_data_part. */
    int label_count;
    label_kind labels[MAX_LABELS];
} edition;

typedef struct class_names {
    kn_bytes text;
    const char *items[MAX_CLASSES];
} class_names;

typedef struct records {
    const edition *edition;
    kn_bytes bytes;
} records;

static const edition cifar10 = {"CIFAR-10",
                                {{"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin",
                                  "data_batch_4.bin", "data_batch_5.bin"},
                                 {"test_batch.bin"}},
                                1,
                                {{"label", "batches.meta.txt", 0, 10}}};

static const edition cifar100 = {
    "CIFAR-100",
    {{"train.bin"}, {"test.bin"}},
    2,
    {{"label", "fine_label_names.txt", 1, 100}, {"coarse_label", "coarse_label_names.txt", 0, 20}}};

static size_t record_bytes(const edition *set) {
    return (size_t)set->label_count + IMAGE_BYTES;
}

static kn_status read_record(const kn_dataset *dataset, kn_item_request request) {
    const records *self = dataset->state;
    const edition *set = self->edition;
    const unsigned char *record =
        (const unsigned char *)self->bytes.data + (size_t)request.index * record_bytes(set);
    memcpy(request.fields[0], record + set->label_count, IMAGE_BYTES);
    for (int i = 0; i < set->label_count; i++) {
        *(int64_t *)request.fields[1 + i] = record[set->labels[i].offset];
    }
    return KN_OK;
}

static void free_records(void *state) {
    kn_free(((records *)state)->bytes.data);
    kn_free(state);
}

static kn_status load_records(const char *path, records *self) {
    const edition *set = self->edition;
    const size_t size = record_bytes(set);
    KN_TRY(kn_read_whole_file(path, &self->bytes));
    if (self->bytes.size == 0 || self->bytes.size % size != 0) {
        return kn_fail(KN_ERROR_FORMAT, "%s: its %zu bytes are not whole %s records of %zu", path,
                       self->bytes.size, set->name, size);
    }
    for (size_t record = 0; record < self->bytes.size / size; record++) {
        for (const label_kind *kind = set->labels; kind < set->labels + set->label_count; kind++) {
            const int label = (unsigned char)self->bytes.data[record * size + kind->offset];
            if (label < kind->classes) continue;
            return kn_fail(KN_ERROR_FORMAT, "%s: record %zu has %s %d, but %s has %d classes", path,
                           record, kind->field, label, set->name, kind->classes);
        }
    }
    return KN_OK;
}

static kn_dataset *open_file(const edition *set, const char *folder, const char *name,
                             const kn_field *fields) {
    char *path = kn_find_data_file(folder, name);
    records *self = path ? kn_alloc(1, sizeof *self) : NULL;
    if (self) self->edition = set;
    const bool loaded = self && load_records(path, self) == KN_OK;
    kn_free(path);
    if (!loaded) {
        if (self) free_records(self);
        return NULL;
    }
    return kn_dataset_new(
        &(kn_dataset_recipe){.caller = set->name,
                             .length = (int64_t)(self->bytes.size / record_bytes(set)),
                             .fields = fields,
                             .field_count = 1 + set->label_count,
                             .read = read_record,
                             .state = self,
                             .free_state = free_records});
}

static kn_status read_names(const char *path, int classes, class_names *names, kn_field *field) {
    KN_TRY(kn_read_text_file(path, NULL, &names->text));
    char *rest;
    for (char *line = strtok_r(names->text.data, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest)) {
        if (field->name_count < classes) names->items[field->name_count] = line;
        field->name_count++;
    }
    field->names = names->items;
    if (field->name_count == classes) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "%s: does not name %d classes, one a line", path, classes);
}

static kn_status describe_label(const char *folder, const label_kind *kind, class_names *names,
                                kn_field *field) {
    *field = (kn_field){.name = kind->field, .dtype = KN_I64};
    char *path = kn_join_path(folder, kind->names_file, "");
    if (!path) return kn_error_status();
    const kn_status status =
        access(path, F_OK) == 0 ? read_names(path, kind->classes, names, field) : KN_OK;
    kn_free(path);
    return status;
}

static kn_dataset *open_part(const edition *set, const char *folder, kn_data_part part) {
    if (part != KN_DATA_TRAIN && part != KN_DATA_TEST) {
        kn_fail(KN_ERROR_ARGUMENT, "%s has no part %d", set->name, (int)part);
        return NULL;
    }
    kn_field fields[1 + MAX_LABELS] = {
        {.name = "image", .dtype = KN_U8, .shape = KN_SHAPE(3, 32, 32)}};
    class_names names[MAX_LABELS] = {0};
    bool ok = true;
    for (int i = 0; ok && i < set->label_count; i++) {
        ok = describe_label(folder, &set->labels[i], &names[i], &fields[1 + i]) == KN_OK;
    }
    kn_dataset *files[MAX_FILES];
    int count = 0;
    for (; ok && count < MAX_FILES && set->files[part][count]; count++) {
        files[count] = open_file(set, folder, set->files[part][count], fields);
        ok = files[count] != NULL;
    }
    for (int i = 0; i < MAX_LABELS; i++) kn_free(names[i].text.data);
    return count > 0 ? kn_dataset_concatenate(files, count) : NULL;
}

kn_dataset *kn_dataset_cifar10(const char *folder, kn_data_part part) {
    return open_part(&cifar10, folder, part);
}

kn_dataset *kn_dataset_cifar100(const char *folder, kn_data_part part) {
    return open_part(&cifar100, folder, part);
}
