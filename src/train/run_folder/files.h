/* The names of the files in a run folder, and the small file operations that its sources share. */
#ifndef KILN_TRAIN_RUN_FOLDER_FILES_H
#define KILN_TRAIN_RUN_FOLDER_FILES_H

#include "base/error.h"
#include "base/memory.h"

#include <limits.h>

#define KN_MODEL_FILE "model.safetensors"
#define KN_CONFIG_FILE "config.json"
#define KN_LOG_FILE "experiment.log"
#define KN_METRICS_FILE "metrics.jsonl"
#define KN_LEDGER_FILE ".kiln-files"
#define KN_CHECKPOINT_FOLDER "checkpoints"

/* The metadata key that makes a safetensors file a checkpoint. */
#define KN_CHECKPOINT_KEY "kiln.checkpoint"

/* What the log says once the model is saved. */
#define KN_MODEL_LOG_LINE "Wrote " KN_MODEL_FILE "."

typedef enum kn_ownership {
    KN_FILE_ABSENT,
    KN_FILE_OWN,
    KN_FILE_PRESUMED_OWN, /* Nothing proves it, so it may be renamed, but not deleted. */
    KN_FILE_FOREIGN
} kn_ownership;

typedef struct kn_path {
    char text[PATH_MAX];
} kn_path;

typedef struct kn_checkpoint_name {
    char text[64];
} kn_checkpoint_name;

/* Checkpoints, by their update counts. */
typedef KN_VECTOR(int64_t) kn_checkpoint_list;

kn_path kn_path_in(const char *folder, const char *name);

/* The checkpoint's path, relative to the run folder. */
kn_checkpoint_name kn_name_checkpoint(int64_t updates);

/* KN_ERROR_IO with errno's reason. */
kn_status kn_file_refused(const char *action, const char *path);

/* Whether anything has this name, a broken link included. */
bool kn_name_is_taken(const char *path);

/* Up to `limit` bytes and a NUL, to be freed with kn_free; NULL on failure. `size` may be NULL. */
char *kn_read_file_start(const char *path, size_t limit, size_t *size);

/* The numbers of the folder's entries named PREFIX NUMBER SUFFIX, in rising order. A missing folder
 * has none. Free `items` with kn_free, also on failure. */
kn_status kn_list_numbers(const char *path, const char *prefix, const char *suffix,
                          kn_checkpoint_list *list);

/* The same for whatever has a checkpoint's name in a run folder. */
kn_status kn_list_checkpoints(const char *folder, kn_checkpoint_list *list);

/* Renames a file to the first free name of PATH.SUFFIX, PATH.SUFFIX-2 and so on. */
kn_status kn_set_file_aside(const char *path, const char *suffix);

#endif
