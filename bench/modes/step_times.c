/* The default mode: times workloads and twins by name, and gives what their peers are checked by.
 */
#include "../measure.h"
#include "../twins/trainer.h"
#include "modes.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The warm-up takes the first few batches twice, so most sizes are new to the timed part. The check
 * uses the same steps: the loss of a batch that was trained on shows whether the update was right.
 */
enum { WARM_UP_BATCHES = 3, WARM_UP_STEPS = 2 * WARM_UP_BATCHES };

static const workload *find_workload(const char *name) {
    for (const workload *work = workloads; work->name; work++) {
        if (strcmp(work->name, name) == 0) return work;
    }
    return NULL;
}

static twin_setup setup_for(const twin *entry, const options *chosen) {
    twin_setup setup = twin_setup_of(entry, chosen->scale, chosen->precision);
    if (chosen->check_path) setup.sizes.dropout = 0;
    return setup;
}

typedef struct twin_run {
    trainer training;
    int64_t steps;
    double loss;
} twin_run;

static kn_status next_step(void *user) {
    twin_run *run = user;
    const int64_t step = run->steps++;
    const int64_t index = step < WARM_UP_STEPS ? step % WARM_UP_BATCHES : step - WARM_UP_BATCHES;
    const int64_t size = size_at(&run->training.setup.sizes, index);
    return trainer_step(&run->training, index, size, &run->loss);
}

static kn_status measure_twin(const twin *entry, const options *chosen, measurement *result) {
    const twin_setup setup = setup_for(entry, chosen);
    twin_run run = {0};
    kn_device_reset_peak(kn_default_device());
    stepper steps = {next_step, &run, trainer_open(&run.training, &setup)};
    *result = (measurement){.first_ms = time_steps(&steps, 1)};
    time_steps(&steps, WARM_UP_STEPS - 1);
    if (setup.sizes.cycle)
        time_cycles(&steps, chosen->cycles, setup.sizes.cycle, result);
    else
        time_rounds(&steps, chosen->seconds, result);
    if (steps.status == KN_OK) result->parameters = kn_module_parameter_count(run.training.model);
    trainer_close(&run.training);
    if (steps.status != KN_OK || isfinite(run.loss)) return steps.status;
    return kn_fail(KN_ERROR_NAN, "the loss became %g", run.loss);
}

static kn_status print_times(const char *name, const options *chosen) {
    const workload *work = find_workload(name);
    measurement result;
    const kn_status status = work ? measure(work, chosen->seconds, &result)
                                  : measure_twin(find_twin(twins, name), chosen, &result);
    if (status != KN_OK || kn_rank() != 0) return status;
    printf("{\"workload\": \"%s\", \"device\": \"%s\", \"mode\": \"lazy\", \"step_ms\": %.4f, "
           "\"first_ms\": %.1f, ",
           name, kn_device_name(kn_default_device()), result.step_ms, result.first_ms);
    if (result.last_cycle_ms > 0) printf("\"last_cycle_ms\": %.4f, ", result.last_cycle_ms);
    printf("\"kernels\": %g, \"plans\": %g, \"parameters\": %lld, \"threads\": %d, "
           "\"ranks\": %d, \"device_mib\": %.1f, \"kiln\": \"%s\"}\n",
           result.kernels, result.plans, (long long)result.parameters, kn_threads(),
           kn_rank_count(), result.device_mib, kn_version());
    return KN_OK;
}

static kn_status print_losses(const char *name, const options *chosen) {
    const twin_setup setup = setup_for(find_twin(twins, name), chosen);
    twin_run run = {0};
    kn_status status = trainer_open(&run.training, &setup);
    if (status == KN_OK) status = kn_module_save(run.training.model, chosen->check_path, NULL);
    double losses[WARM_UP_STEPS];
    for (int i = 0; i < WARM_UP_STEPS && status == KN_OK; i++) {
        status = next_step(&run);
        losses[i] = run.loss;
        if (status == KN_OK && !isfinite(run.loss)) {
            status = kn_fail(KN_ERROR_NAN, "the loss of step %d is %g", i, run.loss);
        }
    }
    trainer_close(&run.training);
    if (status != KN_OK) return status;
    printf("{\"workload\": \"%s\", \"losses\": [", name);
    for (int i = 0; i < WARM_UP_STEPS; i++) printf("%s%.9g", i ? ", " : "", losses[i]);
    puts("]}");
    return KN_OK;
}

int run_workloads(const options *chosen) {
    for (int i = 0; i < chosen->name_count; i++) {
        const char *name = chosen->names[i];
        if (chosen->check_path && i > 0)
            return wrong_usage("--check takes one twin, not also", name);
        if (find_twin(twins, name)) continue;
        if (chosen->check_path) return wrong_usage("no twin is called", name);
        if (!find_workload(name)) return wrong_usage("no workload is called", name);
    }
    if (use_device(chosen) != KN_OK) return failed(chosen->device);
    for (int i = 0; i < chosen->name_count; i++) {
        const char *name = chosen->names[i];
        if ((chosen->check_path ? print_losses : print_times)(name, chosen) != KN_OK)
            return failed(name);
        if (flushed() != EXIT_SUCCESS) return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

int describe_twins(const options *chosen) {
    for (int i = 0; i < chosen->name_count; i++) {
        const twin *entry = find_twin(twins, chosen->names[i]);
        if (!entry) return wrong_usage("no twin is called", chosen->names[i]);
        const twin_setup setup = setup_for(entry, chosen);
        const twin_sizes *sizes = &setup.sizes;
        printf("{\"workload\": \"%s\", \"family\": \"%s\", \"precision\": \"%s\", \"batch\": %lld, "
               "\"width\": %lld, \"hidden\": %lld, \"layers\": %lld, \"heads\": %lld, "
               "\"classes\": %lld, \"dropout\": %g, \"most\": %lld, \"changes\": %s, "
               "\"warm_up_batches\": %d, \"cycle\": [",
               entry->name, setup.family->name, precision_name(setup.precision),
               (long long)sizes->batch, (long long)sizes->width, (long long)sizes->hidden,
               (long long)sizes->layers, (long long)sizes->heads, (long long)sizes->classes,
               sizes->dropout, (long long)sizes->most, sizes->cycle ? "true" : "false",
               WARM_UP_BATCHES);
        for (int64_t step = 0; step == 0 || step < sizes->cycle; step++) {
            printf("%s%lld", step ? ", " : "", (long long)size_at(sizes, step));
        }
        puts("]}");
    }
    return flushed();
}
