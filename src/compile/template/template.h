/* A template: a compiled plan, and the trace from which its instances for other sizes follow
 * without lowering or fusion. An instance is the plan that a compile would give, for the same order
 * of the user's calls. */
#ifndef KILN_COMPILE_TEMPLATE_TEMPLATE_H
#define KILN_COMPILE_TEMPLATE_TEMPLATE_H

#include "compile/plan.h"
#include "graph/key.h"

/* Of a family: one for each way in which its sizes change the compiler's choices. */
#define KN_MAX_TEMPLATES 16

typedef struct kn_template kn_template;

/* As kn_compile. `*made` is NULL if the plan can be no template. It takes shapes to be always equal
 * only if they are so here and in all `earlier` templates of the request's structure. */
kn_status kn_compile_with_template(kn_request *request, const kn_target *target,
                                   const kn_template *const *earlier, int earlier_count,
                                   kn_plan *plan, kn_template **made);
void kn_template_free(kn_template *form);
size_t kn_template_bytes(const kn_template *form);

/* For a request whose key has the template's structure. `plan` starts zeroed, and stays so unless
 * the template `fits` these sizes. On failure it must still be freed. */
kn_status kn_instantiate(const kn_template *form, kn_request *request, const kn_graph_key *key,
                         const kn_target *target, kn_plan *plan, bool *fits);

/* Compiles the request, and fails unless that gives this plan. */
kn_status kn_check_instance(kn_request *request, const kn_target *target, const kn_plan *plan);

/* Of the order in which the nodes were recorded; 0 when memory ran out. */
uint64_t kn_hash_recording_order(const kn_request *request);

#endif
