#include "x86_256.h"

INLINE void add_pair_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    FOR_EACH_VECTOR sums[vector].lanes =
        (ints)_mm256_dpwssd_avx_epi32((__m256i)sums[vector].lanes, (__m256i)a, (__m256i)b[vector]);
}

#define LEFT_QUAD_OFFSET 128

INLINE void add_quad_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    FOR_EACH_VECTOR sums[vector].lanes =
        (ints)_mm256_dpbusd_avx_epi32((__m256i)sums[vector].lanes, (__m256i)a, (__m256i)b[vector]);
}
