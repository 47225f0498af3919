/* Gradient accumulation. Where a tensor was used several times, the gradients of its slices
 * become one concatenation, and the matmuls for one weight become one matmul. */
#include "autodiff/terms.h"

#include "ops/composed.h"

#include <stdlib.h>

/* Whether the term is a gradient of the whole node, not of a slice or of one of its outputs. */
static bool is_of_whole(const kn_node *user) {
    return !user || !(kn_is_plain_slice(user) || user->primitive == KN_OUTPUT ||
                      user->primitive == KN_LOOP_STACK || user->primitive == KN_LOOP_LAST);
}

/* Under activation checkpointing, a term that waited for the end of the sweep would keep its
 * scope's activations alive. So it is added at once, to the sum of the others. */
static bool add_at_once(kn_context *context, int index, kn_tensor value, const kn_node *user) {
    const int first = context->first_terms.items[index];
    kn_gradient_term *sum = first < 0 ? NULL : &context->terms.items[first];
    if (!sum || !user || !(user->flags & KN_NODE_RECOMPUTED) || !is_of_whole(user) ||
        !is_of_whole(sum->user))
        return false;
    sum->value = kn_add(kn_in_compute_type(sum->value), kn_in_compute_type(value));
    sum->user = NULL;
    return true;
}

bool kn_add_term(kn_context *context, int index, kn_tensor value, const kn_node *user) {
    if (add_at_once(context, index, value, user)) return true;
    if (!KN_PUSH(context->terms,
                 (kn_gradient_term){value, user, context->first_terms.items[index]}))
        return false;
    context->first_terms.items[index] = (int)context->terms.count - 1;
    return true;
}

void kn_term_sum_add(kn_term_sum *sum, kn_tensor term) {
    if (kn_is_absent(term)) return;
    sum->earlier = kn_is_absent(sum->earlier)
                       ? sum->last
                       : kn_add(kn_in_compute_type(sum->earlier), kn_in_compute_type(sum->last));
    sum->last = term;
}

kn_tensor kn_term_sum_total(const kn_term_sum *sum) {
    if (kn_is_absent(sum->earlier)) return sum->last;
    return kn_cast_like(kn_add(sum->earlier, sum->last), sum->last);
}

static kn_tensor alone(const kn_gradient_term *term) {
    return kn_is_plain_slice(term->user) ? kn_slice_gradient((kn_node *)term->user, 0, term->value)
                                         : term->value;
}

static int by_start(const void *left, const void *right) {
    const kn_gradient_term *a = left, *b = right;
    const uint64_t first = a->user->words[0], second = b->user->words[0];
    return first != second ? (first > second) - (first < second)
                           : (a->next > b->next) - (a->next < b->next);
}

/* Concatenates the slices' gradients, with zeros in the gaps. One that overlaps is added. */
static kn_tensor join_slices(kn_context *context, const kn_node *whole, kn_gradient_term *slices,
                             size_t count) {
    if (!KN_RESERVE(context->pieces, 2 * count + 1)) return kn_failed();
    qsort(slices, count, sizeof *slices, by_start);
    const int axis = (int)kn_node_attribute(slices[0].user, 0);
    const kn_tensor_options options = kn_options_like(whole, whole->dtype);
    kn_shape gap = kn_ints_shape(whole->shape);
    kn_term_sum sum = {0};
    kn_tensor *pieces = context->pieces.items;
    size_t piece_count = 0;
    int64_t covered = 0;
    for (size_t i = 0; i <= count; i++) {
        const int64_t start =
            i < count ? (int64_t)slices[i].user->words[0] : whole->shape->items[axis];
        if (start < covered) {
            kn_term_sum_add(&sum, alone(&slices[i]));
            continue;
        }
        gap.dims[axis] = start - covered;
        if (start > covered) pieces[piece_count++] = kn_zeros(gap, &options);
        if (i == count) break;
        pieces[piece_count++] = slices[i].value;
        covered = start + slices[i].user->shape->items[axis];
    }
    kn_term_sum_add(&sum, kn_cat(pieces, piece_count, axis));
    return kn_term_sum_total(&sum);
}

