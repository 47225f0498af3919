/* Fresh host data for each step, the same as peer/feed.py gives. The nth draw of a step is a slice
 * of the nth pool, at an offset that depends on the step. C leaves the order of arguments and of
 * initialisers open, so put each draw in a statement of its own. */
#ifndef KILN_BENCH_FEED_H
#define KILN_BENCH_FEED_H

#include <kiln/kiln.h>

#define FEED_POOLS 4

/* The bound of integers that are later taken modulo a size. */
#define FEED_ANY_INTEGER (1 << 30)

typedef struct feed_pool {
    void *items;
    int64_t count;
} feed_pool;

/* A zeroed one is ready for use. Pools grow to the largest draw. */
typedef struct feed {
    feed_pool pools[FEED_POOLS];
    int draws;
    int64_t offset;
} feed;

/* The nth output of SplitMix64 from seed 0. */
uint64_t random_bits(uint64_t n);

void feed_begin_step(feed *source, int64_t step);

void feed_free(feed *source);

/* Uniform in [-2, 2). */
kn_tensor feed_floats(feed *source, kn_shape shape);

/* Uniform in [0, bound). A draw must have the same bound at every step. */
kn_tensor feed_integers(feed *source, kn_shape shape, int64_t bound);

/* [count] integers from `least` to `most`, which may differ from step to step. */
kn_tensor feed_lengths(feed *source, int64_t count, int64_t least, int64_t most);

/* [count, 3, height, width] in [-2, 2). They travel as bytes, channels last, as a decoder gives
 * them. */
kn_tensor feed_images(feed *source, int64_t count, int64_t height, int64_t width);

#endif
