/* Compiles WGSL into compute pipelines, and keeps the most recently used ones under their source
 * text. */
#include "backend/webgpu/device.h"
#include "backend/webgpu/unroll.h"
#include "base/hash.h"

#include <string.h>

static kn_status make_layout(kn_webgpu *gpu, int storage_count) {
    if (gpu->layouts[storage_count]) return KN_OK;
    WGPUBindGroupLayoutEntry entries[KN_MAX_BUFFERS + 1];
    for (int i = 0; i <= storage_count; i++) {
        entries[i] = (WGPUBindGroupLayoutEntry){
            .binding = (uint32_t)i,
            .visibility = WGPUShaderStage_Compute,
            .buffer.hasDynamicOffset = i == 0,
            .buffer.type = i == 0 ? WGPUBufferBindingType_Uniform : WGPUBufferBindingType_Storage};
    }
    const WGPUBindGroupLayoutDescriptor descriptor = {.entryCount = (size_t)storage_count + 1,
                                                      .entries = entries};
    WGPUBindGroupLayout layout = kn_wgpu.DeviceCreateBindGroupLayout(gpu->device, &descriptor);
    const kn_status status = kn_webgpu_check(gpu, "lay out a kernel's buffers");
    if (status == KN_OK) {
        gpu->layouts[storage_count] = layout;
    } else {
        kn_wgpu.BindGroupLayoutRelease(layout);
    }
    return status;
}

static kn_status compile(kn_webgpu *gpu, const char *text, int storage_count,
                         WGPUComputePipeline *pipeline) {
    KN_TRY(make_layout(gpu, storage_count));
    kn_text whole = {0};
    kn_text_append(&whole, "%s", kn_text_string(&gpu->prelude));
    kn_unroll(&whole, text);
    if (whole.failed) {
        kn_text_free(&whole);
        return KN_ERROR_MEMORY;
    }
    const WGPUShaderSourceWGSL source = {.chain.sType = WGPUSType_ShaderSourceWGSL,
                                         .code = {whole.data, whole.length}};
    WGPUShaderModule module = kn_wgpu.DeviceCreateShaderModule(
        gpu->device, &(WGPUShaderModuleDescriptor){.nextInChain = &source.chain});
    kn_text_free(&whole);
    /* Its own: with a shared one, wgpu checks bindings against the sizes of the previous shader. */
    WGPUPipelineLayout layout = kn_wgpu.DeviceCreatePipelineLayout(
        gpu->device,
        &(WGPUPipelineLayoutDescriptor){.bindGroupLayoutCount = 1,
                                        .bindGroupLayouts = &gpu->layouts[storage_count]});
    const WGPUComputePipelineDescriptor descriptor = {
        .layout = layout, .compute = {.module = module, .entryPoint = {"main", WGPU_STRLEN}}};
    *pipeline = kn_wgpu.DeviceCreateComputePipeline(gpu->device, &descriptor);
    kn_wgpu.PipelineLayoutRelease(layout);
    kn_wgpu.ShaderModuleRelease(module);
    const kn_status status = kn_webgpu_check(gpu, "compile a kernel");
    if (status != KN_OK) kn_wgpu.ComputePipelineRelease(*pipeline);
    return status;
}

/* The entry for the text, or else the one that was used longest ago. */
static kn_webgpu_pipeline *look_up(kn_webgpu *gpu, const char *text, uint64_t hash, bool *is_hit) {
    kn_webgpu_pipeline *oldest = gpu->pipelines;
    for (int i = 0; i < KN_WEBGPU_MAX_PIPELINES; i++) {
        kn_webgpu_pipeline *entry = &gpu->pipelines[i];
        *is_hit = entry->text && entry->hash == hash && strcmp(entry->text, text) == 0;
        if (*is_hit) return entry;
        if (entry->last_use < oldest->last_use) oldest = entry;
    }
    return oldest;
}

kn_status kn_webgpu_find_pipeline(kn_webgpu *gpu, const char *text, int storage_count,
                                  WGPUComputePipeline *pipeline) {
    const uint64_t hash = kn_hash_bytes(text, strlen(text));
    bool is_hit;
    kn_webgpu_pipeline *entry = look_up(gpu, text, hash, &is_hit);
    if (!is_hit) {
        kn_webgpu_pipeline made = {.text = kn_copy_string(text), .hash = hash};
        const kn_status status =
            made.text ? compile(gpu, text, storage_count, &made.handle) : KN_ERROR_MEMORY;
        if (status != KN_OK) {
            kn_free(made.text);
            return status;
        }
        /* Executables that use the evicted pipeline hold references of their own. */
        if (entry->handle) kn_wgpu.ComputePipelineRelease(entry->handle);
        kn_free(entry->text);
        *entry = made;
        gpu->pipelines_built++;
    }
    entry->last_use = ++gpu->pipeline_uses;
    kn_wgpu.ComputePipelineAddRef(entry->handle);
    *pipeline = entry->handle;
    return KN_OK;
}

uint64_t kn_webgpu_pipelines_built(void *device) {
    kn_webgpu *gpu = device;
    kn_mutex_lock(&gpu->lock);
    const uint64_t built = gpu->pipelines_built;
    kn_mutex_unlock(&gpu->lock);
    return built;
}
