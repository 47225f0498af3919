/* Builds the claims of a recurrent layer and of its gradient, and compares what they give. */
#include "recurrence_case.h"

#include "ops/sequence/recurrence.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    INPUT,
    HIDDEN,
    CELL,
    WEIGHT,
    BIAS,
    IS_REAL,
    HIDDENS,
    SUMS,
    CELLS,
    D_HIDDENS,
    D_SUMS,
    D_CELLS,
    D_PRODUCT,
    D_HIDDEN,
    D_OTHER,
    ROLE_COUNT
};

typedef struct layer {
    recurrence_case test;
    kn_shape shapes[ROLE_COUNT];
    kn_dtype dtypes[ROLE_COUNT];
    void *arrays[ROLE_COUNT];
} layer;

static void make_arrays(layer *self) {
    const recurrence_case *test = &self->test;
    const int64_t d = test->directions, b = test->sequences, t = test->steps, h = test->width;
    const int64_t g = kn_gate_count(test->kind) * h;
    const kn_shape gates = KN_SHAPE(d, b, t, g), units = KN_SHAPE(d, b, t, h),
                   state = KN_SHAPE(d, b, h);
    const kn_shape shapes[] = {gates,
                               state,
                               state,
                               KN_SHAPE(d, g, h),
                               KN_SHAPE(d, 1, g),
                               KN_SHAPE(d, b, t, 1),
                               units,
                               gates,
                               units,
                               units,
                               gates,
                               units,
                               gates,
                               state,
                               test->kind == KN_RECURRENCE_GRU ? gates : state};
    for (int role = 0; role < ROLE_COUNT; role++) {
        const bool is_f32 = role == SUMS || role == CELLS || role == D_SUMS || role == D_CELLS;
        const kn_dtype dtype = role == IS_REAL ? KN_BOOL : is_f32 ? KN_F32 : test->dtype;
        const int64_t count = kn_shape_count(shapes[role]);
        void *array = random_array(dtype, count, role == IS_REAL ? 1 : 128);
        for (int64_t i = 0; i < count; i++) {
            /* Of the cells, the layer's caller sees only the last. */
            if (role == D_SUMS || (role == D_CELLS && i / h % t != t - 1))
                set_element(array, dtype, i, 0);
            if (role == WEIGHT)
                set_element(array, dtype, i, element_of(array, dtype, i) / sqrt((double)h));
        }
        self->shapes[role] = shapes[role];
        self->dtypes[role] = dtype;
        self->arrays[role] = array;
    }
}

static void run_claim(const layer *self, bool is_gradient, recurrence_runner *run) {
    const int outputs = kn_recurrence_output_count(self->test.kind);
    kn_claim claim = {.kind = is_gradient ? KN_CLAIM_RECURRENCE_GRADIENT : KN_CLAIM_RECURRENCE,
                      .setting_count = 2,
                      .settings = {self->test.kind, self->test.has_padding}};
    kn_kernel_buffer buffers[ROLE_COUNT];
    void *arrays[ROLE_COUNT];
    kn_kernel kernel = {.kind = KN_KERNEL_CLAIM, .claim = &claim, .buffers = buffers};
    for (int role = 0; role < (is_gradient ? ROLE_COUNT : D_HIDDENS); role++) {
        if (role >= HIDDENS && role < D_PRODUCT && (role - HIDDENS) % 3 >= outputs) continue;
        if (role == D_OTHER && outputs == 1) continue;
        const bool is_read = role < (is_gradient ? D_PRODUCT : HIDDENS);
        const int next = kernel.buffer_count++;
        kn_claim_tensor *tensor = &claim.tensors[next];
        *tensor = (kn_claim_tensor){.buffer = next,
                                    .offset_parameter = KN_NO_PARAMETER,
                                    .dtype = self->dtypes[role],
                                    .rank = self->shapes[role].rank};
        int64_t count = 1;
        for (int axis = tensor->rank; axis-- > 0; count *= tensor->dims[axis]) {
            tensor->dims[axis] = self->shapes[role].dims[axis];
            tensor->strides[axis] = tensor->dims[axis] > 1 ? count : 0;
        }
        ++*(is_read ? &claim.input_count : &claim.output_count);
        buffers[next] = (kn_kernel_buffer){tensor->dtype, count, is_read, !is_read};
        arrays[next] = self->arrays[role];
    }
    run(&kernel, self->test.allows_tf32, arrays);
}

