/* A fork-join pool with work stealing, for kernels that last microseconds: idle workers spin
 * before they sleep. */
#include "base/thread_pool.h"

#include "base/memory.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/threads.h"

#include <stdatomic.h>

/* The pool's state is one word: the job's number, how many threads may still join it (0 once it is
 * closed), and how many are inside. The caller waits only for those inside, so a thread that the
 * system does not schedule delays nobody. */
#define INSIDE_MASK UINT64_C(0xFFFF)
#define THREADS_SHIFT 16
#define THREADS_MASK (UINT64_C(0xFFFF) << THREADS_SHIFT)
#define NUMBER_SHIFT 32

#define SPINS_PER_YIELD 1024
#define CONTEXT_LINES 3
#define SPIN_SECONDS 200e-6
#define RETRY_START_SECONDS 1.0

typedef struct seat {
    _Alignas(KN_ALIGNMENT) atomic_int_fast64_t next_task;
    int64_t end_task;
    _Alignas(KN_ALIGNMENT) atomic_bool is_asleep;
    kn_mutex mutex;
    kn_condition wake;
    kn_callback start;
} seat;

static seat seats[KN_MAX_THREADS];

static struct {
    _Alignas(KN_ALIGNMENT) _Atomic uint64_t state;
    kn_job *job;
    void *context;
    bool has_task_each;
    _Atomic uint64_t
        unclaimed; /* then a bit for each task, in this cache line, replaces the shares */
                   /* The rest belongs to the caller that set `is_busy`. */
    _Alignas(KN_ALIGNMENT) atomic_bool is_busy;
    int started;
    double next_start_time;
} pool;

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

static int threads_of(uint64_t state) {
    return (int)((state & THREADS_MASK) >> THREADS_SHIFT);
}

static bool invites(uint64_t state, int index, uint64_t last_job) {
    return index < threads_of(state) && state >> NUMBER_SHIFT != last_job;
}

static void sleep_until_invited(int index, uint64_t last_job) {
    seat *own = &seats[index];
    kn_mutex_lock(&own->mutex);
    own->is_asleep = true;
    while (own->is_asleep && !invites(pool.state, index, last_job))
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

static kn_worker worker_at(int index, int threads) {
    return (kn_worker){.index = index,
                       .threads = threads,
                       .share = index,
                       .shares_left = threads,
                       .has_task_each = pool.has_task_each};
}

static void serve(void *own_seat) {
    const int index = (int)((seat *)own_seat - seats);
    uint64_t last_job = UINT64_MAX;
    patience waited = {0};
    for (;;) {
        uint64_t state = atomic_load_explicit(&pool.state, memory_order_relaxed);
        if (!invites(state, index, last_job)) {
            if (spin(&waited)) continue;
            sleep_until_invited(index, last_job);
        } else if (atomic_compare_exchange_weak(&pool.state, &state, state + 1)) {
            last_job = state >> NUMBER_SHIFT;
            kn_worker worker = worker_at(index, threads_of(state));
            /* Lines that the caller just wrote are slow to get, so get them all at once. */
            for (int line = 0; line < CONTEXT_LINES; line++)
                __builtin_prefetch((const char *)pool.context + line * KN_ALIGNMENT);
            pool.job(pool.context, &worker);
            atomic_fetch_sub(&pool.state, 1);
        }
        waited = (patience){0};
    }
}

/* A child process has none of the threads. */
static void forget_threads(void) {
    pool.state = 0;
    pool.started = 0;
    pool.is_busy = false;
}

static void add_fork_handler(void) {
    has_fork_handler = kn_at_fork(NULL, NULL, forget_threads);
}

static bool start_thread(seat *own) {
    own->is_asleep = false;
    kn_mutex_init(&own->mutex);
    own->wake = (kn_condition)KN_CONDITION_INIT;
    own->start = (kn_callback){serve, own};
    return kn_thread_start(&own->start);
}

/* How many of the wanted threads exist, the caller included. */
static int available_threads(int wanted) {
    while (pool.started + 1 < wanted && kn_seconds() >= pool.next_start_time) {
        if (start_thread(&seats[pool.started + 1])) {
            pool.started++;
        } else {
            kn_log_line(KN_LOG_WARNING, "only %d of %d threads could start", pool.started + 1,
                        wanted);
            pool.next_start_time = kn_seconds() + RETRY_START_SECONDS;
        }
    }
    return KN_MIN(wanted, pool.started + 1);
}

static void run_alone(int64_t tasks, kn_job *job, void *context) {
    kn_worker worker = {.threads = 1, .end = tasks};
    job(context, &worker);
}

static void deal_shares(int threads, int64_t tasks) {
    const int64_t each = tasks / threads, extra = tasks % threads;
    for (int i = 0; i < threads; i++) {
        const int64_t first = i * each + KN_MIN(i, extra);
        atomic_store_explicit(&seats[i].next_task, first, memory_order_relaxed);
        seats[i].end_task = first + each + (i < extra);
    }
}

static void run_together(int threads, int64_t tasks, kn_job *job, void *context) {
    const bool has_task_each = tasks == threads && threads < 64;
    if (!has_task_each)
        deal_shares(threads, tasks);
    else
        atomic_store_explicit(&pool.unclaimed, (UINT64_C(1) << threads) - 1, memory_order_relaxed);
    pool.has_task_each = has_task_each;
    pool.job = job;
    pool.context = context;
    const uint64_t number = (pool.state >> NUMBER_SHIFT) + 1;
    pool.state = number << NUMBER_SHIFT | (uint64_t)threads << THREADS_SHIFT;
    for (int i = 1; i < threads; i++) wake(&seats[i]);

    kn_worker worker = worker_at(0, threads);
    job(context, &worker);

    atomic_fetch_and(&pool.state, ~THREADS_MASK);
    patience waited = {0};
    while (pool.state & INSIDE_MASK) {
        if (!spin(&waited)) kn_thread_nap();
    }
}

static bool take_pool(void) {
    kn_call_once(&fork_handler_once, add_fork_handler);
    return has_fork_handler && !atomic_exchange(&pool.is_busy, true);
}

void kn_parallel(int threads, int64_t tasks, kn_job *job, void *context) {
    threads = (int)KN_MIN(KN_MIN(threads, KN_MAX_THREADS), tasks);
    if (threads <= 1 || !take_pool()) {
        run_alone(tasks, job, context);
        return;
    }
    threads = available_threads(threads);
    if (threads > 1)
        run_together(threads, tasks, job, context);
    else
        run_alone(tasks, job, context);
    atomic_store_explicit(&pool.is_busy, false, memory_order_release);
}

static bool claim_single_task(const kn_worker *worker, int64_t *task) {
    for (*task = worker->index;;) {
        const uint64_t bit = UINT64_C(1) << *task;
        const uint64_t unclaimed =
            atomic_fetch_and_explicit(&pool.unclaimed, ~bit, memory_order_relaxed);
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
    if (worker->has_task_each) return claim_single_task(worker, task);
    for (; worker->shares_left; worker->shares_left--) {
        seat *share = &seats[worker->share];
        if (atomic_load_explicit(&share->next_task, memory_order_relaxed) < share->end_task) {
            *task = atomic_fetch_add_explicit(&share->next_task, 1, memory_order_relaxed);
            if (*task < share->end_task) return true;
        }
        worker->share = (worker->share + 1) % worker->threads;
    }
    return false;
}
