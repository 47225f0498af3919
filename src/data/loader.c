/* The host side of a loader, Kiln's DataLoader: worker threads prefetch batches into a ring buffer,
 * and the caller takes them in order. batch.c makes tensors of them. */
#include "data/loader.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/threads.h"
#include "data/dataset.h"
#include "data/failed_loader.h"
#include "data/sampler.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

#define MAX_WORKERS 256
#define MAX_PREFETCH 1024
#define MAX_EPOCH (INT64_MAX / 2)

/* One batch. Between claiming it and setting `ready`, a worker owns it without the lock. */
typedef struct slot {
    void *arrays[KN_MAX_FIELDS];
    int64_t *indices;
    unsigned char *scratch;
    bool ready;
    kn_error *error;
} slot;

struct kn_loader {
    kn_dataset *dataset;
    kn_sampler sampler;
    kn_device device;
    int64_t batch_size, batch_count, item_count;
    kn_shard shard;
    pthread_t maker;
    kn_loader_position next; /* The caller's alone. */

    slot *slots;
    int slot_count, thread_count;
    pthread_t threads[MAX_WORKERS];
    unsigned fork_generation; /* of the process that has those threads */

    pthread_mutex_t lock; /* Guards `ready` and everything below. */
    pthread_cond_t has_room, has_batch;
    atomic_bool running; /* Also polled between items, to drop a batch that nobody wants. */
    bool closing;
    int busy;
    /* Batches are numbered from the last start; batch n lives in slot n % slot_count. */
    int64_t claimed, taken, released;
    kn_loader_position to_claim;
};

static kn_loader_position following(const kn_loader *loader, kn_loader_position position) {
    if (++position.batch < loader->batch_count) return position;
    return (kn_loader_position){position.epoch + 1, 0};
}

static int64_t size_of_batch(const kn_loader *loader, int64_t batch) {
    return KN_MIN(loader->batch_size, loader->item_count - batch * loader->batch_size);
}

/* Where in its batch shard `index` starts; with the count of shards, where the batch ends. */
static int64_t start_of_shard(const kn_loader *loader, int64_t batch, int index) {
    const int64_t size = size_of_batch(loader, batch), count = loader->shard.count;
    return size / count * index + KN_MIN(size % count, index);
}

static int64_t size_of_shard(const kn_loader *loader, int64_t batch) {
    return start_of_shard(loader, batch, loader->shard.index + 1) -
           start_of_shard(loader, batch, loader->shard.index);
}

static kn_status fill(const kn_loader *loader, slot *into, kn_loader_position position) {
    const kn_dataset *dataset = loader->dataset;
    const int64_t size = size_of_shard(loader, position.batch);
    const int64_t first = position.batch * loader->batch_size +
                          start_of_shard(loader, position.batch, loader->shard.index);
    for (int64_t item = 0; item < size; item++) {
        if (loader->thread_count > 0 && !atomic_load(&loader->running)) break;
        kn_item_random random;
        const int64_t index =
            kn_sampler_pick(&loader->sampler, position.epoch, first + item, &random);
        void *fields[KN_MAX_FIELDS];
        for (int i = 0; i < dataset->field_count; i++) {
            fields[i] = (char *)into->arrays[i] + (size_t)item * dataset->field_bytes[i];
        }
        into->indices[item] = index;
        const kn_status status =
            dataset->read(dataset, (kn_item_request){index, &random, fields, into->scratch});
        if (status != KN_OK) return kn_blame_item(status, index);
    }
    return KN_OK;
}

