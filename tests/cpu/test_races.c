/* Ops in which many sources add into one element give the same bits however threads share them. */
#include "support/check.h"

#include "base/hash.h"

#include <kiln/core.h>

#include <pthread.h>
#include <stdlib.h>

enum { MOST_THREADS = 8, ROUNDS = 6 };

/* A tensor of so many elements gives work to all threads. ThreadSanitizer is 40 times slower, so
 * it sees only 3 and 8 threads, and each caller takes a part of the trials. */
#if defined(__SANITIZE_THREAD__)
enum { ELEMENTS = 24000, FEWEST_THREADS = 3, THREAD_STEP = 5, CALLER_SHARE = 4 };
#else
enum { ELEMENTS = 48000, FEWEST_THREADS = 2, THREAD_STEP = 1, CALLER_SHARE = 1 };
#endif

typedef struct trial {
    int round;
    uint64_t random, bits;
    kn_status status;
} trial;

static int64_t between(trial *t, int64_t low, int64_t high) {
    t->random = t->random * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)(t->random >> 33) % (high - low + 1);
}

/* Their sum depends on its order. */
static kn_tensor noise(kn_shape shape) {
    return kn_random_uniform(shape, -1.5, 1.5, NULL);
}

static void absorb(trial *t, kn_tensor x) {
    const size_t count = (size_t)kn_tensor_count(x);
    float *values = kn_tensor_status(x) == KN_OK ? malloc(count * sizeof *values) : NULL;
    const kn_status status = values ? kn_read_f32(x, values, count) : KN_ERROR_STATE;
    if (status == KN_OK) t->bits = t->bits * 31 + kn_hash_bytes(values, count * sizeof *values);
    if (t->status == KN_OK) t->status = status;
    free(values);
}

/* The result, and the gradients of `a` and of `b`, which may be absent. */
static void absorb_all(trial *t, kn_tensor y, kn_tensor a, kn_tensor b) {
    const kn_tensor loss = kn_sum_all(kn_mul(y, noise(kn_tensor_shape(y))));
    absorb(t, y);
    absorb(t, kn_grad(loss, a));
    if (!kn_is_absent(b)) absorb(t, kn_grad(loss, b));
}

/* Windows that overlap, over one to three axes. */
typedef struct geometry {
    int axes;
    kn_shape kernel;
    int64_t stride[3], padding[3], dilation[3];
} geometry;

static geometry draw_geometry(trial *t) {
    geometry g = {.axes = t->round % 3 + 1};
    g.kernel.rank = g.axes;
    for (int i = 0; i < g.axes; i++) {
        g.kernel.dims[i] = between(t, 3, 6 - g.axes);
        g.stride[i] = between(t, 1, g.kernel.dims[i] - 1);
        g.padding[i] = between(t, 0, 1) ? 1 : KN_NO_PADDING;
        g.dilation[i] = between(t, 1, g.axes == 1 ? 3 : 2);
    }
    return g;
}

static kn_tensor draw_image(trial *t, int axes, int64_t channels, int64_t elements) {
    kn_shape shape = {axes + 2, {2, channels}};
    for (int i = 1; i < axes; i++) shape.dims[2 + i] = between(t, 7, 9);
    shape.dims[2] = 1;
    shape.dims[2] = 13 + elements / kn_shape_count(shape);
    return noise(shape);
}

static kn_tensor draw_weight(const geometry *g, int64_t rows, int64_t columns) {
    kn_shape shape = {g->axes + 2, {rows, columns}};
    for (int i = 0; i < g->axes; i++) shape.dims[2 + i] = g->kernel.dims[i];
    return noise(shape);
}

#define THREE(array)                                                                               \
    { (array)[0], (array)[1], (array)[2] }
#define WINDOWS(g) .stride = THREE((g).stride), .padding = THREE((g).padding)
#define BY_AXES(g, one, two, three) ((g).axes == 1 ? (one) : (g).axes == 2 ? (two) : (three))

