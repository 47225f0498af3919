/* The models of peer/workloads.py, with the same layers and parameter names. */
#ifndef KILN_BENCH_MODELS_H
#define KILN_BENCH_MODELS_H

#include <kiln/kiln.h>

/* [batch, 64] to [batch, 10]. */
kn_module *mlp_new(void);

/* [batch, 1, 28, 28] to [batch, 10]. */
kn_module *guide_cnn_new(void);

/* [steps, batch, 128] to [batch, 10]. */
kn_module *hand_written_cell_new(void);

#endif
