/* The public functions on devices, which resolve a zeroed handle through the context. */
#include "tensor/context.h"

kn_device kn_default_device(void) {
    const kn_device chosen = kn_current_context()->default_device;
    return chosen.id ? chosen : (kn_device){kn_process_default_device()};
}

kn_open_device *kn_resolve_device(kn_device device, int *id) {
    *id = device.id ? device.id : kn_default_device().id;
    return !device.id && *id == KN_INVALID_DEVICE ? NULL : kn_device_by_id(*id);
}

static kn_open_device *resolve(kn_device device) {
    int id;
    return kn_resolve_device(device, &id);
}

kn_status kn_set_default_device(kn_device device) {
    if (device.id && !resolve(device)) return kn_error_status();
    kn_current_context()->default_device = device;
    return KN_OK;
}

const char *kn_device_name(kn_device device) {
    const kn_open_device *open = resolve(device);
    return open ? open->name : "invalid";
}

kn_status kn_device_get_stats(kn_device device, kn_device_stats *stats) {
    if (!stats) return kn_fail(KN_ERROR_ARGUMENT, "kn_device_get_stats: `stats` is NULL");
    *stats = (kn_device_stats){0};
    kn_open_device *open = resolve(device);
    if (!open) return kn_error_status();
    for (const kn_run_counts *counts = open->counts; counts < open->counts + KN_QUEUE_COUNT;
         counts++) {
        stats->submissions += counts->submissions;
        stats->kernels += counts->kernels;
        stats->updates_in_place += counts->updates_in_place;
        stats->updates_moved += counts->updates_moved;
    }
    kn_mutex_lock(&open->plans.lock);
    stats->plans_built = open->plans.misses;
    stats->plans_from_templates = open->plans.instances;
    stats->plan_bytes = open->plans.entries.bytes;
    kn_mutex_unlock(&open->plans.lock);
    kn_pool_get_stats(&open->pool, stats);
    return KN_OK;
}

kn_status kn_device_reset_peak(kn_device device) {
    kn_open_device *open = resolve(device);
    if (!open) return kn_error_status();
    kn_pool_reset_peak(&open->pool);
    return KN_OK;
}

kn_status kn_device_trim(kn_device device) {
    kn_open_device *open = resolve(device);
    if (!open) return kn_error_status();
    kn_plan_cache_clear(&open->plans);
    kn_pool_trim(&open->pool);
    return KN_OK;
}
