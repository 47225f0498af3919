/* The back end that stands in for a GPU's in a forked child. */
#include "runtime/inherited.h"

#include "base/error.h"

static kn_status refuse(void *name) {
    return kn_fail(KN_ERROR_DEVICE, "%s: " KN_FORKED_MESSAGE, (const char *)name);
}

static kn_status allocate(void *name, size_t bytes, void **memory) {
    (void)bytes, (void)memory;
    return refuse(name);
}

static void release(void *name, void *memory) {
    (void)name, (void)memory;
}

static kn_status upload(void *name, void *memory, kn_dtype dtype, const void *data, size_t count) {
    (void)memory, (void)dtype, (void)data, (void)count;
    return refuse(name);
}

static kn_status download(void *name, void *memory, kn_dtype dtype, void *data, size_t count) {
    return upload(name, memory, dtype, data, count);
}

static kn_status prepare(void *name, const kn_program *program, void **executable,
                         size_t *workspace_bytes) {
    (void)program, (void)executable;
    *workspace_bytes = 0;
    return refuse(name);
}

void kn_disown_device(kn_open_device *device) {
    static const kn_backend inherited = {.name = "inherited",
                                         .allocate = allocate,
                                         .release = release,
                                         .upload = upload,
                                         .download = download,
                                         .prepare = prepare,
                                         .wait = refuse};
    device->backend = device->pool.backend = &inherited;
    device->handle = device->pool.device = device->name;
    /* Freeing the plans would call the driver. */
    device->plans.entries = (kn_plan_entries){0};
}
