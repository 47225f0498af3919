/* The first pass: each node of the request becomes a value. Composites are claimed by the back
 * end or decomposed, and views become strides. */
#include "compile/layout.h"
#include "compile/passes.h"
#include "compile/template/trace.h"
#include "compile/view.h"

#include <stdlib.h>

/* So that a custom op that applies itself for ever does not use up the stack. */
#define MAX_NESTED_EXPANSIONS 64

typedef struct lowering {
    kn_compiler *compiler;
    size_t request_count; /* later nodes come from decompositions; their words are constants */
    int *parameter_of;    /* for each node of the request: its first word's parameter */
    int *tuple_of;        /* for each node in `of_node`: where its outputs begin in `tuples` */
    size_t tuple_capacity;
    int nested_expansions;
    kn_value_list tuples, sources;
} lowering;

static kn_status lower_node(lowering *state, kn_node *node);

static kn_value *value_of(const lowering *state, const kn_node *node) {
    return state->compiler->of_node.items[node->mark];
}

static bool cover_nodes(lowering *state) {
    kn_value_list *of_node = &state->compiler->of_node;
    const size_t count = state->compiler->request->nodes.count;
    return (count <= of_node->capacity ||
            kn_grow(&of_node->items, &of_node->capacity, count, sizeof(kn_value *))) &&
           (count <= state->tuple_capacity ||
            kn_grow(&state->tuple_of, &state->tuple_capacity, count, sizeof(int)));
}

static kn_status lower_expansion(lowering *state, const kn_node *node,
                                 const kn_open_expansion *open) {
    const kn_node_list *nodes = &state->compiler->request->nodes;
    const size_t first = open->first_node, inputs = node->listed_sources;
    if (!cover_nodes(state)) return KN_ERROR_MEMORY;
    for (size_t i = 0; i < inputs; i++) {
        state->compiler->of_node.items[first + i] = value_of(state, node->source_list[i]);
    }
    for (size_t i = first + inputs; i < nodes->count; i++)
        KN_TRY(lower_node(state, nodes->items[i]));
    state->tuple_of[node->mark] = (int)state->tuples.count;
    for (uint32_t i = 0; i < node->output_count; i++) {
        if (!kn_value_list_push(&state->tuples, value_of(state, open->nodes.outputs[i]))) {
            return KN_ERROR_MEMORY;
        }
    }
    return KN_OK;
}

static kn_value *expand_composite(lowering *state, const kn_node *node) {
    kn_compiler *compiler = state->compiler;
    if (state->nested_expansions == MAX_NESTED_EXPANSIONS) {
        kn_fail(KN_ERROR_UNSUPPORTED, "%s is nested in more than %d other ops",
                kn_node_composite(node)->name, MAX_NESTED_EXPANSIONS);
        return NULL;
    }
    kn_open_expansion open;
    kn_status status = kn_expansion_open(&open, compiler->request, node);
    if (status == KN_OK) {
        const kn_trace_place outer_place = kn_trace_enter_expansion(compiler->request, node, &open);
        kn_value_loop *outer_loop = compiler->loop;
        compiler->loop = NULL;
        for (uint32_t i = 0; i < node->listed_sources; i++)
            compiler->loop =
                kn_inner_loop(compiler->loop, value_of(state, node->source_list[i])->loop);
        state->nested_expansions++;
        status = lower_expansion(state, node, &open);
        state->nested_expansions--;
        compiler->loop = outer_loop;
        kn_trace_leave_expansion(outer_place);
    }
    kn_expansion_close(&open, compiler->request);
    return status == KN_OK ? state->tuples.items[state->tuple_of[node->mark]] : NULL;
}

static bool is_grouped_matmul(const kn_target *target, const kn_node *node,
                              kn_value *const *sources) {
    const kn_claim_kind kind = kn_node_composite(node)->claim;
    for (uint32_t i = 0; i < node->listed_sources; i++) {
        if (!sources[i]->count) return false;
    }
    return (kind == KN_CLAIM_GROUPED_MATMUL || kind == KN_CLAIM_GROUPED_OUTER_PRODUCT) &&
           target->limits.has_grouped_matmuls && target->fuses;
}

