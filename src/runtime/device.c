/* Lists each back end's adapters, opens devices by name, and chooses the default one. */
#include "runtime/device.h"

#include "base/launcher.h"
#include "base/settings.h"
#include "runtime/inherited.h"
#include "runtime/profile.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

/* The default device is the first discrete GPU of these. */
static const kn_backend *const backends[KN_BACKEND_COUNT] = {&kn_cpu_backend, &kn_cuda_backend,
                                                             &kn_webgpu_backend};

typedef struct adapter_list {
    bool is_touched, is_listed;
    int count;
    kn_status status; /* of listing them */
    char why_none[KN_MESSAGE_CAPACITY];
    kn_adapter adapters[KN_MAX_ADAPTERS];
    char names[KN_MAX_ADAPTERS][24];
    char why_closed[KN_MAX_ADAPTERS][256];
} adapter_list;

static kn_mutex lock = KN_MUTEX_INIT;
static adapter_list lists[KN_BACKEND_COUNT];
static kn_open_device *_Atomic devices[KN_DEVICE_ID_END];
static atomic_int default_id;

static int id_of(int backend, int adapter) {
    return 1 + backend * KN_MAX_ADAPTERS + adapter;
}

/* A fork does not wait for `lock`, since a driver may itself fork under it. */
static void disown_gpus(void) {
    kn_mutex_init(&lock);
    for (int backend = 0; backend < KN_BACKEND_COUNT; backend++) {
        adapter_list *list = &lists[backend];
        if (backends[backend]->is_host || !list->is_touched) continue;
        if (!list->is_listed) {
            list->count = 0;
            list->is_listed = true;
            snprintf(list->why_none, sizeof list->why_none, KN_FORKED_MESSAGE);
        }
        for (int i = 0; i < list->count; i++) {
            snprintf(list->why_closed[i], sizeof list->why_closed[i], KN_FORKED_MESSAGE);
            if (devices[id_of(backend, i)]) kn_disown_device(devices[id_of(backend, i)]);
        }
    }
}

static void add_fork_handler(void) {
    kn_at_fork(NULL, NULL, disown_gpus);
}

static const adapter_list *adapters_of(int backend) {
    static kn_once fork_handler_once = KN_ONCE_INIT;
    kn_call_once(&fork_handler_once, add_fork_handler);
    adapter_list *list = &lists[backend];
    kn_mutex_lock(&lock);
    list->is_touched = true;
    if (!list->is_listed) list->status = backends[backend]->enumerate(list->adapters, &list->count);
    if (!list->is_listed && list->status != KN_OK) {
        list->count = 0;
        snprintf(list->why_none, sizeof list->why_none, "%s", kn_error_message());
    }
    for (int i = 0; !list->is_listed && i < list->count; i++) {
        if (backends[backend]->is_host)
            snprintf(list->names[i], sizeof list->names[i], "%s", backends[backend]->name);
        else
            snprintf(list->names[i], sizeof list->names[i], "%s:%d", backends[backend]->name, i);
    }
    list->is_listed = true;
    kn_mutex_unlock(&lock);
    return list;
}

static void give_back_host_caches(void) {
    kn_open_device *cpu = devices[id_of(0, 0)];
    kn_plan_cache_clear_unless_busy(&cpu->plans);
    kn_pool_trim_unless_busy(&cpu->pool);
}

