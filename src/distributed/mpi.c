/* Loads Open MPI with dlopen, and drives its non-blocking collectives from a progress thread. In
 * Open MPI 3 to 5 (libmpi.so.40) every handle is the address of a symbol, so the few functions are
 * declared here, and no build of Kiln needs MPI's headers. */
#include "distributed/mpi.h"

#include "base/dtype.h"
#include "base/launcher.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/threads.h"

#include <dlfcn.h>
#include <string.h>
#include <time.h>

enum { THREAD_SERIALIZED = 2, THREAD_MULTIPLE = 3, ERROR_TEXT_CAPACITY = 256 };

#define PROGRESS_SECONDS 100e-6
#define SPIN_SECONDS 1e-3
#define LONGEST_NAP_SECONDS 1e-3

typedef int mpi_reduction(const void *, void *, int, void *type, void *op, void *group, void **);

static struct {
    int (*is_initialized)(int *), (*is_finalized)(int *), (*thread_level)(int *);
    int (*initialize)(int *, char ***, int wanted, int *given), (*finalize)(void);
    int (*describe)(int, char *, int *);
    int (*copy_group)(void *, void **), (*set_handler)(void *, void *);
    int (*rank)(void *, int *), (*size)(void *, int *);
    mpi_reduction *all_reduce, *reduce_scatter;
    int (*all_gather)(const void *, int, void *, void *, int, void *, void *, void **);
    int (*broadcast)(void *, int, void *, int, void *, void **);
    int (*peek)(void *, int *, void *), (*test)(void **, int *, void *), (*wait)(void **, void *);
    void *world, *returns_errors, *ops[3], *types[KN_DTYPE_COUNT];
} mpi;

static const struct {
    const char *name;
    void *address;
} symbols[] = {
    {"MPI_Initialized", (void *)&mpi.is_initialized},
    {"MPI_Finalized", (void *)&mpi.is_finalized},
    {"MPI_Query_thread", (void *)&mpi.thread_level},
    {"MPI_Init_thread", (void *)&mpi.initialize},
    {"MPI_Finalize", (void *)&mpi.finalize},
    {"MPI_Error_string", (void *)&mpi.describe},
    {"MPI_Comm_dup", (void *)&mpi.copy_group},
    {"MPI_Comm_set_errhandler", (void *)&mpi.set_handler},
    {"MPI_Comm_rank", (void *)&mpi.rank},
    {"MPI_Comm_size", (void *)&mpi.size},
    {"MPI_Iallreduce", (void *)&mpi.all_reduce},
    {"MPI_Ireduce_scatter_block", (void *)&mpi.reduce_scatter},
    {"MPI_Iallgather", (void *)&mpi.all_gather},
    {"MPI_Ibcast", (void *)&mpi.broadcast},
    {"MPI_Request_get_status", (void *)&mpi.peek},
    {"MPI_Test", (void *)&mpi.test},
    {"MPI_Wait", (void *)&mpi.wait},
    {"ompi_mpi_comm_world", (void *)&mpi.world},
    {"ompi_mpi_errors_return", (void *)&mpi.returns_errors},
    {"ompi_mpi_op_sum", (void *)&mpi.ops[KN_ADDS]},
    {"ompi_mpi_op_max", (void *)&mpi.ops[KN_TAKES_MAX]},
    {"ompi_mpi_op_min", (void *)&mpi.ops[KN_TAKES_MIN]},
    {"ompi_mpi_uint8_t", (void *)&mpi.types[KN_U8]},
    {"ompi_mpi_uint16_t", (void *)&mpi.types[KN_U16]},
    {"ompi_mpi_uint64_t", (void *)&mpi.types[KN_U64]},
    {"ompi_mpi_int32_t", (void *)&mpi.types[KN_I32]},
    {"ompi_mpi_int64_t", (void *)&mpi.types[KN_I64]},
    {"ompi_mpi_float", (void *)&mpi.types[KN_F32]},
    {"ompi_mpi_double", (void *)&mpi.types[KN_F64]},
};

static void *group;
static int own_rank;
static bool owns_mpi, has_failed;

/* Held for every call of MPI while the background thread has a request. */
static kn_mutex lock = KN_MUTEX_INIT;
static kn_condition has_request = KN_CONDITION_INIT;
static void *newest_request;

static kn_status check(int result) {
    if (result == 0) return KN_OK;
    char text[ERROR_TEXT_CAPACITY + 1] = "";
    int length;
    mpi.describe(result, text, &length);
    has_failed = true;
    return kn_fail(KN_ERROR_IO, "MPI failed: %s", text);
}

static void nap(double seconds) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}

/* The progress thread. MPI moves data only during its calls, and the training thread makes none
 * during the backward pass. */
