/* Random bodies must give through kn_scan what they give in a plain C loop. KILN_TEST_SEED is the
 * first seed and KILN_TEST_COUNT the number of bodies. */
#include "scan_rig.h"
#include "support/default_device.h"

#include <stdio.h>

enum { CPU_BODIES = 400, GPU_BODIES = 2, SIZES = 3, MAX_OPS = 8, MAX_DEPTH = 3 };

static int below(uint64_t *dice, int limit) {
    *dice = *dice * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int)((*dice >> 33) % (uint64_t)limit);
}

/* All values are square matrices of one size, so any op takes any of them. */
typedef struct pool {
    kn_tensor values[MAX_DEPTH * (2 * MAX_OF_A_KIND + MAX_OPS) + MAX_OF_A_KIND];
    int count;
} pool;

/* A body rolls a copy of its dice, so that each call records the same ops. */
typedef struct random_body {
    uint64_t dice;
    scanner scan;
    pool visible;
    size_t state_count, item_count, output_count;
    int depth;
} random_body;

static kn_tensor any_value(random_body *self) {
    const int count = self->visible.count;
    const int reach = count > 3 && below(&self->dice, 2) ? 3 : count;
    return self->visible.values[count - 1 - below(&self->dice, reach)];
}

static void run_random_body(void *user, kn_tensor *states, const kn_tensor *items,
                            kn_tensor *outputs);

static kn_tensor inner_scan(random_body *self, kn_tensor a, kn_tensor b) {
    random_body inner = *self;
    inner.state_count = inner.item_count = inner.output_count = 1;
    inner.depth++;
    kn_scan_options options = {.axis = below(&self->dice, 3)};
    options.reverse = below(&self->dice, 2);
    const size_t steps = 1 + (size_t)below(&self->dice, 3);
    kn_tensor sequence = kn_stack((kn_tensor[]){b, a, kn_neg(b)}, steps, options.axis), stack;
    self->scan(run_random_body, &inner, &(kn_scan_tensors){&a, 1, &sequence, 1, &stack, 1},
               &options);
    return below(&self->dice, 2) ? a : kn_mean(stack, KN_AXES(options.axis), NULL);
}

static kn_tensor any_op(random_body *self) {
    const kn_tensor a = any_value(self);
    const kn_tensor b = any_value(self);
    const int axis = below(&self->dice, 2);
    const int64_t size = kn_tensor_size(a, 0), cut = below(&self->dice, (int)size + 1);
    switch (below(&self->dice, self->depth < MAX_DEPTH ? 17 : 16)) {
    case 0: return kn_lerp_scalar(a, b, 0.4);
    case 1: return kn_mul(a, b);
    case 2: return kn_tanh(kn_sub(a, b));
    case 3: return kn_transpose(a, 0, 1);
    case 4: return kn_flip(a, KN_AXES(axis));
    case 5: return kn_div_scalar(kn_matmul(a, b), (double)size);
    case 6: return kn_sin(kn_linear(a, b, kn_select(a, axis, 0)));
    case 7: return kn_softmax(a, axis);
    case 8: return kn_mul(b, kn_mean(a, KN_AXES(axis), &(kn_reduce_options){true}));
    case 9: return kn_expand(kn_narrow(a, axis, size - 1, 1), KN_SHAPE(size, size));
    case 10: return kn_div_scalar(kn_cumsum(a, axis), (double)size);
    case 11: return kn_pad(a, axis, 1, -1, NULL);
    case 12: return kn_reshape(kn_flip(kn_flatten(a, 0, 1), KN_AXES(0)), KN_SHAPE(size, size));
    case 13: return kn_mul(kn_tanh(kn_matmul(kn_narrow(a, 0, 0, 1), b)), a);
    case 14: return kn_mul(kn_detach(a), b);
    case 15:
        return kn_cat(
            (kn_tensor[]){kn_narrow(a, axis, cut, size - cut), kn_narrow(b, axis, 0, cut)}, 2,
            axis);
    default: return inner_scan(self, a, b);
    }
}

