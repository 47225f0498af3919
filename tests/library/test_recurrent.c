/* Recurrent layers and cells against PyTorch, and what PyTorch has no word on. */
#include "support/case_rows.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>

typedef struct kind {
    kn_module *(*layer)(kn_module *, const char *, int64_t, int64_t, const kn_recurrent_options *);
    kn_module *(*cell)(kn_module *, const char *, int64_t, int64_t,
                       const kn_recurrent_cell_options *);
    bool relu;
} kind;

static const kind kinds[] = {{kn_rnn_new, kn_rnn_cell_new, false},
                             {kn_rnn_new, kn_rnn_cell_new, true},
                             {kn_lstm_new, kn_lstm_cell_new, false},
                             {kn_gru_new, kn_gru_cell_new, false}};

/* A refused case comes without parameters. */
static kn_module *loaded(case_call *c, kn_module *module, size_t first) {
    return c->module = c->count > first ? case_module(c, module, first) : module;
}

static kn_dtype weight_type(const case_call *c, size_t first) {
    return c->count > first ? kn_tensor_dtype(c->x[first]) : KN_F32;
}

static void call_layer(case_call *c) {
    const kind *own = c->data;
    const kn_recurrent_options options = {.layers = (int)c->ints[2],
                                          .bidirectional = c->ints[3],
                                          .batch_first = c->ints[4],
                                          .no_bias = c->ints[5],
                                          .dropout = c->numbers[7],
                                          .relu = own->relu,
                                          .dtype = weight_type(c, 4)};
    const kn_module *layer =
        loaded(c, own->layer(KN_ROOT, "layer", c->ints[0], c->ints[1], &options), 4);
    const kn_recurrent_result result = kn_recurrent_forward(
        layer, c->x[0], &(kn_recurrent_forward_options){{c->x[1], c->x[2]}, c->x[3]});
    c->y[0] = result.output;
    c->y[1] = result.state.hidden;
    c->y[2] = result.state.cell;
    if (c->ints[6])
        c->y[kn_is_absent(c->y[2]) ? 2 : 3] = kn_grad(kn_sum_all(kn_square(c->y[0])), c->x[0]);
}

static void call_cell(case_call *c) {
    const kind *own = c->data;
    const kn_recurrent_cell_options options = {
        .no_bias = c->ints[2], .relu = own->relu, .dtype = weight_type(c, 3)};
    const kn_module *cell =
        loaded(c, own->cell(KN_ROOT, "cell", c->ints[0], c->ints[1], &options), 3);
    kn_recurrent_state state =
        kn_recurrent_step(cell, c->x[0], (kn_recurrent_state){c->x[1], c->x[2]});
    state = kn_recurrent_step(cell, kn_neg(c->x[0]), state);
    c->y[0] = state.hidden;
    c->y[1] = state.cell;
}

static const case_row rows[] = {
    {"rnn", call_layer, &kinds[0], 5},      {"relu", call_layer, &kinds[1], 5},
    {"lstm", call_layer, &kinds[2], 5},     {"gru", call_layer, &kinds[3], 5},
    {"rnn_cell", call_cell, &kinds[0], 0},  {"relu_cell", call_cell, &kinds[1], 0},
    {"lstm_cell", call_cell, &kinds[2], 0}, {"gru_cell", call_cell, &kinds[3], 0},
};

CHECK_FAMILY_TEST("recurrent", rows)

static double largest(kn_tensor x) {
    double *values = read_all(x), result = 0;
    for (int64_t i = 0; i < kn_tensor_count(x); i++)
        result = isnan(values[i]) ? INFINITY : fmax(result, fabs(values[i]));
    free(values);
    return result;
}

static void parameters_have_pytorchs_names_and_bounds(void **state) {
    (void)state;
    kn_module *gru = kn_gru_new(KN_ROOT, "gru", 5, 16,
                                &(kn_recurrent_options){.layers = 2, .bidirectional = true});
    const kn_tensor weight = kn_module_variable(gru, "weight_ih_l1_reverse");
    assert_true(kn_shape_equal(kn_tensor_shape(weight), KN_SHAPE(48, 32)));
    assert_true(largest(weight) > 0.24 && largest(weight) <= 0.25);
    assert_ok(kn_tensor_status(kn_module_variable(gru, "bias_hh_l0")));
    kn_module *cell = kn_lstm_cell_new(KN_ROOT, "cell", 2, 3, NULL);
    assert_ok(kn_tensor_status(kn_module_variable(cell, "weight_hh")));
    assert_true(kn_shape_equal(kn_tensor_shape(kn_forward(cell, VECTOR(1, 2))), KN_SHAPE(3)));
    kn_module_free(cell);
    kn_module_free(gru);
}

