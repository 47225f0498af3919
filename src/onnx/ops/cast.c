/* ONNX's casts between element types. A value that is on the host stays there. */
#include "onnx/run/run.h"

static kn_tensor cast_to(kn_onnx_call *call, kn_dtype dtype) {
    const kn_onnx_value *x = kn_onnx_operand(call, 0);
    if (!dtype) return kn_onnx_invalid(call, "it names no type");
    if (x->dtype == dtype && !x->packed_bits) return kn_onnx_give(call, x);
    if (!kn_onnx_host_data(x) || x->dtype == KN_U64) return kn_cast(kn_onnx_input(call, 0), dtype);
    return kn_onnx_give_host(call, dtype, &x->shape, kn_onnx_host_data(x),
                             kn_onnx_host_dtype(x->dtype));
}

static kn_tensor cast(kn_onnx_call *call) {
    return cast_to(call, kn_onnx_dtype(call, "to", KN_DTYPE_DEFAULT));
}

static kn_tensor cast_like(kn_onnx_call *call) {
    const kn_onnx_value *like = kn_onnx_operand(call, 1);
    if (like->packed_bits) return kn_onnx_unsupported(call, "%d-bit integers", like->packed_bits);
    return cast_to(call, like->dtype);
}

/* No op reinterprets the bits of a float, so those go through the host. */
static kn_tensor bit_cast(kn_onnx_call *call) {
    const kn_onnx_value *x = kn_onnx_operand(call, 0);
    const kn_dtype dtype = kn_onnx_dtype(call, "to", KN_DTYPE_DEFAULT);
    if (kn_dtype_size(dtype) != kn_dtype_size(x->dtype)) {
        return kn_onnx_invalid(call, "%s and %s differ in width", kn_dtype_name(x->dtype),
                               kn_dtype_name(dtype));
    }
    if (!kn_dtype_is_float(dtype) && !kn_dtype_is_float(x->dtype)) return cast_to(call, dtype);
    void *bits = kn_onnx_scratch(call, x->count, kn_dtype_size(dtype));
    if (!bits || kn_read(kn_onnx_input(call, 0), x->dtype, bits, x->count) != KN_OK)
        return kn_onnx_failed(call);
    return kn_from_data(bits, dtype, x->shape, KN_ONNX_PLACE(call, dtype));
}

#define NARROW_TYPES "No strings, and no types below 8 bits or float8."

const kn_onnx_operator kn_onnx_cast_operators[] = {
    {"BitCast", 26, bit_cast, .limits = "Floating-point values go through the host."},
    {"Cast", 6, cast, .limits = NARROW_TYPES},
    {"CastLike", 15, cast_like, .limits = NARROW_TYPES},
    {0},
};
