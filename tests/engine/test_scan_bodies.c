/* kn_scan gives the values and gradients of a plain C loop, for bodies that each take another path
 * through the compiler. */
#include "scan_rig.h"
#include "support/default_device.h"

#include <stdio.h>

#define BODY(name)                                                                                 \
    static void name(void *user, kn_tensor *states, const kn_tensor *items, kn_tensor *outputs)
#define UNUSED(...)                                                                                \
    (void)(const void *[]) {                                                                       \
        __VA_ARGS__                                                                                \
    }
#define COUNT(items) (sizeof(items) / sizeof *(items))

static kn_tensor captured(const void *user, int which) {
    return ((const surroundings *)user)->captured[which];
}

BODY(dense) {
    const kn_tensor mixed = kn_linear(states[0], captured(user, 0), captured(user, 1));
    outputs[0] = states[0] = kn_tanh(kn_add(mixed, items[0]));
}

BODY(weight_on_both_sides) {
    const kn_tensor weight = captured(user, 0);
    const kn_tensor column = kn_matmul(weight, kn_transpose(states[0], 0, 1));
    states[0] = kn_tanh(kn_add(kn_transpose(column, 0, 1), items[0]));
    outputs[0] = kn_matmul(states[0], captured(user, 1));
}

BODY(no_states) {
    UNUSED(states);
    outputs[0] = kn_mul(kn_sin(items[0]), captured(user, 0));
}

BODY(no_sequences) {
    UNUSED(items);
    outputs[0] = states[0];
    states[0] = kn_cos(kn_mul(states[0], captured(user, 0)));
}

BODY(no_outputs) {
    UNUSED(user, outputs);
    states[0] = kn_add(kn_mul(states[0], items[0]), items[1]);
}

BODY(integers_and_bools) {
    UNUSED(user);
    states[0] = kn_add(states[0], items[0]);
    states[1] = kn_logical_xor(states[1], kn_greater_scalar(items[1], 0));
    states[2] = kn_where(states[1], kn_add(states[2], items[1]), kn_mul_scalar(states[2], 0.5));
    outputs[0] = states[0];
    outputs[1] = states[1];
}

BODY(halves) {
    outputs[0] = states[0] = kn_tanh(kn_add(kn_mul(states[0], captured(user, 0)), items[0]));
}

BODY(empty_tensors) {
    outputs[0] = states[0] = kn_add(kn_mul(states[0], captured(user, 0)), items[0]);
    outputs[1] = states[1] = kn_add(kn_sin(states[1]), kn_sum(states[0], KN_AXES(0), NULL));
}

BODY(invariants) {
    outputs[0] = kn_mul(states[0], kn_add(states[1], items[0]));
    states[0] = kn_exp(captured(user, 0));
    outputs[1] = captured(user, 0);
    outputs[2] = kn_ones(KN_SHAPE(2), NULL);
}

BODY(items_passed_on) {
    UNUSED(user);
    outputs[0] = states[0];
    outputs[1] = outputs[2] = states[0] = items[0];
}

BODY(swap) {
    UNUSED(user, items);
    const kn_tensor first = states[0];
    states[0] = states[1];
    states[1] = states[2];
    outputs[0] = states[2] = first;
}

BODY(one_value_for_two_states) {
    UNUSED(user);
    outputs[0] = states[0] = states[1] = kn_tanh(kn_add(kn_mul(states[0], items[0]), states[1]));
}

BODY(shift_register) {
    UNUSED(user);
    const kn_tensor parts[] = {kn_narrow(states[0], 1, 1, 2), kn_sin(items[0])};
    states[0] = kn_cat(parts, 2, 1);
    outputs[0] = kn_cat((kn_tensor[]){states[0], items[0], kn_neg(states[0])}, 3, 1);
    outputs[1] = kn_stack((kn_tensor[]){items[0], kn_cos(items[0])}, 2, 0);
}

BODY(views) {
    UNUSED(user);
    outputs[0] = kn_transpose(items[0], 0, 1);
    outputs[1] = kn_expand(kn_select(states[1], 0, 1), KN_SHAPE(2, 3));
    outputs[2] = kn_pad(kn_flip(states[0], KN_AXES(1)), 0, 1, 0, NULL);
    states[0] = kn_transpose(kn_add(states[0], items[0]), 0, 1);
    states[1] = kn_transpose(states[1], 0, 1);
}

