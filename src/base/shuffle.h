/* A shuffle of two vectors, which GCC and Clang spell differently. */
#ifndef KILN_BASE_SHUFFLE_H
#define KILN_BASE_SHUFFLE_H

/* The constant indices count through `a` and then `b`. `mask` is a vector type of as many integers,
 * of the same size. */
#ifdef __clang__
#define KN_SHUFFLE(mask, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define KN_SHUFFLE(mask, a, b, ...) __builtin_shuffle(a, b, (mask){__VA_ARGS__})
#endif

#endif
