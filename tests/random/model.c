/* Interprets instructions on the reference's arrays, and mirrors scopes, steps and variables. */
#include "random/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

model *model_new(const program *p, int run) {
    model *m = allocate(1, sizeof *m);
    m->program = p;
    m->run = run;
    m->step = NO_VALUE;
    return m;
}

void model_free(model *m) {
    free(m);
    arrays_free();
    tape_truncate(0);
}

bool is_sharp(real x) {
    return error_of(x) <= (is_half(dtype_of(x)) ? 0.1 : 1e-3) * (1 + fabs(value_of(x)));
}

bool model_is_recording(const model *m) {
    return m->step != NO_VALUE && !m->scopes[m->depth].no_grad;
}

call model_call(const model *m, int index) {
    const instruction *in = &m->program->instructions[index];
    const kn_mode mode = m->scopes[m->depth].mode;
    call c = {.in = in,
              .numbers = in->numbers[m->run],
              .offset = in->offsets[m->run],
              .seed = in->seeds[m->run],
              .is_training =
                  mode == KN_MODE_INHERIT ? model_is_recording(m) : mode == KN_MODE_TRAIN};
    for (int i = 0; i < in->operand_count; i++)
        if (in->operands[i] != NO_VALUE) c.x[i] = m->values[in->operands[i]].now;
    return c;
}

void model_mark_upstream(const model *m, int y, bool marks[MAX_INSTRUCTIONS]) {
    memset(marks, 0, MAX_INSTRUCTIONS * sizeof *marks);
    marks[y] = true;
    for (int index = y; index > m->step; index--) {
        if (!marks[index]) continue;
        for (int i = 0; i < m->values[index].source_count; i++)
            marks[m->values[index].sources[i]] = true;
    }
}

static array gradient_of(const model *m, array y, int y_writer, int x) {
    bool marks[MAX_INSTRUCTIONS];
    tape_range ranges[MAX_INSTRUCTIONS];
    int count = 0;
    model_mark_upstream(m, y_writer, marks);
    for (int index = m->step + 1; index <= y_writer; index++)
        if (marks[index] && index > m->values[x].writer) ranges[count++] = m->values[index].range;
    return array_gradient(y, m->values[x].now, ranges, count);
}

/* Gives each element a tape entry of its own, so that a view has a gradient apart from its base. */
static void set_result(model *m, int index, array result, bool passes_gradient) {
    const instruction *in = &m->program->instructions[index];
    model_value *value = &m->values[index];
    passes_gradient = passes_gradient && model_is_recording(m) && is_float(result.dtype);
    value->now = array_new(result.dtype, result.shape);
    for (int64_t i = 0; i < result.count; i++) {
        const real item = result.items[i];
        value->now.items[i] = real_carried(result.dtype, value_of(item), error_of(item),
                                           passes_gradient ? item : NO_REAL);
    }
    for (int i = 0; passes_gradient && i < in->operand_count; i++) {
        if (in->operands[i] == NO_VALUE) continue;
        const model_value *source = &m->values[m->values[in->operands[i]].writer];
        value->sources[value->source_count++] = m->values[in->operands[i]].writer;
        if (m->values[in->operands[i]].writer > m->step && source->order > value->order)
            value->order = source->order;
    }
    value->order += in->statement == DO_GRAD || in->statement == DO_GRADIENT;
}

static bool has_same_items(array a, array b) {
    return a.count > 0 && memcmp(a.items, b.items, (size_t)a.count * sizeof *a.items) == 0;
}

static void remember_for_cancel(model_value *value) {
    value->before_step = value->now;
    value->writer_before_step = value->writer;
}

static void end_step(model *m, int index, bool is_cancelled) {
    for (int i = 0; is_cancelled && i < index; i++) {
        if (m->program->instructions[i].statement != DO_VARIABLE) continue;
        m->values[i].now = m->values[i].before_step;
        m->values[i].writer = m->values[i].writer_before_step;
    }
    m->step = NO_VALUE;
    m->depth--;
}

static void open_scope(model *m, bool no_grad, kn_mode mode) {
    const kn_scope_options outer = m->scopes[m->depth++];
    m->scopes[m->depth] = (kn_scope_options){.no_grad = no_grad || outer.no_grad,
                                             .mode = mode == KN_MODE_INHERIT ? outer.mode : mode};
}

void model_execute(model *m, int index) {
    const instruction *in = &m->program->instructions[index];
    const call c = model_call(m, index);
    model_value *value = &m->values[index];
    *value = (model_value){.writer = index, .range.begin = tape_size()};
    switch (in->statement) {
    case DO_OP: {
        const array result = in->op->reference(&c);
        value->may_be_operand = (in->op->traits & MAY_PASS) && result.dtype == c.x[0].dtype &&
                                kn_shape_equal(result.shape, c.x[0].shape);
        set_result(m, index, result, !(in->op->traits & NO_GRADIENT));
        /* If it is its operand, the gradients of the two are one sum, which has any order. */
        if (value->may_be_operand && value->source_count && has_same_items(result, c.x[0]))
            value->now = result;
        break;
    }
    case DO_KEEP:
    case DO_BACKWARD: set_result(m, index, c.x[0], true); break;
    case DO_VARIABLE:
        set_result(m, index, c.x[0], false);
        remember_for_cancel(value);
        break;
    case DO_ASSIGN:
        set_result(m, index, array_broadcast(array_convert(c.x[1], c.x[0].dtype), c.x[0].shape),
                   false);
        m->values[in->operands[0]].now = value->now;
        m->values[in->operands[0]].writer = index;
        break;
    case DO_GRAD:
    case DO_GRADIENT:
        set_result(m, index,
                   gradient_of(m, c.x[0], m->values[in->operands[0]].writer, in->operands[1]),
                   true);
        break;
    case DO_SCOPE_OPEN: open_scope(m, in->flag, (kn_mode)in->ints[0]); break;
    case DO_SCOPE_CLOSE: m->depth--; break;
    case DO_STEP_BEGIN:
        for (int i = 0; i < index; i++) remember_for_cancel(&m->values[i]);
        open_scope(m, false, KN_MODE_INHERIT);
        m->step = index;
        break;
    case DO_STEP_END: end_step(m, index, in->flag); break;
    case DO_READ:
    case DO_EVAL:
    case DO_SYNC:
    case DO_RELEASE: break;
    }
    value->range.end = tape_size();
}
