/* What kiln-bench can do. Each mode prints JSON lines and gives an exit status. */
#ifndef KILN_BENCH_MODES_H
#define KILN_BENCH_MODES_H

#include "../options.h"

/* Times the named workloads and twins, or with --check prints the twins' first losses. */
int run_workloads(const options *chosen);

/* Prints all that peer/run_twins.py needs to know of the named twins. It opens no device. */
int describe_twins(const options *chosen);

/* Times steps at new sizes beside steps at known ones, and watches memory as shapes add up. */
int run_shape_cost(const options *chosen);

/* Times requests to one model from many threads and processes, and beside a thread that writes it.
 */
int run_serving(const options *chosen);

#endif
