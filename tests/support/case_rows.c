/* Calls the row that each case names, and compares its values and gradients with PyTorch's. */
#include "support/case_rows.h"

#include "support/check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const case_row *family_rows;
static size_t family_row_count;

typedef struct loading {
    case_call *call;
    size_t next;
} loading;

static kn_status load_variable(void *user, const kn_module_entry *entry) {
    loading *state = user;
    kn_tensor *input = &state->call->x[state->next++];
    if (state->next > state->call->count ||
        !kn_shape_equal(kn_tensor_shape(*input), kn_tensor_shape(entry->variable)))
        fail_msg("PyTorch has no variable like %s at this place", entry->name);
    const kn_status status = kn_assign(entry->variable, *input);
    *input = entry->variable;
    return status;
}

kn_module *case_module(case_call *c, kn_module *module, size_t first) {
    loading state = {c, first};
    c->module = module;
    if (kn_module_status(module) != KN_OK) return module;
    assert_ok(kn_module_visit(module, load_variable, &state));
    assert_int_equal(state.next, c->count);
    return module;
}

kn_optional case_optional(const case_call *c, int index) {
    return isnan(c->numbers[index]) ? (kn_optional){0} : KN_SET(c->numbers[index]);
}

/* A bad index shows only once the work runs. */
static bool is_refused(kn_tensor y) {
    if (kn_tensor_status(y) != KN_OK) return *kn_error_message() != '\0';
    if (kn_eval(y) != KN_OK || kn_sync() != KN_OK) return true;
    print_error("PyTorch refuses these arguments\n");
    return false;
}

static kn_tensor weighted_sum(const kn_tensor *results, size_t count) {
    kn_tensor sum = KN_ABSENT;
    for (size_t i = 0; i < count; i++) {
        const kn_dtype dtype = kn_tensor_dtype(results[i]);
        if (dtype < KN_F16) continue;
        const kn_tensor weights = pattern_tensor(dtype, kn_tensor_shape(results[i]), (int)i);
        const kn_tensor term = kn_sum_all(kn_mul(results[i], weights));
        sum = kn_is_absent(sum) ? term : kn_add(sum, term);
    }
    return sum;
}

static bool has_outputs(const torch_case *item, const case_call *c, double looseness) {
    kn_tensor results[CASE_MAX_TENSORS];
    int positions[CASE_MAX_TENSORS], values = 0;
    for (; values < item->output_count && !kn_is_absent(c->y[values]); values++) {
        if (kn_tensor_status(c->y[values]) != KN_OK)
            return matches_case(c->y[values], &item->outputs[values], "the result");
        results[positions[values] = values] = c->y[values];
    }
    if (item->output_count != values && item->output_count != values + item->input_count) {
        print_error("the row gives %d results, which is not PyTorch's number\n", values);
        return false;
    }
    int count = values;
    const kn_tensor loss =
        item->output_count > values ? weighted_sum(c->y, (size_t)values) : KN_ABSENT;
    for (int i = values; i < item->output_count; i++) {
        if (item->outputs[i].dtype == KN_DTYPE_DEFAULT) continue;
        results[count] = kn_grad_or_zeros(loss, c->x[i - values]);
        positions[count++] = i;
    }
    bool matches = kn_eval_many(results, (size_t)count) == KN_OK;
    for (int i = 0; i < count; i++) {
        char label[48];
        snprintf(label, sizeof label, i < values ? "result %d" : "gradient %d",
                 i < values ? i : positions[i] - values);
        matches &= matches_case_within(results[i], &item->outputs[positions[i]], label, looseness);
    }
    return matches;
}

static bool check_case(const torch_case *item) {
    size_t index = 0;
    while (index < family_row_count && strcmp(family_rows[index].name, item->name) != 0) index++;
    if (index == family_row_count) {
        print_error("no row calls %s\n", item->name);
        return false;
    }
    const case_row *row = &family_rows[index];
    case_call c = {.count = (size_t)item->input_count,
                   .numbers = item->numbers,
                   .int_count = (size_t)item->number_count,
                   .data = row->data};
    for (int i = 0; i < item->input_count; i++) c.x[i] = case_to_tensor(&item->inputs[i]);
    for (int i = 0; i < item->number_count; i++)
        if (fabs(item->numbers[i]) < 0x1p62) c.ints[i] = (int64_t)item->numbers[i];
    bool matches;
    if (item->outputs[0].dtype == KN_DTYPE_DEFAULT) {
        row->call(&c);
        matches = is_refused(c.y[0]);
    } else {
        const kn_step step = kn_step_begin();
        row->call(&c);
        matches = has_outputs(item, &c, row->looseness > 0 ? row->looseness : 1);
        matches &= kn_step_end(step) == KN_OK;
    }
    kn_module_free(c.module);
    return matches;
}

static void assert_each_row_has_a_case(const char *path) {
    FILE *stream = fopen(path, "r");
    assert_non_null(stream);
    char *line = NULL;
    size_t capacity = 0, missing = 0;
    for (size_t i = 0; i < family_row_count; i++) {
        const size_t length = strlen(family_rows[i].name);
        bool is_found = false;
        rewind(stream);
        while (!is_found && getline(&line, &capacity, stream) > 0)
            is_found = strncmp(line, family_rows[i].name, length) == 0 && line[length] == ' ';
        if (!is_found) print_error("%s has no case of %s\n", path, family_rows[i].name);
        missing += !is_found;
    }
    free(line);
    fclose(stream);
    assert_int_equal(missing, 0);
}

void check_family(const char *family, const case_row *rows, size_t count) {
    const char *folder = getenv("KILN_TEST_CASES");
    char path[2048];
    snprintf(path, sizeof path, "%s/%s.txt", folder ? folder : KILN_TEST_DATA "/library/cases",
             family);
    family_rows = rows;
    family_row_count = count;
    assert_each_row_has_a_case(path);
    check_torch_cases(path, check_case);
}
