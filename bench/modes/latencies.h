/* A histogram of latencies, in buckets that are 1% wide. It holds no pointer, so processes can
 * share it. */
#ifndef KILN_BENCH_LATENCIES_H
#define KILN_BENCH_LATENCIES_H

#include <stdint.h>

#define LATENCY_BUCKETS 2048

typedef struct latencies {
    int64_t buckets[LATENCY_BUCKETS], count;
} latencies;

void latencies_add(latencies *histogram, double milliseconds);

void latencies_merge(latencies *sum, const latencies *part);

/* The microseconds that this share of the latencies do not exceed. */
double latencies_quantile_us(const latencies *histogram, double share);

#endif