/* Every other one is depthwise. */
static void convolve(trial *t, bool is_transposed) {
    const geometry g = draw_geometry(t);
    const bool is_depthwise = t->round % 2;
    const int64_t groups = is_depthwise ? between(t, 5, 9) : between(t, 1, 3);
    const int64_t inputs = is_depthwise ? 1 : between(t, 1, 5);
    const int64_t outputs = is_depthwise ? 1 : between(t, 1, 5);
    const kn_tensor x = draw_image(t, g.axes, groups * inputs, ELEMENTS / (is_transposed ? 4 : 1));
    const kn_tensor weight = is_transposed ? draw_weight(&g, groups * inputs, outputs)
                                           : draw_weight(&g, groups * outputs, inputs);
    const kn_conv_options plain = {WINDOWS(g), .dilation = THREE(g.dilation), .groups = groups};
    const kn_conv_transpose_options transposed = {
        WINDOWS(g), .dilation = THREE(g.dilation), .groups = groups,
        .output_padding = {g.stride[0] - 1, KN_NO_PADDING}};
    const kn_tensor y =
        is_transposed ? BY_AXES(g, kn_conv_transpose1d, kn_conv_transpose2d,
                                kn_conv_transpose3d)(x, weight, KN_ABSENT, &transposed)
                      : BY_AXES(g, kn_conv1d, kn_conv2d, kn_conv3d)(x, weight, KN_ABSENT, &plain);
    absorb_all(t, y, x, weight);
}

static void conv(trial *t) {
    convolve(t, false);
}

static void conv_transpose(trial *t) {
    convolve(t, true);
}

static void conv_transpose_with_every_option(trial *t) {
    const kn_conv_transpose_options options = {.stride = {2 + t->round % 2},
                                               .padding = {1 + t->round / 2},
                                               .dilation = {2},
                                               .groups = 2,
                                               .output_padding = {1}};
    const kn_tensor x = draw_image(t, 1, 4, ELEMENTS / 2), weight = noise(KN_SHAPE(4, 2, 3));
    absorb_all(t, kn_conv_transpose1d(x, weight, noise(KN_SHAPE(4)), &options), x, weight);
}

static void max_pool(trial *t) {
    geometry g = draw_geometry(t);
    if (t->round == 0) g = (geometry){1, {1, {17}}, {1}, {2}, {1}}; /* its gradient is a scatter */
    const kn_max_pool_options options = {WINDOWS(g), .dilation = THREE(g.dilation)};
    const kn_tensor x = draw_image(t, g.axes, between(t, 3, 9), ELEMENTS / (t->round ? 1 : 4));
    absorb_all(t, BY_AXES(g, kn_max_pool1d, kn_max_pool2d, kn_max_pool3d)(x, g.kernel, &options), x,
               KN_ABSENT);
}

static void avg_pool(trial *t) {
    const geometry g = draw_geometry(t);
    const kn_avg_pool_options options = {WINDOWS(g), .ceil_mode = true};
    const kn_tensor x = draw_image(t, g.axes, between(t, 3, 9), ELEMENTS);
    absorb_all(t, BY_AXES(g, kn_avg_pool1d, kn_avg_pool2d, kn_avg_pool3d)(x, g.kernel, &options), x,
               KN_ABSENT);
}

static void adaptive_pool(trial *t) {
    const kn_tensor x = draw_image(t, 2, 16, ELEMENTS / 2);
    const int64_t height = kn_tensor_size(x, 2) - between(t, 1, 9);
    absorb_all(t, (t->round % 2 ? kn_adaptive_max_pool2d : kn_adaptive_avg_pool2d)(x, height, 5), x,
               KN_ABSENT);
}

/* Each round has another reduction. There are about four sources for each element. */
static void scatter(trial *t) {
    const int axis = (int)between(t, 0, 1);
    const int64_t size = between(t, 2, 5), lanes = ELEMENTS / 8 / size;
    const kn_shape given = axis ? KN_SHAPE(lanes, 4 * size) : KN_SHAPE(4 * size, lanes);
    const kn_tensor x = noise(axis ? KN_SHAPE(lanes, size) : KN_SHAPE(size, lanes));
    const kn_tensor index = kn_random_integers(given, 0, size, NULL);
    const kn_tensor source = noise(given);
    const kn_scatter_options options = {.exclude_self = between(t, 0, 1)};
    absorb_all(t,
               kn_scatter_reduce(x, axis, index, source, (kn_scatter_reduction)t->round, &options),
               x, source);
}

