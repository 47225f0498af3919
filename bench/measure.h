/* Times a workload by the method of peer/workloads.py. */
#ifndef KILN_BENCH_MEASURE_H
#define KILN_BENCH_MEASURE_H

#include "timing.h"
#include "workloads.h"

/* Runs on the default device. The five rounds take about `seconds` together; 0 times one step. */
kn_status measure(const workload *work, double seconds, measurement *result);

#endif
