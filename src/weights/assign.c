/* Loads a weight set into modules, as load_state_dict does. Every name and shape is matched first
 * and the variables are replaced in one commit, so a failure changes nothing. */
#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "tensor/load/identity.h"
#include "tensor/load/narrowing.h"
#include "tensor/load/replace.h"
#include "weights/cursor.h"
#include "weights/quantized.h"
#include "weights/undo_file.h"

#include <kiln/elementwise.h>
#include <kiln/variable.h>
#include <string.h>

/* Of each kind of mismatch, a message lists names until it has this many bytes. */
#define LISTED_BYTES 150

typedef struct mismatches {
    const char *kind;
    kn_mismatch code;
    bool is_allowed;
    kn_text listed;
    size_t count, unlisted;
} mismatches;

typedef struct assignment {
    const kn_weights *weights;
    kn_load_options options;
    kn_tensor_list variables;
    /* For each of `variables`: the first that is the same one, and in that first the position of
     * its new value, or -1. */
    size_t *first;
    int64_t *positions;
    bool *used; /* one for each tensor of `weights` */
    mismatches misshapen, conflicting, missing, unexpected;
} assignment;

/* Counts a mismatch. True if its name was listed, so that details may follow. */
static bool record_mismatch(const assignment *work, mismatches *found, const char *name) {
    if (work->options.report) work->options.report(work->options.user, found->code, name);
    if (found->is_allowed) return false;
    found->count++;
    if (found->listed.length >= LISTED_BYTES) {
        found->unlisted++;
        return false;
    }
    kn_text_append(&found->listed, "%s\"%s\"", found->count > 1 ? ", " : "", KN_PRINTABLE(name));
    return true;
}

static kn_status find_ties(assignment *work) {
    kn_tensor *handles = kn_alloc(work->variables.count, sizeof *handles);
    if (!handles) return KN_ERROR_MEMORY;
    for (size_t i = 0; i < work->variables.count; i++) {
        handles[i] = work->variables.items[i].tensor;
        work->positions[i] = -1;
    }
    const kn_status status = kn_find_ties(handles, work->variables.count, work->first);
    kn_free(handles);
    return status;
}

static kn_status compare_bits(const kn_weights *weights, size_t a, size_t b, bool *same) {
    const kn_stored_tensor *a_source = kn_weights_source(weights, a),
                           *b_source = kn_weights_source(weights, b);
    *same = kn_weights_info(weights, a).dtype == kn_weights_info(weights, b).dtype;
    if (!*same || (a_source && b_source && kn_same_stored_tensor(a_source, b_source))) return KN_OK;
    kn_cursor left, right = {0};
    kn_status status = kn_cursor_open(&left, weights, a);
    if (status == KN_OK) status = kn_cursor_open(&right, weights, b);
    *same = left.size == right.size;
    while (status == KN_OK && *same && left.done < left.size) {
        const unsigned char *left_piece, *right_piece;
        size_t size;
        status = kn_cursor_next(&left, &left_piece, &size);
        if (status == KN_OK) status = kn_cursor_next(&right, &right_piece, &size);
        if (status == KN_OK) *same = memcmp(left_piece, right_piece, size) == 0;
    }
    kn_cursor_close(&left);
    kn_cursor_close(&right);
    return status;
}

/* A variable's value from a weight of another shape, if an earlier release saved it so; else
 * absent. */
static kn_tensor upgraded(const kn_weights *weights, size_t position, kn_tensor variable) {
    kn_cell *cell = kn_cell_of(variable);
    const bool may_be = cell && cell->upgrade &&
                        !kn_shape_equal(kn_weights_info(weights, position).shape, cell->shape);
    const kn_tensor value =
        may_be ? cell->upgrade(kn_weights_at(weights, position).tensor) : KN_ABSENT;
    const bool fits =
        may_be && !kn_is_absent(value) && kn_shape_equal(kn_tensor_shape(value), cell->shape);
    kn_cell_release(cell);
    return fits ? value : KN_ABSENT;
}