static void no_steps_and_padding_leave_the_state(void **state) {
    (void)state;
    kn_module *rnn = kn_rnn_new(KN_ROOT, "rnn", 1, 2, NULL);
    kn_recurrent_forward_options options = {.initial.hidden = kn_unsqueeze(VECTOR(3, 4), 0)};
    kn_recurrent_result result =
        kn_recurrent_forward(rnn, kn_zeros(KN_SHAPE(0, 1), NULL), &options);
    assert_true(kn_shape_equal(kn_tensor_shape(result.output), KN_SHAPE(0, 2)));
    assert_holds(result.state.hidden, 0, 3, 4);

    const kn_step step = kn_step_begin();
    options.lengths = kn_zeros((kn_shape){0}, &(kn_tensor_options){.dtype = KN_I32});
    result = kn_recurrent_forward(rnn, kn_unsqueeze(VECTOR(NAN, NAN), 1), &options);
    const kn_tensor gradient =
        kn_grad(kn_sum_all(result.state.hidden), kn_module_variable(rnn, "weight_ih_l0"));
    assert_filled(gradient, 2, 0);
    assert_filled(result.output, 4, 0);
    assert_holds(result.state.hidden, 0, 3, 4);
    assert_ok(kn_step_end(step));
    kn_module_free(rnn);
}

static void dropout_acts_only_in_training(void **state) {
    (void)state;
    kn_module *rnn =
        kn_rnn_new(KN_ROOT, "rnn", 2, 32, &(kn_recurrent_options){.layers = 2, .dropout = 0.5});
    const kn_tensor x = pattern_tensor(KN_F32, KN_SHAPE(1, 2), 1), y = kn_forward(rnn, x);
    assert_true(largest(kn_sub(y, kn_forward(rnn, x))) == 0);
    assert_ok(kn_module_set_mode(rnn, KN_MODE_TRAIN));
    assert_true(largest(kn_sub(y, kn_recurrent_forward(rnn, x, NULL).output)) > 0.01);
    kn_module_free(rnn);
}

static void autocast_narrows_the_output_but_not_the_gradients(void **state) {
    (void)state;
    kn_module *lstm = kn_lstm_new(KN_ROOT, "lstm", 2, 2, NULL);
    const kn_tensor weight = kn_module_variable(lstm, "weight_hh_l0");
    const kn_step step = kn_step_begin();
    const kn_tensor x = pattern_tensor(KN_F32, KN_SHAPE(2, 2), 1), exact = kn_forward(lstm, x);
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.autocast = KN_BF16});
    const kn_tensor narrow = kn_scope_return(scope, kn_forward(lstm, x));
    const kn_tensor gradient = kn_grad(kn_sum_all(narrow), weight);
    assert_int_equal(kn_tensor_dtype(narrow), KN_BF16);
    assert_int_equal(kn_tensor_dtype(gradient), KN_F32);
    assert_true(largest(kn_sub(gradient, kn_grad(kn_sum_all(exact), weight))) < 0.01);
    assert_true(largest(kn_sub(exact, narrow)) < 0.01);
    assert_ok(kn_step_end(step));
    kn_module_free(lstm);
}

static void bad_arguments_are_refused(void **state) {
    (void)state;
    const struct {
        int64_t hidden;
        kn_recurrent_options options;
        const char *words;
    } bad[] = {{0, {0}, "kn_gru_new in gru: the sizes 2 and 0"},
               {INT64_MAX, {0}, "2^24"},
               {3, {.layers = -1}, "-1 layers"},
               {3, {.dropout = NAN}, "dropout"},
               {3, {.relu = true}, "only an RNN"}};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_fails(
            kn_module_status(kn_gru_new(KN_ROOT, "gru", 2, bad[i].hidden, &bad[i].options)),
            KN_ERROR_ARGUMENT, bad[i].words);

    kn_module *gru = kn_gru_new(KN_ROOT, "gru", 2, 3, NULL);
    const kn_tensor x = kn_zeros(KN_SHAPE(4, 1, 2), NULL);
    assert_fails(kn_tensor_status(kn_recurrent_step(gru, x, (kn_recurrent_state){0}).cell),
                 KN_ERROR_ARGUMENT, "gru is a GRU(2, 3), not a recurrent cell");
    assert_int_not_equal(kn_tensor_status(kn_recurrent_forward(NULL, x, NULL).output), KN_OK);
    kn_recurrent_forward_options options = {.initial.cell = x};
    assert_fails(kn_tensor_status(kn_recurrent_forward(gru, x, &options).state.hidden),
                 KN_ERROR_ARGUMENT, "only an LSTM");
    options = (kn_recurrent_forward_options){.lengths = kn_arange(0, 2, 1, NULL)};
    assert_fails(kn_tensor_status(kn_recurrent_forward(gru, x, &options).output), KN_ERROR_SHAPE,
                 "lengths have shape [2]");
    options.lengths = kn_arange(5, 6, 1, NULL);
    const kn_status status = kn_eval(kn_recurrent_forward(gru, x, &options).output);
    assert_fails(status == KN_OK ? kn_sync() : status, KN_ERROR_INDEX, "kn_recurrent_forward");
    kn_module_free(gru);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_cases_from_pytorch),
        scoped_test(parameters_have_pytorchs_names_and_bounds),
        scoped_test(no_steps_and_padding_leave_the_state),
        scoped_test(dropout_acts_only_in_training),
        scoped_test(autocast_narrows_the_output_but_not_the_gradients),
        scoped_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
