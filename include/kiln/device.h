/* Devices: finding them, their limits and their counters. */
#ifndef KILN_DEVICE_H
#define KILN_DEVICE_H

#include <kiln/base.h>

KN_BEGIN_DECLS

/** A device. A zeroed one means the context's default. */
typedef struct kn_device {
    int32_t id;
} kn_device;

/** Opens "cpu", "cuda", "cuda:N", "webgpu" or "webgpu:N". On failure `*device` is one that every
 * call refuses, and the message says why the device is missing. */
KN_API kn_status kn_device_find(const char *name, kn_device *device);

/** The device of new tensors in this context: the one set by kn_set_default_device, else
 *  KILN_DEVICE, else a discrete GPU, else the CPU. An integrated or software GPU is used only when
 *  it is named. If there is a discrete GPU and no back end can open it, this is a device that every
 *  call refuses, and the message says why. */
KN_API kn_device kn_default_device(void);

/** Sets this context's default device. A zeroed one restores the process's default. */
KN_API kn_status kn_set_default_device(kn_device device);

/** The name that kn_device_find takes, or "invalid". The text lives as long as the process. */
KN_API const char *kn_device_name(kn_device device);

/** What a device is. The texts live as long as the process. */
typedef struct kn_device_info {
    const char *name;        /**< "cpu", "webgpu:0"; for an unavailable back end, its name. */
    const char *description; /**< The hardware and how it is driven. */
    const char *unavailable; /**< NULL, or why it cannot be used; the fields below are then 0. */
    bool is_software;        /**< A GPU emulated on the CPU. */
    int max_bindings;        /**< Buffers in one kernel. */
    uint64_t max_binding_bytes;
    uint32_t max_workgroups; /**< Along one axis; 0 on the CPU. */
    uint32_t shared_memory_bytes;
    uint32_t dtypes; /**< Bit `1 << dtype` is set for each type that it takes. */
    /** NULL, or the optional libraries that were not found. Results are right without them, but
     *  large matmuls and convolutions are slower. */
    const char *missing_libraries;
} kn_device_info;

/** Fills up to `capacity` entries: one for each device, and one for each back end that has none.
 *  Returns how many there are. To do so it loads every GPU driver and opens every device. */
KN_API size_t kn_device_list(kn_device_info *entries, size_t capacity);

/** Counters of one device, over all threads, since the process began. */
typedef struct kn_device_stats {
    uint64_t submissions;      /**< Plans run. */
    uint64_t kernels;          /**< Kernels run. */
    uint64_t plans_built;      /**< Submissions that missed the plan cache. */
    uint64_t allocations;      /**< Buffers taken from the system, not from the pool. */
    uint64_t updates_in_place; /**< Variable updates that overwrote the old value. */
    uint64_t updates_moved;    /**< Variable updates that went to another buffer. */
    uint64_t live_bytes;       /**< In use now. */
    uint64_t peak_bytes;       /**< The most in use since kn_device_reset_peak. */
    uint64_t reserved_bytes;   /**< In use or pooled. */
    /** Of `plans_built`, those that were not compiled, but made from a plan for other sizes. */
    uint64_t plans_from_templates;
    uint64_t plan_bytes; /**< About how much of the host's memory the plan cache holds. */
} kn_device_stats;

/** Reads a device's counters. */
KN_API kn_status kn_device_get_stats(kn_device device, kn_device_stats *stats);

/** Sets `peak_bytes` to the bytes in use now. */
KN_API kn_status kn_device_reset_peak(kn_device device);

/** Returns the device's pooled memory to the system and drops its cached plans. */
KN_API kn_status kn_device_trim(kn_device device);

KN_END_DECLS

#endif
