/* Reference counts of cells, and the one lock under which they are read and committed. */
#include "graph/cell.h"

#include "base/memory.h"
#include "base/threads.h"

static kn_mutex lock = KN_MUTEX_INIT;
static kn_condition commit_ended = KN_CONDITION_INIT;
static atomic_uint_fast64_t serials;
static kn_once fork_handlers_once = KN_ONCE_INIT;
static size_t busy_cells;
static int waiting_forks;
/* A kernel or a driver may fork in the middle of a commit, which the fork cannot wait for. */
static KN_THREAD_LOCAL size_t own_busy_cells;

/* A commit overwrites variables in place, so a child would inherit half of it. */
static void wait_for_commits(void) {
    kn_cells_lock();
    waiting_forks++;
    while (busy_cells && !own_busy_cells) kn_cells_wait();
    waiting_forks--;
}

static void resume_parent(void) {
    kn_cells_wake();
    kn_cells_unlock();
}

static void resume_child(void) {
    waiting_forks = 0;
    commit_ended = (kn_condition)KN_CONDITION_INIT;
    kn_cells_unlock();
}

static void add_fork_handlers(void) {
    kn_at_fork(wait_for_commits, resume_parent, resume_child);
}

kn_cell *kn_cell_new(void) {
    kn_call_once(&fork_handlers_once, add_fork_handlers);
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
    kn_mutex_lock(&lock);
}

void kn_cells_lock_for_commit(void) {
    kn_cells_lock();
    while (waiting_forks) kn_cells_wait();
}

void kn_cell_begin_commit(kn_cell *cell) {
    cell->is_busy = true;
    busy_cells++, own_busy_cells++;
}

void kn_cell_end_commit(kn_cell *cell) {
    cell->is_busy = false;
    busy_cells--, own_busy_cells--;
}

void kn_cells_unlock(void) {
    kn_mutex_unlock(&lock);
}

void kn_cells_wait(void) {
    kn_condition_wait(&commit_ended, &lock);
}

void kn_cells_wake(void) {
    kn_condition_wake_all(&commit_ended);
}
