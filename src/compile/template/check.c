/* KILN_CHECK_TEMPLATES: compares an instance with the plan that a compile gives, call by call,
 * since a compile may find that two kernels have become one. */
#include "compile/template/template.h"

#include "base/hash.h"
#include "kernel/visit.h"

#include <stdlib.h>

static bool write_call(const kn_program *program, const kn_call *call, kn_words *words) {
    const kn_kernel *kernel = &program->kernels[call->kernel];
    bool fits = kn_write_kernel(kernel, words) && KN_PUSH(*words, (uint64_t)call->loop);
    for (int i = 0; i < kernel->buffer_count + kernel->parameter_count; i++)
        fits = fits && KN_PUSH(*words, (uint64_t)program->operands[call->first_operand + i]);
    return fits;
}

static bool write_placements(const kn_placement *placements, size_t count, kn_words *words) {
    bool fits = true;
    for (const kn_placement *at = placements; at < placements + count; at++)
        fits = fits && KN_APPEND_WORDS(words, at->node, at->region, at->layout, at->is_written);
    return fits;
}

static bool write_plan(const kn_plan *plan, kn_words *words) {
    const kn_program *program = &plan->program;
    bool fits = KN_APPEND_WORDS(words, program->region_count, program->parameter_count,
                                plan->checked_calls, plan->largest_node);
    for (int i = 0; i < program->call_count; i++)
        fits = fits && write_call(program, &program->calls[i], words);
    for (const kn_slot *at = program->slots; at < program->slots + program->slot_count; at++) {
        fits = fits && KN_APPEND_WORDS(words, at->region, (int64_t)at->offset, (int64_t)at->bytes,
                                       at->twin_distance);
    }
    for (int i = 0; i < program->loop_count; i++)
        fits = fits && KN_APPEND_WORDS(words, program->loops[i].trips, program->loops[i].counter);
    for (int i = 0; i < program->derived_count; i++) {
        const kn_derived_parameter *at = &program->derived[i];
        fits = fits && KN_APPEND_WORDS(words, at->target, at->base, at->start, at->stride);
    }
    for (size_t i = 0; i < plan->fresh_bytes.count; i++)
        fits = fits && KN_PUSH(*words, plan->fresh_bytes.items[i]);
    return fits && write_placements(plan->results.items, plan->results.count, words) &&
           write_placements(plan->relayouts.items, plan->relayouts.count, words) &&
           write_placements(plan->commits.items, plan->commits.count, words) &&
           write_placements(plan->checks.items, plan->checks.count, words);
}

static int smallest_first(const void *left, const void *right) {
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

uint64_t kn_hash_recording_order(const kn_request *request) {
    const size_t count = request->nodes.count;
    uint64_t *aged = kn_alloc(count, sizeof *aged), hash = 0;
    if (!aged) return 0;
    for (size_t i = 0; i < count; i++)
        aged[i] = (uint64_t)(request->graph->births - request->nodes.items[i]->birth) << 32 | i;
    qsort(aged, count, sizeof *aged, smallest_first);
    for (size_t i = 0; i < count; i++) hash = kn_hash_word(hash, (uint32_t)aged[i]);
    kn_free(aged);
    return hash;
}

kn_status kn_check_instance(kn_request *request, const kn_target *target, const kn_plan *plan) {
    kn_plan fresh;
    kn_words own = {0}, expected = {0};
    kn_status status = kn_compile(request, target, &fresh);
    if (status == KN_OK && !(write_plan(plan, &own) && write_plan(&fresh, &expected)))
        status = KN_ERROR_MEMORY;
    if (status == KN_OK && !kn_words_equal(&own, expected.items, expected.count))
        status = kn_fail(KN_ERROR_STATE, "a template's instance differs from a compiled plan");
    kn_plan_free(&fresh);
    kn_free(own.items);
    kn_free(expected.items);
    return status;
}
