/* What only the system can say about the processor's optional instructions. */
#include "base/system.h"

#include <stdatomic.h>

#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

bool kn_enable_amx(void) {
#if defined(__linux__) && defined(__x86_64__)
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    static atomic_int answer; /* asked once, so that all plans choose alike */
    if (!answer) answer = syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0 ? 1 : -1;
    return answer > 0;
#elif defined(_WIN32) && defined(__x86_64__)
    const unsigned tile_state = 3U << 17;
    unsigned saved, high;
    __asm__("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    return (saved & tile_state) == tile_state;
#else
    return false;
#endif
}

#if defined(__APPLE__) && defined(__aarch64__)
static bool is_set(const char *name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value;
}
#endif

kn_arm_extensions kn_find_arm_extensions(void) {
#if defined(__linux__) && defined(__aarch64__)
    return (kn_arm_extensions){getauxval(AT_HWCAP) >> 20 & 1, getauxval(AT_HWCAP2) >> 13 & 1};
#elif defined(__APPLE__) && defined(__aarch64__)
    return (kn_arm_extensions){is_set("hw.optional.arm.FEAT_DotProd"),
                               is_set("hw.optional.arm.FEAT_I8MM")};
#else
    return (kn_arm_extensions){false, false};
#endif
}