static kn_tensor tensor_of(const layer *self, int role) {
    kn_device cpu;
    assert_ok(kn_device_find("cpu", &cpu));
    const kn_tensor x = kn_from_data(self->arrays[role], self->dtypes[role], self->shapes[role],
                                     &(kn_tensor_options){.device = cpu});
    return role == IS_REAL ? x : kn_cast(x, KN_F64);
}

static void compare(const layer *self, const char *name, kn_tensor actual, kn_tensor expected) {
    const recurrence_case *test = &self->test;
    const bool is_exact = test->dtype == KN_F32 && !test->allows_tf32;
    const double tolerance = is_exact ? 1e-5 : test->dtype == KN_BF16 ? 3e-2 : 4e-3;
    double error = NAN;
    assert_ok(kn_read_f64(
        kn_div(kn_max_all(kn_abs(kn_sub(actual, expected))), kn_max_all(kn_abs(expected))), &error,
        1));
    if (error <= tolerance) return;
    fail_msg("%s layer of kind %d, %d sequences, width %d: %s is off by %g",
             kn_dtype_name(test->dtype), test->kind, test->sequences, test->width, name, error);
}

static void compare_with_reference(const layer *self) {
    const bool is_gru = self->test.kind == KN_RECURRENCE_GRU,
               has_cell = self->test.kind == KN_RECURRENCE_LSTM;
    const kn_recurrent_sequence given = {
        self->test.kind,
        tensor_of(self, INPUT),
        tensor_of(self, WEIGHT),
        is_gru ? tensor_of(self, BIAS) : KN_ABSENT,
        self->test.has_padding ? tensor_of(self, IS_REAL) : KN_ABSENT,
        {tensor_of(self, HIDDEN), has_cell ? tensor_of(self, CELL) : KN_ABSENT}};
    const kn_recurrent_state found = kn_run_recurrence(&given);
    compare(self, "hiddens", tensor_of(self, HIDDENS), found.hidden);
    kn_tensor loss = kn_sum_all(kn_mul(found.hidden, tensor_of(self, D_HIDDENS)));
    if (has_cell) {
        compare(self, "the last cell", kn_select(tensor_of(self, CELLS), 2, -1), found.cell);
        loss = kn_add(loss,
                      kn_sum_all(kn_mul(found.cell, kn_select(tensor_of(self, D_CELLS), 2, -1))));
        compare(self, "the cell's gradient", tensor_of(self, D_OTHER),
                kn_grad(loss, given.initial.cell));
    }
    compare(self, "the input's gradient", tensor_of(self, is_gru ? D_OTHER : D_PRODUCT),
            kn_grad(loss, given.from_input));
    compare(self, "the hidden gradient", tensor_of(self, D_HIDDEN),
            kn_grad(loss, given.initial.hidden));
    if (!is_gru) return;
    compare(self, "the bias's gradient", kn_sum(tensor_of(self, D_PRODUCT), KN_AXES(1, 2), NULL),
            kn_squeeze(kn_grad(loss, given.bias), 1));
}

void check_recurrence(recurrence_case test, recurrence_runner *run) {
    layer self = {.test = test};
    make_arrays(&self);
    run_claim(&self, false, run);
    run_claim(&self, true, run);
    const kn_step step = kn_step_begin();
    compare_with_reference(&self);
    assert_ok(kn_step_end(step));
    for (int role = 0; role < ROLE_COUNT; role++) free(self.arrays[role]);
}
