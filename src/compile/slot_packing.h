/* The part of the memory plan that depends on sizes: each slot's bytes, and the places of those
 * that share the scratch regions. */
#ifndef KILN_COMPILE_SLOT_PACKING_H
#define KILN_COMPILE_SLOT_PACKING_H

#include "compile/plan.h"

typedef struct kn_slot_need {
    int node; /* of the request, for messages */
    uint8_t element_bytes;
    bool is_scratch; /* else the slot has a region to itself */
} kn_slot_need;

/* A scratch slot begins or ends its life. */
typedef struct kn_slot_event {
    int time, slot; /* twice the call's number for a beginning, and one more for an end */
} kn_slot_event;

typedef struct kn_memory_needs {
    KN_VECTOR(kn_slot_need) slots;
    KN_VECTOR(int64_t) elements; /* of each slot */
    KN_VECTOR(kn_slot_event) events;
    int input_regions, own_regions; /* the second counts the results' too */
} kn_memory_needs;

/* Completes the plan's slots and regions, for slots of so many elements. */
kn_status kn_pack_slots(const kn_memory_needs *needs, const int64_t *elements,
                        const kn_limits *limits, kn_plan *plan);

size_t kn_memory_needs_bytes(const kn_memory_needs *needs);
void kn_memory_needs_free(kn_memory_needs *needs);

#endif
