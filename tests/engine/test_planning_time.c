/* Planning takes about linear time, whatever the graph's form, and needs no deep stack. */
#include "probe.h"
#include "support/default_device.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define SMALL_STACK_BYTES ((size_t)256 << 10)

/* Ten times the nodes fall out of the caches, so this allows more than ten; quadratic is 100. */
#define MOST_GROWTH 50

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

typedef kn_tensor graph_maker(kn_tensor x, int nodes);

static kn_tensor chain(kn_tensor x, int nodes) {
    for (int i = 0; i < nodes / 2; i++) x = kn_sin(kn_add(x, x));
    return x;
}

/* Every value is live until backward reaches it. */
static kn_tensor unrolled_recurrence(kn_tensor x, int nodes) {
    kn_tensor state = x;
    for (int i = 0; i < nodes / 10; i++) state = kn_tanh(kn_add(kn_matmul(state, x), x));
    return kn_grad(state, x);
}

static kn_tensor fan_out_and_in(kn_tensor x, int nodes) {
    const size_t count = (size_t)nodes / 4;
    kn_tensor *parts = malloc(count * sizeof *parts);
    for (size_t i = 0; i < count; i++)
        parts[i] = kn_sum(kn_mul_scalar(x, (double)i), KN_AXES(0), NULL);
    const kn_tensor whole = kn_cat(parts, count, 0);
    free(parts);
    return whole;
}

/* Buffers of many sizes die in an order that leaves holes between the living. */
static kn_tensor scattered_lifetimes(kn_tensor x, int nodes) {
    const int count = nodes / 8;
    kn_tensor *held = malloc((size_t)count * sizeof *held), total = x;
    for (int i = 0; i < count; i++)
        held[i] = kn_matmul(kn_expand(kn_narrow(x, 0, 0, 1), KN_SHAPE(1 + i % 23, 4)),
                            kn_add_scalar(x, i));
    for (int first = 0; first < 2; first++) {
        for (int i = first; i < count; i += 2)
            total = kn_matmul(kn_matmul(total, kn_transpose(held[i], 0, 1)), held[i]);
    }
    free(held);
    return total;
}

typedef struct trial {
    graph_maker *make;
    int nodes;
    double seconds;
    kn_status status;
} trial;

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void *plan_and_run(void *argument) {
    trial *run = argument;
    kn_device_trim((kn_device){0});
    const double start = thread_seconds();
    const kn_step step = kn_step_begin();
    const kn_tensor result =
        kn_keep(run->make(kn_random_uniform(KN_SHAPE(4, 4), -0.1, 0.1, NULL), run->nodes));
    run->status = kn_step_end(step);
    run->seconds = thread_seconds() - start;
    kn_release(result);
    return NULL;
}

static double seconds_for(graph_maker *make, int nodes) {
    trial run = {make, nodes, 0, KN_OK};
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    if (!IS_SANITIZED) pthread_attr_setstacksize(&attributes, SMALL_STACK_BYTES);
    assert_int_equal(pthread_create(&thread, &attributes, plan_and_run, &run), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    assert_int_equal(run.status, KN_OK);
    return run.seconds;
}

static void ten_times_the_nodes_take_about_ten_times_as_long(void **state) {
    (void)state;
    if (default_device_compiles() || IS_SANITIZED) {
        print_message("Planning is timed on the CPU, without sanitizers.\n");
        skip();
    }
    graph_maker *const makers[] = {chain, unrolled_recurrence, fan_out_and_in, scattered_lifetimes};
    for (size_t i = 0; i < sizeof makers / sizeof *makers; i++) {
        const double small = seconds_for(makers[i], 10000);
        double large = seconds_for(makers[i], 100000);
        /* A busy neighbour can empty the caches, but seldom twice. */
        if (large >= MOST_GROWTH * small) large = seconds_for(makers[i], 100000);
        print_message("Graph %zu: %.0f ms for 10,000 nodes, %.0f ms for 100,000.\n", i, small * 1e3,
                      large * 1e3);
        assert_true(large < MOST_GROWTH * small);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ten_times_the_nodes_take_about_ten_times_as_long)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
