/* Variables and kept tensors across threads. Workers count faults, since cmocka is not thread-safe.
 */
#include "probe.h"

#include <pthread.h>
#include <stdatomic.h>

enum { READERS = 4, STEPS = 300, SIZE = 2000 };

typedef struct shared {
    kn_tensor pair[2]; /* always equal between commits */
    atomic_bool is_done;
    atomic_int faults, reads;
} shared;

static void *serve(void *argument) {
    shared *model = argument;
    do {
        const kn_scope scope = kn_scope_open();
        kn_tensor snapshot[2];
        model->faults += kn_keep_many(model->pair, 2, snapshot) != KN_OK;
        const kn_tensor *const versions[] = {model->pair, snapshot};
        for (int i = 0; i < 2; i++) {
            const kn_tensor *pair = versions[i];
            float spread = -1;
            kn_read_f32(kn_sub(kn_max_all(kn_maximum(pair[0], pair[1])),
                               kn_min_all(kn_minimum(pair[0], pair[1]))),
                        &spread, 1);
            model->faults += spread != 0;
        }
        for (int i = 0; i < 2; i++) model->faults += kn_release(snapshot[i]) != KN_OK;
        kn_scope_close(scope);
        model->reads++;
    } while (!model->is_done);
    return NULL;
}

static void readers_never_see_half_a_commit(void **state) {
    (void)state;
    shared model = {
        .pair = {variable_of(KN_SHAPE(SIZE), 0, false), variable_of(KN_SHAPE(SIZE), 0, false)}};
    pthread_t readers[READERS];
    for (int i = 0; i < READERS; i++)
        assert_int_equal(pthread_create(&readers[i], NULL, serve, &model), 0);
    int steps = 0;
    for (; steps < STEPS || model.reads < STEPS; steps++) {
        const kn_step step = kn_step_begin();
        for (int i = 0; i < 2; i++) kn_assign(model.pair[i], kn_add_scalar(model.pair[i], 1));
        model.faults += kn_step_end(step) != KN_OK;
    }
    model.is_done = true;
    for (int i = 0; i < READERS; i++) pthread_join(readers[i], NULL);
    assert_int_equal(model.faults, 0);
    const kn_scope scope = kn_scope_open();
    assert_close(value_of(kn_max_all(model.pair[1])), steps, 0);
    kn_scope_close(scope);
    for (int i = 0; i < 2; i++) kn_release(model.pair[i]);
}

static void *produce(void *result) {
    const kn_step step = kn_step_begin();
    *(kn_tensor *)result = kn_keep(kn_exp(kn_zeros(KN_SHAPE(1), NULL)));
    kn_step_end(step);
    kn_scope_open();
    kn_ones(KN_SHAPE(3), NULL);
    return NULL;
}

static void a_kept_tensor_outlives_its_thread(void **state) {
    (void)state;
    const uint64_t bytes = counters().live_bytes;
    kn_tensor kept;
    pthread_t producer;
    assert_int_equal(pthread_create(&producer, NULL, produce, &kept), 0);
    pthread_join(producer, NULL);
    assert_close(value_of(kept), 1, 1e-6);
    assert_ok(kn_release(kept));
    assert_int_equal(counters().live_bytes, bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(readers_never_see_half_a_commit),
        cmocka_unit_test(a_kept_tensor_outlives_its_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
