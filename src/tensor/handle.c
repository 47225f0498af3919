/* Questions about a handle. None of them runs work or needs a scope. */
#include "tensor/call.h"
#include "tensor/variable_use.h"

typedef struct description {
    kn_status status;
    kn_shape shape;
    kn_dtype dtype;
    int device;
} description;

static description describe(const char *op, kn_tensor x) {
    description result = {KN_OK, {.rank = -1}, KN_DTYPE_DEFAULT, KN_INVALID_DEVICE};
    const kn_slot_owner *owner = NULL;
    if (kn_slot_find(x, &owner) && owner == &kn_shared_slots) {
        kn_cells_lock_shared();
        const kn_cell *cell = kn_peek_at_cell(x);
        if (cell && cell->error)
            result.status = kn_error_raise(cell->error);
        else if (cell)
            result = (description){KN_OK, cell->shape, cell->dtype, cell->device};
        kn_cells_unlock_shared();
        if (cell) return result;
    }
    const kn_node *node = kn_input(op, x);
    if (node) return (description){KN_OK, kn_ints_shape(node->shape), node->dtype, node->device};
    result.status = kn_error_status();
    return result;
}

kn_tensor kn_absent(void) {
    return (kn_tensor){0};
}

bool kn_is_absent(kn_tensor x) {
    return x.slot == 0 && x.generation == 0;
}

kn_status kn_tensor_status(kn_tensor x) {
    return describe(__func__, x).status;
}

kn_tensor kn_tensor_fail(kn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kn_vfail(status == KN_OK ? KN_ERROR_ARGUMENT : status, format, arguments);
    va_end(arguments);
    return kn_failed();
}

kn_shape kn_tensor_shape(kn_tensor x) {
    return describe(__func__, x).shape;
}

int kn_tensor_rank(kn_tensor x) {
    return describe(__func__, x).shape.rank;
}

void kn_forget_bad_size(kn_context *context) {
    kn_error_release(context->bad_size);
    context->bad_size = NULL;
    context->bad_size_depth = 0;
}

int64_t kn_tensor_size(kn_tensor x, int axis) {
    const description found = describe(__func__, x);
    const int rank = found.shape.rank;
    if (axis >= -rank && axis < rank) return found.shape.dims[axis < 0 ? axis + rank : axis];
    kn_context *context = kn_current_context();
    const kn_frame *frame = kn_innermost_frame(context);
    if (rank >= 0)
        kn_report(__func__, KN_ERROR_ARGUMENT, "a tensor of rank %d has no axis %d", rank, axis);
    /* The library's own ops check what they get. */
    if (!frame || frame->op || kn_is_absent(x)) return -1;
    kn_fail_step(context);
    if (rank < 0) return -1;
    kn_forget_bad_size(context);
    context->bad_size = kn_error_capture();
    context->bad_size_depth = context->frames.count;
    return -1;
}

bool kn_is_bad_size(int64_t size) {
    if (size != -1) return false;
    kn_context *context = kn_current_context();
    if (!context->bad_size || kn_innermost_frame(context)->op) return false;
    kn_error_raise(context->bad_size);
    kn_forget_bad_size(context);
    return true;
}

int64_t kn_tensor_count(kn_tensor x) {
    return kn_shape_count(describe(__func__, x).shape);
}

kn_dtype kn_tensor_dtype(kn_tensor x) {
    return describe(__func__, x).dtype;
}

kn_device kn_tensor_device(kn_tensor x) {
    return (kn_device){describe(__func__, x).device};
}