static bool can_upgrade(const kn_weights *weights, size_t position, kn_tensor variable) {
    const kn_scope scope = kn_scope_open();
    const bool can = !kn_is_absent(upgraded(weights, position, variable));
    kn_scope_close(scope);
    return can;
}

static kn_status match_variable(assignment *work, size_t index) {
    const kn_named_tensor variable = work->variables.items[index];
    const int64_t position = kn_weights_position(work->weights, variable.name);
    if (position < 0) return KN_OK;
    work->used[position] = true;
    KN_TRY(kn_weights_check(work->weights, (size_t)position));
    const kn_weight_info given = kn_weights_info(work->weights, (size_t)position);

    int64_t *chosen = &work->positions[work->first[index]];
    const kn_shape needed = kn_tensor_shape(variable.tensor);
    if (!kn_shape_equal(given.shape, needed) &&
        !can_upgrade(work->weights, (size_t)position, variable.tensor)) {
        if (record_mismatch(work, &work->misshapen, given.name)) {
            kn_text_append(&work->misshapen.listed, " is %s for a variable of %s",
                           KN_SHAPE_TEXT(given.shape), KN_SHAPE_TEXT(needed));
        }
    } else if (*chosen >= 0) {
        bool same;
        KN_TRY(compare_bits(work->weights, (size_t)*chosen, (size_t)position, &same));
        if (!same && record_mismatch(work, &work->conflicting, given.name)) {
            kn_text_append(&work->conflicting.listed, " and \"%s\"",
                           KN_PRINTABLE(kn_weights_info(work->weights, (size_t)*chosen).name));
        }
    }
    if (*chosen < 0) *chosen = position;
    return KN_OK;
}

static kn_status report(const assignment *work) {
    const mismatches *kinds[] = {&work->misshapen, &work->conflicting, &work->missing,
                                 &work->unexpected};
    kn_text text = {0};
    bool fits = true;
    for (size_t i = 0; i < KN_COUNT_OF(kinds); i++) {
        if (kinds[i]->count == 0) continue;
        kn_text_append(&text, "%s%s: %s", fits ? "" : "; ", kinds[i]->kind,
                       kn_text_string(&kinds[i]->listed));
        if (kinds[i]->unlisted) kn_text_append(&text, " and %zu more", kinds[i]->unlisted);
        fits = false;
    }
    if (fits) return KN_OK;
    const kn_status status = work->misshapen.count ? KN_ERROR_SHAPE : KN_ERROR_FORMAT;
    kn_fail(status, "the weights do not fit the model (%s)", kn_text_string(&text));
    kn_text_free(&text);
    return status;
}

static kn_status match(assignment *work) {
    work->first = kn_alloc(work->variables.count, sizeof *work->first);
    work->positions = kn_alloc(work->variables.count, sizeof *work->positions);
    work->used = kn_alloc(kn_weights_count(work->weights), sizeof *work->used);
    if (!work->first || !work->positions || !work->used) return KN_ERROR_MEMORY;
    KN_TRY(find_ties(work));
    for (size_t i = 0; i < work->variables.count; i++) KN_TRY(match_variable(work, i));

    for (size_t i = 0; i < work->variables.count; i++) {
        if (work->first[i] != i || work->positions[i] >= 0) continue;
        if (kn_is_optional(work->variables.items[i].tensor)) continue;
        record_mismatch(work, &work->missing, work->variables.items[i].name);
    }
    for (size_t i = 0; i < kn_weights_count(work->weights); i++) {
        if (!work->used[i])
            record_mismatch(work, &work->unexpected, kn_weights_info(work->weights, i).name);
    }
    return report(work);
}

static kn_status fill_from_file(const void *user, kn_dtype dtype, void *elements) {
    const kn_weight *entry = user;
    return kn_about_tensor(entry->name, kn_stored_tensor_read(&entry->source, dtype, elements));
}

