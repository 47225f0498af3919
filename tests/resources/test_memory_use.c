/* The memory of programs that work in pieces to save it, and of the pool as sizes change. */
#include "engine/probe.h"
#include "support/default_device.h"
#include "support/values.h"

#include "runtime/device.h"

#define FLOATS(count) ((uint64_t)(count) * sizeof(float))

/* Returns the bytes in use now. */
static uint64_t reset_peak(void) {
    assert_ok(kn_sync());
    assert_ok(kn_device_reset_peak((kn_device){0}));
    return counters().live_bytes;
}

static kn_scope recomputed_scope(void) {
    return kn_scope_open_with(&(kn_scope_options){.recompute = true});
}

static kn_tensor weight_of(kn_shape shape) {
    return kn_variable_new(kn_random_uniform(shape, -0.1, 0.1, NULL), &(kn_variable_options){true});
}

static void descend(kn_gradients gradients, kn_tensor weight) {
    assert_ok(kn_assign(weight, kn_sub(weight, kn_gradient(gradients, weight))));
}

static kn_module *block_in(kn_module *parent, const char *name) {
    kn_module *block = kn_sequential_new(parent, name);
    kn_linear_new(block, "up", 32, 256, NULL);
    kn_activation_new(block, "tanh", kn_tanh);
    kn_linear_new(block, "down", 256, 32, NULL);
    return block;
}

static uint64_t peak_of_twelve_blocks(bool is_one_block) {
    kn_module *model = kn_sequential_new(KN_ROOT, "model"), *blocks[12];
    for (int i = 0; i < 12; i++) {
        const char name[] = {(char)('a' + i), 0};
        blocks[i] = is_one_block && i ? blocks[0] : block_in(model, name);
    }
    kn_optimizer *optimizer = kn_sgd_new(model, NULL);
    kn_tensor x = stored_noise(KN_SHAPE(512, 32));
    const uint64_t before = reset_peak();
    const kn_step step = kn_step_begin();
    for (int i = 0; i < 12; i++) {
        const kn_scope scope = recomputed_scope();
        x = kn_scope_return(scope, kn_add(x, kn_forward(blocks[i], x)));
    }
    kn_optimizer_step(optimizer, kn_backward(kn_mean_all(kn_square(x))));
    assert_ok(kn_step_end(step));
    kn_optimizer_free(optimizer);
    kn_module_free(model);
    return counters().peak_bytes - before;
}

static void a_shared_block_takes_no_more_than_separate_ones(void **state) {
    (void)state;
    const uint64_t separate = peak_of_twelve_blocks(false);
    assert_in_range(peak_of_twelve_blocks(true), 1, separate + separate / 8);
}

enum { CHUNKS = 16, CHUNK_ROWS = 64, CLASSES = 4096, WIDTH = 32 };

typedef kn_tensor (*projection)(kn_tensor x, kn_tensor weight);

static kn_tensor by_linear(kn_tensor x, kn_tensor weight) {
    return kn_linear(x, weight, KN_ABSENT);
}

static kn_tensor by_transpose(kn_tensor x, kn_tensor weight) {
    return kn_matmul(x, kn_transpose(weight, 0, 1));
}

/* Returns the size of the updated weight. */
static double train_in_chunks(projection project, int64_t chunks, uint64_t *peak) {
    kn_set_seed(1);
    const int64_t rows = (int64_t)CHUNKS * CHUNK_ROWS, each = rows / chunks;
    const kn_tensor weight = weight_of(KN_SHAPE(CLASSES, WIDTH));
    const kn_tensor x = stored_noise(KN_SHAPE(rows, WIDTH));
    int64_t classes[CHUNKS * CHUNK_ROWS];
    for (int64_t i = 0; i < rows; i++) classes[i] = 3 * i;
    const kn_tensor labels = kn_from_i64(classes, KN_SHAPE(rows), NULL);
    const uint64_t before = reset_peak();
    const kn_step step = kn_step_begin();
    kn_tensor sum = kn_zeros((kn_shape){0}, NULL);
    for (int64_t first = 0; first < rows; first += each) {
        const kn_scope scope = recomputed_scope();
        const kn_tensor logits = project(kn_narrow(x, 0, first, each), weight);
        const kn_tensor loss = kn_cross_entropy(logits, kn_narrow(labels, 0, first, each), NULL);
        sum = kn_add(sum, kn_scope_return(scope, kn_mul_scalar(loss, (double)each)));
    }
    const kn_tensor total = kn_keep(sum);
    descend(kn_backward(sum), weight);
    assert_ok(kn_step_end(step));
    *peak = counters().peak_bytes - before;
    const double size = value_of(kn_mean_all(kn_abs(weight)));
    kn_release(total);
    kn_release(weight);
    return size;
}

