/* Copies nodes into a recipe, and records them again. */
#include "graph/recipe.h"

/* A truncated normal draw has about 110. */
#define MAX_STEPS 160

typedef struct recipe_step {
    uint8_t primitive, dtype, source_count, sources[3];
    uint8_t shape; /* in `shapes` */
    uint64_t words[2];
} recipe_step;

#define MAX_SHAPES 8

typedef struct recipe {
    kn_buffer buffer;
    int device, step_count;
    kn_shape shapes[MAX_SHAPES];
    recipe_step steps[];
} recipe;

typedef struct recipe_writer {
    const kn_node *nodes[MAX_STEPS];
    const kn_ints *shapes[MAX_SHAPES];
    recipe_step steps[MAX_STEPS];
    int count, shape_count;
} recipe_writer;

/* These have no attributes, and leave the result row-major. */
static bool is_copied(const kn_node *node) {
    const int primitive = node->primitive;
    return !node->stored && !node->attributes &&
           (kn_node_is_elementwise(node) || primitive == KN_SCALAR || primitive == KN_IOTA ||
            primitive == KN_RANDOM || primitive == KN_RESHAPE || primitive == KN_EXPAND ||
            primitive == KN_IDENTITY);
}

static int place_of_shape(recipe_writer *writer, const kn_ints *shape) {
    for (int i = 0; i < writer->shape_count; i++) {
        if (writer->shapes[i] == shape) return i;
    }
    if (writer->shape_count == MAX_SHAPES) return -1;
    writer->shapes[writer->shape_count] = shape;
    return writer->shape_count++;
}

/* The node's step, or -1. */
static int write_node(recipe_writer *writer, const kn_node *node, int depth) {
    for (int i = 0; i < writer->count; i++) {
        if (writer->nodes[i] == node) return i;
    }
    const int shape =
        depth < MAX_STEPS && is_copied(node) ? place_of_shape(writer, node->shape) : -1;
    if (shape < 0) return -1;
    recipe_step step = {.primitive = node->primitive,
                        .dtype = node->dtype,
                        .source_count = (uint8_t)kn_node_source_count(node),
                        .shape = (uint8_t)shape};
    for (int i = 0; i < step.source_count; i++) {
        const int source = write_node(writer, kn_node_sources(node)[i], depth + 1);
        if (source < 0) return -1;
        step.sources[i] = (uint8_t)source;
    }
    for (int i = 0; i < kn_primitives[node->primitive].words; i++) step.words[i] = node->words[i];
    if (writer->count == MAX_STEPS) return -1;
    writer->nodes[writer->count] = node;
    writer->steps[writer->count] = step;
    return writer->count++;
}

static void free_recipe(kn_buffer *buffer) {
    kn_free(buffer);
}

kn_buffer *kn_recipe_of(const kn_node *node) {
    recipe_writer writer = {0};
    if (write_node(&writer, node, 0) < 0) return NULL;
    const size_t step_bytes = (size_t)writer.count * sizeof(recipe_step);
    recipe *made = kn_alloc_quietly(1, sizeof *made + step_bytes);
    if (!made) return NULL;
    made->buffer = (kn_buffer){.references = 1, .is_recipe = true, .recycle = free_recipe};
    made->device = node->device;
    made->step_count = writer.count;
    for (int i = 0; i < writer.shape_count; i++) made->shapes[i] = kn_ints_shape(writer.shapes[i]);
    memcpy(made->steps, writer.steps, step_bytes);
    return &made->buffer;
}

kn_node *kn_record_recipe(kn_graph *graph, const kn_buffer *buffer) {
    const recipe *from = (const recipe *)buffer;
    kn_node *nodes[MAX_STEPS], *last = NULL;
    int count = 0;
    for (; count < from->step_count; count++) {
        const recipe_step *step = &from->steps[count];
        const kn_shape *shape = &from->shapes[step->shape];
        kn_node *sources[3];
        for (int i = 0; i < step->source_count; i++) sources[i] = nodes[step->sources[i]];
        kn_ints *dims = kn_ints_intern(&graph->ints, shape->dims, shape->rank);
        last = dims ? kn_node_new(graph, step->primitive, (kn_dtype)step->dtype, from->device, dims,
                                  NULL, sources, step->source_count)
                    : NULL;
        if (!last) break;
        for (int i = 0; i < kn_primitives[step->primitive].words; i++)
            last->words[i] = step->words[i];
        nodes[count] = last;
    }
    if (last) kn_node_retain(last);
    while (count) kn_node_release(graph, nodes[--count]);
    return last;
}
