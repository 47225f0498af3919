/* Makes tensors from host memory, by copying or borrowing it, and moves tensors between devices. */
#include "ops/gradient.h"

static kn_tensor stored(const kn_node_spec *spec, kn_buffer *buffer) {
    kn_node *node = buffer ? kn_record(spec) : NULL;
    if (!node) {
        kn_buffer_release(buffer);
        return kn_failed();
    }
    node->stored = buffer;
    if (!(node->flags & KN_NODE_TAPED)) kn_node_cut(&kn_current_context()->graph, node);
    return kn_adopt(node);
}

static kn_tensor from_data(const char *op, const void *data, kn_dtype dtype, const kn_shape *shape,
                           const kn_tensor_options *options) {
    kn_tensor_options place;
    if (!kn_dtype_is_valid(dtype))
        return KN_REFUSE(op, KN_ERROR_TYPE, "%d is not a type", (int)dtype);
    if (!kn_resolve_options(op, shape, options, dtype, &place)) return kn_failed();
    const size_t count = kn_clamp_to_size((uint64_t)kn_shape_count(*shape));
    if (count && !data) return KN_REFUSE(op, KN_ERROR_ARGUMENT, "`data` is NULL");
    return stored(
        &(kn_node_spec){
            .primitive = KN_LEAF, .dtype = place.dtype, .device = place.device.id, .shape = shape},
        kn_upload(place.device.id, data, dtype, place.dtype, count));
}

kn_tensor kn_from_data(const void *data, kn_dtype dtype, kn_shape shape,
                       const kn_tensor_options *options) {
    return from_data(__func__, data, dtype, &shape, options);
}

kn_tensor kn_from_f32(const float *data, kn_shape shape, const kn_tensor_options *options) {
    return from_data(__func__, data, KN_F32, &shape, options);
}

kn_tensor kn_from_f64(const double *data, kn_shape shape, const kn_tensor_options *options) {
    return from_data(__func__, data, KN_F64, &shape, options);
}

kn_tensor kn_from_i64(const int64_t *data, kn_shape shape, const kn_tensor_options *options) {
    return from_data(__func__, data, KN_I64, &shape, options);
}

typedef struct loan {
    kn_buffer buffer;
    void (*release)(void *user), *user;
} loan;

static void end_loan(kn_buffer *buffer) {
    const loan *ended = (const loan *)buffer;
    if (ended->release) ended->release(ended->user);
    kn_free(buffer);
}

/* Bool is copied, since kernels rely on its bytes being 0 or 1. */
static bool can_borrow(const void *data, kn_dtype dtype, const kn_tensor_options *place) {
    return data && place->dtype == dtype && dtype != KN_BOOL &&
           (uintptr_t)data % kn_dtype_size(dtype) == 0 &&
           kn_device_by_id(place->device.id)->backend->is_host;
}

kn_tensor kn_borrow_data(const void *data, kn_dtype dtype, kn_shape shape,
                         void (*release)(void *user), void *user,
                         const kn_tensor_options *options) {
    kn_tensor_options place;
    const bool borrows = kn_resolve_options(__func__, &shape, options, dtype, &place) &&
                         can_borrow(data, dtype, &place) &&
                         (uint64_t)kn_shape_count(shape) * kn_dtype_size(dtype) <= PTRDIFF_MAX;
    loan *made = borrows ? kn_alloc(1, sizeof *made) : NULL;
    if (!made) {
        const kn_tensor copy =
            borrows ? kn_failed() : from_data(__func__, data, dtype, &shape, options);
        if (release) release(user);
        return copy;
    }
    *made = (loan){{.references = 1,
                    .memory = (void *)data,
                    .bytes = (size_t)kn_shape_count(shape) * kn_dtype_size(dtype),
                    .is_borrowed = true,
                    .recycle = end_loan},
                   release,
                   user};
    return stored(
        &(kn_node_spec){
            .primitive = KN_LEAF, .dtype = dtype, .device = place.device.id, .shape = &shape},
        &made->buffer);
}

kn_tensor kn_to(kn_tensor x, kn_device device) {
    int id;
    kn_node *node = kn_input(__func__, x);
    if (!node || !kn_resolve_device(device, &id) || !kn_check_dtype(__func__, id, node->dtype))
        return kn_failed();
    if (id == node->device) return kn_handle_for(node);
    const size_t count = kn_clamp_to_size((uint64_t)node->shape->product);
    const kn_dtype dtype = node->dtype;
    kn_node_retain(node);
    void *data = kn_alloc(count, kn_dtype_size(dtype));
    /* Inside an op's scope, so that the read does not end the user's forward pass. */
    const kn_scope scope = kn_enter_op(__func__);
    kn_buffer *buffer = data && kn_read(x, dtype, data, count) == KN_OK
                            ? kn_upload(id, data, dtype, dtype, count)
                            : NULL;
    kn_scope_return(scope, KN_ABSENT);
    kn_free(data);
    const kn_tensor moved = stored(&(kn_node_spec){.primitive = KN_TRANSFER,
                                                   .dtype = dtype,
                                                   .device = id,
                                                   .sources = &node,
                                                   .source_count = 1},
                                   buffer);
    kn_node_release(&kn_current_context()->graph, node);
    return moved;
}

kn_tensor kn_transfer_gradient(kn_node *node, int index, kn_tensor g) {
    return kn_to(g, (kn_device){kn_node_sources(node)[index]->device});
}