static void a_loss_in_chunks_holds_neither_all_logits_nor_all_terms(void **state) {
    (void)state;
    const projection ways[] = {by_linear, by_transpose};
    for (int i = 0; i < 2; i++) {
        uint64_t whole, chunked;
        assert_close(train_in_chunks(ways[i], CHUNKS, &chunked),
                     train_in_chunks(ways[i], 1, &whole), 1e-5);
        /* The terms of the weight's gradient alone would take as much as 8 chunks. */
        assert_in_range(chunked, 1, 8 * FLOATS(CHUNK_ROWS * CLASSES) - 1);
    }
}

static void a_running_sum_of_products_holds_few_and_costs_no_kernel(void **state) {
    (void)state;
    if (fusion_is_off()) skip();
    const kn_tensor a = stored_noise(KN_SHAPE(CHUNKS, 512, 4)), b = stored_noise(KN_SHAPE(4, 512));
    const uint64_t before = reset_peak(), kernels = counters().kernels;
    const kn_scope scope = kn_scope_open();
    kn_tensor sum = kn_matmul(kn_select(a, 0, 0), b);
    for (int i = 1; i < CHUNKS; i++) sum = kn_add(sum, kn_matmul(kn_select(a, 0, i), b));
    sum = kn_scope_return(scope, sum);
    assert_ok(kn_eval(sum));
    assert_in_range(counters().peak_bytes - before, 1, 4 * FLOATS(512 * 512));
    assert_int_equal(counters().kernels - kernels, CHUNKS);
    const kn_tensor expected = kn_matmul(kn_sum(a, KN_AXES(0), NULL), b);
    assert_close(value_of(kn_max_all(kn_abs(kn_sub(sum, expected)))), 0, 1e-4);
}

static void row_maxima_in_chunks_hold_one_chunk(void **state) {
    (void)state;
    const int64_t size = 2048, rows = size / 32;
    const kn_tensor a = stored_noise(KN_SHAPE(size, 8)), b = stored_noise(KN_SHAPE(size, 8));
    const uint64_t before = reset_peak();
    kn_tensor maxima[32];
    for (int i = 0; i < 32; i++) {
        const kn_scope scope = kn_scope_open();
        const kn_tensor product = by_linear(kn_narrow(a, 0, i * rows, rows), b);
        maxima[i] = kn_scope_return(scope, kn_max(product, KN_AXES(1), NULL));
    }
    assert_ok(kn_eval(kn_cat(maxima, 32, 0)));
    assert_in_range(counters().peak_bytes - before, 1, 2 * FLOATS(rows * size));
}

/* With the narrower rows, no single copy of the tensor is large enough to matter. */
static void the_gradient_of_many_slice_assigns_holds_few_copies(void **state) {
    (void)state;
    const int64_t rows = 300;
    for (int64_t width = 64; width <= 256; width *= 4) {
        const kn_tensor weight = variable_of(KN_SHAPE(1, width), 1, true);
        const uint64_t before = reset_peak();
        const kn_step step = kn_step_begin();
        kn_tensor y = kn_zeros(KN_SHAPE(rows, width), NULL);
        for (int64_t i = 0; i < rows; i++)
            y = kn_slice_assign(y, 0, i, i + 1, 1, kn_mul_scalar(weight, (double)(i % 2)));
        descend(kn_backward(kn_sum_all(kn_square(y))), weight);
        assert_ok(kn_step_end(step));
        assert_in_range(counters().peak_bytes - before, 1, 16 * FLOATS(rows * width));
        assert_filled(weight, (size_t)width, (double)(1 - rows));
        kn_release(weight);
    }
}

