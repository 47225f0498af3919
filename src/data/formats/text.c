/* Text as a data set, by the byte or by the line. */
#include <kiln/formats.h>

#include "base/error.h"
#include "base/memory.h"
#include "data/dataset.h"
#include "data/formats/text_file.h"

#include <string.h>

typedef struct lines {
    kn_bytes text;
    KN_VECTOR(const char *) starts;
} lines;

kn_dataset *kn_dataset_text(const char *path) {
    kn_bytes content;
    if (kn_read_whole_file(path, &content) != KN_OK) return NULL;
    return kn_dataset_adopt(path, (int64_t)content.size,
                            &(kn_field){.name = "text", .dtype = KN_U8}, 1,
                            (void *[]){content.data});
}

static void free_lines(void *state) {
    lines *self = state;
    kn_free(self->text.data);
    kn_free(self->starts.items);
    kn_free(self);
}

static kn_status read_line(const kn_dataset *dataset, kn_item_request request) {
    const char *line = ((const lines *)dataset->state)->starts.items[request.index];
    const size_t capacity = dataset->field_bytes[0], length = strnlen(line, capacity);
    memcpy(request.fields[0], line, length);
    memset((char *)request.fields[0] + length, 0, capacity - length);
    *(int64_t *)request.fields[1] = (int64_t)length;
    return KN_OK;
}

static kn_status split_lines(const char *path, lines *self) {
    KN_TRY(kn_read_text_file(path, NULL, &self->text));
    for (char *line = self->text.data; *line;) {
        if (!KN_PUSH(self->starts, line)) return KN_ERROR_MEMORY;
        line += strcspn(line, "\n");
        if (*line) *line++ = '\0';
    }
    return KN_OK;
}

kn_dataset *kn_dataset_text_lines(const char *path, int64_t length) {
    if (length < 1) {
        kn_fail(KN_ERROR_ARGUMENT, "%s: the length must be positive", __func__);
        return NULL;
    }
    lines *self = kn_alloc(1, sizeof *self);
    if (!self) return NULL;
    if (split_lines(path, self) != KN_OK) {
        free_lines(self);
        return NULL;
    }
    const kn_field fields[] = {{.name = "text", .dtype = KN_U8, .shape = KN_SHAPE(length)},
                               {.name = "length", .dtype = KN_I64}};
    return kn_dataset_new(&(kn_dataset_recipe){.caller = __func__,
                                               .length = (int64_t)self->starts.count,
                                               .fields = fields,
                                               .field_count = 2,
                                               .read = read_line,
                                               .state = self,
                                               .free_state = free_lines});
}
