/* Sets up a workload whose batch stays on the device, and times its steps. */
#include "measure.h"

typedef struct job {
    const workload *work;
    kn_module *model;
    kn_optimizer *optimizer;
    batch data;
} job;

static kn_status prepare(job *run) {
    const kn_scope scope = kn_scope_open();
    const batch data = run->work->make_batch();
    run->data = (batch){kn_keep(data.x), kn_keep(data.y)};
    kn_scope_close(scope);
    if (run->work->make_model) run->model = run->work->make_model();
    if (run->work->trains) {
        run->optimizer = kn_adam_new(run->model, &(kn_adam_options){.learning_rate = 1e-4});
        if (kn_optimizer_distribute(run->optimizer, NULL) != KN_OK) return kn_error_status();
    }
    return kn_sync();
}

static kn_tensor compute(const job *run) {
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.autocast = run->work->autocast});
    return kn_scope_return(scope, run->work->compute(run->model, run->data));
}

static kn_status run_step(void *user) {
    const job *run = user;
    if (run->work->trains) {
        const kn_step step = kn_step_begin();
        kn_optimizer_step(run->optimizer, kn_backward(compute(run)));
        return kn_step_end(step);
    }
    const kn_scope scope = kn_scope_open();
    const kn_status status = kn_eval(compute(run));
    kn_scope_close(scope);
    return status;
}

kn_status measure(const workload *work, double seconds, measurement *result) {
    job run = {.work = work};
    *result = (measurement){0};
    kn_set_seed((uint64_t)kn_rank());
    kn_set_tf32(!work->forbids_tf32); /* as the peer does */
    kn_device_reset_peak(kn_default_device());
    stepper steps = {run_step, &run, prepare(&run)};
    if (run.model) result->parameters = kn_module_parameter_count(run.model);
    result->first_ms = time_steps(&steps, 1);
    time_rounds(&steps, seconds, result);
    kn_optimizer_free(run.optimizer);
    kn_module_free(run.model);
    kn_release(run.data.x);
    kn_release(run.data.y);
    return steps.status;
}
