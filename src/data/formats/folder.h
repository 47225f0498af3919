/* Data sets with one file for each item and one subfolder for each class, as torchvision's
 * DatasetFolder. Images and sounds build on it. */
#ifndef KILN_DATA_FORMATS_FOLDER_H
#define KILN_DATA_FORMATS_FOLDER_H

#include "data/dataset.h"
#include "data/names.h"

typedef struct kn_folder kn_folder;

/* Fills the fields before the label from the file at `path`. */
typedef kn_status (*kn_file_reader)(const kn_dataset *dataset, const kn_folder *folder,
                                    const char *path, kn_item_request request);

struct kn_folder {
    kn_string_list paths; /* Never empty. */
    kn_string_list classes;
    KN_VECTOR(int64_t) labels;
    kn_file_reader read;
    union {
        bool scales_images;
        kn_wav_folder_options sound;
    } settings;
};

/* The files that a folder is searched for. Both lists end with NULL. */
typedef struct kn_file_kind {
    const char *const *extensions;
    const char *const
        *unreadable; /* Of the same kind of data: an error, so that none goes unseen. */
    bool (*has_signature)(const char *head); /* By 12 bytes, for a name with no extension. */
} kn_file_kind;

/* NULL on failure. */
kn_folder *kn_folder_open(const char *path, const kn_file_kind *kind,
                          const kn_folder_options *options);
void kn_folder_free(void *folder);

/* Takes over `folder`, and adds the label to the fields. */
kn_dataset *kn_folder_finish(const char *caller, kn_folder *folder, const kn_field *fields,
                             int field_count);

#endif
