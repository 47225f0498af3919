/* Collectives on many tensors at once. As in PyTorch's DDP, they are flattened into a few large
 * buckets, and each bucket is sent while the next is computed. */
#include "distributed/exchange.h"

#define HOST_BUCKET_BYTES ((size_t)4 << 20)
#define GPU_BUCKET_BYTES ((size_t)32 << 20)

typedef struct bucket {
    size_t first, end; /* its range of the list's entries */
    kn_exchange exchange;
} bucket;

typedef struct bucketing {
    KN_VECTOR(bucket) buckets;
    kn_tensor *pieces;
    kn_buffer *filler; /* sent in place of data by a rank that fails midway */
    uint64_t terms;
} bucketing;

static bool has_room(const kn_bucket_list *list, const kn_exchange *open, const kn_exchange *next) {
    const size_t usual =
        kn_device_by_id(open->home.id)->backend->is_host ? HOST_BUCKET_BYTES : GPU_BUCKET_BYTES;
    return open->home.id == next->home.id && open->call.dtype == next->call.dtype &&
           open->call.count + next->call.count <= KN_MPI_MAX_COUNT &&
           open->call.count * kn_dtype_size(open->call.dtype) <
               (list->bucket_bytes ? list->bucket_bytes : usual);
}

static kn_status fill_buckets(const kn_bucket_list *list, bucketing *work) {
    for (size_t i = 0; i < list->entries.count; i++) {
        const kn_tensor variable = list->entries.items[i].variable;
        KN_TRY(kn_tensor_status(variable));
        const kn_dtype dtype = kn_tensor_dtype(variable);
        const kn_exchange alone = {
            .call = {.kind = list->kind,
                     .root = list->root,
                     .dtype = list->kind == KN_BROADCAST ? dtype : kn_compute_dtype(dtype),
                     .count = (size_t)kn_tensor_count(variable)},
            .home = kn_tensor_device(variable)};
        work->terms = kn_hash_word(work->terms, alone.call.count);
        bucket *open = i ? &work->buckets.items[work->buckets.count - 1] : NULL;
        if (open && has_room(list, &open->exchange, &alone)) {
            open->exchange.call.count += alone.call.count;
            open->end++;
        } else if (!KN_PUSH(work->buckets, (bucket){i, i + 1, alone})) {
            return KN_ERROR_MEMORY;
        }
    }
    return KN_OK;
}

static kn_status prepare(const kn_bucket_list *list, bucketing *work) {
    KN_TRY(fill_buckets(list, work));
    const kn_exchange *largest = NULL;
    for (size_t i = 0; i < work->buckets.count; i++) {
        kn_exchange *exchange = &work->buckets.items[i].exchange;
        KN_TRY(kn_choose_route(exchange->home));
        KN_TRY(kn_exchange_prepare(exchange, list->op));
        work->terms = kn_exchange_terms(exchange, work->terms);
        if (!exchange->uses_nccl && (!largest || exchange->to->bytes > largest->to->bytes))
            largest = exchange;
    }
    work->pieces = kn_alloc(list->entries.count, sizeof *work->pieces);
    if (!work->pieces) return KN_ERROR_MEMORY;
    if (!largest || list->kind == KN_BROADCAST) return KN_OK;
    work->filler = kn_pool_take(largest->to->pool, largest->to->bytes);
    return work->filler ? KN_OK : kn_error_status();
}

/* A convolution's weight and gradient are channels-last in memory, so they are sent in that
 * order. */
static kn_tensor move_channels(kn_tensor x, bool to_the_end) {
    if (kn_tensor_rank(x) < 3) return x;
    return to_the_end ? kn_movedim(x, 1, -1) : kn_movedim(x, -1, 1);
}

static kn_status load(const kn_bucket_list *list, bucket *next, kn_tensor *pieces) {
    if (list->kind == KN_BROADCAST && list->root != kn_rank()) return KN_OK;
    const kn_scope scope = kn_scope_open();
    for (size_t i = next->first; i < next->end; i++) {
        const kn_bucket_entry *entry = &list->entries.items[i];
        const kn_tensor value =
            kn_is_absent(entry->value) ? kn_zeros_like(entry->variable) : entry->value;
        pieces[i] =
            kn_flatten(move_channels(kn_cast(value, next->exchange.call.dtype), true), 0, -1);
    }
    const kn_status status =
        kn_exchange_load(&next->exchange, kn_cat(pieces + next->first, next->end - next->first, 0));
    kn_scope_close(scope);
    return status;
}

