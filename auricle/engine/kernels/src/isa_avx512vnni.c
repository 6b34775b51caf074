#include "x86_512.h"

INLINE void add_pair_products(ints sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    FOR_EACH_VECTOR sums[vector] =
        (ints)_mm512_dpwssd_epi32((__m512i)sums[vector], (__m512i)a, (__m512i)b[vector]);
}

#include "algorithms.h"
