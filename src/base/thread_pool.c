/* A fork-join pool with work stealing, for kernels that last microseconds: idle workers spin
 * before they sleep. Each caller posts its jobs on a board of its own, for the workers that
 * thread_census.c gives it. */
#include "base/thread_pool.h"

#include "base/memory.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/thread_census.h"
#include "base/threads.h"

#include <stdatomic.h>

/* A board's state is one word: the job's number, its first worker, how many threads it is open to
 * (0 once it is closed), and how many are inside. The caller waits only for those inside, so a
 * thread that the system does not schedule delays nobody. A worker's index in the job follows from
 * that word and its own number, so it is unique however the teams change. */
#define FIELD_MASK UINT64_C(0xFFF)
#define THREADS_SHIFT 12
#define FIRST_WORKER_SHIFT 24
#define NUMBER_SHIFT 36
_Static_assert(KN_MAX_THREADS <= FIELD_MASK, "a field of the state holds any count of threads");

#define SPINS_PER_YIELD 1024
#define CONTEXT_LINES 3
#define SPIN_SECONDS 200e-6
#define RETRY_START_SECONDS 1.0

typedef struct kn_task_share {
    _Alignas(KN_ALIGNMENT) atomic_int_fast64_t next_task;
    int64_t end_task;
} share;

typedef struct kn_job_board {
    _Alignas(2 * KN_ALIGNMENT) _Atomic uint64_t state; /* CPUs fetch lines in pairs */
    kn_job *job;
    void *context;
    share *shares;              /* NULL if each thread has one task */
    _Atomic uint64_t unclaimed; /* then a bit for each task, in this cache line, replaces them */
} job_board;

typedef struct seat {
    _Alignas(KN_ALIGNMENT) job_board *_Atomic watched;
    atomic_bool is_asleep;
    kn_mutex mutex;
    kn_condition wake;
    kn_callback start;
} seat;

static job_board boards[KN_MAX_THREADS];
static seat seats[KN_MAX_THREADS];

static struct {
    _Alignas(KN_ALIGNMENT) atomic_int started;
    kn_mutex lock; /* for starting workers */
    double next_start_time;
} pool = {.lock = KN_MUTEX_INIT};

static KN_THREAD_LOCAL bool has_open_job;

static kn_once fork_handler_once = KN_ONCE_INIT;
static bool has_fork_handler;

static void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

typedef struct patience {
    unsigned spins;
    double deadline;
} patience;

/* Waits a moment; false once it is time to sleep instead. */
static bool spin(patience *waited) {
    relax();
    if (++waited->spins % SPINS_PER_YIELD) return true;
    kn_thread_yield();
    const double now = kn_seconds();
    if (waited->deadline == 0) waited->deadline = now + SPIN_SECONDS;
    return now < waited->deadline;
}

static int field_of(uint64_t state, int shift) {
    return (int)(state >> shift & FIELD_MASK);
}

static int index_in_job(const seat *own, uint64_t state) {
    return (int)(own - seats) - field_of(state, FIRST_WORKER_SHIFT) + 1;
}

/* What a worker saw on a board. */
typedef struct notice {
    job_board *board;
    uint64_t state;
} notice;

static notice read_notice(const seat *own) {
    job_board *board = own->watched;
    return (notice){board, board->state};
}

static bool invites(notice seen, const seat *own, notice last_job) {
    const int index = index_in_job(own, seen.state);
    return index > 0 && index < field_of(seen.state, THREADS_SHIFT) &&
           (seen.board != last_job.board ||
            seen.state >> NUMBER_SHIFT != last_job.state >> NUMBER_SHIFT);
}

static void sleep_until_invited(seat *own, notice last_job) {
    kn_mutex_lock(&own->mutex);
    own->is_asleep = true;
    while (own->is_asleep && !invites(read_notice(own), own, last_job))
        kn_condition_wait(&own->wake, &own->mutex);
    own->is_asleep = false;
    kn_mutex_unlock(&own->mutex);
}

static void wake(seat *sleeper) {
    if (!sleeper->is_asleep) return;
    kn_mutex_lock(&sleeper->mutex);
    sleeper->is_asleep = false;
    kn_mutex_unlock(&sleeper->mutex);
    kn_condition_wake_all(&sleeper->wake);
}

static kn_worker worker_at(job_board *board, int index, int threads) {
    return (kn_worker){.index = index,
                       .threads = threads,
                       .share = index,
                       .shares_left = threads,
                       .shares = board->shares,
                       .board = board};
}

static void serve(void *own_seat) {
    seat *own = own_seat;
    kn_census_exempt_thread();
    notice last_job = {0};
    patience waited = {0};
    for (;;) {
        notice seen = read_notice(own);
        job_board *board = seen.board;
        if (!invites(seen, own, last_job)) {
            if (spin(&waited)) continue;
            sleep_until_invited(own, last_job);
        } else if (atomic_compare_exchange_weak(&board->state, &seen.state, seen.state + 1)) {
            last_job = seen;
            kn_worker worker = worker_at(board, index_in_job(own, seen.state),
                                         field_of(seen.state, THREADS_SHIFT));
            /* Lines that the caller just wrote are slow to get, so get them all at once. */
            for (int line = 0; line < CONTEXT_LINES; line++)
                __builtin_prefetch((const char *)board->context + line * KN_ALIGNMENT);
            board->job(board->context, &worker);
            atomic_fetch_sub(&board->state, 1);
        }
        waited = (patience){0};
    }
}