static void *work(void *argument) {
    kn_loader *loader = argument;
    pthread_mutex_lock(&loader->lock);
    while (!loader->closing) {
        if (!loader->running || loader->claimed - loader->released == loader->slot_count) {
            pthread_cond_wait(&loader->has_room, &loader->lock);
            continue;
        }
        slot *into = &loader->slots[loader->claimed++ % loader->slot_count];
        const kn_loader_position position = loader->to_claim;
        loader->to_claim = following(loader, position);
        loader->busy++;
        pthread_mutex_unlock(&loader->lock);
        into->error = fill(loader, into, position) == KN_OK ? NULL : kn_error_capture();
        pthread_mutex_lock(&loader->lock);
        into->ready = true;
        loader->busy--;
        pthread_cond_signal(&loader->has_batch);
    }
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

static void make_locks(kn_loader *loader) {
    loader->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    loader->has_room = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    loader->has_batch = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    loader->fork_generation = kn_fork_generation();
}

/* A forked child has none of the workers, and reads for itself. */
static void forget_lost_workers(kn_loader *loader) {
    if (loader->fork_generation == kn_fork_generation()) return;
    make_locks(loader);
    loader->thread_count = loader->busy = 0;
}

/* Waits until no worker reads, and forgets what they read ahead. */
static void pause_workers(kn_loader *loader) {
    forget_lost_workers(loader);
    pthread_mutex_lock(&loader->lock);
    loader->running = false;
    while (loader->busy > 0) pthread_cond_wait(&loader->has_batch, &loader->lock);
    for (int i = 0; i < loader->slot_count; i++) {
        kn_error_release(loader->slots[i].error);
        loader->slots[i].error = NULL;
        loader->slots[i].ready = false;
    }
    loader->claimed = loader->taken = loader->released = 0;
    pthread_mutex_unlock(&loader->lock);
}

/* Gives the previous batch's slot back, and waits for the next. NULL on failure. */
static const slot *take_from_workers(kn_loader *loader) {
    pthread_mutex_lock(&loader->lock);
    if (loader->running) {
        loader->released = loader->taken;
        pthread_cond_signal(&loader->has_room);
    } else {
        loader->to_claim = loader->next;
        loader->running = true;
        pthread_cond_broadcast(&loader->has_room);
    }
    slot *from = &loader->slots[loader->taken++ % loader->slot_count];
    while (!from->ready) pthread_cond_wait(&loader->has_batch, &loader->lock);
    from->ready = false;
    pthread_mutex_unlock(&loader->lock);
    if (!from->error) return from;
    kn_error_raise(from->error);
    pause_workers(loader);
    return NULL;
}

/* Workers block all signals but those of faults: blocked, those would end the process without
 * running any handler. */
static kn_status start_workers(kn_loader *loader, int count) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < KN_COUNT_OF(faults); i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int error = 0;
    while (error == 0 && loader->thread_count < count) {
        error = pthread_create(&loader->threads[loader->thread_count], NULL, work, loader);
        if (error == 0) loader->thread_count++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0) return KN_OK;
    return kn_fail(KN_ERROR_MEMORY, "kn_loader_new: cannot start worker %d of %d: %s",
                   loader->thread_count + 1, count, strerror(error));
}

static kn_status make_slots(kn_loader *loader, int count) {
    loader->slots = kn_alloc((size_t)count, sizeof *loader->slots);
    if (!loader->slots) return KN_ERROR_MEMORY;
    loader->slot_count = count;
    const int64_t size = size_of_batch(loader, 0);
    for (slot *each = loader->slots; each < loader->slots + count; each++) {
        each->indices = kn_alloc_items(size, sizeof *each->indices);
        each->scratch = kn_alloc_aligned(loader->dataset->scratch_bytes);
        if (!each->indices || !each->scratch) return KN_ERROR_MEMORY;
        for (int i = 0; i < loader->dataset->field_count; i++) {
            each->arrays[i] = kn_alloc_items(size, loader->dataset->field_bytes[i]);
            if (!each->arrays[i]) return KN_ERROR_MEMORY;
        }
    }
    return KN_OK;
}

