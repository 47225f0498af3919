/* Finds the small results that a plan has written long before it ends, such as a step's loss. The
 * host can read them, and get the next step ready, while a GPU runs the rest. */
#include "compile/plan.h"

#define MOST_EARLY_BYTES 4096

static int end_of_outermost_loop(const kn_program *program, int call) {
    int end = call + 1;
    for (int i = program->calls[call].loop; i != KN_NO_LOOP; i = program->loops[i].parent)
        end = program->loops[i].end_call;
    return end;
}

/* For each region, after how many calls it is complete; 0 if none writes it. */
static void find_last_writes(const kn_program *program, int *ends) {
    for (int call = 0; call < program->call_count; call++) {
        const kn_kernel *kernel = &program->kernels[program->calls[call].kernel];
        const int *slots = program->operands + program->calls[call].first_operand;
        for (int i = 0; i < kernel->buffer_count; i++) {
            if (kernel->buffers[i].is_written)
                ends[program->slots[slots[i]].region] = end_of_outermost_loop(program, call);
        }
    }
}

static void mark(kn_plan *plan, const kn_placement_list *list, const int *ends) {
    kn_program *program = &plan->program;
    const int inputs = program->region_count - (int)plan->fresh_bytes.count;
    for (kn_placement *at = list->items; at && at < list->items + list->count; at++) {
        const int end = ends[at->region];
        /* One that comes in the last quarter would gain little, and hold up the others. */
        at->is_early = at->region >= inputs && end > 0 && end <= program->call_count / 4 * 3 &&
                       plan->fresh_bytes.items[at->region - inputs] <= MOST_EARLY_BYTES;
        if (at->is_early) program->early_calls = KN_MAX(program->early_calls, end);
    }
}

kn_status kn_find_early_results(kn_plan *plan) {
    int *ends = kn_alloc((size_t)plan->program.region_count, sizeof *ends);
    if (!ends) return KN_ERROR_MEMORY;
    find_last_writes(&plan->program, ends);
    mark(plan, &plan->results, ends);
    /* A flag is read with a result, and marking the point slows a short run. */
    if (plan->program.early_calls) mark(plan, &plan->checks, ends);
    kn_free(ends);
    return KN_OK;
}
