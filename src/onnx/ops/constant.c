/* ONNX operators that create a tensor: constants, ranges, identity matrices and random draws. */
#include "onnx/run/run.h"

static kn_tensor constant(kn_onnx_call *call) {
    if (call->node->attribute_count != 1) return kn_onnx_invalid(call, "it needs one attribute");
    const kn_onnx_attribute *value = call->node->attributes;
    const bool is_float = value->type == KN_ATTRIBUTE_FLOAT || value->type == KN_ATTRIBUTE_FLOATS;
    if (!is_float && value->type != KN_ATTRIBUTE_INT && value->type != KN_ATTRIBUTE_INTS)
        return kn_onnx_unsupported(call, "a string or a sparse tensor");
    const kn_shape shape = {kn_onnx_is_list(value->type),
                            {(int64_t)(is_float ? value->floats.count : value->ints.count)}};
    return is_float ? kn_onnx_give_host(call, KN_F32, &shape, value->floats.items, KN_F64)
                    : kn_onnx_give_host(call, KN_I64, &shape, value->ints.items, KN_I64);
}

static kn_tensor constant_of_shape(kn_onnx_call *call) {
    static const double zero;
    const kn_onnx_attribute *given = kn_onnx_attribute_of(call, "value", KN_ATTRIBUTE_TENSOR);
    kn_onnx_value fill =
        given ? call->run->slots[given->slot] : kn_onnx_host_value(KN_F32, &(kn_shape){0}, &zero);
    const kn_shape shape = kn_onnx_shape(call, kn_onnx_input_ints(call, 0));
    if (fill.count != 1) return kn_onnx_invalid(call, "its value must have one element");
    if (kn_shape_count(shape) < 0)
        return kn_onnx_invalid(call, "%s is not a shape", KN_SHAPE_TEXT(shape));
    fill.shape.rank = 0;
    if (!kn_onnx_fits_host(&shape)) return kn_expand(kn_onnx_to_device(&fill, call->device), shape);
    uint64_t filled[KN_ONNX_HOST_COUNT];
    kn_onnx_host_expand(&fill, &shape, filled);
    return kn_onnx_give_host(call, fill.dtype, &shape, filled, kn_onnx_host_dtype(fill.dtype));
}

static kn_tensor range(kn_onnx_call *call) {
    const kn_dtype dtype = kn_onnx_operand(call, 0)->dtype;
    if (kn_dtype_is_float(dtype)) {
        const double start = kn_onnx_input_float(call, 0, 0),
                     stop = kn_onnx_input_float(call, 1, 0), step = kn_onnx_input_float(call, 2, 0);
        if (!((stop - start) / step > 0) && step != 0)
            return kn_zeros(KN_SHAPE(0), KN_ONNX_PLACE(call, dtype));
        return kn_arange_float(start, stop, step, KN_ONNX_PLACE(call, dtype));
    }
    const int64_t start = kn_onnx_input_int(call, 0, 0), stop = kn_onnx_input_int(call, 1, 0),
                  step = kn_onnx_input_int(call, 2, 0);
    if (!step) return kn_onnx_invalid(call, "the step is 0");
    int64_t numbers[KN_ONNX_HOST_COUNT], count = 0;
    for (int64_t next = start; step > 0 ? next < stop : next > stop;) {
        if (count == KN_ONNX_HOST_COUNT)
            return kn_arange(start, stop, step, KN_ONNX_PLACE(call, dtype));
        numbers[count++] = next;
        if (step > 0 ? next > INT64_MAX - step : next < INT64_MIN - step) break;
        next += step;
    }
    return kn_onnx_give_host(call, dtype, &(kn_shape){1, {count}}, numbers, KN_I64);
}

static kn_tensor eye_like(kn_onnx_call *call) {
    const kn_onnx_value *like = kn_onnx_operand(call, 0);
    if (like->shape.rank != 2)
        return kn_onnx_invalid(call, "it needs a matrix, not %s", KN_SHAPE_TEXT(like->shape));
    const int64_t offset = kn_onnx_int(call, "k", 0);
    const kn_dtype dtype = kn_onnx_dtype(call, "dtype", like->dtype);
    return kn_tril(kn_triu(kn_ones(like->shape, KN_ONNX_PLACE(call, dtype)), offset), offset);
}

enum { IS_NORMAL = 1, IS_LIKE = 2 };

static kn_tensor draw(kn_onnx_call *call) {
    const int variant = kn_onnx_row(call)->variant;
    const kn_onnx_value *like = variant & IS_LIKE ? kn_onnx_operand(call, 0) : NULL;
    const kn_shape shape =
        like ? like->shape : kn_onnx_shape(call, kn_onnx_int_list(call, "shape"));
    const kn_tensor_options place = {kn_onnx_dtype(call, "dtype", like ? like->dtype : KN_F32),
                                     call->device};
    if (variant & IS_NORMAL)
        return kn_random_normal(shape, kn_onnx_float(call, "mean", 0),
                                kn_onnx_float(call, "scale", 1), &place);
    return kn_random_uniform(shape, kn_onnx_float(call, "low", 0), kn_onnx_float(call, "high", 1),
                             &place);
}

static kn_tensor bernoulli(kn_onnx_call *call) {
    return kn_cast(kn_random_bernoulli_each(kn_onnx_input(call, 0)),
                   kn_onnx_dtype(call, "dtype", kn_onnx_operand(call, 0)->dtype));
}

static kn_tensor multinomial(kn_onnx_call *call) {
    const kn_tensor classes =
        kn_random_categorical(kn_onnx_input(call, 0), kn_onnx_int(call, "sample_size", 1),
                              &(kn_categorical_options){.from_logits = true});
    return kn_cast(classes, kn_onnx_dtype(call, "dtype", KN_I32));
}

#define RANDOM .varies = true, .limits = "`kn_set_seed` stands in for `seed`."

const kn_onnx_operator kn_onnx_constant_operators[] = {
    {"Bernoulli", 15, bernoulli, RANDOM},
    {"Constant", 1, constant, .limits = "No strings or sparse tensors."},
    {"ConstantOfShape", 9, constant_of_shape, .settings = KN_INPUT(0)},
    {"EyeLike", 9, .run = eye_like},
    {"Multinomial", 7, multinomial, RANDOM},
    {"RandomNormal", 1, draw, RANDOM, .variant = IS_NORMAL},
    {"RandomNormalLike", 1, draw, RANDOM, .variant = IS_NORMAL | IS_LIKE},
    {"RandomUniform", 1, draw, RANDOM},
    {"RandomUniformLike", 1, draw, RANDOM, .variant = IS_LIKE},
    {"Range", 11, range, .settings = KN_INPUT(0) | KN_INPUT(1) | KN_INPUT(2)},
    {0},
};
