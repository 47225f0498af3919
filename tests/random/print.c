/* A program as text. Arguments that differ between the runs are written first|second. */
#include "random/model.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const statement_names[] = {
    [DO_READ] = "read",
    [DO_EVAL] = "eval",
    [DO_SYNC] = "sync",
    [DO_KEEP] = "keep",
    [DO_RELEASE] = "release",
    [DO_VARIABLE] = "variable",
    [DO_ASSIGN] = "assign",
    [DO_SCOPE_OPEN] = "scope_open",
    [DO_SCOPE_CLOSE] = "scope_return",
    [DO_STEP_BEGIN] = "step_begin",
    [DO_STEP_END] = "step_end",
    [DO_GRAD] = "grad",
    [DO_BACKWARD] = "backward",
    [DO_GRADIENT] = "gradient",
};

static void print_list(const char *label, const int64_t *items, int count) {
    printf(" %s[", label);
    for (int i = 0; i < count; i++) printf("%s%" PRId64, i ? "," : "", items[i]);
    printf("]");
}

static void print_if_set(const char *label, const int64_t items[3]) {
    if (items[0] || items[1] || items[2]) print_list(label, items, 3);
}

static void print_arguments(const instruction *in) {
    for (int i = 0; i < in->operand_count; i++) {
        if (in->operands[i] == NO_VALUE)
            printf(" absent");
        else
            printf(" t%d", in->operands[i]);
    }
    if (in->axis) printf(" axis=%d", in->axis);
    if (in->axes.count) print_list("axes=", in->axes.items, in->axes.count);
    if (in->flag) printf(" flag");
    print_if_set("ints=", in->ints);
    print_if_set("stride=", in->conv.stride);
    print_if_set("padding=", in->conv.padding);
    print_if_set("dilation=", in->conv.dilation);
    if (in->conv.groups) printf(" groups=%" PRId64, in->conv.groups);
    if (in->offsets[0] || in->offsets[1])
        printf(" offset=%" PRId64 "|%" PRId64, in->offsets[0], in->offsets[1]);
    for (int i = 0; i < 2; i++)
        if (in->numbers[0][i] != 0 || in->numbers[1][i] != 0)
            printf(" number%d=%g|%g", i, in->numbers[0][i], in->numbers[1][i]);
}

void print_program(const program *p) {
    model *m = model_new(p, 0);
    for (int index = 0; index < p->count; index++) {
        const instruction *in = &p->instructions[index];
        if (in->is_removed) continue;
        model_execute(m, index);
        printf("  t%-3d %s", index, in->op ? in->op->name : statement_names[in->statement]);
        print_arguments(in);
        const array result = m->values[index].now;
        if (result.items) {
            printf(" ->");
            print_list(kn_dtype_name(result.dtype), result.shape.dims, result.shape.rank);
        }
        printf("\n");
    }
    model_free(m);
    fflush(stdout);
}
