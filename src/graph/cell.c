/* Reference counts of cells, and the one lock under which they are read and committed. */
#include "graph/cell.h"

#include "base/memory.h"
#include "base/threads.h"

/* After a read by another thread. */
#define SPARED_COMMITS 1024

/* A reader holds its queue's share. A writer holds `lock` and every share that is in use. */
static struct {
    kn_mutex lock;
    atomic_bool is_in_use;
    char apart[KN_APART_BYTES];
} shares[KN_QUEUE_COUNT];
static kn_queue_set shares_in_use;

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
    cell->committer = 1U << kn_own_queue();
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
    kn_buffer_release(cell->made_from);
    kn_error_release(cell->error);
    kn_free(cell);
}

static void lock_shares(void) {
    for (kn_queue_set rest = shares_in_use; rest; rest &= rest - 1)
        kn_mutex_lock(&shares[__builtin_ctz(rest)].lock);
}

static void unlock_shares(void) {
    for (kn_queue_set rest = shares_in_use; rest; rest &= rest - 1)
        kn_mutex_unlock(&shares[__builtin_ctz(rest)].lock);
}

void kn_cells_lock(void) {
    kn_mutex_lock(&lock);
    lock_shares();
}

void kn_cells_lock_shared(void) {
    const int queue = kn_own_queue();
    if (!atomic_load_explicit(&shares[queue].is_in_use, memory_order_acquire)) {
        kn_call_once(&fork_handlers_once, add_fork_handlers);
        kn_mutex_lock(&lock);
        if (!shares[queue].is_in_use) kn_mutex_init(&shares[queue].lock);
        shares_in_use |= 1U << queue;
        shares[queue].is_in_use = true;
        kn_mutex_unlock(&lock);
    }
    kn_mutex_lock(&shares[queue].lock);
}

void kn_cells_unlock_shared(void) {
    kn_mutex_unlock(&shares[kn_own_queue()].lock);
}

kn_buffer *kn_cell_read(kn_cell *cell) {
    const kn_queue_set own = 1U << kn_own_queue();
    if (!(atomic_load_explicit(&cell->readers, memory_order_relaxed) & own))
        atomic_fetch_or_explicit(&cell->readers, own, memory_order_relaxed);
    return kn_buffer_retain(cell->buffer);
}

void kn_cells_lock_for_commit(void) {
    kn_cells_lock();
    while (waiting_forks) kn_cells_wait();
}

void kn_cell_begin_commit(kn_cell *cell) {
    const kn_queue_set own = 1U << kn_own_queue();
    /* A thread that hands a variable on to another may have read it once more. */
    if (atomic_load_explicit(&cell->readers, memory_order_relaxed) & ~(own | cell->committer))
        cell->spared_commits = SPARED_COMMITS;
    atomic_store_explicit(&cell->readers, 0, memory_order_relaxed);
    cell->committer = own;
    if (cell->spared_commits) cell->spared_commits--;
    kn_buffer_release(cell->made_from);
    cell->made_from = NULL;
    cell->is_busy = true;
    busy_cells++, own_busy_cells++;
}

void kn_cell_end_commit(kn_cell *cell) {
    cell->is_busy = cell->is_overwritten = false;
    busy_cells--, own_busy_cells--;
}

bool kn_cell_has_other_readers(const kn_cell *cell) {
    return cell->spared_commits ||
           (atomic_load_explicit(&cell->readers, memory_order_relaxed) & ~(1U << kn_own_queue()));
}

void kn_cells_unlock(void) {
    unlock_shares();
    kn_mutex_unlock(&lock);
}

void kn_cells_wait(void) {
    unlock_shares();
    kn_condition_wait(&commit_ended, &lock);
    lock_shares();
}

void kn_cells_wake(void) {
    kn_condition_wake_all(&commit_ended);
}