BODY(convolution) {
    const kn_conv_options same = {.same = true};
    const kn_tensor mixed = kn_conv2d(states[0], captured(user, 0), captured(user, 1), &same);
    states[0] = kn_tanh(kn_add(kn_mul_scalar(mixed, 0.3), items[0]));
    outputs[0] = kn_conv_transpose2d(items[0], captured(user, 0), kn_absent(), NULL);
}

BODY(reductions) {
    UNUSED(user);
    const kn_tensor x = kn_add(states[0], items[0]);
    states[0] = kn_layer_norm(x, KN_SHAPE(5), kn_absent(), kn_absent(), NULL);
    states[1] = kn_add(states[1], kn_mean_all(x));
    outputs[0] = kn_softmax(x, 0);
    outputs[1] = kn_max(x, KN_AXES(1), NULL);
    outputs[2] = kn_argmax(x, 1, NULL);
}

BODY(attention) {
    const kn_tensor query = kn_add(states[0], items[0]);
    outputs[0] = states[0] =
        kn_scaled_dot_product_attention(query, items[0], captured(user, 0), NULL);
}

BODY(sums_and_sorts) {
    UNUSED(user);
    outputs[0] = kn_cumsum(items[0], 1);
    states[0] = kn_sin(kn_cumsum(kn_add(states[0], outputs[0]), 0));
    outputs[1] = kn_sort(kn_mul(items[0], states[0]), 1, NULL).values;
}

BODY(indexing) {
    const kn_tensor rows = kn_index_select(captured(user, 0), 0, items[0]);
    states[0] = kn_tanh(kn_index_add(states[0], 0, items[0], rows));
    outputs[0] = kn_gather(states[0], 1, items[1]);
    outputs[1] = kn_scatter_add(captured(user, 0), 0, items[1], outputs[0]);
}

BODY(chosen_by_state) {
    UNUSED(items);
    outputs[0] = kn_index_select(captured(user, 0), 0, states[0]);
    states[0] = kn_argmax(outputs[0], 1, NULL);
}

typedef struct nest {
    const surroundings *surroundings;
    kn_tensor outer_state;
    int depth;
} nest;

/* Each level scans the first axis of its item, and also reads the state of the level around it. */
BODY(nest_level) {
    const nest *level = user;
    if (kn_tensor_rank(items[0]) == 1) {
        const kn_tensor mixed = kn_matmul(states[0], captured(level->surroundings, 0));
        outputs[0] = states[0] = kn_tanh(kn_add(kn_mul(mixed, level->outer_state), items[0]));
        return;
    }
    nest inner = {level->surroundings, states[0], level->depth + 1};
    level->surroundings->scan(nest_level, &inner,
                              &(kn_scan_tensors){states, 1, items, 1, outputs, 1},
                              &(kn_scan_options){.reverse = level->depth % 2});
}

BODY(nested) {
    nest_level(&(nest){user, states[0], 1}, states, items, outputs);
}

BODY(inner_scan_of_captured) {
    const surroundings *around = user;
    kn_tensor state = captured(user, 1), stack;
    around->scan(no_sequences, user, &(kn_scan_tensors){&state, 1, NULL, 0, &stack, 1},
                 &(kn_scan_options){.steps = 3});
    outputs[0] = kn_mul(stack, states[0]);
    states[0] = kn_mul(kn_add(states[0], items[0]), state);
}

/* clang-format off */
#define OF(dtype, ...) {dtype, {COUNT(((int[]){__VA_ARGS__})), {__VA_ARGS__}}}
#define F(...) OF(KN_F32, __VA_ARGS__)
#define SCALAR {KN_F32, {0}}
#define NONE {{0}}

