/* What a folder's log and checkpoints say about a config or a model that no ledger lists. */
#ifndef KILN_TRAIN_RUN_FOLDER_OWNERSHIP_EVIDENCE_H
#define KILN_TRAIN_RUN_FOLDER_OWNERSHIP_EVIDENCE_H

#include "train/run_folder/files.h"

/* In the log's line for each start of a run, which ends with the config's text. */
#define KN_LOGGED_START "Z Kiln "

kn_status kn_find_config_evidence(const char *folder, const char *text, bool *is_own);

/* The model is the run's if a checkpoint has its weights. Where the checkpoints cannot tell, it is
 * presumed to be if the log says that the run wrote one. */
kn_status kn_find_model_evidence(const char *folder, kn_ownership *owner);

#endif
