/* The training loop's body for any twin: fresh data, forward, backward, update, and the loss read.
 */
#ifndef KILN_BENCH_TRAINER_H
#define KILN_BENCH_TRAINER_H

#include "twins.h"

typedef struct trainer {
    twin_setup setup;
    kn_module *model;
    kn_optimizer *optimizer;
    feed source;
} trainer;

/* Builds the model on the default device. Close the trainer also after a failure. */
kn_status trainer_open(trainer *training, const twin_setup *setup);

/* Trains on batch number `index`, drawn at `size`. */
kn_status trainer_step(trainer *training, int64_t index, int64_t size, double *loss);

void trainer_close(trainer *training);

#endif
