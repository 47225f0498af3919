/* Tells which files in a folder its run wrote, since a learner must change no others.
 *
 * The run lists each file in a ledger, .kiln-files, before the file appears. A folder without a
 * ledger, such as one of Kiln 0.1, is judged by what its log and its checkpoints say. */
#ifndef KILN_TRAIN_RUN_FOLDER_OWNERSHIP_H
#define KILN_TRAIN_RUN_FOLDER_OWNERSHIP_H

#include "train/run_folder/files.h"

#include <sys/stat.h>

#define KN_LEDGER_HEADING "The files that a Kiln run wrote in this folder.\n"
#define KN_LEDGER_KEPT_CONFIG "kept " KN_CONFIG_FILE "\n"

typedef struct kn_folder_survey {
    kn_ownership config; /* A foreign one holds the run's settings, and can stay as it is. */
    kn_ownership model;
    struct stat model_info;
    bool holds_results; /* A checkpoint, a model or a line of metrics. */
} kn_folder_survey;

/* Changes nothing. Fails as kn_refuse_foreign_file if a name that a run writes is taken by someone
 * else's file. `config` is the text that the run would write. */
kn_status kn_survey_folder(const char *folder, const char *config, kn_folder_survey *survey);

kn_status kn_refuse_foreign_file(const char *path);

/* Whether it is a regular file with a checkpoint's header, whole or not. */
kn_status kn_has_checkpoint_header(const char *path, bool *has_header);

/* A line of the ledger. */
typedef struct kn_ledger_line {
    char text[128];
} kn_ledger_line;

kn_ledger_line kn_ledger_wrote(const char *name);
kn_ledger_line kn_ledger_deleted(const char *name);
kn_ledger_line kn_ledger_wrote_config(const char *text, size_t size);

/* `path` is where the model is at present, which may be a temporary name. */
kn_status kn_ledger_wrote_model(const char *path, kn_ledger_line *line);

#endif
