/* One thread serves a model while another changes it. The writer is held at a gate inside its
 * compile, its kernels or its load, and requests must be answered meanwhile, with one version of
 * the weights. */
#include "engine/probe.h"

#include "tensor/load/replace.h"

#include <pthread.h>
#include <time.h>

/* Only a failing test waits this long. */
enum { PATIENCE_SECONDS = 20, SIZE = 8 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_reached, is_open, has_timed_out;
} gate = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void wait_for(const bool *flag) {
    const struct timespec deadline = {.tv_sec = time(NULL) + PATIENCE_SECONDS};
    pthread_mutex_lock(&gate.lock);
    while (!*flag && !gate.has_timed_out) {
        if (pthread_cond_timedwait(&gate.changed, &gate.lock, &deadline)) gate.has_timed_out = true;
    }
    pthread_mutex_unlock(&gate.lock);
}

static void announce(bool *flag) {
    pthread_mutex_lock(&gate.lock);
    *flag = true;
    pthread_cond_broadcast(&gate.changed);
    pthread_mutex_unlock(&gate.lock);
}

static void pass_gate(void) {
    announce(&gate.is_reached);
    wait_for(&gate.is_open);
}

typedef struct writer {
    kn_tensor weights[2]; /* 0 before the write, and 1 after it */
    const kn_custom_op *gated_copy;
    kn_device device;
    pthread_t thread;
    kn_status status;
} writer;

static void hold_at_gate(writer *self, void *(*write)(void *)) {
    gate.is_reached = gate.is_open = gate.has_timed_out = false;
    assert_int_equal(pthread_create(&self->thread, NULL, write, self), 0);
    wait_for(&gate.is_reached);
}

static void let_finish(writer *self) {
    announce(&gate.is_open);
    pthread_join(self->thread, NULL);
    assert_false(gate.has_timed_out);
    assert_ok(self->status);
}

static void copy_while_compiling(const kn_custom_call *call, kn_tensor *outputs) {
    pass_gate();
    outputs[0] = kn_neg(kn_neg(call->inputs[0]));
}

static void copy_while_running(const kn_custom_work *work) {
    pass_gate();
    for (int64_t i = work->first; i < work->end; i++)
        ((float *)work->outputs[0])[i] = ((const float *)work->inputs[0])[i];
}

static void *train(void *argument) {
    writer *self = argument;
    kn_set_default_device(self->device);
    const kn_step step = kn_step_begin();
    const kn_tensor one = kn_ones(KN_SHAPE(1), NULL);
    const kn_tensor change = kn_custom_apply(self->gated_copy, &one, 1, NULL, 0);
    for (int i = 0; i < 2; i++) kn_assign(self->weights[i], kn_add(self->weights[i], change));
    self->status = kn_step_end(step);
    return NULL;
}

static void *make_weights(void *argument) {
    writer *self = argument;
    kn_set_default_device(self->device);
    for (int i = 0; i < 2; i++) self->weights[i] = variable_of(KN_SHAPE(SIZE), 0, false);
    return NULL;
}

/* The op is new each time, so that the step is compiled anew. The weights are another thread's, as
 * reads by the thread that made them do not count as serving. */
static writer trainer_with(kn_custom_op_options options) {
    writer self = {.device = kn_default_device(),
                   .gated_copy = kn_custom_op_register("gated_copy", &options)};
    assert_int_equal(pthread_create(&self.thread, NULL, make_weights, &self), 0);
    pthread_join(self.thread, NULL);
    return self;
}

static double served(kn_tensor weight) {
    const kn_scope scope = kn_scope_open();
    const double value = value_of(kn_mean_all(weight));
    kn_scope_close(scope);
    return value;
}

static void assert_written_and_free(const writer *self) {
    for (int i = 0; i < 2; i++) {
        assert_close(served(self->weights[i]), 1, 0);
        kn_release(self->weights[i]);
    }
}

