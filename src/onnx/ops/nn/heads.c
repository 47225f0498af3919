/* Splits sequences into heads, and applies rotary positions from tables. */
#include "onnx/ops/nn/heads.h"

kn_tensor kn_onnx_split_heads(kn_onnx_call *call, kn_tensor x, int64_t heads) {
    const kn_shape shape = kn_tensor_shape(x);
    if (shape.rank < 0) return kn_onnx_failed(call);
    if (shape.rank != 3 || shape.dims[2] % heads) {
        return kn_onnx_invalid(call, "shape %s does not make %lld heads", KN_SHAPE_TEXT(shape),
                               (long long)heads);
    }
    return kn_transpose(
        kn_reshape(x, KN_SHAPE(shape.dims[0], shape.dims[1], heads, shape.dims[2] / heads)), 1, 2);
}

kn_tensor kn_onnx_join_heads(kn_tensor x) {
    return kn_flatten(kn_transpose(x, 1, 2), 2, 3);
}

bool kn_onnx_check_heads(kn_onnx_call *call, kn_tensor query, kn_tensor key, kn_tensor value) {
    const kn_shape q = kn_tensor_shape(query), k = kn_tensor_shape(key), v = kn_tensor_shape(value);
    if (q.rank < 0 || k.rank < 0 || v.rank < 0) {
        kn_onnx_failed(call);
    } else if (q.rank != 4 || k.rank != 4 || v.rank != 4 || !k.dims[1] || q.dims[1] % k.dims[1] ||
               k.dims[0] != q.dims[0] || v.dims[0] != q.dims[0] || v.dims[1] != k.dims[1]) {
        kn_onnx_invalid(call, "query %s, key %s and value %s differ in batch or heads",
                        KN_SHAPE_TEXT(q), KN_SHAPE_TEXT(k), KN_SHAPE_TEXT(v));
    }
    return !call->error;
}

void kn_onnx_hide_later_keys(kn_attention_options *options, const kn_shape *scores,
                             kn_device device, int64_t past) {
    options->is_causal = !past;
    if (!past || past + 1 >= scores->dims[3]) return;
    const kn_tensor last =
        kn_add_scalar(kn_positions(device.id, 4, 2, scores->dims[2]), (double)past);
    const kn_tensor seen = kn_less_equal(kn_positions(device.id, 4, 3, scores->dims[3]), last);
    options->mask = kn_is_absent(options->mask) ? seen : kn_logical_and(options->mask, seen);
}

kn_tensor kn_onnx_rotate(kn_tensor x, kn_tensor cosines, kn_tensor sines, bool interleaves) {
    if (kn_tensor_status(x) != KN_OK) return x;
    if (kn_tensor_status(cosines) != KN_OK) return cosines;
    const int64_t half = kn_tensor_size(cosines, -1), width = 2 * half,
                  rest = kn_tensor_size(x, 3) - width;
    const kn_tensor a = interleaves ? kn_slice(x, 3, 0, width, 2) : kn_narrow(x, 3, 0, half);
    const kn_tensor b = interleaves ? kn_slice(x, 3, 1, width, 2) : kn_narrow(x, 3, half, half);
    const kn_tensor pair[] = {kn_sub(kn_mul(cosines, a), kn_mul(sines, b)),
                              kn_add(kn_mul(sines, a), kn_mul(cosines, b))};
    const kn_tensor y = interleaves ? kn_flatten(kn_stack(pair, 2, 4), 3, 4) : kn_cat(pair, 2, 3);
    return rest ? kn_cat((kn_tensor[]){y, kn_narrow(x, 3, width, rest)}, 2, 3) : y;
}
