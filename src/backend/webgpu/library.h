/* The functions of wgpu-native as a table of pointers. It is loaded at run time, so Kiln starts
 * without it. */
#ifndef KILN_BACKEND_WEBGPU_LIBRARY_H
#define KILN_BACKEND_WEBGPU_LIBRARY_H

#include <kiln/base.h>

#include <webgpu.h>
#include <wgpu.h>

/* clang-format off */
#define KN_WGPU_FUNCTIONS(X) \
    X(AdapterGetInfo) X(AdapterGetLimits) X(AdapterHasFeature) X(AdapterInfoFreeMembers) \
    X(AdapterRelease) X(AdapterRequestDevice) X(BindGroupLayoutRelease) X(BindGroupRelease) \
    X(BufferDestroy) X(BufferGetConstMappedRange) X(BufferGetMappedRange) X(BufferMapAsync) \
    X(BufferRelease) X(BufferUnmap) X(CommandBufferRelease) X(CommandEncoderBeginComputePass) \
    X(CommandEncoderCopyBufferToBuffer) X(CommandEncoderFinish) X(CommandEncoderRelease) \
    X(ComputePassEncoderDispatchWorkgroups) X(ComputePassEncoderEnd) X(ComputePassEncoderRelease) \
    X(ComputePassEncoderSetBindGroup) X(ComputePassEncoderSetPipeline) X(ComputePipelineAddRef) \
    X(ComputePipelineRelease) X(CreateInstance) X(DeviceCreateBindGroup) \
    X(DeviceCreateBindGroupLayout) X(DeviceCreateBuffer) X(DeviceCreateCommandEncoder) \
    X(DeviceCreateComputePipeline) X(DeviceCreatePipelineLayout) X(DeviceCreateShaderModule) \
    X(DeviceGetQueue) X(DevicePoll) X(DeviceRelease) X(GetVersion) X(InstanceEnumerateAdapters) \
    X(PipelineLayoutRelease) X(QueueRelease) X(QueueSubmitForIndex) X(QueueWriteBuffer) \
    X(ShaderModuleRelease)
/* clang-format on */

typedef struct kn_wgpu_functions {
#define KN_WGPU_POINTER(name) __typeof__(wgpu##name) *(name);
    KN_WGPU_FUNCTIONS(KN_WGPU_POINTER)
#undef KN_WGPU_POINTER
} kn_wgpu_functions;

/* Filled by kn_wgpu_load, and constant afterwards. */
extern kn_wgpu_functions kn_wgpu;

kn_status kn_wgpu_load(void);

/* A string of wgpu's, for "%.*s". */
#define KN_WGPU_TEXT(view)                                                                         \
    ((view).length > 4096 ? 4096 : (int)(view).length), ((view).data ? (view).data : "")

#endif
