/* Submits command buffers, bounds how many are in flight, and turns wgpu's errors and a lost device
 * into Kiln's errors. */
#include "backend/webgpu/device.h"

#include <ctype.h>

/* wgpu's messages are indented trees; Kiln's are one line. */
static void join_lines(char *message) {
    char *to = message;
    for (const char *from = message; *from; from++) {
        if (!isspace((unsigned char)*from)) {
            *to++ = *from;
        } else if (to != message && from[1] && !isspace((unsigned char)from[1])) {
            *to++ = ' ';
        }
    }
    *to = '\0';
}

kn_status kn_webgpu_check(kn_webgpu *gpu, const char *activity) {
    const kn_status status = gpu->error.status;
    if (status == KN_OK && !gpu->is_lost) return KN_OK;
    join_lines(gpu->error.message);
    if (gpu->is_lost) {
        return kn_fail(KN_ERROR_DEVICE, "the WebGPU device is lost: %s", gpu->error.message);
    }
    gpu->error.status = KN_OK;
    return kn_fail(status, "WebGPU could not %s: %s", activity, gpu->error.message);
}

bool kn_webgpu_is_lost(kn_webgpu *gpu) {
    if (!gpu->is_lost)
        kn_wgpu.CommandEncoderRelease(kn_wgpu.DeviceCreateCommandEncoder(gpu->device, NULL));
    return gpu->is_lost;
}

/* wgpu aborts the process if it is handed invalid commands, or submits or waits on a lost device.
 */
static kn_status check_usable(kn_webgpu *gpu, const char *activity) {
    kn_webgpu_is_lost(gpu);
    return kn_webgpu_check(gpu, activity);
}

/* The oldest submission is awaited, so that a loop with no reads cannot queue without bound. */
static kn_status submit(kn_webgpu *gpu, size_t count, const WGPUCommandBuffer *commands) {
    WGPUSubmissionIndex *oldest = &gpu->in_flight[gpu->submissions % KN_WEBGPU_MAX_IN_FLIGHT];
    if (gpu->submissions >= KN_WEBGPU_MAX_IN_FLIGHT) kn_wgpu.DevicePoll(gpu->device, true, oldest);
    KN_TRY(kn_webgpu_check(gpu, "submit its commands"));
    *oldest = kn_wgpu.QueueSubmitForIndex(gpu->queue, count, commands);
    gpu->submissions++;
    gpu->queued_bytes = 0;
    return KN_OK;
}

WGPUCommandBuffer kn_webgpu_finish(WGPUCommandEncoder encoder) {
    WGPUCommandBuffer commands = kn_wgpu.CommandEncoderFinish(encoder, NULL);
    kn_wgpu.CommandEncoderRelease(encoder);
    return commands;
}

kn_status kn_webgpu_submit(kn_webgpu *gpu, const WGPUCommandBuffer *commands, size_t count) {
    /* Finishing the commands has just looked for a loss. */
    kn_status status = kn_webgpu_check(gpu, "record its commands");
    for (size_t i = 0; i < count; i++) {
        if (status == KN_OK && i > 0) status = check_usable(gpu, "submit its commands");
        if (status == KN_OK) status = submit(gpu, 1, &commands[i]);
        kn_wgpu.CommandBufferRelease(commands[i]);
    }
    return status;
}

kn_status kn_webgpu_poll(kn_webgpu *gpu) {
    KN_TRY(check_usable(gpu, "check its work"));
    kn_wgpu.DevicePoll(gpu->device, false, NULL);
    return kn_webgpu_check(gpu, "check its work");
}

kn_status kn_webgpu_drain(kn_webgpu *gpu) {
    KN_TRY(check_usable(gpu, "finish its work"));
    if (gpu->queued_bytes > 0) KN_TRY(submit(gpu, 0, NULL));
    kn_wgpu.DevicePoll(gpu->device, true, NULL);
    return kn_webgpu_check(gpu, "finish its work");
}

kn_status kn_webgpu_wait(void *device) {
    kn_webgpu *gpu = device;
    kn_mutex_lock(&gpu->lock);
    const kn_status status = kn_webgpu_drain(gpu);
    kn_mutex_unlock(&gpu->lock);
    return status;
}
