/* The model of the serving mode, and what threads do with it. It classifies a text by the mean of
 * its tokens' embeddings: a request is little work, but the table has 64 MiB to update or to load.
 */
#ifndef KILN_BENCH_SERVED_MODEL_H
#define KILN_BENCH_SERVED_MODEL_H

#include <kiln/kiln.h>

kn_module *served_model_new(void);

/* Makes a tensor of request `number`, runs the model and reads the answer. */
kn_status serve_request(const kn_module *model, uint64_t number);

/* One step on a random batch, which it waits for. */
kn_status train_served_model(const kn_module *model, kn_optimizer *optimizer);

#endif
