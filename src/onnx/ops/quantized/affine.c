/* Affine quantization: reading scales and zero points, and converting to integers and back. */
#include "onnx/ops/quantized/quantized.h"
#include "tensor/variable_use.h"

#include <math.h>

static bool is_one_number(const kn_shape *shape) {
    return shape->rank <= 1 && kn_shape_count(*shape) == 1;
}

kn_tensor kn_onnx_spread(kn_onnx_call *call, kn_tensor setting, const kn_onnx_granularity *over) {
    const kn_shape own = kn_tensor_shape(setting);
    if (own.rank < 0) return kn_onnx_failed(call);
    if (is_one_number(&own)) return own.rank ? kn_reshape(setting, KN_SCALAR_SHAPE) : setting;
    const int axis = over ? kn_onnx_axis(call, over->axis, over->shape.rank) : 0;
    if (call->error) return kn_onnx_failed(call);
    const int64_t size = over ? over->shape.dims[axis] : 1;
    kn_shape wanted = KN_SHAPE(size);
    if (over && over->block) {
        wanted = over->shape;
        wanted.dims[axis] = kn_ceil_div(size, over->block);
    }
    if (!over || !kn_shape_equal(own, wanted)) {
        return kn_onnx_invalid(call, "a scale or zero point has shape %s, but must have %s",
                               KN_SHAPE_TEXT(own), KN_SHAPE_TEXT(wanted));
    }
    if (!over->block) return kn_reshape(setting, kn_onnx_along(over->shape.rank, axis, size));
    return kn_narrow(kn_repeat_interleave(setting, axis, KN_MIN(over->block, size)), axis, 0, size);
}

kn_tensor kn_onnx_scale(kn_onnx_call *call, int index, const kn_onnx_granularity *over) {
    const kn_onnx_value *value = kn_onnx_operand(call, index);
    if (kn_onnx_host_data(value) && is_one_number(&value->shape)) {
        return kn_full(KN_SCALAR_SHAPE, kn_onnx_input_float(call, index, 0),
                       KN_ONNX_PLACE(call, KN_F32));
    }
    return kn_onnx_spread(call, kn_cast(kn_onnx_input(call, index), KN_F32), over);
}

/* A variable's buffer knows its range until something else is loaded or assigned. */
static bool holds_zeros(kn_cell *cell) {
    kn_cells_lock_shared();
    const kn_buffer *buffer = cell->buffer;
    const bool holds =
        !cell->is_busy && buffer && buffer->has_range && !buffer->lowest && !buffer->highest;
    kn_cells_unlock_shared();
    return holds;
}

bool kn_onnx_is_known_zero(const kn_onnx_value *value) {
    if (value->ints) {
        size_t zeros = 0;
        while (zeros < value->count && !value->ints[zeros]) zeros++;
        return zeros == value->count;
    }
    const kn_node *node =
        kn_dtype_is_integer(value->dtype) ? kn_input("a zero point", value->tensor) : NULL;
    if (!node || node->stored) return node && kn_is_known_in_range(node, 1);
    return value->is_variable && node->primitive == KN_LEAF && holds_zeros(node->cell);
}

kn_tensor kn_onnx_zero_point(kn_onnx_call *call, int index, const kn_onnx_granularity *over) {
    const kn_onnx_value *value = kn_onnx_input_value(call, index);
    if (!value->kind) return KN_ABSENT;
    const bool is_zero = kn_onnx_is_known_zero(value);
    if (is_zero && is_one_number(&value->shape)) return KN_ABSENT;
    const kn_tensor zero = kn_onnx_scale(call, index, over);
    return is_zero ? KN_ABSENT : zero;
}

kn_onnx_integer_type kn_onnx_integer_type_of(kn_onnx_call *call, int index) {
    const kn_onnx_value *value = kn_onnx_operand(call, index);
    if (kn_dtype_is_integer(value->dtype) && kn_dtype_size(value->dtype) <= 2)
        return (kn_onnx_integer_type){value->dtype, value->packed_bits};
    kn_onnx_invalid(call, "input %d is %s, but must be integers of at most 16 bits", index,
                    kn_dtype_name(value->dtype));
    return (kn_onnx_integer_type){KN_U8, 0};
}

kn_tensor kn_onnx_saturated(kn_tensor steps, kn_tensor zero, kn_onnx_integer_type type) {
    const kn_onnx_range range = kn_onnx_range_of(type.dtype, type.bits);
    kn_tensor y = kn_round(kn_cast(steps, KN_F32));
    if (!kn_is_absent(zero)) y = kn_add(y, zero);
    return kn_cast(kn_clamp(y, range.low, range.high), type.dtype);
}

kn_tensor kn_onnx_quantized_result(kn_onnx_call *call, kn_tensor steps, int zero,
                                   const kn_onnx_granularity *over, kn_onnx_integer_type type) {
    if (!call->node->gives_steps)
        return kn_onnx_saturated(steps, kn_onnx_zero_point(call, zero, over), type);
    const kn_onnx_range range = kn_onnx_range_of(type.dtype, type.bits);
    const double middle = kn_onnx_input_float(call, zero, 0);
    return kn_clamp(kn_round(kn_cast(kn_detach(steps), KN_F32)), range.low - middle,
                    range.high - middle);
}

kn_tensor kn_onnx_dequantized(kn_onnx_affine x) {
    const kn_tensor values = kn_cast(x.values, KN_F32);
    return kn_mul(kn_is_absent(x.zero) ? values : kn_sub(values, x.zero), x.scale);
}

kn_tensor kn_onnx_dequantized_input(kn_onnx_call *call, int index, int scale, int zero) {
    return kn_onnx_dequantized((kn_onnx_affine){kn_onnx_integer_input(call, index),
                                                kn_onnx_scale(call, scale, NULL),
                                                kn_onnx_zero_point(call, zero, NULL)});
}

kn_onnx_affine kn_onnx_quantize_dynamically(kn_tensor x) {
    const kn_tensor low = kn_clamp(kn_min_all(x), -INFINITY, 0);
    const kn_tensor span = kn_sub(kn_clamp(kn_max_all(x), 0, INFINITY), low);
    const kn_tensor scale =
        kn_div(kn_masked_fill(span, kn_equal_scalar(span, 0), 1), kn_number_like(span, UINT8_MAX));
    const kn_onnx_integer_type type = {KN_U8, 0};
    const kn_tensor zero = kn_onnx_saturated(kn_div(kn_neg(low), scale), KN_ABSENT, type);
    return (kn_onnx_affine){kn_onnx_saturated(kn_div(x, scale), zero, type), scale, zero};
}
