/* Counts latencies in buckets on a logarithmic scale, and finds their quantiles. */
#include "latencies.h"

#include <math.h>

#define LEAST_US 0.1
#define BUCKET_RATIO 1.01

void latencies_add(latencies *histogram, double milliseconds) {
    const double bucket = ceil(log(fmax(1e3 * milliseconds / LEAST_US, 1)) / log(BUCKET_RATIO));
    histogram->buckets[(int)fmin(bucket, LATENCY_BUCKETS - 1)]++;
    histogram->count++;
}

void latencies_merge(latencies *sum, const latencies *part) {
    for (int i = 0; i < LATENCY_BUCKETS; i++) sum->buckets[i] += part->buckets[i];
    sum->count += part->count;
}

double latencies_quantile_us(const latencies *histogram, double share) {
    int bucket = 0;
    for (int64_t below = 0; bucket < LATENCY_BUCKETS - 1; bucket++) {
        below += histogram->buckets[bucket];
        if ((double)below >= share * (double)histogram->count) break;
    }
    return LEAST_US * pow(BUCKET_RATIO, bucket);
}