static kn_value *lower_composite(lowering *state, const kn_node *node, const kn_shape *shape) {
    kn_value *sources[KN_MAX_COMPOSITE_INPUTS], *kernel;
    for (uint32_t i = 0; i < node->listed_sources; i++)
        sources[i] = value_of(state, node->source_list[i]);
    if (is_grouped_matmul(state->compiler->target, node, sources))
        return kn_lower_grouped_matmul(state->compiler, node, sources, shape);
    if (kn_is_encoded_product(state->compiler, node, sources, shape))
        return kn_lower_encoded_product(state->compiler, node, sources, shape);
    if (kn_lower_claim(state->compiler, node, sources, &kernel) != KN_OK) return NULL;
    if (!kernel) return expand_composite(state, node);
    state->tuple_of[node->mark] = (int)state->tuples.count;
    for (uint32_t i = 0; i < node->output_count; i++) {
        if (!kn_value_list_push(&state->tuples, kernel->claimed->outputs[i])) return NULL;
    }
    return kernel->claimed->outputs[0];
}

static kn_value *lower_input(const lowering *state, const kn_node *node, const kn_shape *shape) {
    kn_compiler *compiler = state->compiler;
    if (node->mark >= state->request_count || !node->stored) {
        kn_fail(KN_ERROR_UNSUPPORTED, "a decomposition may use only its own inputs");
        return NULL;
    }
    kn_definition definition = kn_define(KN_VALUE_INPUT, 0, node->dtype, shape);
    definition.input = compiler->request->facts.items[node->mark].input;
    kn_value *value = kn_value_intern(compiler, &definition, NULL);
    if (!value) return NULL;
    value->order = kn_order_from_layout(node->stored->layout);
    value->preference = KN_PREFERS_AS_STORED;
    return value;
}

static kn_value *lower_slice(const lowering *state, const kn_node *node, kn_value *source,
                             const kn_shape *shape, int parameter) {
    /* A padded slice of an empty tensor is all padding. */
    if (source->count == 0) return kn_value_constant(state->compiler, 0, node->dtype, shape);
    const int axis = (int)kn_node_attribute(node, 0);
    const kn_slicing slicing = {.axis = axis,
                                .length = shape->dims[axis],
                                .step = kn_node_attribute(node, 1),
                                .start = parameter == KN_NO_PARAMETER ? kn_symbolic_word(node) : 0,
                                .start_parameter = parameter,
                                .may_overhang = node->primitive == KN_PADDED_SLICE};
    return kn_view_slice(state->compiler, source, &slicing);
}

static kn_value *lower_generator(kn_compiler *compiler, const kn_node *node, const kn_shape *shape,
                                 int parameter) {
    const bool is_baked = parameter == KN_NO_PARAMETER;
    if (node->primitive == KN_SCALAR) {
        return is_baked ? kn_value_constant(compiler, (uint64_t)kn_symbolic_word(node), node->dtype,
                                            shape)
                        : kn_value_parameter(compiler, parameter, node->dtype, shape);
    }
    const bool is_random = node->primitive == KN_RANDOM;
    if (is_random && is_baked) {
        kn_fail(KN_ERROR_UNSUPPORTED, "a decomposition may not draw random numbers");
        return NULL;
    }
    kn_definition definition =
        kn_define(KN_VALUE_GENERATOR, is_random ? KN_OP_RANDOM : KN_OP_IOTA, node->dtype, shape);
    if (is_random) definition.parameter = parameter;
    return kn_value_intern(compiler, &definition, NULL);
}

static kn_value *lower_pending(lowering *state, const kn_node *node, const kn_shape *shape) {
    kn_compiler *compiler = state->compiler;
    const bool is_baked = node->mark >= state->request_count ||
                          compiler->request->facts.items[node->mark].views_oversize;
    const int parameter = is_baked ? KN_NO_PARAMETER : state->parameter_of[node->mark];
    state->sources.count = 0;
    for (int i = 0; i < kn_node_source_count(node); i++) {
        if (!kn_value_list_push(&state->sources, value_of(state, kn_node_sources(node)[i])))
            return NULL;
    }
    kn_value *const *sources = state->sources.items;
    if (node->primitive == KN_OP_CAST) return kn_value_cast(compiler, sources[0], node->dtype);
    if (kn_node_is_elementwise(node)) {
        return kn_value_map(compiler, (kn_op)node->primitive, node->dtype, shape, sources);
    }
    switch (node->primitive) {
    case KN_SCALAR:
    case KN_IOTA:
    case KN_RANDOM: return lower_generator(compiler, node, shape, parameter);
    case KN_IDENTITY:
    case KN_STAGED:
    case KN_LOOP_SAVED:
    case KN_CHECKED: return sources[0];
    case KN_RESHAPE: return kn_view_reshape(compiler, sources[0], shape);
    case KN_PERMUTE: return kn_view_permute(compiler, sources[0], node->attributes->items);
    case KN_EXPAND: return kn_view_expand(compiler, sources[0], shape);
    case KN_SLICE:
    case KN_PADDED_SLICE: return lower_slice(state, node, sources[0], shape, parameter);
    case KN_OUTPUT:
        return state->tuples
            .items[state->tuple_of[node->first_source->mark] + kn_node_attribute(node, 0)];
    case KN_CONCAT:
        return kn_lower_concat(compiler, sources, node->listed_sources,
                               (int)kn_node_attribute(node, 0), shape);
    case KN_LOOP:
    case KN_LOOP_STATE:
    case KN_LOOP_ITEM:
    case KN_LOOP_END:
    case KN_LOOP_STACK:
    case KN_LOOP_LAST: return kn_lower_loop_node(compiler, node, sources, shape);
    default: return kn_split_oversize(compiler, node, sources);
    }
}

