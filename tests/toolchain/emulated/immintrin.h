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
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm512_dpbusd_epi32 simde_mm512_dpbusd_epi32
#define _mm512_mask_shuffle_epi8 simde_mm512_mask_shuffle_epi8
#define _mm512_sqrt_ps simde_mm512_sqrt_ps
#undef _mm512_reduce_ps
#define _mm512_reduce_ps(x, rounding) emulated_reduce_ps(x)
#define _mm512_scalef_ps emulated_scalef_ps

/* SIMDe 0.7.4 lacks the first of these. It always rounds down here. */
static inline simde__m512 emulated_reduce_ps(simde__m512 x) {
    for (int lane = 0; lane < 16; lane++) x[lane] -= __builtin_floorf(x[lane]);
    return x;
}

static inline simde__m512 emulated_scalef_ps(simde__m512 x, simde__m512 power) {
    for (int lane = 0; lane < 16; lane++) x[lane] *= __builtin_exp2f(__builtin_floorf(power[lane]));
    return x;
}
#endif