/* The request is the first, so the trainer has no warning of it. */
static void serve_during_step(kn_custom_op_options options) {
    writer trainer = trainer_with(options);
    hold_at_gate(&trainer, train);
    const double meanwhile = served(kn_add(trainer.weights[0], trainer.weights[1]));
    let_finish(&trainer);
    assert_close(meanwhile, 0, 0);
    assert_written_and_free(&trainer);
}

static void a_request_does_not_wait_for_a_compile(void **state) {
    (void)state;
    serve_during_step((kn_custom_op_options){.forward = copy_while_compiling});
}

static void a_request_does_not_wait_for_a_steps_kernels(void **state) {
    (void)state;
    serve_during_step((kn_custom_op_options){.cpu = copy_while_running});
}

/* As a mixture of experts does, the pass goes on to a weight that no request has needed before. */
static void a_pass_that_spans_a_commit_sees_one_version(void **state) {
    (void)state;
    for (int was_served = 0; was_served < 2; was_served++) {
        writer trainer = trainer_with((kn_custom_op_options){.cpu = copy_while_running});
        if (was_served) assert_close(served(trainer.weights[0]), 0, 0);
        hold_at_gate(&trainer, train);
        const kn_step pass = kn_step_begin();
        const double first = served(trainer.weights[0]);
        let_finish(&trainer);
        const double second = served(trainer.weights[1]);
        assert_ok(kn_step_end(pass));
        assert_close(first, 0, 0);
        assert_close(second, 0, 0);
        assert_written_and_free(&trainer);
    }
}

static void without_a_request_a_step_updates_in_place(void **state) {
    (void)state;
    writer trainer = trainer_with((kn_custom_op_options){.cpu = copy_while_running});
    const uint64_t before = counters().updates_in_place;
    hold_at_gate(&trainer, train);
    let_finish(&trainer);
    assert_int_equal(counters().updates_in_place - before, 2);
    assert_written_and_free(&trainer);
}

static kn_status fill_with_ones(const void *user, kn_dtype dtype, void *elements) {
    (void)dtype;
    const int64_t count = kn_tensor_count(*(const kn_tensor *)user);
    if (count > SIZE) pass_gate();
    for (int64_t i = 0; i < count; i++) ((float *)elements)[i] = 1;
    return KN_OK;
}

static bool refuse_to_save(kn_undo_log *log, const void *memory, size_t bytes, uint64_t *place) {
    (void)log, (void)memory, (void)bytes;
    *place = 0;
    return false;
}

static void *load(void *argument) {
    writer *self = argument;
    kn_replacement replacements[2];
    for (int i = 0; i < 2; i++) {
        replacements[i] = (kn_replacement){
            .variable = self->weights[i], .fill = fill_with_ones, .user = &self->weights[i]};
    }
    kn_undo_log undo = {.save = refuse_to_save};
    self->status = kn_replace_values(replacements, 2, &(kn_replace_options){.undo = &undo});
    return NULL;
}

/* The second weight is large and was never used, which would let a load fill it in place. */
static void a_request_does_not_wait_for_a_load(void **state) {
    (void)state;
    writer loader = {.weights = {variable_of(KN_SHAPE(SIZE), 0, false),
                                 variable_of(KN_SHAPE(8 << 20), 0, false)}};
    assert_close(served(loader.weights[0]), 0, 0);
    hold_at_gate(&loader, load);
    const double meanwhile = served(loader.weights[0]);
    let_finish(&loader);
    assert_close(meanwhile, 0, 0);
    assert_written_and_free(&loader);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        /* First, as the others leave the CPU as the default device. */
        scoped_test(a_request_does_not_wait_for_a_compile),
        cpu_test(a_request_does_not_wait_for_a_steps_kernels),
        cpu_test(a_pass_that_spans_a_commit_sees_one_version),
        cpu_test(without_a_request_a_step_updates_in_place),
        cpu_test(a_request_does_not_wait_for_a_load),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
