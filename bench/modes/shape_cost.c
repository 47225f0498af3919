/* What a new shape costs in time and in memory. The models have their real depth and tiny widths,
 * so that the host's work is not hidden behind the kernels'. */
#include "../timing.h"
#include "../twins/families.h"
#include "../twins/trainer.h"
#include "child.h"
#include "modes.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    WARM_UP_SHAPES = 3,
    SETTLING_STEPS = 2, /* after a shape's first step; a GPU records its graph in these */
    KNOWN_STEPS = 3,
    SHAPES_PER_REPORT = 500
};

/* A cycle holds every size of the range once, and the batch grows by one with each cycle. */
static const twin models[] = {
    {"encoder", &bert_family,
     .small = {.batch = 2,
               .width = 16,
               .hidden = 64,
               .layers = 12,
               .heads = 2,
               .classes = 100,
               .dropout = 0.1,
               .least = 8,
               .most = 257,
               .cycle = 250}},
    {"bigru", &ctc_family,
     .small = {.batch = 2,
               .width = 8,
               .layers = 3,
               .classes = 8,
               .least = 100,
               .most = 400,
               .cycle = 301}},
    {"resnet", &resnet_family,
     .small = {.batch = 2, .width = 4, .classes = 10, .least = 0, .most = 2499, .cycle = 2500}},
    {0},
};

typedef struct shape_walk {
    trainer training;
    int64_t first_batch;
    int64_t seen; /* how many shapes; the last of them is the present one */
} shape_walk;

static kn_status step_at_present_shape(void *user) {
    shape_walk *walk = user;
    twin_sizes *sizes = &walk->training.setup.sizes;
    const int64_t index = walk->seen - 1;
    double loss;
    sizes->batch = walk->first_batch + index / sizes->cycle;
    return trainer_step(&walk->training, index, size_at(sizes, index), &loss);
}

/* Sums over the samples, in milliseconds a step. */
typedef struct step_cost {
    double wall, recording, planning, compiling, plans;
    double kernels_and_copies;
} step_cost;

static void add_steps(stepper *steps, int64_t count, step_cost *sum) {
    const uint64_t plans_before = device_stats().plans_built;
    kn_profile_reset();
    sum->wall += time_steps(steps, count);
    const kn_host_profile host = kn_profile_read_host();
    sum->recording += 1e3 * host.recording / (double)count;
    sum->planning += 1e3 * host.planning / (double)count;
    sum->compiling += 1e3 * host.compiling / (double)count;
    sum->kernels_and_copies += 1e3 * (host.waiting + host.copying) / (double)count;
    sum->plans += (double)(device_stats().plans_built - plans_before) / (double)count;
}

/* A size of a class that no template covers is compiled, and is counted apart. */
typedef struct comparison {
    step_cost fresh, known;
    double samples, compiles, compiled_wall;
} comparison;

static uint64_t compile_count(void) {
    const kn_device_stats stats = device_stats();
    return stats.plans_built - stats.plans_from_templates;
}

static comparison compare_at_new_shapes(stepper *steps, int64_t count) {
    shape_walk *walk = steps->user;
    comparison sums = {0};
    for (int64_t i = 0; i < count; i++) {
        walk->seen++;
        const uint64_t before = compile_count();
        step_cost fresh = sums.fresh;
        add_steps(steps, 1, &fresh);
        if (compile_count() > before) {
            sums.compiles++;
            sums.compiled_wall += fresh.wall - sums.fresh.wall;
            continue;
        }
        sums.samples++;
        sums.fresh = fresh;
        time_steps(steps, SETTLING_STEPS);
        add_steps(steps, KNOWN_STEPS, &sums.known);
    }
    return sums;
}

static double host_ms(step_cost cost) {
    return cost.recording + cost.planning + cost.compiling;
}

/* `uncounted` is the part of a profiled step that is in no phase, such as the profile's own work.
 */
static void print_cost(const char *label, step_cost plain, double plain_samples, step_cost profiled,
                       double samples) {
    const double uncounted = profiled.wall - host_ms(profiled) - profiled.kernels_and_copies;
    printf(
        "\"%s\": {\"wall_ms\": %.3f, \"host_ms\": %.3f, \"recording_ms\": %.3f, "
        "\"planning_ms\": %.3f, \"compiling_ms\": %.3f, \"uncounted_ms\": %.3f, \"plans\": %.2f}",
        label, plain.wall / plain_samples, host_ms(profiled) / samples,
        profiled.recording / samples, profiled.planning / samples, profiled.compiling / samples,
        uncounted / samples, plain.plans / plain_samples);
}

