/* A run's output folder, with its checkpoints, model, config, metrics and log. Whatever writes,
 * renames or deletes one of those goes through here. */
#ifndef KILN_TRAIN_RUN_FOLDER_RUN_FOLDER_H
#define KILN_TRAIN_RUN_FOLDER_RUN_FOLDER_H

#include "train/run_folder/files.h"

#include <kiln/weights.h>

typedef struct kn_run_folder kn_run_folder;

/* What to do about a run that is in the folder already. */
typedef enum kn_earlier_run { KN_REFUSE_RUN, KN_RESUME_RUN, KN_DELETE_RUN } kn_earlier_run;

/* Makes and locks the folder; a final "{n}" in `path` stands for a number. It borrows `config`, the
 * text of config.json. NULL on failure, as when someone else's file has a name that a run
 * writes. */
kn_run_folder *kn_run_folder_open(const char *path, kn_earlier_run earlier, const char *config);
void kn_run_folder_close(kn_run_folder *folder);

const char *kn_run_folder_name(const kn_run_folder *folder);
kn_path kn_run_folder_file(const kn_run_folder *folder, const char *name);
kn_path kn_run_folder_checkpoint(const kn_run_folder *folder, int64_t updates);

/* Adds a timestamped line to experiment.log. A failure to write it is ignored. */
void kn_run_folder_log(const kn_run_folder *folder, const char *line);

/* Replaces config.json and metrics.jsonl. */
kn_status kn_run_folder_begin(kn_run_folder *folder, const char *metrics);

/* Appends to metrics.jsonl whatever `metrics`, the whole text, has beyond the file's end. */
kn_status kn_run_folder_update_metrics(kn_run_folder *folder, const char *metrics);

/* Any thread may call these three. The last deletes all but the newest `keep` and `best`. */
kn_status kn_run_folder_sync_metrics(const kn_run_folder *folder);
kn_status kn_run_folder_save_checkpoint(const kn_run_folder *folder, int64_t updates,
                                        const kn_weights *snapshot);
kn_status kn_run_folder_prune(const kn_run_folder *folder, int64_t keep, int64_t best);

kn_status kn_run_folder_save_model(kn_run_folder *folder, const kn_module *model);

/* Gives a checkpoint the suffix "damaged". */
kn_status kn_run_folder_set_checkpoint_aside(const kn_run_folder *folder, int64_t updates);

/* If the folder has a model, gives it, its config and its metrics the suffix "old". */
kn_status kn_run_folder_set_results_aside(kn_run_folder *folder, bool *had_model);

#endif