static kn_status lower_node(lowering *state, kn_node *node) {
    kn_compiler *compiler = state->compiler;
    const kn_shape shape = kn_symbolic_shape(node);
    if (!compiler->target->limits.storage_bytes[node->dtype]) {
        return kn_fail(KN_ERROR_UNSUPPORTED, "%s has no %s: cast to f32, or use the cpu",
                       compiler->target->name, kn_dtype_name(node->dtype));
    }
    kn_value *value;
    if (node->primitive == KN_COMPOSITE && !node->stored) {
        value = lower_composite(state, node, &shape);
    } else if (node->shape->product == 0) {
        const kn_definition empty = kn_define(KN_VALUE_EMPTY, 0, node->dtype, &shape);
        value = kn_value_intern(compiler, &empty, NULL);
    } else if (node->stored || node->primitive == KN_LEAF) {
        value = lower_input(state, node, &shape);
    } else {
        value = lower_pending(state, node, &shape);
    }
    compiler->of_node.items[node->mark] = value;
    if (!value) return kn_error_status();
    return kn_open_size_trace && kn_open_size_trace->is_abandoned ? KN_ERROR_UNSUPPORTED : KN_OK;
}

typedef struct aged_node {
    uint32_t age;
    kn_node *node;
} aged_node;

static int oldest_first(const void *left, const void *right) {
    const uint32_t a = ((const aged_node *)left)->age, b = ((const aged_node *)right)->age;
    return (a < b) - (a > b);
}

/* The order of the user's calls frees gradients sooner than a depth-first order does. */
static void sort_by_age(const kn_request *request, aged_node *schedule) {
    const size_t count = request->nodes.count;
    for (size_t i = 0; i < count; i++) {
        kn_node *node = request->nodes.items[i];
        uint32_t age = request->graph->births - node->birth;
        /* The counter of births wraps, so make sure that sources come first. */
        for (int j = 0; !node->stored && j < kn_node_source_count(node); j++) {
            age = KN_MIN(age, schedule[kn_node_sources(node)[j]->mark].age - 1);
        }
        schedule[i] = (aged_node){age, node};
    }
    qsort(schedule, count, sizeof *schedule, oldest_first);
}

kn_status kn_lower(kn_compiler *compiler) {
    const kn_request *request = compiler->request;
    const size_t count = request->nodes.count;
    lowering state = {.compiler = compiler, .request_count = count};
    aged_node *schedule = kn_alloc(count, sizeof *schedule);
    state.parameter_of = kn_alloc(count, sizeof(int));
    kn_status status = KN_ERROR_MEMORY;
    if (schedule && state.parameter_of && cover_nodes(&state)) {
        for (size_t i = 0; i < count; i++) {
            const kn_node *node = request->nodes.items[i];
            state.parameter_of[i] = compiler->graph_parameters;
            if (!node->stored) compiler->graph_parameters += kn_primitives[node->primitive].words;
        }
        sort_by_age(request, schedule);
        status = KN_OK;
        for (size_t i = 0; i < count && status == KN_OK; i++) {
            kn_node *node = schedule[i].node;
            compiler->node = (int)node->mark;
            compiler->origin = kn_origin_of(request, node);
            compiler->recomputes = node->flags & KN_NODE_RECOMPUTED;
            status = lower_node(&state, node);
        }
        compiler->node = -1;
        compiler->origin = KN_NO_ORIGIN;
        compiler->recomputes = false;
    }
    kn_free(schedule);
    kn_free(state.parameter_of);
    kn_free(state.tuple_of);
    kn_free(state.tuples.items);
    kn_free(state.sources.items);
    return status;
}
