/* Detects which instruction sets the processor has, and sets the floating-point mode that kernels
 * run in, which flushes denormals to zero. */
#include "backend/cpu/isa.h"

#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <fenv.h>
#endif

int kn_list_isas(const kn_isa *isas[KN_MAX_ISAS]) {
    int count = 0;
    isas[count++] = &kn_isa_portable;
#ifdef KN_HAS_X86_KERNELS
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return count;
    isas[count++] = &kn_isa_avx2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
        isas[count++] = &kn_isa_avx512;
    }
#endif
    return count;
}

kn_status kn_choose_isa(const kn_isa **isa) {
    static const char *const names[KN_MAX_ISAS] = {"portable", "avx2", "avx512"};
    const kn_isa *isas[KN_MAX_ISAS];
    const int best = kn_list_isas(isas) - 1;
    *isa = isas[best];
    const char *limit = getenv("KILN_CPU_ISA");
    if (!limit || !*limit || strcmp(limit, (*isa)->name) == 0) return KN_OK;
    for (int i = 0; i < KN_MAX_ISAS; i++) {
        if (strcmp(limit, names[i]) != 0) continue;
        *isa = isas[KN_MIN(i, best)];
        return KN_OK;
    }
    return kn_fail(KN_ERROR_ARGUMENT,
                   "KILN_CPU_ISA is \"%.40s\", but must be portable, avx2 or avx512", limit);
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
