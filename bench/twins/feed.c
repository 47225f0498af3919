/* Generates the pools of host data, and makes tensors of their slices. */
#include "feed.h"

#include <stdlib.h>

enum { OFFSETS = 4096, OFFSET_STRIDE = 67, OFFSET_UNIT = 16, POOL_SHIFT = 40 };

uint64_t random_bits(uint64_t n) {
    uint64_t bits = (n + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

void feed_begin_step(feed *source, int64_t step) {
    source->draws = 0;
    source->offset = step * OFFSET_STRIDE % OFFSETS * OFFSET_UNIT;
}

void feed_free(feed *source) {
    for (int i = 0; i < FEED_POOLS; i++) free(source->pools[i].items);
    *source = (feed){0};
}

static void fill(void *items, int64_t count, int pool, kn_dtype dtype, int64_t bound) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t bits =
            (int64_t)(random_bits(((uint64_t)pool << POOL_SHIFT) + (uint64_t)i) >> 33);
        if (dtype == KN_F32)
            ((float *)items)[i] = (float)(bits >> 7) / (1 << 22) - 2;
        else if (dtype == KN_U8)
            ((uint8_t *)items)[i] = (uint8_t)bits;
        else
            ((int64_t *)items)[i] = bits % bound;
    }
}

/* NULL if the pools or memory ran out. */
static const void *next_slice(feed *source, kn_shape shape, kn_dtype dtype, int64_t bound) {
    if (source->draws == FEED_POOLS) return NULL;
    const int index = source->draws++;
    feed_pool *pool = &source->pools[index];
    const size_t item_bytes = kn_dtype_size(dtype);
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) count *= shape.dims[axis];
    count += (int64_t)OFFSETS * OFFSET_UNIT;
    if (pool->count < count) {
        free(pool->items);
        pool->items = malloc((size_t)count * item_bytes);
        pool->count = pool->items ? count : 0;
        fill(pool->items, pool->count, index, dtype, bound);
    }
    return pool->items ? (const char *)pool->items + (size_t)source->offset * item_bytes : NULL;
}

static kn_tensor no_room(void) {
    return kn_tensor_fail(KN_ERROR_MEMORY, "no room for a pool of host data");
}

static kn_tensor draw(feed *source, kn_shape shape, kn_dtype dtype, int64_t bound) {
    const void *items = next_slice(source, shape, dtype, bound);
    return items ? kn_from_data(items, dtype, shape, NULL) : no_room();
}

kn_tensor feed_floats(feed *source, kn_shape shape) {
    return draw(source, shape, KN_F32, 1);
}

kn_tensor feed_integers(feed *source, kn_shape shape, int64_t bound) {
    return draw(source, shape, KN_I64, bound);
}

kn_tensor feed_lengths(feed *source, int64_t count, int64_t least, int64_t most) {
    const int64_t *items = next_slice(source, KN_SHAPE(count), KN_I64, FEED_ANY_INTEGER);
    int64_t *lengths = items ? malloc((size_t)count * sizeof *lengths) : NULL;
    if (!lengths) return no_room();
    for (int64_t i = 0; i < count; i++) lengths[i] = least + items[i] % (most - least + 1);
    const kn_tensor result = kn_from_i64(lengths, KN_SHAPE(count), NULL);
    free(lengths);
    return result;
}

kn_tensor feed_images(feed *source, int64_t count, int64_t height, int64_t width) {
    const kn_tensor bytes = draw(source, KN_SHAPE(count, height, width, 3), KN_U8, 1);
    const kn_tensor pixels = kn_cast(kn_permute(bytes, KN_AXES(0, 3, 1, 2)), KN_F32);
    return kn_sub_scalar(kn_div_scalar(pixels, 64), 2);
}
