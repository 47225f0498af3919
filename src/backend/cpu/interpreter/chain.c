/* Turns steps into the links of a chain. */
#include "backend/cpu/interpreter/chain.h"

int kn_linkable_op(const kn_isa *isa, const kn_cpu_step *step) {
    for (int op = 0; step->level == KN_LEVEL_FULL && isa->linkable[op]; op++) {
        if (isa->linkable[op] == step->run) return op;
    }
    return -1;
}

/* Which operand the accumulator holds after the step `before`, or -1. A narrow value is never in
 * it, and a select takes only its condition from there. */
static int forwarded_operand(const kn_cpu_step *step, const kn_cpu_step *before) {
    if (!before || before->size != 4) return -1;
    if (step->operands[0] == before->result) return 0;
    return step->operands[1] == before->result && step->operands[2] < 0 ? 1 : -1;
}

static kn_planned_link reading(int code, const kn_cpu_step *step, int operand) {
    return (kn_planned_link){.code = (uint8_t)code,
                             .role = KN_LINK_READS,
                             .value = step->operands[operand],
                             .advance = step->advance[operand]};
}

static kn_planned_link using(int code, kn_link_role role, int place) {
    return (kn_planned_link){.code = (uint8_t)code, .role = (uint8_t)role, .value = (int16_t)place};
}

int kn_link_steps(kn_cpu_step *steps, int count, const kn_isa *isa, const int *uses,
                  kn_planned_link *links) {
    kn_planned_link *next = links;
    for (int i = 0; i < count; i++) {
        kn_cpu_step *step = &steps[i];
        const int code = KN_FIRST_LINKED_OP + 4 * kn_linkable_op(isa, step);
        const int forwarded = forwarded_operand(step, i ? step - 1 : NULL);
        if (step->stream) *next++ = using(KN_LINK_PREFETCH, KN_LINK_STREAMS, i);
        if (forwarded < 0 && !step->widens) *next++ = reading(KN_LINK_LOAD, step, 0);
        if (step->widens) {
            *next++ = reading(code, step, 0);
        } else if (step->operands[1] < 0) {
            *next++ = using(code, step->size == 4 ? KN_LINK_COMPUTES : KN_LINK_WRITES, i);
        } else {
            *next++ =
                reading(forwarded == 1 ? code + KN_LINK_REVERSED : code, step, forwarded != 1);
            if (step->operands[2] >= 0) *next++ = reading(code, step, 2);
        }
        const bool is_forwarded = i + 1 < count && forwarded_operand(step + 1, step) >= 0;
        step->stays_in_accumulator = is_forwarded && uses[step->result] == 1;
        if (step->size == 4 && !step->stays_in_accumulator)
            *next++ = using(KN_LINK_STORE, KN_LINK_WRITES, i);
    }
    *next++ = using(KN_LINK_END, KN_LINK_COMPUTES, 0);
    steps->links = links;
    steps->followers = (uint8_t)(count - 1);
    return (int)(next - links);
}
