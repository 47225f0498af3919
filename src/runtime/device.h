/* The table of devices. A back end is asked for its adapters at first need. */
#ifndef KILN_RUNTIME_DEVICE_H
#define KILN_RUNTIME_DEVICE_H

#include "runtime/plan_cache.h"
#include "runtime/pool.h"
#include <kiln/device.h>

#define KN_BACKEND_COUNT 3
#define KN_INVALID_DEVICE (-1)

/* Ids run from 1 to below this. */
#define KN_DEVICE_ID_END (1 + KN_BACKEND_COUNT * KN_MAX_ADAPTERS)

typedef struct kn_run_counts {
    atomic_uint_fast64_t submissions, kernels, updates_in_place, updates_moved;
    char apart[KN_APART_BYTES];
} kn_run_counts;

typedef struct kn_open_device {
    const kn_backend *backend;
    void *handle;
    char name[24];
    kn_limits limits;
    kn_pool pool;
    kn_plan_cache plans;
    kn_run_counts counts[KN_QUEUE_COUNT];
} kn_open_device;

/* NULL, with the error set, for an id that kn_device_find did not give. */
kn_open_device *kn_device_by_id(int id);

/* KILN_DEVICE, or a discrete GPU, or the CPU; KN_INVALID_DEVICE with the error set. */
int kn_process_default_device(void);

#endif
