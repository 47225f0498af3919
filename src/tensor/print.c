/* A tensor as text, nested by axis as in PyTorch, with the middle of a large one left out. */
#include "base/dtype.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/text.h"

#include <kiln/tensor.h>

#include <math.h>
#include <stdio.h>

/* Above so many elements, only this many show at each end of an axis. */
#define MAX_UNELIDED 200
#define EDGE_ITEMS 3

typedef struct printer {
    kn_text text;
    kn_shape shape;
    kn_dtype dtype;
    const char *data;
    bool elides, is_measuring;
    int width;
} printer;

static void print_element(printer *state, int64_t index) {
    const char *element = state->data + (size_t)index * kn_dtype_size(state->dtype);
    char word[40];
    double real;
    int64_t whole;
    kn_convert(&real, KN_F64, element, state->dtype, 1);
    kn_convert(&whole, KN_I64, element, state->dtype, 1);
    const bool is_plain = real == 0 || (fabs(real) >= 1e-3 && fabs(real) < 1e6);
    int length;
    if (state->dtype == KN_BOOL)
        length = snprintf(word, sizeof word, "%s", whole ? "true" : "false");
    else if (state->dtype == KN_U64)
        length = snprintf(word, sizeof word, "%llu", (unsigned long long)whole);
    else if (!kn_dtype_is_float(state->dtype))
        length = snprintf(word, sizeof word, "%lld", (long long)whole);
    else
        length = snprintf(word, sizeof word, is_plain ? "%.4f" : "%.4e",
                          isnan(real) ? fabs(real) : real);
    if (state->is_measuring)
        state->width = KN_MAX(state->width, length);
    else
        kn_text_append(&state->text, "%*s", state->width, word);
}

static void print_separator(printer *state, int axis) {
    if (axis == state->shape.rank - 1)
        kn_text_append(&state->text, ", ");
    else
        kn_text_append(&state->text, ",\n%s%*s", axis < state->shape.rank - 2 ? "\n" : "", axis + 1,
                       "");
}

static void print_axis(printer *state, int axis, int64_t prefix) {
    if (axis == state->shape.rank) {
        print_element(state, prefix);
        return;
    }
    const int64_t size = state->shape.dims[axis];
    kn_text_append(&state->text, "[");
    for (int64_t i = 0; i < size; i++) {
        if (i) print_separator(state, axis);
        if (state->elides && i == EDGE_ITEMS && size > 2 * (int64_t)EDGE_ITEMS) {
            kn_text_append(&state->text, "...");
            i = size - EDGE_ITEMS - 1;
        } else {
            print_axis(state, axis + 1, prefix * size + i);
        }
    }
    kn_text_append(&state->text, "]");
}

static kn_status describe(kn_tensor x, kn_text *text) {
    printer state = {
        .shape = kn_tensor_shape(x), .dtype = kn_tensor_dtype(x), .is_measuring = true};
    const int64_t count = kn_shape_count(state.shape);
    char *data =
        count < 0 ? NULL : kn_alloc(kn_clamp_to_size((uint64_t)count), kn_dtype_size(state.dtype));
    const kn_status status =
        data ? kn_read(x, state.dtype, data, (size_t)count) : kn_error_status();
    if (data && status == KN_OK) {
        state.data = data;
        state.elides = count > MAX_UNELIDED;
        if (count) print_axis(&state, 0, 0);
        kn_text_free(&state.text);
        state.is_measuring = false;
        kn_text_append(&state.text, "%s %s on %s\n%s", kn_dtype_name(state.dtype),
                       KN_SHAPE_TEXT(state.shape), kn_device_name(kn_tensor_device(x)),
                       count ? "" : "[]");
        if (count) print_axis(&state, 0, 0);
    } else {
        kn_text_append(&state.text, "failed tensor: %s", kn_error_message());
    }
    kn_free(data);
    *text = state.text;
    return status;
}

size_t kn_tensor_format(kn_tensor x, char *text, size_t capacity) {
    kn_text result;
    describe(x, &result);
    return kn_text_deliver(&result, text, capacity);
}

kn_status kn_print(kn_tensor x) {
    kn_text text;
    const kn_status status = describe(x, &text), printed = kn_text_print(&text);
    return status == KN_OK ? printed : status;
}
