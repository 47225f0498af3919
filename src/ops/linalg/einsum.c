/* einsum: parses the equation, then contracts the operands in pairs, the smallest result first.
 * Each contraction is one batched matmul. */
#include "ops/support.h"

/* The axes under "..." have the labels below KN_MAX_RANK, and the letters follow in the order of
 * an implicit result. */
#define LABEL_COUNT (KN_MAX_RANK + 52)

/* The search for the next pair compares at most this many operands. */
#define MAX_COMPARED 16

typedef uint64_t label_set;

typedef struct subscripts {
    int count;
    int labels[KN_MAX_RANK];
} subscripts;

/* An operand with no axis of size 1, and no label twice. */
typedef struct term {
    kn_tensor x;
    subscripts axes;
} term;

typedef struct equation {
    const char *text;
    int64_t sizes[LABEL_COUNT];
    size_t written[LABEL_COUNT]; /* how often each label occurs among the operands */
    size_t users[LABEL_COUNT];   /* the terms that have it, and the result */
    subscripts result;
} equation;

static const char op[] = "kn_einsum";

static label_set bit(int label) {
    return (label_set)1 << label;
}

static label_set set_of(const subscripts *axes) {
    label_set set = 0;
    for (int i = 0; i < axes->count; i++) set |= bit(axes->labels[i]);
    return set;
}

static bool refuse(const equation *e, const char *problem) {
    kn_report(op, KN_ERROR_ARGUMENT, "\"%.100s\" %s", e->text, problem);
    return false;
}

static int label_of(char letter) {
    if (letter >= 'A' && letter <= 'Z') return KN_MAX_RANK + letter - 'A';
    return letter >= 'a' && letter <= 'z' ? KN_MAX_RANK + 26 + letter - 'a' : -1;
}

/* Reads the letters of one operand or of the result, and where "..." stands among them, or -1. */
static bool read_letters(const equation *e, const char **cursor, subscripts *axes, int *ellipsis) {
    const char *at = *cursor;
    *axes = (subscripts){0};
    *ellipsis = -1;
    for (; *at && *at != ',' && strncmp(at, "->", 2) != 0; at++) {
        if (*at == ' ') continue;
        if (*ellipsis < 0 && strncmp(at, "...", 3) == 0) {
            *ellipsis = axes->count;
            at += 2;
        } else if (label_of(*at) < 0) {
            return refuse(e, "may hold only letters, commas, \"->\" and one \"...\" in a term");
        } else if (axes->count == KN_MAX_RANK) {
            return refuse(e, "has a term with more axes than a tensor can have");
        } else {
            axes->labels[axes->count++] = label_of(*at);
        }
    }
    *cursor = at;
    return true;
}

static void insert_ellipsis(subscripts *axes, int at, int width) {
    for (int i = axes->count - 1; i >= at; i--) axes->labels[i + width] = axes->labels[i];
    for (int i = 0; i < width; i++) axes->labels[at + i] = KN_MAX_RANK - width + i;
    axes->count += width;
}

static bool read_operand(equation *e, const char **cursor, size_t index, term *operand) {
    int ellipsis;
    const kn_node *node = kn_input(op, operand->x);
    if (!node || !read_letters(e, cursor, &operand->axes, &ellipsis)) return false;
    const int unnamed = node->shape->count - operand->axes.count;
    bool fits = unnamed == 0 || (unnamed > 0 && ellipsis >= 0);
    if (fits && unnamed) insert_ellipsis(&operand->axes, ellipsis, unnamed);
    for (int i = 0; fits && i < operand->axes.count; i++) {
        const int label = operand->axes.labels[i];
        const int64_t size = node->shape->items[i];
        if (!e->written[label]++ || e->sizes[label] == 1) e->sizes[label] = size;
        fits = size == 1 || size == e->sizes[label];
        for (int j = 0; j < i; j++)
            fits &= operand->axes.labels[j] != label || node->shape->items[j] == size;
    }
    if (!fits) {
        kn_report(op, KN_ERROR_SHAPE,
                  "operand %zu has shape %s, which does not fit its letters in \"%.100s\", or "
                  "their sizes so far",
                  index, KN_NODE_SHAPE_TEXT(node), e->text);
    }
    return fits;
}