/* With few rows a weight's gradient is one matmul after the loop, and with many a running sum. */
static const recurrence recurrences[] = {
    {"few rows", dense, {F(2, 6)}, {F(2, 6)}, {F(6, 6), F(6)}, 1, NULL},
    {"many rows", dense, {F(7, 3)}, {F(7, 3)}, {F(3, 3), F(3)}, 1, NULL},
    {"weight on both sides", weight_on_both_sides, {F(2, 5)}, {F(2, 5)}, {F(5, 5), F(5, 4)}, 1, NULL},
    {"no states", no_states, NONE, {F(3)}, {F(3)}, 1, NULL},
    {"no sequences", no_sequences, {F(3)}, NONE, {F(3)}, 1, NULL},
    {"no outputs", no_outputs, {SCALAR}, {SCALAR, SCALAR}, NONE, 0, NULL},
    {"integers and bools", integers_and_bools, {OF(KN_I64, 3), OF(KN_BOOL, 3), F(3)},
     {OF(KN_I32, 3), F(3)}, NONE, 2, NULL},
    {"empty tensors", empty_tensors, {F(0, 3), F(3)}, {F(0, 3)}, {F(3)}, 2, NULL},
    {"invariants", invariants, {F(3), F(3)}, {F(3), F(2)}, {F(3)}, 3, NULL},
    {"items passed on", items_passed_on, {F(2, 3)}, {F(2, 3)}, NONE, 3, NULL},
    {"swap", swap, {F(3), F(3), F(3)}, NONE, NONE, 1, NULL},
    {"one value for two states", one_value_for_two_states, {F(3), F(3)}, {F(3)}, NONE, 1, NULL},
    {"shift register", shift_register, {F(2, 3)}, {F(2, 1)}, NONE, 2, NULL},
    {"views", views, {F(3, 3), F(3, 3)}, {F(3, 3)}, NONE, 3, NULL},
    {"convolution", convolution, {F(2, 2, 3, 4)}, {F(2, 2, 3, 4)}, {F(2, 2, 3, 3), F(2)}, 1, NULL},
    {"reductions", reductions, {F(3, 5), SCALAR}, {F(3, 5)}, NONE, 3, NULL},
    {"attention", attention, {F(1, 2, 3, 8)}, {F(1, 2, 3, 8)}, {F(1, 2, 3, 8)}, 1, NULL},
    {"sums and sorts", sums_and_sorts, {F(2, 4)}, {F(2, 4)}, NONE, 2, NULL},
    {"indexing", indexing, {F(3, 4)}, {OF(KN_I64, 2), OF(KN_I64, 3, 2)}, {F(3, 4)}, 2, NULL},
    {"chosen by state", chosen_by_state, {OF(KN_I64, 2)}, NONE, {F(4, 4)}, 1, NULL},
    {"eight axes", no_outputs, {F(2, 1, 1, 1, 1, 1, 1, 2)}, {SCALAR, F(2)}, NONE, 0, NULL},
    {"two deep", nested, {F(3)}, {F(2, 3)}, {F(3, 3)}, 1, NULL},
    {"four deep", nested, {F(2)}, {F(2, 3, 2, 2)}, {F(2, 2)}, 1, NULL},
    {"inner scan of captured", inner_scan_of_captured, {F(2)}, {F(2)}, {F(2), F(2)}, 1, NULL},
};

static const recurrence in_bf16 =
    {"bf16", halves, {OF(KN_BF16, 5)}, {OF(KN_BF16, 5)}, {OF(KN_BF16, 5)}, 1, NULL};
/* clang-format on */

/* Where kernels are compiled, each body has only one of the manners, unless KILN_TEST_ALL=1. */
static void check_all(const scan_manner *manners, size_t count, size_t one_in) {
    const bool is_thinned =
        default_device_compiles() && !number_from_environment("KILN_TEST_ALL", 0);
    static size_t turn;
    int failures = 0, cases = 0;
    for (size_t i = 0; i < COUNT(recurrences); i++) {
        const bool is_due = turn++ % one_in == 0;
        for (size_t j = 0; j < count; j++) {
            if (is_thinned && !(is_due && j == i % count)) continue;
            failures += !agrees_with_plain_loop(kn_scan, &recurrences[i], manners[j]);
            cases++;
        }
    }
    if (is_thinned) printf("This runs %d of %zu cases here.\n", cases, count * COUNT(recurrences));
    assert_int_equal(failures, 0);
}

enum { EVERY_BODY = 1, SOME_BODIES = 12 };

static void any_length_direction_and_axis(void **state) {
    (void)state;
    scan_manner manners[20];
    for (int i = 0; i < 20; i++) {
        manners[i] = (scan_manner){
            .options = {.steps = 1 + (i + 2) % 5, .reverse = i % 2, .axis = -(i / 2 % 2)},
            .order = 1};
    }
    check_all(manners, COUNT(manners), EVERY_BODY);
}

static void middle_axes(void **state) {
    (void)state;
    for (int axis = -2; axis <= 1; axis += 3) {
        const scan_manner manner = {.options = {.steps = 3, .axis = axis}, .order = 1};
        assert_true(agrees_with_plain_loop(kn_scan, &recurrences[0], manner));
    }
}

