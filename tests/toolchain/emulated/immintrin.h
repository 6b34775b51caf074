/* Stands in for the compiler's header, so that any CPU runs the x86 kernels, through SIMDe. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* What SIMDe 0.7.4 lacks, from Intel's descriptions. */
#ifndef _mm256_dpwssd_avx_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
#endif

#ifndef _mm512_cvtps_epi32
static inline simde__m512i _mm512_cvtps_epi32(simde__m512 x) {
    simde__m512_private from = simde__m512_to_private(x);
    simde__m512i_private to;
    for (int half = 0; half < 2; half++) to.m256i[half] = simde_mm256_cvtps_epi32(from.m256[half]);
    return simde__m512i_from_private(to);
}
#endif