/* Profiling slows a step, so wall and host times come from separate passes over other shapes. */
static void report_times(const char *name, stepper *steps, int64_t samples) {
    compare_at_new_shapes(steps, WARM_UP_SHAPES);
    const comparison plain = compare_at_new_shapes(steps, samples);
    kn_set_profiling(true);
    compare_at_new_shapes(steps, WARM_UP_SHAPES);
    const comparison profiled = compare_at_new_shapes(steps, samples);
    kn_set_profiling(false);
    kn_profile_reset();
    if (steps->status == KN_OK && (plain.samples == 0 || profiled.samples == 0))
        steps->status = kn_fail(KN_ERROR_ARGUMENT, "each size was compiled: take more samples");
    if (steps->status != KN_OK) return;
    printf("{\"model\": \"%s\", \"device\": \"%s\", \"wall_ratio\": %.2f, \"host_ratio\": %.2f, ",
           name, kn_device_name(kn_default_device()), plain.fresh.wall / plain.known.wall,
           host_ms(profiled.fresh) / host_ms(profiled.known));
    printf("\"compiled\": {\"share\": %.2f, \"wall_ms\": %.3f}, ", plain.compiles / (double)samples,
           plain.compiles > 0 ? plain.compiled_wall / plain.compiles : 0);
    print_cost("new", plain.fresh, plain.samples, profiled.fresh, profiled.samples);
    printf(", ");
    print_cost("known", plain.known, plain.samples, profiled.known, profiled.samples);
    puts("}");
    fflush(stdout);
}

static kn_status print_memory(const char *name, int64_t shapes) {
    char line[128] = "", *resident;
    FILE *file = fopen("/proc/self/statm", "r");
    const bool is_read = file && fgets(line, sizeof line, file);
    if (file) fclose(file);
    if (!is_read) return kn_fail(KN_ERROR_IO, "cannot read /proc/self/statm");
    strtod(line, &resident); /* the virtual size comes first */
    printf(
        "{\"model\": \"%s\", \"shapes\": %lld, \"resident_mib\": %.1f, \"reserved_mib\": %.1f}\n",
        name, (long long)shapes, strtod(resident, NULL) * (double)sysconf(_SC_PAGESIZE) / (1 << 20),
        (double)device_stats().reserved_bytes / (1 << 20));
    fflush(stdout);
    return KN_OK;
}

static void report_memory(const char *name, stepper *steps, int64_t shapes) {
    shape_walk *walk = steps->user;
    while (walk->seen < shapes && steps->status == KN_OK) {
        walk->seen++;
        time_steps(steps, 1);
        const bool is_due = walk->seen % SHAPES_PER_REPORT == 0 || walk->seen == shapes;
        if (is_due && steps->status == KN_OK) steps->status = print_memory(name, walk->seen);
    }
}

typedef struct assignment {
    const twin *model;
    const options *chosen;
} assignment;

static int report(void *user) {
    const twin *model = ((const assignment *)user)->model;
    const options *chosen = ((const assignment *)user)->chosen;
    if (use_device(chosen) != KN_OK) return failed(chosen->device);
    const twin_setup setup = twin_setup_of(model, SCALE_SMALL, chosen->precision);
    shape_walk walk = {.first_batch = setup.sizes.batch};
    stepper steps = {step_at_present_shape, &walk, trainer_open(&walk.training, &setup)};
    report_times(model->name, &steps, chosen->samples);
    report_memory(model->name, &steps, chosen->shapes);
    trainer_close(&walk.training);
    return steps.status == KN_OK ? flushed() : failed(model->name);
}

int run_shape_cost(const options *chosen) {
    for (int i = 0; i < chosen->name_count; i++) {
        if (!find_twin(models, chosen->names[i])) {
            return wrong_usage("shape-cost has no model called", chosen->names[i]);
        }
    }
    const int count =
        chosen->name_count ? chosen->name_count : (int)(sizeof models / sizeof *models) - 1;
    for (int i = 0; i < count; i++) {
        /* A process for each, since a heap seldom shrinks. */
        assignment task = {chosen->name_count ? find_twin(models, chosen->names[i]) : &models[i],
                           chosen};
        if (!child_succeeded(start_child(report, &task))) return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
