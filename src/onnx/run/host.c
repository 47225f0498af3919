/* Small tensors that are held and computed on the host, so that arithmetic on shapes never waits
 * for the device. */
#include "onnx/run/run.h"

kn_onnx_value kn_onnx_host_value(kn_dtype dtype, const kn_shape *shape, const void *data) {
    return (kn_onnx_value){.kind = KN_ONNX_TENSOR,
                           .dtype = dtype,
                           .shape = *shape,
                           .ints = kn_dtype_is_float(dtype) ? NULL : data,
                           .floats = kn_dtype_is_float(dtype) ? data : NULL,
                           .count = (size_t)kn_shape_count(*shape)};
}

kn_tensor kn_onnx_give_host(kn_onnx_call *call, kn_dtype dtype, const kn_shape *shape,
                            const void *data, kn_dtype from) {
    if (!kn_onnx_fits_host(shape))
        return kn_from_data(data, from, *shape, KN_ONNX_PLACE(call, dtype));
    const size_t count = (size_t)kn_shape_count(*shape);
    void *host = kn_onnx_scratch(call, count, 8);
    if (!host) return kn_onnx_failed(call);
    uint64_t rounded[KN_ONNX_HOST_COUNT];
    kn_convert(rounded, dtype, data, from, count);
    kn_convert(host, kn_onnx_host_dtype(dtype), rounded, dtype, count);
    const kn_onnx_value value = kn_onnx_host_value(dtype, shape, host);
    return kn_onnx_give(call, &value);
}

void kn_onnx_row_major_strides(const kn_shape *shape, int64_t strides[KN_MAX_RANK]) {
    const bool is_empty = kn_shape_count(*shape) <= 0;
    for (int64_t axis = shape->rank - 1, stride = is_empty ? 0 : 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= shape->dims[axis];
    }
}

void kn_onnx_host_pick(const kn_onnx_value *value, const kn_shape *shape, int64_t offset,
                       const int64_t *strides, void *picked) {
    const char *data = kn_onnx_host_data(value);
    for (int64_t i = 0, count = kn_shape_count(*shape); i < count; i++) {
        int64_t place = offset;
        for (int64_t axis = shape->rank - 1, rest = i; axis >= 0; rest /= shape->dims[axis--])
            place += rest % shape->dims[axis] * strides[axis];
        memcpy((char *)picked + 8 * i, data + 8 * place, 8);
    }
}

void kn_onnx_host_expand(const kn_onnx_value *value, const kn_shape *shape, void *expanded) {
    int64_t own[KN_MAX_RANK], strides[KN_MAX_RANK] = {0};
    kn_onnx_row_major_strides(&value->shape, own);
    for (int axis = 0; axis < value->shape.rank; axis++) {
        if (value->shape.dims[axis] != 1)
            strides[axis + shape->rank - value->shape.rank] = own[axis];
    }
    kn_onnx_host_pick(value, shape, 0, strides, expanded);
}

bool kn_onnx_broadcasts_on_host(const kn_onnx_call *call, kn_shape *shape) {
    *shape = (kn_shape){0};
    for (int i = 0; i < call->input_count; i++) {
        const kn_onnx_value *value = kn_onnx_input_value(call, i);
        if (!kn_onnx_host_data(value) || value->dtype == KN_U64 ||
            !kn_broadcast_shapes(shape, &value->shape, shape))
            return false;
    }
    return call->input_count && kn_onnx_fits_host(shape);
}