static void second_derivatives(void **state) {
    (void)state;
    const scan_manner manners[] = {
        {.options = {.steps = 3}, .order = 2},
        {.options = {.steps = 2, .reverse = true, .axis = -1}, .order = 2},
        {.options = {.steps = 2}, .order = 2, .has_plain_inputs = true}};
    check_all(manners, COUNT(manners), SOME_BODIES);
}

static void gradients_for_tensors_and_after_reads(void **state) {
    (void)state;
    const scan_manner manners[] = {{.options = {.steps = 3}, .order = 1, .has_plain_inputs = true},
                                   {.options = {.steps = 4}, .order = 1, .reads_early = true},
                                   {.options = {.steps = 3}, .order = 2, .reads_early = true},
                                   {.options = {.steps = 3}}};
    check_all(manners, COUNT(manners), SOME_BODIES);
}

static void scopes_around_and_inside(void **state) {
    (void)state;
    const kn_scan_options three = {.steps = 3};
    const scan_manner manners[] = {
        {.options = three, .order = 1, .around.recompute = true},
        {.options = three, .order = 1, .inside.recompute = true},
        {.options = three, .order = 2, .around.recompute = true, .inside.recompute = true},
        {.options = three, .order = 1, .around.recompute = true, .reads_early = true},
        {.options = three, .order = 1, .around.no_grad = true},
        {.options = three, .order = 1, .inside.no_grad = true}};
    check_all(manners, COUNT(manners), SOME_BODIES);
}

static void half_precision(void **state) {
    (void)state;
    scan_manner manner = {.options = {.steps = 3}, .order = 1, .tolerance = 0.04};
    assert_true(agrees_with_plain_loop(kn_scan, &in_bf16, manner));
    manner.around.autocast = KN_BF16;
    assert_true(agrees_with_plain_loop(kn_scan, &recurrences[0], manner));
    manner.around.autocast = KN_DTYPE_DEFAULT;
    manner.inside.autocast = KN_BF16;
    assert_true(agrees_with_plain_loop(kn_scan, &recurrences[1], manner));
}

static void under_nan_detection_and_profiling(void **state) {
    (void)state;
    kn_set_nan_detection(true);
    kn_set_profiling(true);
    check_all(&(scan_manner){.options = {.steps = 3}, .order = 1}, 1, SOME_BODIES);
}

/* By the length, a loop fits, or is unrolled, or only its gradient's is. */
static void above_the_binding_size(void **state) {
    (void)state;
    skip_if_kernels_compile();
    assert_ok(kn_set_max_binding_bytes(1024));
    const scan_manner manners[] = {{.options = {.steps = 5}, .order = 2},
                                   {.options = {.steps = 12, .axis = -1}, .order = 1},
                                   {.options = {.steps = 30, .reverse = true}, .order = 1}};
    check_all(manners, COUNT(manners), SOME_BODIES);
}

static int restore_settings(void **state) {
    (void)state;
    kn_set_nan_detection(false);
    kn_set_profiling(false);
    return kn_set_max_binding_bytes(0) != KN_OK;
}

static kn_status scan_with_weak_gradient(kn_scan_body body, void *user,
                                         const kn_scan_tensors *tensors,
                                         const kn_scan_options *options) {
    const kn_tensor first = tensors->states[0];
    tensors->states[0] = kn_lerp_scalar(first, kn_detach(first), 0.01);
    return kn_scan(body, user, tensors, options);
}

static void the_comparison_notices_a_weak_gradient(void **state) {
    (void)state;
    const scan_manner manner = {.options = {.steps = 3}, .order = 1};
    printf("The difference below is planted.\n");
    assert_false(agrees_with_plain_loop(scan_with_weak_gradient, &recurrences[0], manner));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_length_direction_and_axis),
        cmocka_unit_test(middle_axes),
        cmocka_unit_test(second_derivatives),
        cmocka_unit_test(gradients_for_tensors_and_after_reads),
        cmocka_unit_test(scopes_around_and_inside),
        cmocka_unit_test(half_precision),
        cmocka_unit_test_teardown(under_nan_detection_and_profiling, restore_settings),
        cmocka_unit_test_teardown(above_the_binding_size, restore_settings),
        cmocka_unit_test(the_comparison_notices_a_weak_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