static kn_status set_up(kn_loader *loader, const kn_loader_options *options) {
    if (loader->batch_size < 1) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "kn_loader_new: the batch size %" PRId64 " is not positive",
                       loader->batch_size);
    }
    if (options->workers < 0 || options->workers > MAX_WORKERS || options->prefetch < 0 ||
        options->prefetch > MAX_PREFETCH) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "kn_loader_new: workers must be 0 to %d and prefetch 0 to %d, not %d and %d",
                       MAX_WORKERS, MAX_PREFETCH, options->workers, options->prefetch);
    }
    KN_TRY(kn_sampler_init(&loader->sampler, loader->dataset->length, options));
    const int64_t samples = loader->sampler.samples;
    loader->item_count = samples - (options->drop_last ? samples % loader->batch_size : 0);
    if (loader->item_count == 0) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "kn_loader_new: with drop_last, %" PRId64 " items give no batch of %" PRId64,
                       samples, loader->batch_size);
    }
    loader->batch_count = (loader->item_count - 1) / loader->batch_size + 1;
    loader->device = options->device;
    const int ahead = options->prefetch ? options->prefetch : 2 * options->workers;
    KN_TRY(make_slots(loader, options->workers ? ahead + 1 : 1));
    return start_workers(loader, options->workers);
}

static kn_loader *allocate(kn_dataset *dataset, int64_t batch_size) {
    kn_loader *loader = kn_alloc(1, sizeof *loader);
    if (!loader) return NULL;
    loader->dataset = kn_dataset_retain(dataset);
    loader->batch_size = batch_size;
    loader->shard.count = 1;
    loader->maker = pthread_self();
    make_locks(loader);
    return loader;
}

kn_loader *kn_loader_new(kn_dataset *dataset, int64_t batch_size,
                         const kn_loader_options *options) {
    if (!dataset) kn_dataset_missing(__func__);
    kn_loader *loader = dataset ? allocate(dataset, batch_size) : NULL;
    if (loader && set_up(loader, options ? options : &(kn_loader_options){0}) == KN_OK)
        return loader;
    if (loader) kn_loader_free(loader);
    kn_note_failed_loader();
    return NULL;
}

kn_status kn_loader_check_none_failed(const kn_loader *made) {
    KN_TRY(kn_raise_failed_loader(made->maker));
    return kn_raise_failed_loader(pthread_self());
}

static kn_status set_up_like(kn_loader *loader, const kn_loader *model) {
    loader->batch_count = model->batch_count;
    loader->item_count = model->item_count;
    loader->device = model->device;
    loader->shard = model->shard;
    KN_TRY(kn_sampler_copy(&loader->sampler, &model->sampler));
    KN_TRY(make_slots(loader, model->slot_count));
    return start_workers(loader, model->thread_count);
}

kn_loader *kn_loader_match(kn_loader *loader, const kn_data_names *training) {
    kn_dataset *dataset = kn_dataset_match_names(kn_dataset_retain(loader->dataset), training);
    if (!dataset) return NULL;
    kn_loader *matched =
        dataset == loader->dataset ? loader : allocate(dataset, loader->batch_size);
    kn_dataset_free(dataset);
    if (!matched || matched == loader || set_up_like(matched, loader) == KN_OK) return matched;
    kn_loader_free(matched);
    return NULL;
}

void kn_loader_free(kn_loader *loader) {
    if (!loader) {
        kn_forget_failed_loader();
        return;
    }
    pause_workers(loader);
    pthread_mutex_lock(&loader->lock);
    loader->closing = true;
    pthread_cond_broadcast(&loader->has_room);
    pthread_mutex_unlock(&loader->lock);
    for (int i = 0; i < loader->thread_count; i++) pthread_join(loader->threads[i], NULL);
    for (int i = 0; i < loader->slot_count; i++) {
        for (int j = 0; j < KN_MAX_FIELDS; j++) kn_free(loader->slots[i].arrays[j]);
        kn_free(loader->slots[i].indices);
        kn_free_aligned(loader->slots[i].scratch);
    }
    pthread_cond_destroy(&loader->has_room);
    pthread_cond_destroy(&loader->has_batch);
    pthread_mutex_destroy(&loader->lock);
    kn_sampler_free(&loader->sampler);
    kn_dataset_free(loader->dataset);
    kn_free(loader->slots);
    kn_free(loader);
}