static void drive_requests(void *unused) {
    (void)unused;
    kn_mutex_lock(&lock);
    for (;;) {
        while (!newest_request) kn_condition_wait(&has_request, &lock);
        int is_done = 0;
        if (mpi.peek(newest_request, &is_done, NULL) != 0 || is_done) newest_request = NULL;
        kn_mutex_unlock(&lock);
        nap(PROGRESS_SECONDS);
        kn_mutex_lock(&lock);
    }
}

static kn_status load(void) {
    /* Its plug-ins need its symbols to be global. A program that links MPI has its own copies of
     * the handles, which only a search from the program finds. */
    if (!dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL))
        return kn_fail(KN_ERROR_UNSUPPORTED, "Open MPI cannot be loaded: %s", dlerror());
    void *program = dlopen(NULL, RTLD_NOW);
    for (size_t i = 0; i < KN_COUNT_OF(symbols); i++) {
        if (!kn_library_function(program, symbols[i].name, symbols[i].address))
            return kn_fail(KN_ERROR_UNSUPPORTED, "libmpi.so.40 lacks %s", symbols[i].name);
    }
    return KN_OK;
}

kn_status kn_mpi_open(void) {
    KN_TRY(load());
    int is_initialized = 0, level = 0, ranks = 0;
    mpi.is_initialized(&is_initialized);
    owns_mpi = !is_initialized;
    if (!kn_mpi_is_usable()) return kn_fail(KN_ERROR_STATE, "MPI has been finalized");
    KN_TRY(check(owns_mpi ? mpi.initialize(NULL, NULL, THREAD_SERIALIZED, &level)
                          : mpi.thread_level(&level)));
    KN_TRY(check(mpi.copy_group(mpi.world, &group)));
    KN_TRY(check(mpi.set_handler(group, mpi.returns_errors)));
    KN_TRY(check(mpi.rank(group, &own_rank)));
    KN_TRY(check(mpi.size(group, &ranks)));
    const kn_process_place place = kn_place_of_process();
    if (own_rank != place.rank || ranks != place.ranks) {
        kn_mpi_close();
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "Open MPI sees rank %d of %d; use its mpirun, or srun --mpi=pmix", own_rank,
                       ranks);
    }
    /* Without the thread, collectives still end in kn_mpi_wait. */
    static kn_callback driver = {drive_requests, NULL};
    if (level >= (owns_mpi ? THREAD_SERIALIZED : THREAD_MULTIPLE)) kn_thread_start(&driver);
    return KN_OK;
}

bool kn_mpi_is_usable(void) {
    int is_finalized = 0;
    if (!owns_mpi) mpi.is_finalized(&is_finalized);
    return !has_failed && !is_finalized;
}

void kn_mpi_close(void) {
    int is_finalized = 0;
    mpi.is_finalized(&is_finalized);
    if (owns_mpi && !is_finalized) mpi.finalize();
}

static void *type_of(const kn_collective *call) {
    static const kn_dtype of_size[] = {[1] = KN_U8, [2] = KN_U16, [4] = KN_I32, [8] = KN_I64};
    return mpi.types[kn_collective_reduces(call->kind) ? call->dtype
                                                       : of_size[kn_dtype_size(call->dtype)]];
}

static int begin(const kn_collective *call, void **request) {
    const int count = (int)call->count;
    void *type = type_of(call);
    if (call->kind == KN_ALL_GATHER)
        return mpi.all_gather(call->from, count, type, call->to, count, type, group, request);
    if (call->kind == KN_BROADCAST) {
        if (own_rank == call->root && call->from != call->to)
            memcpy(call->to, call->from, call->count * kn_dtype_size(call->dtype));
        return mpi.broadcast(call->to, count, type, call->root, group, request);
    }
    mpi_reduction *reduce = call->kind == KN_ALL_REDUCE ? mpi.all_reduce : mpi.reduce_scatter;
    return reduce(call->from, call->to, count, type, mpi.ops[call->op], group, request);
}

kn_status kn_mpi_start(const kn_collective *collective, void **request) {
    kn_mutex_lock(&lock);
    const kn_status status = check(begin(collective, request));
    if (status == KN_OK) newest_request = *request;
    kn_mutex_unlock(&lock);
    kn_condition_wake_all(&has_request);
    return status;
}

kn_status kn_mpi_wait(void **request) {
    kn_mutex_lock(&lock);
    newest_request = NULL;
    const kn_status status = check(mpi.wait(request, NULL));
    kn_mutex_unlock(&lock);
    return status;
}

kn_status kn_mpi_run(const kn_collective *collective) {
    void *request;
    const double start = kn_seconds();
    kn_mutex_lock(&lock);
    int result = begin(collective, &request);
    for (int is_done = 0; result == 0 && !is_done;) {
        const double waited = kn_seconds() - start;
        if (waited > SPIN_SECONDS) nap(KN_MIN(waited / 100, LONGEST_NAP_SECONDS));
        result = mpi.test(&request, &is_done, NULL);
    }
    const kn_status status = check(result);
    kn_mutex_unlock(&lock);
    return status;
}