static kn_status open_locked(int backend, int adapter) {
    adapter_list *list = &lists[backend];
    char *why_closed = list->why_closed[adapter];
    if (devices[id_of(backend, adapter)]) return KN_OK;
    if (!*why_closed) {
        kn_open_device *device = kn_alloc(1, sizeof *device);
        if (!device) return KN_ERROR_MEMORY;
        device->backend = backends[backend];
        if (device->backend->open(adapter, &device->handle, &device->limits) == KN_OK) {
            memcpy(device->name, list->names[adapter], sizeof device->name);
            kn_pool_init(&device->pool, device->backend, device->handle, device->name,
                         device->limits.max_region_bytes);
            device->plans.lock = (kn_mutex)KN_FORK_SAFE_MUTEX_INIT;
            devices[id_of(backend, adapter)] = device;
            if (device->backend->is_host) kn_on_memory_shortage(give_back_host_caches);
            kn_log_line(KN_LOG_INFO, "opened %s: %s", device->name,
                        list->adapters[adapter].description);
            return KN_OK;
        }
        kn_free(device);
        snprintf(why_closed, sizeof list->why_closed[0], "%.255s", kn_error_message());
    }
    return kn_fail(KN_ERROR_DEVICE, "%s cannot be opened: %s", list->names[adapter], why_closed);
}

static kn_status open_device(int backend, int adapter) {
    KN_TRY(kn_settings_status());
    KN_TRY(kn_profile_status());
    const adapter_list *list = adapters_of(backend);
    const char *name = backends[backend]->name;
    if (!list->count)
        return kn_fail(KN_ERROR_DEVICE, "%s is unavailable: %s", name, list->why_none);
    if (adapter >= list->count) {
        return kn_fail(KN_ERROR_DEVICE, "there is no %s:%d; the last one is %s", name, adapter,
                       list->names[list->count - 1]);
    }
    kn_mutex_lock(&lock);
    const kn_status status = open_locked(backend, adapter);
    kn_mutex_unlock(&lock);
    return status;
}

/* The ranks of a job that share a machine take its adapters of the fastest class in turn. */
static int own_adapter(int backend) {
    const adapter_list *list = adapters_of(backend);
    int alike = 1;
    while (alike < list->count &&
           list->adapters[alike].speed_class == list->adapters[0].speed_class)
        alike++;
    return kn_place_of_process().local_rank % alike;
}

kn_status kn_device_find(const char *name, kn_device *device) {
    if (device) device->id = KN_INVALID_DEVICE;
    if (!name || !device) return kn_fail(KN_ERROR_ARGUMENT, "kn_device_find: an argument is NULL");
    for (int backend = 0; backend < KN_BACKEND_COUNT; backend++) {
        const size_t length = strlen(backends[backend]->name);
        if (strncmp(name, backends[backend]->name, length) != 0) continue;
        const char *rest = name + length;
        char *end = NULL;
        long adapter =
            *rest == ':' && isdigit((unsigned char)rest[1]) ? strtol(rest + 1, &end, 10) : 0;
        if (*(end ? end : rest) || adapter > INT16_MAX) break;
        if (!end) adapter = own_adapter(backend);
        KN_TRY(open_device(backend, (int)adapter));
        device->id = id_of(backend, (int)adapter);
        return KN_OK;
    }
    return kn_fail(KN_ERROR_DEVICE,
                   "\"%.40s\" is not a device; use cpu, cuda, cuda:N, webgpu or webgpu:N", name);
}

kn_open_device *kn_device_by_id(int id) {
    kn_open_device *device = id > 0 && id < KN_DEVICE_ID_END
                                 ? atomic_load_explicit(&devices[id], memory_order_acquire)
                                 : NULL;
    /* It may have come from kn_default_device, whose own reason says more. */
    if (id == KN_INVALID_DEVICE && default_id == id && kn_process_default_device() == id)
        kn_fail(KN_ERROR_DEVICE, "the device is invalid, as is the default: %s",
                kn_error_message());
    else if (!device)
        kn_fail(KN_ERROR_DEVICE,
                "the device is invalid: kn_device_find did not give it, or failed");
    return device;
}

/* 0 if none opens. Then `obstacle`, if still empty, gets the reason why one that is there did not.
 */
