/* Routes a collective over NCCL or MPI, and moves its data between tensors and raw buffers. */
#include "distributed/exchange.h"

#include "base/settings.h"
#include "kernel/derived.h"
#include "runtime/deferred_check.h"
#include "runtime/queue_order.h"
#include "tensor/submit.h"

#include <stdlib.h>

static bool has_tried_nccl;
static int nccl_device; /* the id of the device that NCCL connects, or 0 */

/* It is no error if a rank cannot use NCCL: all ranks then fall back to MPI. */
static kn_status all_succeed(kn_status status, bool *all) {
    if (status != KN_OK)
        kn_log_line(KN_LOG_WARNING, "GPU tensors go through host memory: %s", kn_error_message());
    kn_sync_token token = {"the start of NCCL", .values = {status != KN_OK}};
    KN_TRY(kn_vote_with(&token));
    *all = token.values[0] == 0;
    return KN_OK;
}

static kn_status connect_gpus(kn_device home, const kn_open_device *device) {
    const char *setting = getenv("KILN_NCCL");
    kn_group_id id = {0};
    kn_status status = setting && strcmp(setting, "0") == 0
                           ? kn_fail(KN_ERROR_UNSUPPORTED, "KILN_NCCL is 0")
                           : kn_nccl->load();
    if (status == KN_OK && kn_rank() == 0) status = kn_nccl->make_id(&id);
    bool works;
    KN_TRY(all_succeed(status, &works));
    if (works) {
        KN_TRY(kn_share_bytes(&id, sizeof id));
        KN_TRY(all_succeed(kn_nccl->join(device->handle, &id, kn_rank(), kn_rank_count()), &works));
    }
    has_tried_nccl = true;
    if (!works) return KN_OK;
    nccl_device = home.id;
    kn_log_line(KN_LOG_INFO, "NCCL connects %s to a job of %d ranks", device->name,
                kn_rank_count());
    return KN_OK;
}

kn_status kn_choose_route(kn_device home) {
    const kn_open_device *device = has_tried_nccl ? NULL : kn_device_by_id(home.id);
    return device && device->backend == &kn_cuda_backend ? connect_gpus(home, device) : KN_OK;
}

static size_t result_count(const kn_collective *call) {
    return call->count * (call->kind == KN_ALL_GATHER ? (size_t)kn_rank_count() : 1);
}

kn_status kn_exchange_prepare(kn_exchange *exchange, const char *op) {
    const kn_collective *call = &exchange->call;
    if (call->count > KN_MPI_MAX_COUNT)
        return kn_report(op, KN_ERROR_UNSUPPORTED, "%zu elements are too many to send at once",
                         call->count);
    exchange->uses_nccl = exchange->home.id == nccl_device;
    exchange->carrier = exchange->home;
    if (!exchange->uses_nccl) KN_TRY(kn_device_find("cpu", &exchange->carrier));
    exchange->to = kn_pool_take(&kn_device_by_id(exchange->carrier.id)->pool,
                                result_count(call) * kn_dtype_size(call->dtype));
    return exchange->to ? KN_OK : kn_error_status();
}

uint64_t kn_exchange_terms(const kn_exchange *exchange, uint64_t hash) {
    const kn_collective *call = &exchange->call;
    const uint64_t words[] = {call->kind,  call->op,    (uint64_t)call->root,
                              call->dtype, call->count, exchange->uses_nccl};
    return kn_hash_text(hash, words, sizeof words);
}

kn_status kn_exchange_load(kn_exchange *exchange, kn_tensor x) {
    kn_context *context = kn_current_context();
    KN_TRY(kn_flush_assigns(context));
    /* Flattened, so that every rank stores the elements in the same order. */
    kn_node *node = kn_input("a collective", kn_to(kn_flatten(x, 0, -1), exchange->carrier));
    if (!node) return kn_error_status();
    kn_node_retain(node);
    kn_status status = kn_evaluate(context, &node, 1, true);
    if (status == KN_OK) status = kn_deferred_check_resolve(node->stored->deferred_check, false);
    if (status == KN_OK) status = kn_order_reads(&node->stored, 1);
    if (status == KN_OK) exchange->from = kn_buffer_retain(node->stored);
    kn_node_release(&context->graph, node);
    return status;
}

kn_status kn_exchange_start(kn_exchange *exchange, const void *filler) {
    kn_collective *call = &exchange->call;
    if (!call->count) return KN_OK;
    call->to = exchange->to->memory;
    if (exchange->uses_nccl || call->kind == KN_BROADCAST) filler = call->to;
    if (exchange->from) kn_buffer_keep_plain(exchange->from);
    call->from = exchange->from ? exchange->from->memory : filler;
    KN_TRY(exchange->uses_nccl ? kn_nccl->start(call) : kn_mpi_start(call, &exchange->request));
    exchange->is_running = true;
    return KN_OK;
}

static kn_status await(kn_exchange *exchange) {
    if (!exchange->is_running) return KN_OK;
    exchange->is_running = false;
    return exchange->uses_nccl ? kn_nccl->finish() : kn_mpi_wait(&exchange->request);
}

kn_tensor kn_exchange_finish(kn_exchange *exchange) {
    if (await(exchange) != KN_OK) return kn_failed();
    const kn_shape shape = KN_SHAPE((int64_t)result_count(&exchange->call));
    kn_node *node = kn_record(&(kn_node_spec){.primitive = KN_LEAF,
                                              .dtype = exchange->call.dtype,
                                              .device = exchange->carrier.id,
                                              .shape = &shape});
    if (!node) return kn_failed();
    node->stored = kn_buffer_retain(exchange->to);
    return kn_to(kn_adopt(node), exchange->home);
}

void kn_exchange_free(kn_exchange *exchange) {
    await(exchange);
    kn_buffer_release(exchange->from);
    kn_buffer_release(exchange->to);
}