static bool read_result(equation *e, const char *cursor) {
    subscripts *axes = &e->result;
    int ellipsis = 0, width = 0, count = 0;
    for (int label = 0; label < KN_MAX_RANK; label++) width += e->written[label] > 0;
    if (*cursor) {
        cursor += 2;
        if (!read_letters(e, &cursor, axes, &ellipsis)) return false;
        if (*cursor) return refuse(e, "has more than one result");
        count = axes->count;
    } else {
        for (int label = KN_MAX_RANK; label < LABEL_COUNT; label++) {
            if (e->written[label] == 1 && count++ < KN_MAX_RANK)
                axes->labels[axes->count++] = label;
        }
    }
    if (count + (ellipsis < 0 ? 0 : width) > KN_MAX_RANK)
        return refuse(e, "has a result with more axes than a tensor can have");
    if (ellipsis >= 0) insert_ellipsis(axes, ellipsis, width);
    for (int i = 0; i < axes->count; i++) {
        if (!e->written[axes->labels[i]] || e->users[axes->labels[i]]++)
            return refuse(e, "has a letter in its result twice, or one that no operand has");
    }
    return true;
}

static bool read_equation(equation *e, term *terms, size_t count) {
    const char *cursor = e->text;
    for (size_t i = 0; i < count; i++) {
        if (!read_operand(e, &cursor, i, &terms[i])) return false;
        if ((*cursor == ',') != (i + 1 < count))
            return refuse(e, "does not have one term for each operand");
        cursor += i + 1 < count;
    }
    return read_result(e, cursor);
}

static int place_of(const subscripts *axes, int label) {
    int place = 0;
    while (place < axes->count && axes->labels[place] != label) place++;
    return place;
}

static void drop_axis(subscripts *axes, int axis) {
    for (int i = axis + 1; i < axes->count; i++) axes->labels[i - 1] = axes->labels[i];
    axes->count--;
}

/* Drops the axes of size 1, which broadcast, and takes the diagonals of repeated labels. */
static void simplify(term *t) {
    for (int i = t->axes.count - 1; i >= 0; i--) {
        const int first = place_of(&t->axes, t->axes.labels[i]);
        if (kn_tensor_size(t->x, i) == 1)
            t->x = kn_squeeze(t->x, i);
        else if (first < i)
            t->x = kn_movedim(kn_diagonal(t->x, first, i, 0), -1, first);
        else
            continue;
        drop_axis(&t->axes, i);
    }
}

static void count_users(equation *e, const term *t, bool joins) {
    for (int i = 0; i < t->axes.count; i++) e->users[t->axes.labels[i]] += joins ? 1 : SIZE_MAX;
}

/* Sums over the labels that nothing else has. */
static void sum_own_labels(equation *e, term *t) {
    kn_axes own = {0};
    for (int i = t->axes.count - 1; i >= 0; i--) {
        if (e->users[t->axes.labels[i]] > 1) continue;
        own.items[own.count++] = i;
        drop_axis(&t->axes, i);
    }
    if (own.count) t->x = kn_cast(kn_sum(t->x, own, NULL), kn_tensor_dtype(t->x));
}

/* The labels that only these two have. */
static label_set summed_between(const equation *e, const term *a, const term *b) {
    label_set summed = set_of(&a->axes) & set_of(&b->axes);
    for (int i = 0; i < a->axes.count; i++) {
        if (e->users[a->axes.labels[i]] > 2) summed &= ~bit(a->axes.labels[i]);
    }
    return summed;
}

/* The number of elements that contracting the pair gives. */
static double cost_of(const equation *e, const term *a, const term *b, bool *is_possible) {
    const label_set kept = (set_of(&a->axes) | set_of(&b->axes)) & ~summed_between(e, a, b);
    double elements = 1;
    int rank = 0;
    for (int label = 0; label < LABEL_COUNT; label++) {
        if (!(kept & bit(label))) continue;
        elements *= (double)e->sizes[label];
        rank++;
    }
    *is_possible = rank <= KN_MAX_RANK;
    return elements;
}

static subscripts among(const subscripts *axes, label_set set) {
    subscripts chosen = {0};
    for (int i = 0; i < axes->count; i++) {
        if (set & bit(axes->labels[i])) chosen.labels[chosen.count++] = axes->labels[i];
    }
    return chosen;
}

