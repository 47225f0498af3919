/* Threads that compile at the same time. Hooks hold one inside NVRTC or the driver, so a test hangs
 * if another waits for it without need. No kernel is really loaded. */
#include "backend/cuda/compile.h"
#include "cuda/rig.h"

#include <kiln/settings.h>

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>

typedef enum hold { NOT_HELD, HELD_IN_COMPILE, HELD_IN_LOAD } hold;

typedef struct call {
    const char *names[2]; /* the second may be NULL */
    hold hold;            /* the first time that it gets there */
    sem_t is_held, may_go_on;
    pthread_t thread;
    kn_status status;
    bool blames_nvrtc;
    CUfunction functions[2];
} call;

static kn_cuda *cuda;
static kn_cu_functions real;
static _Thread_local call *own_call;
static atomic_int compiles, loads;

static void reach(hold place) {
    if (own_call->hold != place) return;
    own_call->hold = NOT_HELD;
    sem_post(&own_call->is_held);
    sem_wait(&own_call->may_go_on);
}

static nvrtcResult create_program(nvrtcProgram *program, const char *source, const char *name,
                                  int count, const char *const *headers,
                                  const char *const *header_names) {
    compiles++;
    reach(HELD_IN_COMPILE);
    if (strstr(source, "broken")) return NVRTC_ERROR_COMPILATION;
    return real.nvrtcCreateProgram(program, source, name, count, headers, header_names);
}

static CUresult load_module(CUmodule *module, const void *image) {
    static char handles[64];
    (void)image;
    *module = (CUmodule)&handles[loads++];
    reach(HELD_IN_LOAD);
    return CUDA_SUCCESS;
}

static CUresult get_function(CUfunction *function, CUmodule module, const char *name) {
    (void)name;
    *function = (CUfunction)module;
    return CUDA_SUCCESS;
}

static void *run_call(void *context) {
    call *self = own_call = context;
    const size_t count = self->names[1] ? 2 : 1;
    char texts[2][128];
    for (size_t i = 0; i < count; i++) {
        snprintf(texts[i], sizeof texts[i], "extern \"C\" __global__ void kiln_kernel() {} // %s",
                 self->names[i]);
    }
    self->status =
        kn_cuda_compile(cuda, (const char *[]){texts[0], texts[1]}, count, self->functions);
    self->blames_nvrtc = strstr(kn_error_message(), "NVRTC cannot compile") != NULL;
    return NULL;
}

static call compile_now(const char *name) {
    call now = {.names = {name}};
    run_call(&now);
    own_call = NULL;
    return now;
}

static void start_and_hold(call *it) {
    sem_init(&it->is_held, 0, 0);
    sem_init(&it->may_go_on, 0, 0);
    assert_int_equal(pthread_create(&it->thread, NULL, run_call, it), 0);
    sem_wait(&it->is_held);
}

static void let_finish(call *it) {
    sem_post(&it->may_go_on);
    pthread_join(it->thread, NULL);
}

static void check_others_go_on(hold place, const char *slow_name, const char *new_name) {
    const call before = compile_now("known");
    call slow = {.names = {slow_name}, .hold = place};
    start_and_hold(&slow);
    const call known = compile_now("known"), other = compile_now(new_name);
    const uint64_t loaded = kn_cuda_kernels_loaded(cuda);
    let_finish(&slow);
    assert_true(known.status == KN_OK && other.status == KN_OK && slow.status == KN_OK);
    assert_ptr_equal(known.functions[0], before.functions[0]);
    assert_ptr_not_equal(other.functions[0], slow.functions[0]);
    assert_int_equal(kn_cuda_kernels_loaded(cuda), loaded + 1);
}

static void nobody_waits_for_a_kernel_that_it_does_not_need(void **state) {
    (void)state;
    check_others_go_on(HELD_IN_COMPILE, "slow to compile", "new during a compile");
    check_others_go_on(HELD_IN_LOAD, "slow to load", "new during a load");
}

static void nobody_waits_for_the_rest_of_a_batch(void **state) {
    (void)state;
    const int before = compiles;
    call batch = {.names = {"first of two", "second of two"}, .hold = HELD_IN_COMPILE};
    start_and_hold(&batch);
    const call second = compile_now("second of two");
    let_finish(&batch);
    assert_true(second.status == KN_OK && batch.status == KN_OK);
    assert_ptr_equal(second.functions[0], batch.functions[1]);
    assert_int_equal(compiles - before, 2);
}

/* The waiter's own kernel shows that its call began while the shared one was being built. */
static void share(call *builder, call *waiter) {
    builder->hold = waiter->hold = HELD_IN_COMPILE;
    start_and_hold(builder);
    start_and_hold(waiter);
    sem_post(&waiter->may_go_on);
    let_finish(builder);
    pthread_join(waiter->thread, NULL);
}

static void a_kernel_that_two_need_is_built_once(void **state) {
    (void)state;
    const int compiles_before = compiles, loads_before = loads;
    call builder = {.names = {"shared"}}, waiter = {.names = {"the waiter's", "shared"}};
    share(&builder, &waiter);
    assert_true(builder.status == KN_OK && waiter.status == KN_OK);
    assert_non_null(builder.functions[0]);
    assert_ptr_equal(waiter.functions[1], builder.functions[0]);
    assert_int_equal(compiles - compiles_before, 2);
    assert_int_equal(loads - loads_before, 2);
}

static void a_waiter_gets_the_error_and_a_later_call_tries_again(void **state) {
    (void)state;
    const int before = compiles;
    call builder = {.names = {"broken"}}, waiter = {.names = {"whole", "broken"}};
    share(&builder, &waiter);
    assert_true(builder.status == KN_ERROR_DEVICE && builder.blames_nvrtc);
    assert_true(waiter.status == KN_ERROR_DEVICE && waiter.blames_nvrtc);
    assert_int_equal(compiles - before, 2);
    assert_int_equal(compile_now("whole").status, KN_OK);
    assert_int_equal(compile_now("broken").status, KN_ERROR_DEVICE);
    assert_int_equal(compiles - before, 3);
}

static int install_hooks(void **state) {
    (void)state;
    cuda = gpu();
    real = kn_cu;
    kn_cu.nvrtcCreateProgram = create_program;
    kn_cu.cuModuleLoadData = load_module;
    kn_cu.cuModuleGetFunction = get_function;
    /* Each call then compiles on its own thread. */
    return kn_set_threads(1) != KN_OK || kn_set_cache_dir("") != KN_OK;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nobody_waits_for_a_kernel_that_it_does_not_need),
        cmocka_unit_test(nobody_waits_for_the_rest_of_a_batch),
        cmocka_unit_test(a_kernel_that_two_need_is_built_once),
        cmocka_unit_test(a_waiter_gets_the_error_and_a_later_call_tries_again)};
    return cmocka_run_group_tests(tests, install_hooks, NULL);
}
