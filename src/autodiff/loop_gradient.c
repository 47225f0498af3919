/* Backpropagation through time: a second loop, which runs from the last trip to the first. Its body
 * copies the first one's on the saved states, and sweeps over that copy. Matmuls and convolutions
 * are saved too, and all else is computed again. */
#include "autodiff/recompute.h"
#include "autodiff/sweep.h"
#include "autodiff/terms.h"
#include "ops/composed.h"
#include "ops/loop/body.h"

static const char op[] = "kn_backward";

/* What the second loop keeps for a node of the first one's body. */
typedef struct node_gradient {
    bool is_target;
    kn_tensor saved;   /* of a computed node: its value in this trip */
    kn_tensor carried; /* of a state: the gradient of its next value */
    kn_tensor total;   /* after the loop: the gradient of the first value, sequence or outer node */
    /* In place of `total`: the factors of an outer node's gradient, of all trips. */
    kn_tensor factors[2];
    const kn_node *product;
} node_gradient;

typedef struct reversal {
    kn_context *context;
    kn_node *end;
    kn_open_loop loop;
    kn_loop_body body;
    node_gradient *of_node; /* parallel to the body */
    kn_node_list targets;
    KN_VECTOR(kn_tensor) outputs, seeds;
} reversal;

static kn_loop_axis backwards(kn_loop_axis along) {
    return (kn_loop_axis){along.axis, !along.is_reversed};
}

static kn_tensor saved_value(reversal *self, kn_node *node) {
    const kn_loop_axis first = {0};
    return kn_loop_item(&self->loop, kn_stacked(self->end, node, first), backwards(first));
}

static bool is_taped(const reversal *self, kn_node *node) {
    return kn_original_of(self->context, node)->flags & KN_NODE_TAPED;
}

static bool is_worth_saving(const reversal *self, const kn_node *node) {
    const int primitive = node->primitive;
    return (primitive == KN_MATMUL || primitive == KN_CONV ||
            primitive == KN_CONV_INPUT_GRADIENT) &&
           kn_node_loop_depth(node) == self->body.depth && kn_can_stack(node, self->loop.trips);
}

static kn_tensor alias_of(kn_node *node) {
    return kn_emit(&(kn_node_spec){
        .primitive = KN_IDENTITY, .dtype = node->dtype, .sources = &node, .source_count = 1});
}

/* All that the copy takes from outside comes first, so that its sweep stops there. */
static bool add_input(reversal *self, kn_body_node *entry, node_gradient *own) {
    kn_node *node = entry->node;
    kn_tensor image;
    switch (entry->role) {
    case KN_BODY_COMPUTED:
        if (is_worth_saving(self, node)) own->saved = saved_value(self, node);
        return true;
    case KN_BODY_TRIP: image = self->loop.trip; break;
    case KN_BODY_STATE:
        own->is_target = is_taped(self, node);
        image = saved_value(self, node);
        break;
    case KN_BODY_ITEM:
        own->is_target = is_taped(self, node) && kn_is_swept(self->context, node->fixed_sources[1]);
        image =
            kn_loop_item(&self->loop, kn_source_handle(node, 1), backwards(kn_loop_axis_of(node)));
        break;
    default:
        own->is_target = kn_is_swept(self->context, node);
        image = own->is_target ? alias_of(node) : kn_handle_for(node);
    }
    return kn_body_set_image(entry, image) &&
           (!own->is_target || kn_node_list_push(&self->targets, entry->image));
}

static bool copy_computed(reversal *self, kn_body_node *entry, const node_gradient *own) {
    if (!kn_body_copy(&self->body, entry, is_taped(self, entry->node))) return false;
    if (kn_is_absent(own->saved)) return true;
    kn_node *sources[] = {kn_input(op, own->saved), entry->image};
    return sources[0] &&
           kn_body_set_image(entry, kn_emit(&(kn_node_spec){.primitive = KN_LOOP_SAVED,
                                                            .dtype = entry->node->dtype,
                                                            .sources = sources,
                                                            .source_count = 2}));
}

static node_gradient *gradient_of(const reversal *self, const kn_node *node) {
    return &self->of_node[kn_body_entry(&self->body, node) - self->body.nodes.items];
}

