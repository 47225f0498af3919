/* Gives held-out data the class numbers and the column order of the training data, by name. */
#ifndef KILN_DATA_MATCH_H
#define KILN_DATA_MATCH_H

#include <kiln/dataset.h>

/* A copy of the names in a data set's fields, with their origins. */
typedef struct kn_data_names kn_data_names;

/* NULL on failure. */
kn_data_names *kn_data_names_of(const kn_dataset *dataset);
void kn_data_names_free(kn_data_names *names);

/* Takes over `source`, and returns it if it agrees with `training` already. NULL on failure. */
kn_dataset *kn_dataset_match_names(kn_dataset *source, const kn_data_names *training);

#endif
