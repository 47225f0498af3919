/* kiln-sweep: times single layers, forward and backward, for sweep.py. */
#include "../timing.h"
#include "layers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXIT_USAGE 2
#define GRADIENT_SALT 5
#define MIN_ROUNDS 4
#define MILLISECONDS_EACH 20
#define GPU_ROUND_MILLISECONDS 5
#define SLOW_MILLISECONDS 100 /* one timed run of such a layer is enough */
#define MAX_RESULTS (1 + MAX_OPERANDS)

static const char help[] =
    "Usage: kiln-sweep [--once] <LAYERS\n"
    "\n"
    "Each line is a kind of layer; f32, tf32 or bf16; 1 if its input has the channels last in\n"
    "memory or else 0; the input's rank and sizes; and the layer's settings. For each, it prints\n"
    "the kernels of a forward and backward pass, the milliseconds of the fastest, and the sum of\n"
    "the magnitudes of each result. With --once it runs each only once, to fill the kernel cache.\n"
    "bench/sweep/sweep.py draws the layers and compares them with PyTorch.\n";

typedef struct trial {
    const layer_kind *kind;
    kn_shape shape;
    bool channels_last, allows_tf32;
    layer state;
    kn_tensor output_gradient;
    kn_tensor results[MAX_RESULTS]; /* the output, then the gradients */
} trial;

static bool parse(const char *line, trial *t) {
    char name[32], precision[8];
    int length = 0;
    if (sscanf(line, "%31s %7s%n", name, precision, &length) != 2) return false;
    for (t->kind = layer_kinds; t->kind->name && strcmp(t->kind->name, name) != 0;) t->kind++;
    t->allows_tf32 = strcmp(precision, "tf32") == 0;
    t->state.dtype = strcmp(precision, "bf16") == 0 ? KN_BF16 : KN_F32;
    if (t->state.dtype == KN_F32 && !t->allows_tf32 && strcmp(precision, "f32") != 0) return false;
    char *rest;
    t->channels_last = strtoll(line + length, &rest, 10);
    const long long rank = strtoll(rest, &rest, 10);
    if (!t->kind->name || rank < 1 || rank > KN_MAX_RANK) return false;
    t->shape.rank = (int)rank;
    for (int i = 0; i < rank; i++) t->shape.dims[i] = strtoll(rest, &rest, 10);
    for (int i = 0; i < MAX_SETTINGS; i++) t->state.settings[i] = strtoll(rest, &rest, 10);
    return true;
}

static kn_tensor forward(trial *t) {
    return t->kind->forward(&t->state, t->state.operands[0], t->state.settings);
}

static void make_operands(trial *t) {
    const kn_scope scope = kn_scope_open();
    t->state.operands[0] = kn_variable_new(scrambled(t->shape, 0, t->state.dtype, t->channels_last),
                                           &(kn_variable_options){.trainable = true});
    const kn_scope unused_output = kn_scope_open();
    const kn_shape shape = kn_tensor_shape(forward(t));
    kn_scope_close(unused_output);
    const bool keeps_layout = t->channels_last && shape.rank == t->shape.rank;
    t->output_gradient = kn_keep(scrambled(shape, GRADIENT_SALT, t->state.dtype, keeps_layout));
    kn_scope_close(scope);
    kn_eval(t->output_gradient);
}

static void release_results(trial *t) {
    for (int i = 0; i < MAX_RESULTS; i++) {
        kn_release(t->results[i]);
        t->results[i] = KN_ABSENT;
    }
}

static kn_status run_once(void *user) {
    trial *t = user;
    release_results(t);
    const kn_step step = kn_step_begin();
    const kn_tensor y = forward(t);
    const kn_gradients gradients = kn_backward(kn_sum_all(kn_mul(y, t->output_gradient)));
    t->results[0] = kn_keep(y);
    for (int i = 0; i < MAX_OPERANDS && !kn_is_absent(t->state.operands[i]); i++)
        t->results[1 + i] = kn_keep(kn_gradient(gradients, t->state.operands[i]));
    return kn_step_end(step);
}

/* A GPU's rounds have many runs, so that the wait at the end of each counts for little. */
static double best_of_rounds(stepper *runs) {
    const bool on_gpu = strcmp(kn_device_name(kn_default_device()), "cpu") != 0;
    double best = INFINITY, total = 0, count = 1;
    for (int i = 0; runs->status == KN_OK && (i < MIN_ROUNDS || total < MILLISECONDS_EACH); i++) {
        const double each = time_steps(runs, (int64_t)count);
        best = fmin(best, each);
        if (i > 0) total += each * count; /* a GPU records its graph in the first */
        if (best > SLOW_MILLISECONDS) break;
        if (on_gpu) count = ceil(GPU_ROUND_MILLISECONDS / best);
    }
    return best;
}

static kn_status print_results(const trial *t, uint64_t kernels, double milliseconds) {
    const kn_scope scope = kn_scope_open();
    double sums[MAX_RESULTS] = {0};
    kn_status status = KN_OK;
    int count = 0;
    for (; count < MAX_RESULTS && !kn_is_absent(t->results[count]) && status == KN_OK; count++) {
        const kn_tensor magnitudes = kn_abs(kn_cast(t->results[count], KN_F32));
        status = kn_read_f64(kn_sum_all(magnitudes), &sums[count], 1);
    }
    kn_scope_close(scope);
    if (status != KN_OK) return status;
    printf("%llu %.5f", (unsigned long long)kernels, milliseconds);
    for (int i = 0; i < count; i++) printf(" %.9g", sums[i]);
    puts("");
    return KN_OK;
}

static kn_status time_layer(trial *t, bool runs_once) {
    kn_set_tf32(t->allows_tf32);
    make_operands(t);
    stepper runs = {run_once, t, kn_sync()};
    const uint64_t kernels_before = device_stats().kernels;
    const double first = time_steps(&runs, 1);
    const uint64_t kernels = device_stats().kernels - kernels_before;
    const double best = runs_once ? first : best_of_rounds(&runs);
    return runs.status == KN_OK ? print_results(t, kernels, best) : runs.status;
}

int main(int count, char **arguments) {
    const bool runs_once = count == 2 && strcmp(arguments[1], "--once") == 0;
    if (count > 1 && !runs_once) {
        const bool wants_help = strcmp(arguments[1], "--help") == 0;
        fputs(help, wants_help ? stdout : stderr);
        return wants_help ? EXIT_SUCCESS : EXIT_USAGE;
    }
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        trial t = {0};
        line[strcspn(line, "\n")] = 0;
        if (!parse(line, &t)) {
            fprintf(stderr, "kiln-sweep: cannot read the layer '%s'; see kiln-sweep --help\n",
                    line);
            return EXIT_USAGE;
        }
        const kn_status status = time_layer(&t, runs_once);
        if (status != KN_OK) fprintf(stderr, "kiln-sweep: %s: %s\n", line, kn_error_message());
        release_results(&t);
        release_layer(&t.state);
        kn_release(t.output_gradient);
        if (status != KN_OK || fflush(stdout) != 0) return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
