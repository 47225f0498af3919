/* A checksum over a sample of a data set's items, by which a resumed run detects changed data. */
#ifndef KILN_TRAIN_CHECKPOINT_DATA_DIGEST_H
#define KILN_TRAIN_CHECKPOINT_DATA_DIGEST_H

#include <kiln/dataset.h>

typedef struct kn_data_digest {
    int64_t items; /* How many it covers, spread over the whole data set. */
    uint32_t checksum;
} kn_data_digest;

/* With 0 `items` it covers as many as can be read in a short time: none if reading one twice gives
 * two results, and none from the first that fails. Otherwise it covers the same ones as a digest of
 * that many. `seed` decides what random transforms do. */
kn_status kn_digest_data(const kn_dataset *dataset, uint64_t seed, int64_t items,
                         kn_data_digest *digest);

#endif