/* A child process has none of the threads. */
static void forget_threads(void) {
    for (int i = 0; i < KN_MAX_THREADS; i++) {
        if (boards[i].state) boards[i].state = 0; /* writing all would copy their pages */
    }
    pool.started = 0;
    kn_mutex_init(&pool.lock);
}

static void add_fork_handler(void) {
    has_fork_handler = kn_at_fork(NULL, NULL, forget_threads);
}

static bool start_thread(seat *own) {
    own->watched = boards;
    own->is_asleep = false;
    kn_mutex_init(&own->mutex);
    own->wake = (kn_condition)KN_CONDITION_INIT;
    own->start = (kn_callback){serve, own};
    return kn_thread_start(&own->start);
}

static void start_workers(int wanted) {
    kn_call_once(&fork_handler_once, add_fork_handler);
    if (!has_fork_handler) return;
    bool has_failed = false;
    kn_mutex_lock(&pool.lock);
    while (pool.started < wanted && kn_seconds() >= pool.next_start_time) {
        if (start_thread(&seats[pool.started])) {
            pool.started++;
        } else {
            has_failed = true;
            pool.next_start_time = kn_seconds() + RETRY_START_SECONDS;
        }
    }
    kn_mutex_unlock(&pool.lock);
    if (has_failed)
        kn_log_line(KN_LOG_WARNING, "only %d of %d threads could start", pool.started + 1,
                    wanted + 1);
}

/* How many of the team's threads exist, the caller included. */
static int available_threads(kn_team team) {
    const int end_worker = team.first_worker + team.threads - 1;
    if (team.threads == 1 || pool.started >= end_worker) return team.threads;
    start_workers(end_worker);
    const int started = pool.started;
    return KN_MIN(team.threads, started - team.first_worker + 1);
}

static void run_alone(int64_t tasks, kn_job *job, void *context) {
    kn_worker worker = {.threads = 1, .end = tasks};
    job(context, &worker);
}

static void deal_shares(share *shares, int threads, int64_t tasks) {
    const int64_t each = tasks / threads, extra = tasks % threads;
    for (int i = 0; i < threads; i++) {
        const int64_t first = i * each + KN_MIN(i, extra);
        atomic_store_explicit(&shares[i].next_task, first, memory_order_relaxed);
        shares[i].end_task = first + each + (i < extra);
    }
}

static void open_job(job_board *board, kn_team team) {
    seat *workers = &seats[team.first_worker];
    /* Before the job opens, so that no worker leaves it for another's and then comes back. */
    for (int i = 0; i < team.threads - 1; i++) {
        if (workers[i].watched != board) workers[i].watched = board;
    }
    const uint64_t number = (board->state >> NUMBER_SHIFT) + 1;
    board->state = number << NUMBER_SHIFT | (uint64_t)team.first_worker << FIRST_WORKER_SHIFT |
                   (uint64_t)team.threads << THREADS_SHIFT;
    for (int i = 0; i < team.threads - 1; i++) wake(&workers[i]);
}

static void close_job(job_board *board) {
    atomic_fetch_and(&board->state, ~(FIELD_MASK << THREADS_SHIFT));
    patience waited = {0};
    while (board->state & FIELD_MASK) {
        if (!spin(&waited)) kn_thread_nap();
    }
}

static void run_together(kn_team team, int64_t tasks, kn_job *job, void *context) {
    job_board *board = &boards[team.caller];
    const int threads = team.threads;
    share shares[threads];
    const bool has_task_each = tasks == threads && threads < 64;
    if (!has_task_each)
        deal_shares(shares, threads, tasks);
    else
        atomic_store_explicit(&board->unclaimed, (UINT64_C(1) << threads) - 1,
                              memory_order_relaxed);
    board->shares = has_task_each ? NULL : shares;
    board->job = job;
    board->context = context;
    kn_worker worker = worker_at(board, 0, threads);
    open_job(board, team);
    has_open_job = true;
    job(context, &worker);
    has_open_job = false;
    close_job(board);
}

void kn_parallel(int threads, int64_t tasks, kn_job *job, void *context) {
    threads = (int)KN_MIN(KN_MIN(threads, KN_MAX_THREADS), tasks);
    if (threads <= 1 || has_open_job) {
        run_alone(tasks, job, context);
        return;
    }
    kn_begin_computing();
    kn_team team = kn_census_team(threads);
    team.threads = available_threads(team);
    if (team.threads > 1)
        run_together(team, tasks, job, context);
    else
        run_alone(tasks, job, context);
    kn_end_computing();
}

static bool claim_single_task(const kn_worker *worker, int64_t *task) {
    for (*task = worker->index;;) {
        const uint64_t bit = UINT64_C(1) << *task;
        const uint64_t unclaimed =
            atomic_fetch_and_explicit(&worker->board->unclaimed, ~bit, memory_order_relaxed);
        if (unclaimed & bit) return true;
        if (!unclaimed) return false;
        *task = __builtin_ctzll(unclaimed);
    }
}

bool kn_next_task(kn_worker *worker, int64_t *task) {
    if (worker->threads == 1) {
        *task = worker->next++;
        return *task < worker->end;
    }
    if (!worker->shares) return claim_single_task(worker, task);
    for (; worker->shares_left; worker->shares_left--) {
        share *from = &worker->shares[worker->share];
        if (atomic_load_explicit(&from->next_task, memory_order_relaxed) < from->end_task) {
            *task = atomic_fetch_add_explicit(&from->next_task, 1, memory_order_relaxed);
            if (*task < from->end_task) return true;
        }
        worker->share = (worker->share + 1) % worker->threads;
    }
    return false;
}
