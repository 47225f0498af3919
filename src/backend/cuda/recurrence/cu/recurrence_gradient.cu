// Backpropagation through all steps of a recurrent layer. Phase p posts the gradient of W_hh h at
// the p-th step from the end. A thread's state is the gradient of its hidden value, but for what
// flows through W_hh, and that of its cell.

// What the forward pass left of one step, and the gradients of its outputs.
typedef struct saved_step {
    float inputs[4], sums[4], d_sums[4];
    float before, after; // the cell of an LSTM, else the hidden value
    float2 d_outputs;
    bool is_real;
} saved_step;

DEVICE float read_float(const char *address) {
    return *(const float *)address;
}

DEVICE void read_step(const recurrence_arguments *a, const place *at, int step, saved_step *saved) {
    const int unit = at->unit;
    saved->is_real = is_real(a, at, step);
    saved->d_outputs.x = read_element(element_at(a->d_hiddens, at, step, unit));
    FOR(gate, GATES == 1 ? 0 : GATES) {
        const int column = gate * a->width + unit;
        saved->sums[gate] = read_float(element_at(a->sums, at, step, column));
        saved->d_sums[gate] = read_float(element_at(a->d_sums, at, step, column));
        if (KIND == KIND_GRU)
            saved->inputs[gate] = read_element(element_at(a->from_input, at, step, column));
    }
    if (KIND == KIND_LSTM) {
        saved->d_outputs.y = read_float(element_at(a->d_cells, at, step, unit));
        saved->after = read_float(element_at(a->cells, at, step, unit));
        saved->before = step ? read_float(element_at(a->cells, at, step - 1, unit))
                             : read_element(element_at(a->first_cell, at, 0, unit));
    } else if (KIND == KIND_GRU) {
        saved->before = read_element(step ? element_at(a->hiddens, at, step - 1, unit)
                                          : element_at(a->first_hidden, at, 0, unit));
    } else {
        saved->after = read_element(element_at(a->hiddens, at, step, unit));
    }
}

// Sets the gradients of the gates' two matmuls, and returns the state before the step.
DEVICE float2 differentiate_gates(const saved_step *saved, float2 after, float d_inputs[4],
                                  float d_products[4]) {
    const float *sums = saved->sums;
    float2 before = {0, 0};
    if (KIND == KIND_LSTM) {
        const float input = sigmoid(sums[0]), forget = sigmoid(sums[1]), candidate = tanhf(sums[2]);
        const float output = sigmoid(sums[3]), squashed = tanhf(saved->after);
        const float cell = after.y + after.x * output * (1 - squashed * squashed);
        d_inputs[0] = cell * candidate * (input * (1 - input));
        d_inputs[1] = cell * saved->before * (forget * (1 - forget));
        d_inputs[2] = cell * input * (1 - candidate * candidate);
        d_inputs[3] = after.x * squashed * (output * (1 - output));
        before.y = cell * forget;
    } else if (KIND == KIND_GRU) {
        const float reset = sigmoid(saved->inputs[0] + sums[0]);
        const float update = sigmoid(saved->inputs[1] + sums[1]);
        const float candidate = tanhf(saved->inputs[2] + reset * sums[2]);
        d_inputs[2] = after.x * (1 - update) * (1 - candidate * candidate);
        d_inputs[1] = after.x * (saved->before - candidate) * (update * (1 - update));
        d_inputs[0] = d_inputs[2] * sums[2] * (reset * (1 - reset));
        d_products[2] = d_inputs[2] * reset;
        before.x = after.x * update;
    } else if (KIND == KIND_TANH) {
        d_inputs[0] = after.x * (1 - saved->after * saved->after);
    } else {
        d_inputs[0] = saved->after <= 0 ? 0 : after.x;
    }
    FOR(gate, KIND == KIND_GRU ? 2 : GATES) d_products[gate] = d_inputs[gate];
    return before;
}

DEVICE void step_back(const recurrence_arguments *a, const place *at, int phase) {
    const int step = a->steps - 1 - phase;
    saved_step saved = {0};
    if (at->has_element) read_step(a, at, step, &saved);
    float product[1] = {0}, d_inputs[4] = {0}, d_products[4] = {0};
    float2 after = saved.d_outputs;
    if (phase) {
        multiply_posted(a, at, phase - 1, product);
        after.x += product[0] + at->state->x;
        after.y += at->state->y;
    }
    *at->state = saved.is_real ? differentiate_gates(&saved, after, d_inputs, d_products) : after;
    FOR(gate, GATES) {
        d_products[gate] += saved.d_sums[gate];
        if (at->has_element) post(a, at, phase, gate * a->width + at->unit, d_products[gate]);
    }
    finish_posting(a, at);
    if (!at->has_element) return;
    FOR(gate, GATES) {
        const int column = gate * a->width + at->unit;
        write_element(element_at(a->d_from_hidden, at, step, column), d_products[gate]);
        if (KIND == KIND_GRU)
            write_element(element_at(a->d_other, at, step, column), d_inputs[gate]);
    }
}

KERNEL void kiln_kernel(const recurrence_arguments a) {
    place at = place_of_thread(&a);
    const int turns = (at.tiles - at.team + a.teams - 1) / a.teams;
    load_weights(&a, &at);
    for (int phase = 0; phase < a.steps; phase++) {
        for (int turn = 0; turn < turns; turn++) {
            enter_tile(&at, &a, turn);
            step_back(&a, &at, phase);
        }
    }
    for (int turn = 0; turn < turns; turn++) {
        enter_tile(&at, &a, turn);
        float product[1];
        multiply_posted(&a, &at, a.steps - 1, product);
        if (!at.has_element) continue;
        write_element(element_at(a.d_first_hidden, &at, 0, at.unit), product[0] + at.state->x);
        if (KIND == KIND_LSTM) write_element(element_at(a.d_other, &at, 0, at.unit), at.state->y);
    }
}
