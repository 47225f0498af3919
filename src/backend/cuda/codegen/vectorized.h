/* Writes a kernel's scalar program in vectorized form, for a pack: `width` neighbouring positions
 * from `p`, which is a multiple of the width. Memory is read before the loop over the pack and
 * written after it, whole packs at a time where an access allows.
 *
 * Instruction N is the value vN, and what it reads is fetched into lN[item]. A reduced value
 * outlives the loop in the array rN. The kernel defines COLUMN_SUM(number) as the pack to add to.
 */
#ifndef KILN_BACKEND_CUDA_CODEGEN_VECTORIZED_H
#define KILN_BACKEND_CUDA_CODEGEN_VECTORIZED_H

#include "backend/cuda/codegen/code.h"

/* The instructions of one level (kn_level) that are written together, as one loop over a pack. */
typedef struct kn_cuda_section {
    kn_level level;
    int width;
    bool has_stores;
    bool computes[KN_MAX_INSTRUCTIONS];
    /* Values that are kept from one section to the next, in the array cN[item]: those that this one
     * saves, and those that it takes in place of computing them. Either may be NULL. */
    const bool *saves, *takes;
    const char *opening, *closing; /* statements inside the loop, for the element `j` */
} kn_cuda_section;

/* Declares the variable `name` as the address of `position`. */
void kn_cuda_write_address(kn_cuda_code *code, const char *name, const kn_access *access,
                           const char *position);

/* Whether the address of the first position and all steps but the innermost are multiples of
 * `width`. */
bool kn_cuda_is_aligned(const kn_access *access, int width);

/* Whether the address stays the same along an axis of this size, whose steps are `inner` positions.
 */
bool kn_cuda_ignores_axis(const kn_access *access, int64_t size, int64_t inner);

/* Marks the loads that ignore that axis as hoisted. The second writes them, for the pack at
 * `position`, in the scope that holds the loop. */
void kn_cuda_mark_hoisted(kn_cuda_code *code, int64_t size, int64_t inner);
void kn_cuda_write_hoisted(kn_cuda_code *code, int width, const char *position);

void kn_cuda_write_uniforms(kn_cuda_code *code);
void kn_cuda_declare_fetches(kn_cuda_code *code, const kn_cuda_section *section, int items);
void kn_cuda_write_fetches(kn_cuda_code *code, const kn_cuda_section *section);
void kn_cuda_write_pack(kn_cuda_code *code, const kn_cuda_section *section);

/* The last three in a block of their own, for the one pack at `position`, or if that is NULL at
 * `p`. */
void kn_cuda_write_section(kn_cuda_code *code, const kn_cuda_section *section,
                           const char *position);

/* All of an elementwise kernel or an epilogue. */
kn_cuda_section kn_cuda_whole_program(const kn_kernel *kernel, int width);

/* Whether the instruction is read from memory or drawn before the loop over a pack. */
bool kn_cuda_is_fetched(const kn_kernel *kernel, int instruction);

/* Whether it loads what rows share, such as a norm's weight, and so finds it in the cache. */
bool kn_cuda_loads_shared_row(const kn_kernel *kernel, int instruction);

/* How many packs, up to `most`, a thread can afford to fetch before it uses the first. */
int kn_cuda_affordable_items(const kn_cuda_code *code, int width, int most);

#endif
