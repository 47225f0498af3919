#include "graph/cell.h"

#include "base/memory.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t commit_ended = PTHREAD_COND_INITIALIZER;
static atomic_uint_fast64_t serials;

kn_cell *kn_cell_new(void) {
    kn_cell *cell = kn_alloc(1, sizeof *cell);
    if (!cell) return NULL;
    atomic_init(&cell->references, 1);
    cell->serial = atomic_fetch_add(&serials, 1);
    return cell;
}

kn_cell *kn_cell_retain(kn_cell *cell) {
    atomic_fetch_add_explicit(&cell->references, 1, memory_order_relaxed);
    return cell;
}

void kn_cell_release(kn_cell *cell) {
    if (!cell || atomic_fetch_sub_explicit(&cell->references, 1, memory_order_acq_rel) != 1) return;
    kn_buffer_release(cell->buffer);
    kn_error_release(cell->error);
    kn_free(cell);
}

void kn_cells_lock(void) {
    pthread_mutex_lock(&lock);
}

void kn_cells_unlock(void) {
    pthread_mutex_unlock(&lock);
}

void kn_cells_wait(void) {
    pthread_cond_wait(&commit_ended, &lock);
}

void kn_cells_wake(void) {
    pthread_cond_broadcast(&commit_ended);
}
