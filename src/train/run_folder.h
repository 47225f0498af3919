/* The folder of a run: its lock, its log, metrics.jsonl and the names of its checkpoints. */
#ifndef KILN_TRAIN_RUN_FOLDER_H
#define KILN_TRAIN_RUN_FOLDER_H

#include "base/memory.h"

#include <limits.h>

#define KN_MODEL_FILE "model.safetensors"
#define KN_CONFIG_FILE "config.json"

typedef struct kn_run_folder kn_run_folder;

/* What to do about a run that is in the folder already. */
typedef enum kn_earlier_run { KN_REFUSE_RUN, KN_RESUME_RUN, KN_DELETE_RUN } kn_earlier_run;

typedef struct kn_path {
    char text[PATH_MAX];
} kn_path;

/* Checkpoints, by their update counts. */
typedef KN_VECTOR(int64_t) kn_checkpoint_list;

/* Makes and locks the folder; a final "{n}" in `path` stands for a number. NULL on failure. */
kn_run_folder *kn_run_folder_open(const char *path, kn_earlier_run earlier);
void kn_run_folder_close(kn_run_folder *folder);

const char *kn_run_folder_name(const kn_run_folder *folder);
kn_path kn_run_folder_file(const kn_run_folder *folder, const char *name);
kn_path kn_run_folder_checkpoint(const kn_run_folder *folder, int64_t updates);

/* Adds a line with the time to experiment.log. A log that cannot be written ends no run. */
void kn_run_folder_log(const kn_run_folder *folder, const char *line);

/* Replaces config.json and metrics.jsonl. */
kn_status kn_run_folder_begin(kn_run_folder *folder, const char *config, const char *metrics);

/* Appends to metrics.jsonl whatever `metrics`, the whole text, has beyond the file's end. */
kn_status kn_run_folder_update_metrics(kn_run_folder *folder, const char *metrics);

/* Oldest first. Free `items` with kn_free, also on failure. */
kn_status kn_run_folder_list(const kn_run_folder *folder, kn_checkpoint_list *list);

/* Deletes all checkpoints but the newest `keep` and `best`. Any thread may call it. */
kn_status kn_run_folder_prune(const kn_run_folder *folder, int64_t keep, int64_t best);

/* Renames a file to the first free name of PATH.SUFFIX, PATH.SUFFIX-2 and so on. */
kn_status kn_set_file_aside(const char *path, const char *suffix);

/* If the folder has a model, gives it, its config and its metrics the suffix "old". */
kn_status kn_run_folder_set_results_aside(const kn_run_folder *folder, bool *had_model);

#endif