/* Each backward pass makes its own copy of a checkpointed loop, so what an earlier pass stacked
 * names a node of another copy. */
static kn_node *in_this_copy(const reversal *self, kn_node *node) {
    if (kn_pointer_map_get(&self->body.places, node) >= 0) return node;
    return kn_recomputed(self->context, kn_original_of(self->context, node));
}

static bool add_seed(reversal *self, kn_node *node, kn_tensor seed) {
    return KN_PUSH(self->outputs, kn_handle_for(kn_body_entry(&self->body, node)->image)) &&
           KN_PUSH(self->seeds, seed);
}

static kn_tensor zeros_like(const kn_node *node, kn_dtype dtype) {
    const kn_tensor_options options = kn_options_like(node, dtype);
    return kn_zeros(kn_ints_shape(node->shape), &options);
}

static bool add_seeds(reversal *self, int first_term) {
    const kn_context *context = self->context;
    bool fits = true;
    for (int i = first_term; fits && i >= 0; i = context->terms.items[i].next) {
        const kn_gradient_term term = context->terms.items[i];
        if (term.user->primitive == KN_LOOP_STACK) {
            const kn_loop_axis along = backwards(kn_loop_axis_of(term.user));
            fits = add_seed(self, in_this_copy(self, term.user->fixed_sources[1]),
                            kn_loop_item(&self->loop, term.value, along));
            continue;
        }
        const kn_node *state = self->end->source_list[1 + 2 * kn_node_attribute(term.user, 0)];
        kn_tensor *last = &gradient_of(self, state)->carried;
        *last = kn_is_absent(*last) ? term.value : kn_add(*last, term.value);
    }
    for (int64_t i = 0; fits && i < kn_node_attribute(self->end, 0); i++) {
        const kn_node *state = self->end->source_list[1 + 2 * i];
        node_gradient *own = gradient_of(self, state);
        if (!own->is_target) continue;
        if (kn_is_absent(own->carried)) own->carried = zeros_like(state, state->dtype);
        own->carried = kn_loop_state(&self->loop, own->carried);
        fits = add_seed(self, self->end->source_list[2 + 2 * i], own->carried);
    }
    return fits;
}

/* The axis of a matmul's factor that it sums over. */
static int summed_axis(const kn_node *product, int side) {
    return side == kn_node_attribute(product, side);
}

/* A weight's gradient is then one large matmul after the loop, in place of a small one and a pass
 * over the weight in each trip. */
static bool has_small_factors(const reversal *self, const kn_node *g) {
    if (g->primitive != KN_MATMUL || g->shape->count != 2) return false;
    kn_node *const *factors = g->fixed_sources;
    return factors[0]->shape->product + factors[1]->shape->product <= g->shape->product &&
           kn_can_stack(factors[0], self->loop.trips) && kn_can_stack(factors[1], self->loop.trips);
}

static void sum_over_trips(reversal *self, kn_tensor gradient, node_gradient *own) {
    const kn_node *g = kn_input(op, gradient);
    if (!g) {
        own->total = kn_failed();
    } else if (has_small_factors(self, g)) {
        own->product = g;
        for (int side = 0; side < 2; side++) {
            kn_loop_stack(&self->loop, kn_source_handle(g, side),
                          (kn_loop_axis){summed_axis(g, side), false}, &own->factors[side]);
        }
    } else {
        const kn_tensor sum = kn_loop_state(&self->loop, zeros_like(g, kn_compute_dtype(g->dtype)));
        kn_loop_carry(&self->loop, sum, kn_add(sum, kn_in_compute_type(gradient)), &own->total);
    }
}

static void add_result(reversal *self, const kn_body_node *entry, node_gradient *own) {
    const kn_tensor g = kn_is_swept(self->context, entry->image)
                            ? kn_sum_terms(self->context, (int)entry->image->mark)
                            : KN_ABSENT;
    if (entry->role == KN_BODY_STATE)
        kn_loop_carry(&self->loop, own->carried,
                      kn_is_absent(g) ? zeros_like(entry->node, entry->node->dtype) : g,
                      &own->total);
    else if (entry->role == KN_BODY_ITEM && !kn_is_absent(g))
        kn_loop_stack(&self->loop, g, backwards(kn_loop_axis_of(entry->node)), &own->total);
    else if (!kn_is_absent(g))
        sum_over_trips(self, g, own);
}

