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

/* AMX, which SIMDe lacks, as Intel's manual defines it for registers of 16 rows of 64 bytes. */
static _Thread_local struct {
    uint8_t config[64], rows[8][16][64];
} emulated_unit;

static inline uint8_t (*emulated_rows(int tile))[64] {
    const uint8_t *config = emulated_unit.config;
    if (config[0] != 1 || config[16 + 2 * tile] != 64 || config[48 + tile] != 16) __builtin_trap();
    return emulated_unit.rows[tile];
}

static inline void emulated_dot(int sums, int a, int b, int a_is_signed, int b_is_signed) {
    uint8_t(*left)[64] = emulated_rows(a), (*right)[64] = emulated_rows(b);
    for (int row = 0; row < 16; row++) {
        uint32_t totals[16];
        __builtin_memcpy(totals, emulated_rows(sums)[row], 64);
        for (int i = 0; i < 64; i++)
            for (int column = 0; column < 16; column++) {
                const uint8_t x = left[row][i], y = right[i / 4][4 * column + i % 4];
                totals[column] += (a_is_signed ? (int8_t)x : x) * (b_is_signed ? (int8_t)y : y);
            }
        __builtin_memcpy(emulated_rows(sums)[row], totals, 64);
    }
}

static inline void emulated_copy(void *to, long to_stride, const void *from, long from_stride) {
    for (int row = 0; row < 16; row++)
        __builtin_memcpy((char *)to + row * to_stride, (const char *)from + row * from_stride, 64);
}

#undef _tile_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbssd
#undef _tile_dpbsud
#undef _tile_dpbusd
#undef _tile_dpbuud
#define _tile_loadconfig(from) __builtin_memcpy(emulated_unit.config, from, 64)
#define _tile_release() __builtin_memset(&emulated_unit, 0, sizeof emulated_unit)
#define _tile_loadd(tile, from, stride) emulated_copy(emulated_rows(tile), 64, from, stride)
#define _tile_stored(tile, to, stride) emulated_copy(to, stride, emulated_rows(tile), 64)
#define _tile_zero(tile) __builtin_memset(emulated_rows(tile), 0, 16 * 64)
#define _tile_dpbssd(sums, a, b) emulated_dot(sums, a, b, 1, 1)
#define _tile_dpbsud(sums, a, b) emulated_dot(sums, a, b, 1, 0)
#define _tile_dpbusd(sums, a, b) emulated_dot(sums, a, b, 0, 1)
#define _tile_dpbuud(sums, a, b) emulated_dot(sums, a, b, 0, 0)
#endif
