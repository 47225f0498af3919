/* The dot-product instructions, each of which adds the products within a 32-bit word to that word's
 * sum. Those that a processor may lack are assembly, so one file can be built for all. */
#ifndef KILN_BACKEND_CPU_MICRO_DOTS_H
#define KILN_BACKEND_CPU_MICRO_DOTS_H

#include "backend/cpu/micro/vector.h"

typedef enum dot_kind {
    DOT_F32,
    DOT_PAIRS,      /* of i16, on any processor */
    DOT_FAST_PAIRS, /* the same with VNNI */
    DOT_BYTES,      /* u8 by i8 with VNNI, and i8 by i8 on Arm */
    DOT_BF16
} dot_kind;

#if defined(X86) && defined(KN_HAS_X86_DOTS)
#define HAS_X86_DOTS
#if LANES == 16
#define VNNI(name) name " %2, %1, %0"
#else
#define VNNI(name) "%{vex%} " name " %2, %1, %0"
#endif
#elif defined(NEON) && defined(KN_HAS_ARM_DOTS)
#define HAS_ARM_DOTS
#define ARM_DOTS ".arch armv8.2-a+dotprod+i8mm\n"
#endif

INLINE ints multiply_wide_pairs(ints a, ints b) {
#ifdef X86
    return (ints)X86(madd_epi16)((native_integers)a, (native_integers)b);
#else
    return multiply_pairs((i16s)a, (i16s)b);
#endif
}

/* The words of any kind travel as floats. */
INLINE floats add_dots(floats a, floats b, floats sum, const dot_kind kind) {
    switch (kind) {
    case DOT_F32: return accumulate(a, b, sum);
#ifdef HAS_X86_DOTS
    case DOT_FAST_PAIRS: __asm__ volatile(VNNI("vpdpwssd") : "+v"(sum) : "v"(a), "v"(b)); break;
    case DOT_BYTES: __asm__ volatile(VNNI("vpdpbusd") : "+v"(sum) : "v"(a), "v"(b)); break;
#if LANES == 16
    case DOT_BF16: __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b)); break;
#endif
#elif defined(HAS_ARM_DOTS)
    case DOT_BYTES:
        __asm__(ARM_DOTS "sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
        break;
#endif
    default: {
#ifdef X86
        floats products;
        __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                         : "+v"(sum), "=&v"(products)
                         : "v"(a), "v"(b));
#else
        sum = (floats)((words)sum + (words)multiply_wide_pairs((ints)a, (ints)b));
#endif
    }
    }
    return sum;
}

/* A word of any encoding in every lane. It need not be aligned. */
INLINE floats splat_word(const float *from) {
    int32_t word;
    memcpy(&word, (const char *)from, sizeof word);
    return (floats)((ints){0} + word);
}

#endif
