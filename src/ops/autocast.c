/* Chooses an operand's type from the autocast setting of the innermost scope. */
#include "ops/autocast.h"

#include "ops/support.h"

kn_tensor kn_autocast_narrow(kn_tensor x) {
    const kn_dtype narrow = kn_autocast_dtype();
    if (narrow == KN_F32 || kn_is_absent(x)) return x;
    if (!kn_dtype_is_half(narrow)) {
        return KN_REFUSE("kn_scope_open_with", KN_ERROR_TYPE,
                         "autocast is %s, but must be f16, bf16 or f32", kn_dtype_name(narrow));
    }
    const kn_dtype dtype = kn_tensor_dtype(x);
    return kn_dtype_is_float(dtype) && dtype != KN_F64 ? kn_cast(x, narrow) : x;
}

static bool is_outermost_under_autocast(void) {
    const kn_frame *frame = kn_innermost_frame(kn_current_context());
    return frame && frame->autocast && !frame->op;
}

kn_dtype kn_autocast_wide_dtype(kn_dtype dtype) {
    return kn_dtype_is_half(dtype) && is_outermost_under_autocast() ? KN_F32 : dtype;
}

kn_tensor kn_autocast_wide(kn_tensor x) {
    const bool widens = is_outermost_under_autocast() && kn_dtype_is_half(kn_tensor_dtype(x));
    return widens ? kn_cast(x, KN_F32) : x;
}

kn_tensor kn_autocast_like(kn_tensor source, kn_tensor x) {
    if (kn_autocast_dtype() == KN_F32) return source;
    const kn_dtype dtype = kn_tensor_dtype(x);
    const bool are_floats = kn_dtype_is_float(dtype) && kn_dtype_is_float(kn_tensor_dtype(source));
    return are_floats ? kn_cast(source, dtype) : source;
}
