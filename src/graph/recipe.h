/* A recipe is a small graph that reads no tensor, such as a random draw, copied out of its context.
 * It stands in for the value that any context can make from it, as a buffer without memory. */
#ifndef KILN_GRAPH_RECIPE_H
#define KILN_GRAPH_RECIPE_H

#include "graph/node.h"

/* NULL, with no error, if the node is not the end of such a graph or there is no memory. */
kn_buffer *kn_recipe_of(const kn_node *node);

/* A pending node with one reference, or NULL. */
kn_node *kn_record_recipe(kn_graph *graph, const kn_buffer *recipe);

#endif