static kn_status record_body(reversal *self, int first_term) {
    kn_context *context = self->context;
    kn_body_node *nodes = self->body.nodes.items;
    const size_t count = self->body.nodes.count;
    for (size_t i = 0; i < count; i++) {
        if (!add_input(self, &nodes[i], &self->of_node[i])) return kn_error_status();
    }
    const size_t first_taped = context->tape.count, listed = context->sweep.count;
    for (size_t i = 0; i < count; i++) {
        if (nodes[i].role == KN_BODY_COMPUTED && !copy_computed(self, &nodes[i], &self->of_node[i]))
            return kn_error_status();
    }
    if (!add_seeds(self, first_term)) return KN_ERROR_MEMORY;
    const kn_targets targets = {.nodes = self->targets.items,
                                .node_count = (int)self->targets.count};
    KN_TRY(kn_sweep(context, first_taped, &targets, self->outputs.items, self->seeds.items,
                    (int)self->seeds.count));
    for (size_t i = 0; i < count; i++) {
        if (self->of_node[i].is_target) add_result(self, &nodes[i], &self->of_node[i]);
    }
    context->sweep.count = context->first_terms.count = listed;
    return KN_OK;
}

static kn_tensor product_of_all_trips(const node_gradient *own) {
    const kn_node *like = own->product;
    kn_tensor factors[2];
    for (int side = 0; side < 2; side++) {
        const int axis = summed_axis(like, side);
        factors[side] = kn_flatten(own->factors[side], axis, axis + 1);
    }
    return (kn_node_attribute(like, 2) ? kn_exact_product : kn_product)(
        factors[0], factors[1], kn_node_attribute(like, 0), kn_node_attribute(like, 1));
}

/* An update may need no result of the first loop, and must still see its bad indices. */
static kn_tensor under_checks_of_body(const reversal *self, kn_tensor gradient) {
    for (size_t i = 0; !kn_is_absent(gradient) && i < self->body.nodes.count; i++) {
        const kn_node *node = self->body.nodes.items[i].node;
        if (node->primitive != KN_CHECKED || kn_node_loop_depth(node) != self->body.depth) continue;
        const kn_tensor flags = kn_stacked(self->end, node->fixed_sources[1], (kn_loop_axis){0});
        gradient = kn_under_check(gradient, node->attributes->items, kn_max_all(flags));
    }
    return gradient;
}

static kn_status differentiate(reversal *self, int first_term) {
    kn_node *end = self->end, *trip = end->source_list[0];
    for (uint32_t i = 0; i < end->listed_sources; i++) {
        if (!kn_body_add(&self->body, trip, end->source_list[i])) return KN_ERROR_MEMORY;
    }
    self->of_node = kn_alloc(self->body.nodes.count, sizeof *self->of_node);
    if (!self->of_node) return KN_ERROR_MEMORY;
    kn_loop_begin(&self->loop, op, end->device, end->shape->items[0]);
    kn_error *error = record_body(self, first_term) == KN_OK ? NULL : kn_error_capture();
    kn_status status = kn_loop_end(&self->loop);
    if (error) status = kn_error_raise(error);
    kn_error_release(error);
    for (size_t i = 0; status == KN_OK && i < self->body.nodes.count; i++) {
        const kn_body_node *entry = &self->body.nodes.items[i];
        const node_gradient *own = &self->of_node[i];
        if (!own->is_target) continue;
        kn_node *source =
            entry->role == KN_BODY_OUTER ? entry->node : entry->node->fixed_sources[1];
        const kn_tensor total = own->product ? product_of_all_trips(own) : own->total;
        status = kn_pass_gradient(self->context, source, under_checks_of_body(self, total), NULL);
    }
    return status;
}

kn_status kn_differentiate_loop(kn_context *context, int index, kn_node *end) {
    reversal self = {.context = context, .end = end};
    const kn_status status = differentiate(&self, context->first_terms.items[index]);
    kn_body_free(&self.body);
    kn_free(self.of_node);
    kn_free((void *)self.targets.items);
    kn_free(self.outputs.items);
    kn_free(self.seeds.items);
    return status;
}