static kn_status unload(kn_bucket_list *list, bucket *done) {
    const kn_tensor whole = kn_exchange_finish(&done->exchange);
    int64_t start = 0;
    for (size_t i = done->first; i < done->end; i++) {
        kn_bucket_entry *entry = &list->entries.items[i];
        const int64_t count = kn_tensor_count(entry->variable);
        kn_shape shape = kn_tensor_shape(entry->variable);
        const int64_t channels = shape.dims[1];
        for (int axis = 1; axis < shape.rank; axis++)
            shape.dims[axis] = axis + 1 < shape.rank ? shape.dims[axis + 1] : channels;
        entry->value = move_channels(kn_reshape(kn_narrow(whole, 0, start, count), shape), false);
        KN_TRY(kn_tensor_status(entry->value));
        start += count;
    }
    return KN_OK;
}

static kn_status send_all(kn_bucket_list *list, bucketing *work) {
    kn_status status = KN_OK;
    for (size_t i = 0; i < work->buckets.count; i++) {
        bucket *next = &work->buckets.items[i];
        if (status == KN_OK) status = load(list, next, work->pieces);
        KN_TRY(kn_exchange_start(&next->exchange, work->filler ? work->filler->memory : NULL));
    }
    for (size_t i = 0; i < work->buckets.count && status == KN_OK; i++)
        status = unload(list, &work->buckets.items[i]);
    return status;
}

kn_status kn_send_buckets(kn_bucket_list *list, kn_status status) {
    bucketing work = {0};
    if (status == KN_OK) status = prepare(list, &work);
    status = kn_vote(list->op, work.terms, status);
    if (status == KN_OK && send_all(list, &work) != KN_OK)
        status = kn_fail_step(kn_current_context());
    for (size_t i = 0; i < work.buckets.count; i++)
        kn_exchange_free(&work.buckets.items[i].exchange);
    kn_buffer_release(work.filler);
    kn_free(work.buckets.items);
    kn_free(work.pieces);
    return status;
}

kn_status kn_broadcast_variables(kn_bucket_list *list, kn_status status) {
    kn_bucket_entry *entries = list->entries.items;
    list->kind = KN_BROADCAST;
    for (size_t i = 0; i < list->entries.count; i++) entries[i].value = entries[i].variable;
    KN_TRY(kn_send_buckets(list, status));
    /* The root assigns too: with the same memory layout on every rank, all ranks round alike. */
    for (size_t i = 0; i < list->entries.count; i++)
        KN_TRY(kn_assign(entries[i].variable, entries[i].value));
    return KN_OK;
}

kn_status kn_commit_broadcast(kn_bucket_list *list, kn_status status) {
    status = kn_vote(list->op, 0, status);
    if (status == KN_OK && kn_is_launched()) {
        const kn_step step = kn_step_begin();
        kn_scope_open_with(&(kn_scope_options){.no_grad = true});
        kn_broadcast_variables(list, KN_OK);
        status = kn_step_end(step);
    }
    kn_free(list->entries.items);
    return status;
}

kn_status kn_require_no_step(const char *op) {
    if (!kn_current_context()->step_depth) return KN_OK;
    return kn_fail(KN_ERROR_STATE, "%s: it cannot run inside a step", op);
}

static kn_status add_variable(void *user, const kn_module_entry *entry) {
    kn_bucket_list *list = user;
    return KN_PUSH(list->entries, (kn_bucket_entry){.variable = entry->variable}) ? KN_OK
                                                                                  : KN_ERROR_MEMORY;
}

static kn_status add_buffer(void *user, const kn_module_entry *entry) {
    return entry->is_parameter ? KN_OK : add_variable(user, entry);
}

kn_status kn_module_broadcast(kn_module *module, int root) {
    kn_bucket_list list = {.op = __func__, .root = root};
    kn_status status = kn_module_visit(module, add_variable, &list);
    if (status == KN_OK) status = kn_require_no_step(__func__);
    if (status == KN_OK && (root < 0 || root >= kn_rank_count()))
        status = kn_fail(KN_ERROR_ARGUMENT, "%s: there is no rank %d in a job of %d", __func__,
                         root, kn_rank_count());
    return kn_commit_broadcast(&list, status);
}

kn_status kn_broadcast_buffers(kn_module *module) {
    kn_bucket_list list = {.op = "the broadcast of the model's buffers"};
    return kn_commit_broadcast(&list, kn_module_visit(module, add_buffer, &list));
}
