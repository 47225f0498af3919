/* A composite's decomposition, as nodes that follow the request's own while it is open. */
#ifndef KILN_COMPILE_EXPANSION_H
#define KILN_COMPILE_EXPANSION_H

#include "compile/plan.h"
#include "graph/key.h"

typedef struct kn_open_expansion {
    kn_expansion nodes;
    size_t first_node; /* in the request's list: the placeholders, then the rest, sources first */
} kn_open_expansion;

/* Close it even if this fails. Expansions close in the reverse order of opening. */
kn_status kn_expansion_open(kn_open_expansion *open, kn_request *request, const kn_node *composite);
void kn_expansion_close(kn_open_expansion *open, kn_request *request);

#endif
