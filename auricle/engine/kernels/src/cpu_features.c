/* Tells which features this CPU and its operating system support. This file is built without
 * instruction-set flags, so that it runs on any CPU. */
#include <stdbool.h>
#include <string.h>

#include "kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

EXPORT bool auricle_cpu_has(const char *feature) {
#if defined(__x86_64__)
#define ANSWER(name)                                                                               \
    if (!strcmp(feature, name)) return __builtin_cpu_supports(name)
    __builtin_cpu_init();
    ANSWER("ssse3");
    ANSWER("avx");
    ANSWER("bmi2");
    ANSWER("avx2");
    ANSWER("fma");
    ANSWER("avx512f");
    ANSWER("avx512bw");
    ANSWER("avx512dq");
    ANSWER("avx512vbmi");
    ANSWER("avx512vnni");
    /* Older compilers' __builtin_cpu_supports does not know these. */
    unsigned eax, ebx, ecx, edx;
    if (!strcmp(feature, "f16c")) return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx >> 29 & 1);
    if (!strcmp(feature, "avx512bf16"))
        return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax >> 5 & 1);
    if (!strcmp(feature, "avxvnni"))
        return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax >> 4 & 1);
    /* Zen 5 and its successors are AMD's families from 26 on: 15 plus the extended family. */
    if (!strcmp(feature, "zen5"))
        return __builtin_cpu_is("amd") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
               15 + (eax >> 20 & 255) >= 26;
#ifdef __linux__
    /* A process must ask Linux for the AMX registers. A forked child inherits the permission. */
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    if (!strcmp(feature, "amx-tile"))
        return !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
    if (!strcmp(feature, "amx-int8"))
        return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx >> 25 & 1);
#endif
#elif defined(__APPLE__)
    int has = 0;
    if (!strcmp(feature, "dotprod"))
        return !sysctlbyname("hw.optional.arm.FEAT_DotProd", &has, &(size_t){sizeof has}, NULL,
                             0) &&
               has;
#elif defined(HWCAP_ASIMDDP)
    if (!strcmp(feature, "dotprod")) return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
    (void)feature;
    return false;
}
