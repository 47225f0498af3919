/* Data sets with one file for each item, and one subfolder for each class. */
#ifndef KILN_DATA_FOLDER_H
#define KILN_DATA_FOLDER_H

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

/* Lists the files whose names end in one of `extensions`, a NULL-terminated list. NULL on failure.
 */
kn_folder *kn_folder_open(const char *path, const char *const *extensions,
                          const kn_folder_options *options);
void kn_folder_free(void *folder);

/* Takes over `folder`, and adds the label to the fields. */
kn_dataset *kn_folder_finish(const char *caller, kn_folder *folder, const kn_field *fields,
                             int field_count);

#endif