static void embedding(trial *t) {
    const int64_t count = between(t, 2, 9), width = between(t, 449, 600);
    const kn_tensor weight = noise(KN_SHAPE(count, width));
    const kn_tensor indices = kn_random_integers(KN_SHAPE(3, 9), 0, count, NULL);
    absorb_all(t, kn_embedding(indices, weight, NULL), weight, KN_ABSENT);
}

_Static_assert(ROUNDS == KN_SCATTER_MEAN + 1, "each reduction has a round");

#define KIND(name)                                                                                 \
    { #name, name }
static const struct {
    const char *name;
    void (*run)(trial *t);
} kinds[] = {KIND(conv),     KIND(conv_transpose), KIND(conv_transpose_with_every_option),
             KIND(max_pool), KIND(avg_pool),       KIND(adaptive_pool),
             KIND(scatter),  KIND(embedding)};

enum { TRIALS = ROUNDS * sizeof kinds / sizeof *kinds };

typedef struct sweep {
    int first, count;
    trial trials[TRIALS];
} sweep;

static void *run_sweep(void *argument) {
    sweep *s = argument;
    for (int n = 0; n < s->count; n++) {
        const int i = (s->first + n) % TRIALS;
        trial *t = &s->trials[i];
        *t = (trial){.round = i % ROUNDS, .random = 1000 + (uint64_t)i};
        kn_set_seed(t->random);
        const kn_step step = kn_step_begin();
        kinds[i / ROUNDS].run(t);
        const kn_status status = kn_step_end(step);
        if (t->status == KN_OK) t->status = status;
        if (t->status != KN_OK) print_error("%s: %s\n", kinds[i / ROUNDS].name, kn_error_message());
    }
    return NULL;
}

static sweep alone = {.count = TRIALS};

static void assert_as_alone(const sweep *s) {
    for (int n = 0; n < s->count; n++) {
        const int i = (s->first + n) % TRIALS;
        assert_int_equal(s->trials[i].status, KN_OK);
        if (s->trials[i].bits != alone.trials[i].bits)
            fail_msg("%s differs in round %d at %d threads", kinds[i / ROUNDS].name, i % ROUNDS,
                     kn_threads());
    }
}

static int sweep_alone(void **state) {
    (void)state;
    kn_device cpu;
    if (kn_device_find("cpu", &cpu) || kn_set_default_device(cpu) || kn_set_threads(1)) return -1;
    run_sweep(&alone);
    return 0;
}

static void test_any_number_of_threads_gives_the_same_bits(void **state) {
    (void)state;
    assert_as_alone(&alone);
    for (int threads = FEWEST_THREADS; threads <= MOST_THREADS; threads += THREAD_STEP) {
        sweep s = {.count = TRIALS};
        assert_ok(kn_set_threads(threads));
        run_sweep(&s);
        assert_as_alone(&s);
    }
}

/* They start in pairs, which share plans, while other pairs run other ops. */
static void test_callers_at_once_get_the_same_bits(void **state) {
    (void)state;
    static sweep sweeps[MOST_THREADS];
    pthread_t callers[MOST_THREADS];
    assert_ok(kn_set_threads(MOST_THREADS));
    for (int i = 0; i < MOST_THREADS; i++) {
        sweeps[i].first = i / 2 * (TRIALS / 4);
        sweeps[i].count = TRIALS / CALLER_SHARE;
        assert_int_equal(pthread_create(&callers[i], NULL, run_sweep, &sweeps[i]), 0);
    }
    for (int i = 0; i < MOST_THREADS; i++) pthread_join(callers[i], NULL);
    for (int i = 0; i < MOST_THREADS; i++) assert_as_alone(&sweeps[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_number_of_threads_gives_the_same_bits),
        cmocka_unit_test(test_callers_at_once_get_the_same_bits),
    };
    return cmocka_run_group_tests(tests, sweep_alone, NULL);
}
