/* Which instruction sets this CPU, and its operating system, can run. Built with no ISA flags. */
#include <stdbool.h>
#include <string.h>

#include "kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_avx_vnni(void) {
    /* Older compilers' __builtin_cpu_supports does not know this one. */
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax >> 4 & 1);
}

EXPORT bool auricle_cpu_runs(const char *isa) {
    __builtin_cpu_init();
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
    if (!strcmp(isa, "avx2")) return avx2;
    if (!strcmp(isa, "avxvnni")) return avx2 && has_avx_vnni();
    if (!strcmp(isa, "avx512")) return avx512;
    if (!strcmp(isa, "avx512vnni")) return avx512 && __builtin_cpu_supports("avx512vnni");
    return false;
}
#elif defined(__aarch64__)
EXPORT bool auricle_cpu_runs(const char *isa) { return !strcmp(isa, "neon"); }
#else
#error "no tuned kernels for this architecture"
#endif
