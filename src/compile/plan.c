/* Copying, measuring and freeing plans. */
#include "compile/plan.h"

static bool copy_placements(kn_placement_list *list) {
    list->items = kn_alloc_copy(list->items, list->count, sizeof(kn_placement));
    list->capacity = list->count;
    return list->items != NULL;
}

bool kn_plan_copy(kn_plan *copy, const kn_plan *plan) {
    *copy = *plan;
    bool is_whole = kn_program_copy(&copy->program, &plan->program);
    is_whole &= copy_placements(&copy->results);
    is_whole &= copy_placements(&copy->relayouts);
    is_whole &= copy_placements(&copy->commits);
    is_whole &= copy_placements(&copy->checks);
    copy->fresh_bytes.items =
        kn_alloc_copy(plan->fresh_bytes.items, plan->fresh_bytes.count, sizeof(size_t));
    copy->fresh_bytes.capacity = plan->fresh_bytes.count;
    if (plan->origins) {
        copy->origins = kn_alloc_copy(plan->origins, (size_t)plan->program.call_count,
                                      sizeof(kn_kernel_origins));
    }
    return is_whole && copy->fresh_bytes.items && (copy->origins || !plan->origins);
}

void kn_plan_free(kn_plan *plan) {
    kn_program_free(&plan->program);
    kn_free(plan->fresh_bytes.items);
    kn_free(plan->results.items);
    kn_free(plan->relayouts.items);
    kn_free(plan->commits.items);
    kn_free(plan->checks.items);
    kn_free(plan->origins);
}

size_t kn_plan_bytes(const kn_plan *plan) {
    const size_t placements =
        plan->results.count + plan->relayouts.count + plan->commits.count + plan->checks.count;
    return kn_program_bytes(&plan->program) + plan->fresh_bytes.count * sizeof(size_t) +
           placements * sizeof(kn_placement) +
           (plan->origins ? (size_t)plan->program.call_count * sizeof(kn_kernel_origins) : 0);
}