/* Orders the axes as the three groups list them, and merges each group into one. */
static kn_tensor grouped(const equation *e, const term *t, const subscripts groups[3]) {
    kn_axes order = {0};
    kn_shape shape = {3, {1, 1, 1}};
    for (int group = 0; group < 3; group++) {
        for (int i = 0; i < groups[group].count; i++) {
            order.items[order.count++] = place_of(&t->axes, groups[group].labels[i]);
            shape.dims[group] *= e->sizes[groups[group].labels[i]];
        }
    }
    return kn_reshape(kn_permute(t->x, order), shape);
}

static kn_shape shape_of(const equation *e, const subscripts *axes) {
    kn_shape shape = {.rank = axes->count};
    for (int i = 0; i < axes->count; i++) shape.dims[i] = e->sizes[axes->labels[i]];
    return shape;
}

static term contracted(equation *e, const term *a, const term *b) {
    const label_set left = set_of(&a->axes), right = set_of(&b->axes);
    const label_set summed = summed_between(e, a, b);
    const subscripts inner = among(&a->axes, summed);
    const subscripts kept[] = {among(&a->axes, left & right & ~summed), among(&a->axes, ~right),
                               among(&b->axes, ~left)};
    const kn_tensor rows = grouped(e, a, (subscripts[]){kept[0], kept[1], inner});
    const kn_tensor columns = grouped(e, b, (subscripts[]){kept[0], inner, kept[2]});
    term product = {.x = summed ? kn_matmul(rows, columns) : kn_mul(rows, columns)};
    for (int group = 0; group < 3; group++) {
        for (int i = 0; i < kept[group].count; i++)
            product.axes.labels[product.axes.count++] = kept[group].labels[i];
    }
    product.x = kn_reshape(product.x, shape_of(e, &product.axes));
    count_users(e, a, false);
    count_users(e, b, false);
    count_users(e, &product, true);
    return product;
}

/* Replaces the pair whose contraction is smallest by that contraction; the last term fills the
 * gap. */
static bool contract_cheapest(equation *e, term *terms, size_t count) {
    size_t first = 0, second = 0;
    double least = 0;
    for (size_t j = 1; j < KN_MIN(count, MAX_COMPARED); j++) {
        for (size_t i = 0; i < j; i++) {
            bool is_possible;
            const double cost = cost_of(e, &terms[i], &terms[j], &is_possible);
            if (!is_possible || (second && cost >= least)) continue;
            least = cost;
            first = i;
            second = j;
        }
    }
    if (!second) return refuse(e, "needs a product with more axes than a tensor can have");
    terms[first] = contracted(e, &terms[first], &terms[second]);
    terms[second] = terms[count - 1];
    return true;
}

static kn_tensor evaluate(equation *e, term *terms, size_t count) {
    if (!read_equation(e, terms, count)) return kn_failed();
    kn_dtype dtype = KN_BOOL;
    for (size_t i = 0; i < count; i++)
        dtype = kn_promote_dtypes(dtype, kn_tensor_dtype(terms[i].x));
    if (dtype == KN_BOOL) return KN_REFUSE(op, KN_ERROR_TYPE, "does not take bool; use kn_cast");
    for (size_t i = 0; i < count; i++) {
        terms[i].x = kn_cast(terms[i].x, dtype);
        simplify(&terms[i]);
        count_users(e, &terms[i], true);
    }
    for (size_t i = 0; i < count; i++) sum_own_labels(e, &terms[i]);
    for (; count > 1; count--) {
        if (!contract_cheapest(e, terms, count)) return kn_failed();
    }
    const subscripts present = among(&e->result, set_of(&terms->axes));
    kn_axes order = {.count = present.count};
    for (int i = 0; i < order.count; i++)
        order.items[i] = place_of(&terms->axes, present.labels[i]);
    return kn_reshape(kn_permute(terms->x, order), shape_of(e, &e->result));
}

kn_tensor kn_einsum(const char *text, const kn_tensor *operands, size_t count) {
    if (!text || !operands || !count)
        return KN_REFUSE(op, KN_ERROR_ARGUMENT, "needs an equation and at least one operand");
    term *terms = kn_alloc(count, sizeof *terms);
    if (!terms) return kn_failed();
    for (size_t i = 0; i < count; i++) terms[i].x = operands[i];
    const kn_scope scope = kn_enter_op(op);
    const kn_tensor y = evaluate(&(equation){.text = text}, terms, count);
    kn_free(terms);
    return kn_scope_return(scope, y);
}
