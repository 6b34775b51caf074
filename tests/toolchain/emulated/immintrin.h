/* Wraps the compiler's header, so that a CPU with AVX2 runs the other x86 kernels, through SIMDe. */
#pragma GCC system_header
#include_next <immintrin.h>

#ifndef AURICLE_EMULATED_H
#define AURICLE_EMULATED_H
#include <simde/x86/avx512.h>

#define __m512i simde__m512i
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
#define _mm512_dpwssd_epi32 simde_mm512_dpwssd_epi32
#define _mm512_fmadd_ps simde_mm512_fmadd_ps
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_max_ps simde_mm512_max_ps
#define _mm512_min_ps simde_mm512_min_ps
#define _mm512_packs_epi32 simde_mm512_packs_epi32
#define _mm512_cvtps_epi32 emulated_cvtps_epi32

/* SIMDe 0.7.4 lacks this one. */
static inline simde__m512i emulated_cvtps_epi32(simde__m512 x) {
    simde__m512_private from = simde__m512_to_private(x);
    simde__m512i_private to;
    for (int half = 0; half < 2; half++) to.m256i[half] = _mm256_cvtps_epi32(from.m256[half]);
    return simde__m512i_from_private(to);
}
#endif
