#include "x86_512.h"

INLINE void add_pair_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    FOR_EACH_VECTOR sums[vector].lanes =
        (ints)_mm512_dpwssd_epi32((__m512i)sums[vector].lanes, (__m512i)a, (__m512i)b[vector]);
}

#define LEFT_QUAD_OFFSET 128

INLINE void add_quad_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    FOR_EACH_VECTOR sums[vector].lanes =
        (ints)_mm512_dpbusd_epi32((__m512i)sums[vector].lanes, (__m512i)a, (__m512i)b[vector]);
}
