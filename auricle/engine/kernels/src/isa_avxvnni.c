#include "x86_256.h"

INLINE void add_pair_products(ints sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    FOR_EACH_VECTOR sums[vector] =
        (ints)_mm256_dpwssd_avx_epi32((__m256i)sums[vector], (__m256i)a, (__m256i)b[vector]);
}

#include "algorithms.h"