static void run_random_body(void *user, kn_tensor *states, const kn_tensor *items,
                            kn_tensor *outputs) {
    random_body self = *(const random_body *)user;
    pool *visible = &self.visible;
    for (size_t i = 0; i < self.item_count; i++) visible->values[visible->count++] = items[i];
    for (size_t i = 0; i < self.state_count; i++) visible->values[visible->count++] = states[i];
    for (int ops = below(&self.dice, MAX_OPS + 1); ops > 0; ops--) {
        const kn_tensor result = any_op(&self);
        visible->values[visible->count++] = result;
    }
    for (size_t i = 0; i < self.state_count; i++) states[i] = any_value(&self);
    for (size_t i = 0; i < self.output_count; i++) outputs[i] = any_value(&self);
}

static void outermost_body(void *user, kn_tensor *states, const kn_tensor *items,
                           kn_tensor *outputs) {
    const surroundings *around = user;
    random_body self = *(const random_body *)around->recurrence->detail;
    self.scan = around->scan;
    for (int i = 0; i < self.visible.count; i++) self.visible.values[i] = around->captured[i];
    run_random_body(&self, states, items, outputs);
}

static scan_manner any_manner(uint64_t *dice) {
    scan_manner manner = {.tolerance = 1e-3};
    manner.options.steps = 1 + below(dice, 5);
    manner.options.axis = below(dice, 6) - 3;
    manner.options.reverse = below(dice, 2);
    manner.order = 1 + (below(dice, 4) == 0);
    manner.has_plain_inputs = manner.order == 1 && below(dice, 4) == 0;
    manner.reads_early = below(dice, 4) == 0;
    manner.around.recompute = below(dice, 6) == 0;
    manner.inside.recompute = below(dice, 6) == 0;
    return manner;
}

/* `growth` is added to the size and to the steps. */
static bool check_seed(uint64_t seed, int growth) {
    static const int64_t sizes[] = {1, 2, 3, 3, 4, 5, 8, 17};
    uint64_t dice = seed * UINT64_C(0x9E3779B97F4A7C15);
    const int64_t size = sizes[below(&dice, 8)] + growth;
    scan_manner manner = any_manner(&dice);
    manner.options.steps += growth;
    random_body body = {.depth = 1};
    body.state_count = (size_t)below(&dice, 4);
    body.item_count = (size_t)below(&dice, 3);
    body.output_count = (size_t)below(&dice, 3) + !body.state_count;
    body.visible.count = 1 + below(&dice, 2);
    body.dice = dice;

    char name[48];
    snprintf(name, sizeof name, "KILN_TEST_SEED=%llu", (unsigned long long)seed);
    recurrence subject = {
        .name = name, .body = outermost_body, .output_count = body.output_count, .detail = &body};
    const scan_input matrix = {KN_F32, KN_SHAPE(size, size)};
    for (size_t i = 0; i < body.state_count; i++) subject.states[i] = matrix;
    for (size_t i = 0; i < body.item_count; i++) subject.items[i] = matrix;
    for (int i = 0; i < body.visible.count; i++) subject.captured[i] = matrix;
    return agrees_with_plain_loop(kn_scan, &subject, manner);
}

static void random_bodies_agree_with_a_plain_loop(void **state) {
    (void)state;
    const uint64_t first = number_from_environment("KILN_TEST_SEED", 0);
    const uint64_t count = number_from_environment(
        "KILN_TEST_COUNT", default_device_compiles() ? GPU_BODIES : CPU_BODIES);
    if (default_device_compiles() && count < CPU_BODIES)
        printf("Each new kernel is compiled here, so this runs %d bodies, not %d.\n", (int)count,
               CPU_BODIES);
    int failures = 0;
    const uint64_t instances = counters().plans_from_templates;
    for (uint64_t seed = first; seed - first < count; seed++) {
        for (int growth = 0; growth < SIZES; growth++) failures += !check_seed(seed, growth);
    }
    assert_int_equal(failures, 0);
    /* The last size should often be an instance of the one before. */
    if (count >= CPU_BODIES) assert_true(counters().plans_from_templates - instances > count);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_bodies_agree_with_a_plain_loop)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