static kn_status prepare_replacement(const kn_weights *weights, size_t position,
                                     kn_replacement *next) {
    const kn_tensor former = upgraded(weights, position, next->variable);
    if (!kn_is_absent(former)) {
        next->value = kn_to(former, kn_tensor_device(next->variable));
        return kn_tensor_status(next->value);
    }
    next->fill = fill_from_file;
    next->user = &weights->entries.items[position];
    if (kn_weights_unread(weights, position)) return KN_OK;
    const kn_named_tensor item = kn_weights_at(weights, position);
    KN_TRY(kn_about_tensor(item.name,
                           kn_check_tensor_fits(item.tensor, kn_tensor_dtype(next->variable))));
    /* The cast comes first: the variable's device may lack the stored type. */
    next->value = kn_to(kn_cast(item.tensor, kn_tensor_dtype(next->variable)),
                        kn_tensor_device(next->variable));
    return kn_about_tensor(item.name, kn_tensor_status(next->value));
}

static void exchange(void *matrices, kn_former_layers *former) {
    kn_exchange_matrices(matrices, former);
}

static kn_status replace(const kn_replacement *replacements, size_t count,
                         kn_matrix_list *matrices) {
    kn_undo_file undo = kn_undo_file_new();
    kn_replace_options options = {.undo = &undo.log, .exchange = exchange, .user = matrices};
    kn_status status = kn_describe_former_matrices(matrices, &options.former);
    if (status == KN_OK)
        status = kn_replace_values(replacements, count, &options);
    else
        kn_former_layers_release(options.former);
    kn_undo_file_close(&undo);
    return status;
}

static kn_status commit(const assignment *work, kn_matrix_list *matrices) {
    kn_replacement *replacements = kn_alloc(work->variables.count, sizeof *replacements);
    if (!replacements) return KN_ERROR_MEMORY;
    const kn_scope scope = kn_scope_open();
    kn_status status = KN_OK;
    size_t count = 0;
    for (size_t i = 0; i < work->variables.count && status == KN_OK; i++) {
        if (work->positions[i] < 0) continue;
        replacements[count].variable = work->variables.items[i].tensor;
        status =
            prepare_replacement(work->weights, (size_t)work->positions[i], &replacements[count++]);
    }
    if (status == KN_OK) status = replace(replacements, count, matrices);
    kn_scope_close(scope);
    kn_free(replacements);
    return status;
}

static kn_status assign(kn_quantized_load *load, const kn_load_options *options) {
    const kn_load_options given = options ? *options : (kn_load_options){0};
    assignment work = {
        .weights = load->weights,
        .variables = load->variables,
        .options = given,
        .misshapen = {.kind = "misshapen", .code = KN_MISMATCH_SHAPE},
        .conflicting = {.kind = "tied but different", .code = KN_MISMATCH_TIE},
        .missing = {.kind = "missing",
                    .code = KN_MISMATCH_MISSING,
                    .is_allowed = given.allow_missing},
        .unexpected = {.kind = "unexpected",
                       .code = KN_MISMATCH_UNEXPECTED,
                       .is_allowed = given.allow_unexpected},
    };
    kn_status status = match(&work);
    if (status == KN_OK) status = commit(&work, &load->matrices);

    kn_text_free(&work.misshapen.listed);
    kn_text_free(&work.conflicting.listed);
    kn_text_free(&work.missing.listed);
    kn_text_free(&work.unexpected.listed);
    kn_free(work.first);
    kn_free(work.positions);
    kn_free(work.used);
    return status;
}

kn_status kn_weights_assign(const kn_weights *weights, const kn_named_module *modules, size_t count,
                            const kn_load_options *options) {
    KN_TRY(kn_weights_status(weights));
    if (kn_current_context()->step_depth) {
        return kn_fail(KN_ERROR_STATE, "weights cannot be loaded inside a step; end it first");
    }
    kn_quantized_load load;
    kn_status status = kn_quantized_load_begin(&load, weights, modules, count);
    if (status == KN_OK) status = assign(&load, options);
    kn_quantized_load_end(&load);
    return status;
}
