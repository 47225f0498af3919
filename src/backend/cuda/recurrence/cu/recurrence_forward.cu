// A recurrent layer over all its steps. Phase 0 posts the first hidden state, and phase t + 1 the
// one after step t. A thread's state is its hidden value and its cell.

DEVICE float2 apply_gates(const float inputs[4], const float sums[4], float2 before) {
    float2 after = before;
    if (KIND == KIND_LSTM) {
        after.y = sigmoid(sums[1]) * before.y + sigmoid(sums[0]) * tanhf(sums[2]);
        after.x = sigmoid(sums[3]) * tanhf(after.y);
    } else if (KIND == KIND_GRU) {
        const float candidate = tanhf(inputs[2] + sigmoid(inputs[0] + sums[0]) * sums[2]);
        after.x = candidate + sigmoid(inputs[1] + sums[1]) * (before.x - candidate);
    } else {
        after.x = KIND == KIND_TANH ? tanhf(sums[0]) : sums[0] < 0 ? 0 : sums[0];
    }
    return after;
}

// The inputs are asked for before the wait, and the outputs written after the post, so that the
// team waits for neither.
DEVICE void step_forward(const recurrence_arguments *a, const place *at, int step) {
    float inputs[4] = {0}, sums[4] = {0}, products[PRODUCTS];
    const bool moves = at->has_element && is_real(a, at, step);
    if (at->has_element) {
        FOR(gate, GATES) {
            const int column = gate * a->width + at->unit;
            inputs[gate] = read_element(element_at(a->from_input, at, step, column));
            sums[gate] =
                KIND == KIND_GRU ? read_element(element_at(a->bias, at, 0, column)) : inputs[gate];
        }
    }
    multiply_posted(a, at, step, products);
    FOR(gate, GATES) sums[gate] += products[gate];
    if (moves) *at->state = apply_gates(inputs, sums, *at->state);
    if (at->has_element) post(a, at, step + 1, at->unit, at->state->x);
    finish_posting(a, at);
    if (!at->has_element) return;
    write_element(element_at(a->hiddens, at, step, at->unit), at->state->x);
    if (KIND == KIND_LSTM) *(float *)element_at(a->cells, at, step, at->unit) = at->state->y;
    if (GATES == 1) return;
    FOR(gate, GATES) * (float *)element_at(a->sums, at, step, gate * a->width + at->unit) =
        sums[gate];
}

KERNEL void kiln_kernel(const recurrence_arguments a) {
    place at = place_of_thread(&a);
    const int turns = (at.tiles - at.team + a.teams - 1) / a.teams;
    load_weights(&a, &at);
    for (int turn = 0; turn < turns; turn++) {
        enter_tile(&at, &a, turn);
        if (at.has_element) {
            at.state->x = read_element(element_at(a.first_hidden, &at, 0, at.unit));
            at.state->y = read_element(element_at(a.first_cell, &at, 0, at.unit));
            post(&a, &at, 0, at.unit, at.state->x);
        }
        finish_posting(&a, &at);
    }
    for (int step = 0; step < a.steps; step++) {
        for (int turn = 0; turn < turns; turn++) {
            enter_tile(&at, &a, turn);
            step_forward(&a, &at, step);
        }
    }
}
