/* An arena allocator, for a model's graph and a run's scratch memory: allocations are only freed
 * all together. A zeroed arena is empty. */
#ifndef KILN_ONNX_ARENA_H
#define KILN_ONNX_ARENA_H

#include <kiln/base.h>

typedef struct kn_onnx_arena {
    struct kn_onnx_block *newest;
    size_t taken; /* bytes */
} kn_onnx_arena;

/* Zeroed and aligned to 8 bytes; NULL, with the error set, when memory ran out. */
void *kn_onnx_take(kn_onnx_arena *arena, size_t count, size_t size);
void *kn_onnx_take_copy(kn_onnx_arena *arena, const void *items, size_t count, size_t size);
void kn_onnx_arena_free(kn_onnx_arena *arena);

#endif
