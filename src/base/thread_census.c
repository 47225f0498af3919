/* Counts the threads that run kernels, and divides the workers among them. A caller writes only its
 * own cache line; a census reads them all, when one arrives or wants more, and while there are
 * several, once a period. */
#include "base/thread_census.h"

#include "base/memory.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "base/threads.h"

#include <stdatomic.h>

/* One of several callers counts this long after its work, as it records the next on its core. */
#define LINGER_MICROSECONDS 1000
#define PERIOD_MICROSECONDS 1000

/* A place's `lease` is VACANT, or its holder's even ticket, plus COMPUTING while it is. */
#define VACANT UINT64_C(0)
#define COMPUTING UINT64_C(1)

#define FIRST_WORKER_SHIFT 16
#define TEAM_SIZE_MASK 0xFFFF

typedef struct place {
    _Alignas(2 * KN_ALIGNMENT) _Atomic uint64_t lease; /* CPUs fetch lines in pairs */
    _Atomic int64_t ended_at;
    atomic_int team;   /* its first worker and its size */
    int wanted, given; /* under the lock */
} place;

static place places[KN_MAX_THREADS];

static struct {
    _Alignas(2 * KN_ALIGNMENT) atomic_bool has_several;
    _Atomic int64_t due_at;
    _Alignas(2 * KN_ALIGNMENT) kn_mutex lock;
    int end_place; /* the rest are vacant */
    uint64_t last_ticket;
} census = {.lock = KN_MUTEX_INIT};

static KN_THREAD_LOCAL struct {
    place *place; /* NULL if it has none */
    uint64_t ticket;
    int depth, wanted;
} own;

static kn_once fork_handler_once = KN_ONCE_INIT;
static bool has_fork_handler;

static int64_t microseconds(void) {
    return (int64_t)(kn_seconds() * 1e6);
}

static bool is_vacant(const place *it) {
    return atomic_load_explicit(&it->lease, memory_order_relaxed) == VACANT;
}

static void vacate_if_idle(place *it, int64_t now) {
    uint64_t lease = it->lease;
    if (lease != VACANT && !(lease & COMPUTING) && now - it->ended_at > LINGER_MICROSECONDS)
        atomic_compare_exchange_strong(&it->lease, &lease, VACANT);
}

/* One to each in turn, so that what a caller has no use for goes to the others. */
static void deal_workers(int spare) {
    for (int before = 0; spare > 0 && spare != before;) {
        before = spare;
        for (int i = 0; i < census.end_place && spare > 0; i++) {
            if (is_vacant(&places[i]) || places[i].given == places[i].wanted) continue;
            places[i].given++;
            spare--;
        }
    }
}

static void publish_teams(void) {
    int first_worker = 0;
    for (int i = 0; i < census.end_place; i++) {
        place *it = &places[i];
        if (is_vacant(it)) continue;
        const int team = first_worker << FIRST_WORKER_SHIFT | it->given;
        if (it->team != team) it->team = team;
        first_worker += it->given - 1;
    }
}

/* Under the lock. */
static void take_census(void) {
    const int64_t now = microseconds();
    int callers = 0, end_place = 0, threads = KN_MIN(kn_threads(), KN_MAX_THREADS);
    for (int i = 0; i < census.end_place; i++) {
        place *it = &places[i];
        vacate_if_idle(it, now);
        if (is_vacant(it)) continue;
        it->given = 1;
        threads = KN_MAX(threads, it->wanted); /* a plan may be older than the setting */
        callers++;
        end_place = i + 1;
    }
    census.end_place = end_place;
    deal_workers(threads - callers);
    publish_teams();
    census.has_several = callers > 1;
    census.due_at = now + PERIOD_MICROSECONDS;
}

/* The lock may have been held by a thread that the child does not have. */
static void forget_other_threads(void) {
    kn_mutex_init(&census.lock);
    for (int i = 0; i < census.end_place; i++) {
        if (&places[i] != own.place || !own.depth) places[i].lease = VACANT;
    }
    census.has_several = true;
    census.due_at = 0;
}

static void add_fork_handler(void) {
    has_fork_handler = kn_at_fork(NULL, NULL, forget_other_threads);
}

static void take_place(void) {
    own.place = NULL;
    kn_call_once(&fork_handler_once, add_fork_handler);
    if (!has_fork_handler) return;
    kn_mutex_lock(&census.lock);
    int index = 0;
    while (index < census.end_place && !is_vacant(&places[index])) index++;
    if (index < KN_MAX_THREADS) {
        census.end_place = KN_MAX(census.end_place, index + 1);
        own.place = &places[index];
        own.ticket = census.last_ticket += 2;
        own.wanted = own.place->wanted = 1;
        own.place->lease = own.ticket | COMPUTING;
    }
    take_census();
    kn_mutex_unlock(&census.lock);
}

void kn_begin_computing(void) {
    if (own.depth++) return;
    uint64_t idle = own.ticket;
    if (!own.place || !atomic_compare_exchange_strong(&own.place->lease, &idle, idle | COMPUTING))
        take_place();
}

void kn_end_computing(void) {
    if (--own.depth || !own.place) return;
    /* A lone caller reads no clock, and so leaves all workers to a thread that takes over. */
    if (atomic_load_explicit(&census.has_several, memory_order_relaxed))
        atomic_store_explicit(&own.place->ended_at, microseconds(), memory_order_relaxed);
    atomic_store_explicit(&own.place->lease, own.ticket, memory_order_release);
}

static void ask_for_more(int wanted) {
    kn_mutex_lock(&census.lock);
    own.wanted = own.place->wanted = wanted;
    take_census();
    kn_mutex_unlock(&census.lock);
}

static void take_census_if_due(void) {
    if (microseconds() < atomic_load_explicit(&census.due_at, memory_order_relaxed) ||
        !kn_mutex_try_lock(&census.lock))
        return;
    take_census();
    kn_mutex_unlock(&census.lock);
}

kn_team kn_census_team(int wanted) {
    const place *it = own.place;
    if (!it) return (kn_team){.threads = 1};
    if (wanted > own.wanted)
        ask_for_more(wanted);
    else if (atomic_load_explicit(&census.has_several, memory_order_relaxed))
        take_census_if_due();
    const int team = atomic_load_explicit(&it->team, memory_order_relaxed);
    return (kn_team){.caller = (int)(it - places),
                     .first_worker = team >> FIRST_WORKER_SHIFT,
                     .threads = KN_MIN(wanted, team & TEAM_SIZE_MASK)};
}

void kn_census_exempt_thread(void) {
    own.depth = 1;
}