static int open_discrete_gpu(int backend, char obstacle[KN_MESSAGE_CAPACITY]) {
    if (backends[backend]->may_have_discrete_gpu && !backends[backend]->may_have_discrete_gpu())
        return 0;
    const adapter_list *list = adapters_of(backend);
    if (list->status == KN_ERROR_UNSUPPORTED && !*obstacle)
        snprintf(obstacle, KN_MESSAGE_CAPACITY, "%s", list->why_none);
    for (int turn = 0; turn < list->count; turn++) {
        const int i = (own_adapter(backend) + turn) % list->count;
        if (list->adapters[i].speed_class != KN_DISCRETE_GPU) continue;
        if (open_device(backend, i) == KN_OK) return id_of(backend, i);
        if (!*obstacle) snprintf(obstacle, KN_MESSAGE_CAPACITY, "%s", kn_error_message());
    }
    return 0;
}

static int fastest_device(void) {
    if (open_device(0, 0) != KN_OK) return KN_INVALID_DEVICE;
    /* A missing GPU is no error here, so it must not leave a message behind. */
    const kn_status status = kn_error_status();
    char message[KN_MESSAGE_CAPACITY], obstacle[KN_MESSAGE_CAPACITY] = "";
    snprintf(message, sizeof message, "%s", kn_error_message());
    int gpu = 0;
    for (int backend = 1; backend < KN_BACKEND_COUNT && !gpu; backend++)
        gpu = open_discrete_gpu(backend, obstacle);
    if (!gpu && *obstacle) {
        kn_fail(KN_ERROR_DEVICE,
                "there is a GPU, but it cannot be used: %s. To do without it, set KILN_DEVICE=cpu",
                obstacle);
        return KN_INVALID_DEVICE;
    }
    if (gpu && *obstacle)
        kn_log_line(KN_LOG_WARNING, "the default device is %s: %s", devices[gpu]->name, obstacle);
    kn_fail(status, "%s", message);
    return gpu ? gpu : id_of(0, 0);
}

int kn_process_default_device(void) {
    kn_device device = {default_id};
    if (device.id > 0) return device.id;
    const char *name = getenv("KILN_DEVICE");
    if (!name || !*name)
        device.id = fastest_device();
    else if (kn_device_find(name, &device) == KN_ERROR_DEVICE)
        kn_fail(KN_ERROR_DEVICE, "KILN_DEVICE: %s", kn_error_message());
    default_id = device.id;
    return device.id;
}

static kn_device_info describe(int backend, int adapter) {
    const adapter_list *list = &lists[backend];
    if (!list->count)
        return (kn_device_info){
            .name = backends[backend]->name, .description = "", .unavailable = list->why_none};
    kn_device_info info = {.name = list->names[adapter],
                           .description = list->adapters[adapter].description};
    if (open_device(backend, adapter) != KN_OK) {
        info.unavailable = *list->why_closed[adapter]
                               ? list->why_closed[adapter]
                               : "a KILN_ setting is invalid, or memory ran out";
        return info;
    }
    const kn_limits *limits = &devices[id_of(backend, adapter)]->limits;
    const int most = kn_max_bindings();
    info.is_software = list->adapters[adapter].is_software;
    info.max_bindings = most ? KN_MIN(most, limits->max_bindings) : limits->max_bindings;
    if (backends[backend]->missing_libraries) {
        const char *names =
            backends[backend]->missing_libraries(devices[id_of(backend, adapter)]->handle);
        info.missing_libraries = *names ? names : NULL;
    }
    info.max_binding_bytes = limits->max_binding_bytes;
    info.max_workgroups = limits->max_workgroups;
    info.shared_memory_bytes = limits->shared_memory_bytes;
    for (int dtype = KN_BOOL; dtype < KN_DTYPE_COUNT; dtype++)
        info.dtypes |= (uint32_t)(limits->storage_bytes[dtype] != 0) << dtype;
    return info;
}

size_t kn_device_list(kn_device_info *entries, size_t capacity) {
    size_t count = 0;
    for (int backend = 0; backend < KN_BACKEND_COUNT; backend++) {
        const int adapters = adapters_of(backend)->count;
        for (int i = 0; i < KN_MAX(adapters, 1); i++, count++) {
            if (entries && count < capacity) entries[count] = describe(backend, i);
        }
    }
    return count;
}
