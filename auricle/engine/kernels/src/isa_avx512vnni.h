#include "x86_512.h"

INLINE ints plus_pair_products(ints sums, ints a, ints b) {
    return (ints)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

INLINE ints pair_products(ints a, ints b) { return plus_pair_products((ints){0}, a, b); }

INLINE void add_pair_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    FOR_EACH_VECTOR sums[vector].lanes = plus_pair_products(sums[vector].lanes, a, b[vector]);
}

typedef uint16_t halves __attribute__((vector_size(sizeof(ints))));

INLINE ints sum_of_pairs(ints a, ints b) { return (ints)((halves)a + (halves)b); }

INLINE void add_crossed_products(ints sums[TILE_VECTORS], ints a0, ints a1,
                                 const ints b0[TILE_VECTORS], const ints b1[TILE_VECTORS]) {
    FOR_EACH_VECTOR if (vector >= TILE_CROSSED) sums[vector] =
        plus_pair_products(sums[vector], a0, b0[vector]);
    FOR_EACH_VECTOR {
        const bool crosses = vector < TILE_CROSSED;
        sums[vector] = plus_pair_products(sums[vector], crosses ? sum_of_pairs(a0, b1[vector]) : a1,
                                          crosses ? sum_of_pairs(a1, b0[vector]) : b1[vector]);
#ifdef __AVX512F__
        /* Completes the sum here, or compilers hoist the next additions and spill registers. */
        __asm__ volatile("" : "+v"(sums[vector]));
#endif
    }
}

#define LEFT_QUAD_OFFSET 128

INLINE void add_quad_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    FOR_EACH_VECTOR sums[vector].lanes =
        (ints)_mm512_dpbusd_epi32((__m512i)sums[vector].lanes, (__m512i)a, (__m512i)b[vector]);
}