/* The matmul that a matmul's own rule made for this term, or NULL. */
static const kn_node *product_of(const kn_gradient_term *term) {
    if (!term->user || term->user->primitive != KN_MATMUL || term->user->shape->count != 2)
        return NULL;
    const kn_node *node = kn_input("kn_backward", term->value);
    return node && node->primitive == KN_MATMUL && !node->stored ? node : NULL;
}

/* A target's terms are summed after the sweep, when the running rule is some other op's. */
static void take_origin_from(kn_context *context, const kn_gradient_term *term) {
    if (!kn_innermost_frame(context)->watches) return;
    const kn_node *node = kn_input("kn_backward", term->value);
    if (node) context->backward_origin = kn_origin_of(&context->request, node);
}

/* A sum of matmuls is one matmul of the factors, concatenated along their inner axis. */
static kn_tensor join_products(kn_context *context, const kn_gradient_term *products,
                               size_t count) {
    if (!KN_RESERVE(context->pieces, count)) return kn_failed();
    take_origin_from(context, &products[0]);
    const kn_node *first = product_of(&products[0]);
    const bool transposes[] = {kn_node_attribute(first, 0), kn_node_attribute(first, 1)};
    kn_tensor factors[2];
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < count; i++)
            context->pieces.items[i] = kn_source_handle(product_of(&products[i]), side);
        factors[side] = kn_cat(context->pieces.items, count, side == transposes[side]);
    }
    return kn_product(factors[0], factors[1], transposes[0], transposes[1]);
}

/* What terms must have in common to be joined: the attributes of their slices, or of their
 * matmuls. */
static const kn_ints *kind_of(const kn_gradient_term *term, const kn_node *whole, bool of_slices) {
    if (of_slices) return kn_is_plain_slice(term->user) ? term->user->attributes : NULL;
    const kn_node *product = kn_node_cell(whole) ? product_of(term) : NULL;
    return product ? product->attributes : NULL;
}

/* Takes the terms of the first kind that it meets out of the list, and sums them. */
static kn_tensor take_alike(kn_context *context, int *link, const kn_node *whole, bool of_slices) {
    const kn_ints *kind = NULL;
    context->sorted_terms.count = 0;
    while (*link >= 0) {
        kn_gradient_term *term = &context->terms.items[*link];
        const kn_ints *own = kind_of(term, whole, of_slices);
        if (!own || (kind && own != kind)) {
            link = &term->next;
            continue;
        }
        kind = own;
        if (!KN_PUSH(context->sorted_terms, (kn_gradient_term){term->value, term->user, *link}))
            return kn_failed();
        *link = term->next;
    }
    kn_gradient_term *alike = context->sorted_terms.items;
    const size_t count = context->sorted_terms.count;
    if (count < 2) return count ? alone(alike) : KN_ABSENT;
    return of_slices ? join_slices(context, whole, alike, count)
                     : join_products(context, alike, count);
}

kn_tensor kn_sum_terms(kn_context *context, int index) {
    const kn_node *node = context->sweep.items[index];
    int first = context->first_terms.items[index];
    kn_term_sum sum = {0};
    if (first >= 0 && context->terms.items[first].next >= 0 && node->shape->product) {
        kn_term_sum_add(&sum, take_alike(context, &first, node, true));
        kn_term_sum_add(&sum, take_alike(context, &first, node, false));
    }
    for (; first >= 0; first = context->terms.items[first].next)
        kn_term_sum_add(&sum, alone(&context->terms.items[first]));
    const kn_tensor total = kn_term_sum_total(&sum);
    return kn_is_absent(total) ? total : kn_cast(total, node->dtype);
}

kn_tensor kn_sum_target_terms(kn_context *context, int index) {
    const int first = context->first_terms.items[index];
    if (first >= 0) take_origin_from(context, &context->terms.items[first]);
    return kn_sum_terms(context, index);
}