/* A pass over all of a variable can be in place too, so only a kernel's size gives it away. A
 * scatter that is in place visits only its indices. */
static int64_t most_positions_in_cached_plans(void) {
    const kn_plan_cache *cache = &kn_device_by_id(kn_default_device().id)->plans;
    int64_t most = 0;
    for (const kn_cache_entry *entry = cache->entries.newest; entry; entry = entry->older) {
        if (entry->is_template) continue;
        const kn_program *program = &((const kn_cached_plan *)entry)->plan.program;
        for (int i = 0; i < program->kernel_count; i++) {
            const kn_kernel *kernel = &program->kernels[i];
            if (kernel->kind != KN_KERNEL_SCATTER) most = KN_MAX(most, kernel->count);
        }
    }
    return most;
}

static void writing_a_row_touches_only_that_row(void **state) {
    (void)state;
    const kn_tensor table = variable_of(KN_SHAPE(4096, 64), 0, false);
    const kn_tensor row = kn_ones(KN_SHAPE(1, 64), NULL);
    assert_ok(kn_device_trim((kn_device){0}));
    const uint64_t before = reset_peak();
    for (int64_t i = 0; i < 3; i++) {
        const kn_step step = kn_step_begin();
        kn_assign(table, kn_narrow_assign(table, 0, 7 * i, row));
        assert_ok(kn_step_end(step));
    }
    assert_in_range(counters().peak_bytes - before, 0, FLOATS(4096 * 64) / 16);
    assert_in_range(most_positions_in_cached_plans(), 0, 64);
    assert_close(value_of(kn_sum_all(table)), 3 * 64, 0);
    kn_release(table);
}

static void train_on_length(const kn_module *model, kn_optimizer *optimizer, int64_t length) {
    const kn_step step = kn_step_begin();
    const kn_tensor y = kn_forward(model, stored_noise(KN_SHAPE(16, length, 32)));
    kn_optimizer_step(optimizer, kn_backward(kn_mean_all(kn_square(y))));
    assert_ok(kn_step_end(step));
}

static void cycling_lengths_reserve_little_more_than_the_longest(void **state) {
    (void)state;
    kn_module *model = block_in(KN_ROOT, "model");
    kn_optimizer *optimizer = kn_sgd_new(model, NULL);
    assert_ok(kn_device_trim((kn_device){0}));
    for (int i = 0; i < 2; i++) train_on_length(model, optimizer, 64);
    const uint64_t longest = counters().reserved_bytes;
    assert_ok(kn_device_trim((kn_device){0}));
    for (int i = 0; i < 2 * 64; i++) {
        train_on_length(model, optimizer, i % 64 + 1);
        assert_in_range(counters().reserved_bytes, 1, longest + longest / 2);
    }
    kn_optimizer_free(optimizer);
    kn_module_free(model);
}

static void request(const kn_module *model, int64_t rows) {
    const kn_scope scope = kn_scope_open();
    assert_ok(kn_eval(kn_forward(model, stored_noise(KN_SHAPE(rows, 32)))));
    kn_scope_close(scope);
}

static void small_requests_give_back_the_memory_of_a_large_one(void **state) {
    (void)state;
    kn_module *model = block_in(KN_ROOT, "model");
    assert_ok(kn_device_trim((kn_device){0}));
    request(model, 8192);
    const uint64_t large = counters().reserved_bytes;
    for (int i = 0; i < 50000 && counters().reserved_bytes > large / 16; i++) request(model, 1);
    assert_in_range(counters().reserved_bytes, 1, large / 16);
    kn_module_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cpu_test(a_shared_block_takes_no_more_than_separate_ones),
        cpu_test(a_loss_in_chunks_holds_neither_all_logits_nor_all_terms),
        cpu_test(a_running_sum_of_products_holds_few_and_costs_no_kernel),
        cpu_test(row_maxima_in_chunks_hold_one_chunk),
        cpu_test(the_gradient_of_many_slice_assigns_holds_few_copies),
        cpu_test(writing_a_row_touches_only_that_row),
        cpu_test(cycling_lengths_reserve_little_more_than_the_longest),
        cpu_test(small_requests_give_back_the_memory_of_a_large_one),
    };
    kn_set_threads(2); /* each has scratch memory, which the peaks include */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
