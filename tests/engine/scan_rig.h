/* Runs one body through kn_scan and through a plain C loop, and compares values and gradients. */
#ifndef KILN_TESTS_ENGINE_SCAN_RIG_H
#define KILN_TESTS_ENGINE_SCAN_RIG_H

#include "probe.h"

enum { MAX_OF_A_KIND = 4 };

typedef kn_status (*scanner)(kn_scan_body body, void *user, const kn_scan_tensors *tensors,
                             const kn_scan_options *options);

/* What kn_scan means, for one step or more. */
kn_status plain_scan(kn_scan_body body, void *user, const kn_scan_tensors *tensors,
                     const kn_scan_options *options);

/* A list of these ends at the first without a type. */
typedef struct scan_input {
    kn_dtype dtype;
    kn_shape shape;
} scan_input;

typedef struct recurrence {
    const char *name;
    kn_scan_body body; /* its `user` is a `surroundings` */
    scan_input states[MAX_OF_A_KIND], items[MAX_OF_A_KIND], captured[MAX_OF_A_KIND];
    size_t output_count;
    const void *detail;
} recurrence;

typedef struct surroundings {
    const recurrence *recurrence;
    scanner scan; /* for scans in the body */
    kn_tensor captured[MAX_OF_A_KIND];
} surroundings;

typedef struct scan_manner {
    kn_scan_options options; /* `steps` is always set */
    int order;               /* of the highest derivative */
    bool has_plain_inputs;   /* tensors with a kn_grad each, not variables with one kn_backward */
    bool reads_early;        /* each result alone, and before the backward pass */
    kn_scope_options around, inside;
    double tolerance; /* of a tensor's largest element; by default for f32 */
} scan_manner;

/* Floats lie in (-1, 1), integers in [0, 3). They follow from `seed` alone. */
kn_tensor fixed_noise(kn_dtype dtype, kn_shape shape, int seed);

/* Whether `scan` on the default device gives what a plain loop gives on the CPU; else says why. */
bool agrees_with_plain_loop(scanner scan, const recurrence *subject, scan_manner manner);

#endif