int64_t kn_loader_batch_count(const kn_loader *loader) {
    return loader ? loader->batch_count : -1;
}

int64_t kn_loader_item_count(const kn_loader *loader) {
    return loader ? loader->item_count : -1;
}

kn_device kn_loader_device(const kn_loader *loader) {
    return loader->device;
}

const kn_dataset *kn_loader_dataset(const kn_loader *loader) {
    return loader->dataset;
}

const kn_sampler *kn_loader_sampler(const kn_loader *loader) {
    return &loader->sampler;
}

int64_t kn_loader_batch_size(const kn_loader *loader) {
    return loader->batch_size;
}

kn_loader_position kn_loader_tell(const kn_loader *loader) {
    return loader ? loader->next : (kn_loader_position){-1, -1};
}

static kn_status missing_loader(const char *caller) {
    if (kn_error_status() != KN_OK) return kn_error_status();
    return kn_fail(KN_ERROR_ARGUMENT, "%s: the loader is NULL", caller);
}

kn_status kn_loader_seek(kn_loader *loader, kn_loader_position position) {
    if (!loader) return missing_loader(__func__);
    if (position.epoch < 0 || position.epoch > MAX_EPOCH || position.batch < 0 ||
        position.batch > loader->batch_count) {
        return kn_fail(KN_ERROR_INDEX,
                       "%s: there is no batch %" PRId64 " of epoch %" PRId64
                       "; an epoch has %" PRId64,
                       __func__, position.batch, position.epoch, loader->batch_count);
    }
    if (position.batch == loader->batch_count) {
        position = (kn_loader_position){position.epoch + 1, 0};
    }
    if (position.epoch != loader->next.epoch || position.batch != loader->next.batch) {
        pause_workers(loader);
        loader->next = position;
    }
    return KN_OK;
}

kn_status kn_loader_set_shard(kn_loader *loader, int index, int count) {
    if (!loader) return missing_loader(__func__);
    if (index < 0 || index >= count)
        return kn_fail(KN_ERROR_ARGUMENT, "%s: there is no shard %d of %d", __func__, index, count);
    pause_workers(loader);
    loader->shard = (kn_shard){index, count};
    return KN_OK;
}

kn_shard kn_loader_get_shard(const kn_loader *loader) {
    return loader->shard;
}

uint64_t kn_loader_fingerprint(const kn_loader *loader) {
    const kn_sampler *sampler = &loader->sampler;
    const uint64_t words[] = {(uint64_t)loader->batch_size, (uint64_t)loader->item_count,
                              sampler->shuffle,
                              sampler->shuffle || sampler->cumulative ? sampler->seed : 0};
    return kn_hash_bytes(words, sizeof words);
}

kn_status kn_loader_next_host(kn_loader *loader, kn_batch *batch) {
    if (batch) *batch = (kn_batch){0};
    if (!loader) return missing_loader(__func__);
    if (!batch) return kn_fail(KN_ERROR_ARGUMENT, "kn_loader_next: the batch is NULL");
    batch->position = loader->next;
    batch->fields = loader->dataset->fields;
    batch->field_count = loader->dataset->field_count;
    const slot *from = loader->slots;
    forget_lost_workers(loader);
    if (loader->thread_count > 0) {
        from = take_from_workers(loader);
        if (!from) return kn_error_status();
    } else {
        KN_TRY(fill(loader, loader->slots, loader->next));
    }
    batch->size = size_of_shard(loader, loader->next.batch);
    batch->whole_size = size_of_batch(loader, loader->next.batch);
    batch->indices = from->indices;
    for (int i = 0; i < batch->field_count; i++) batch->arrays[i] = from->arrays[i];
    loader->next = following(loader, loader->next);
    return KN_OK;
}
