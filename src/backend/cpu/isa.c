/* Detects which instruction sets the processor has, and sets the floating-point mode that kernels
 * run in, which flushes denormals to zero. */
#include "backend/cpu/isa.h"

#include "base/system.h"

#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <fenv.h>
#endif

#if defined(__aarch64__)
#define PORTABLE_NAME "neon"
#elif defined(__wasm_simd128__)
#define PORTABLE_NAME "simd128"
#else
#define PORTABLE_NAME "portable"
#endif

#define BF16_FEATURES (KN_HAS_BYTE_DOTS | KN_HAS_BF16_DOTS)

static const kn_processor known[] = {
    {PORTABLE_NAME, &kn_isa_portable, 0},
#if defined(KN_HAS_X86_KERNELS)
    {"avx2", &kn_isa_avx2, 0},
    {"avx2-vnni", &kn_isa_avx2, KN_HAS_BYTE_DOTS},
#ifdef KN_HAS_AVX512_KERNELS
    {"avx512", &kn_isa_avx512, 0},
    {"avx512-vnni", &kn_isa_avx512, KN_HAS_BYTE_DOTS},
    {"avx512-bf16", &kn_isa_avx512, BF16_FEATURES},
    {"amx", &kn_isa_avx512, BF16_FEATURES | KN_HAS_MATRIX_UNIT},
#endif
#elif defined(__aarch64__)
    {"neon-dot", &kn_isa_portable, KN_HAS_BYTE_DOTS},
    {"neon-i8mm", &kn_isa_portable, KN_HAS_BYTE_DOTS | KN_HAS_MATRIX_UNIT},
#endif
};

#if defined(KN_HAS_X86_DOTS)

static unsigned features_of(const kn_isa *isa) {
    unsigned a = 0, b, c = 0, d = 0, more = 0, unused;
    __get_cpuid_count(7, 0, &a, &b, &c, &d);
    if (a >= 1) __get_cpuid_count(7, 1, &more, &unused, &unused, &unused);
    if (isa == &kn_isa_avx2) return more >> 4 & 1 ? KN_HAS_BYTE_DOTS : 0;
    const unsigned amx = 1U << 22 | 1U << 24 | 1U << 25; /* bf16, the tiles, int8 */
    return (c >> 11 & 1 ? KN_HAS_BYTE_DOTS : 0) | (more >> 5 & 1 ? KN_HAS_BF16_DOTS : 0) |
           ((d & amx) == amx ? KN_HAS_MATRIX_UNIT : 0);
}

#else

static unsigned features_of(const kn_isa *isa) {
    (void)isa;
#ifdef KN_HAS_ARM_DOTS
    const kn_arm_extensions has = kn_find_arm_extensions();
    return (has.dot_product ? KN_HAS_BYTE_DOTS : 0) | (has.i8mm ? KN_HAS_MATRIX_UNIT : 0);
#else
    return 0;
#endif
}

#endif

static bool can_run(const kn_processor *processor) {
#ifdef KN_HAS_X86_KERNELS
    __builtin_cpu_init();
    if (processor->isa != &kn_isa_portable &&
        !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")))
        return false;
#endif
#ifdef KN_HAS_AVX512_KERNELS
    if (processor->isa == &kn_isa_avx512 &&
        !(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")))
        return false;
#endif
    return !processor->features || !(processor->features & ~features_of(processor->isa));
}

int kn_list_processors(const kn_processor *processors[KN_MAX_PROCESSORS]) {
    int count = 0;
    for (size_t i = 0; i < KN_COUNT_OF(known); i++) {
        if (can_run(&known[i])) processors[count++] = &known[i];
    }
    return count;
}

/* The place in `known` of the best that a name allows, or -1. Another architecture's names, and
 * those of kernels that were left out of the build, allow all. */
static int limit_of(const char *name) {
    static const char *const names[] = {"avx2",        "avx2-vnni", "avx512",   "avx512-vnni",
                                        "avx512-bf16", "amx",       "neon-dot", "neon-i8mm"};
    const int last = (int)KN_COUNT_OF(known) - 1;
    if (!name || !*name) return last;
    if (strcmp(name, "portable") == 0) return 0;
    for (int i = 0; i <= last; i++) {
        if (strcmp(name, known[i].name) == 0) return i;
    }
    for (size_t i = 0; i < KN_COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0) return last;
    }
    return -1;
}

kn_status kn_choose_processor(const kn_processor **processor) {
    const char *name = getenv("KILN_CPU_ISA");
    int best = limit_of(name);
    if (best < 0) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "KILN_CPU_ISA is \"%.40s\", but must be portable, avx2, avx2-vnni, avx512, "
                       "avx512-vnni, avx512-bf16, amx, neon-dot or neon-i8mm",
                       name);
    }
    while (best > 0 && !can_run(&known[best])) best--;
    *processor = &known[best];
    return KN_OK;
}

#if defined(__x86_64__)

uint64_t kn_enter_kernel_float_mode(void) {
    const unsigned flush_results = 0x8000, mask_traps = 0x1F80, flush_operands = 0x40;
    const unsigned before = _mm_getcsr();
    _mm_setcsr(flush_results | mask_traps | flush_operands);
    return before;
}

void kn_restore_float_mode(uint64_t mode) {
    _mm_setcsr((unsigned)mode);
}

#elif defined(__aarch64__)

uint64_t kn_enter_kernel_float_mode(void) {
    const uint64_t flush = UINT64_C(1) << 24;
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr" : "=r"(before));
    kn_restore_float_mode(flush);
    return before;
}

void kn_restore_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else

uint64_t kn_enter_kernel_float_mode(void) {
    const int before = fegetround();
    fesetround(FE_TONEAREST);
    return (uint64_t)before;
}

void kn_restore_float_mode(uint64_t mode) {
    fesetround((int)mode);
}

#endif
