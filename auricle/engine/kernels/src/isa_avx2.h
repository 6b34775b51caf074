#include "x86_256.h"

INLINE ints pair_products(ints a, ints b) {
    return (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

/* This is assembly because, given intrinsics, compilers hoist the multiplications and spill the
 * tile's sums. Both multiplications come before both additions, which is a tenth faster on Zen 3
 * than alternating them. */
#define ADD_TWO_PRODUCTS(multiply, add, vector)                                                    \
    ints second = a, first;                                                                        \
    __asm__(multiply " %[b0], %[second], %[first]\n\t" multiply                                    \
                     " %[b1], %[second], %[second]\n\t" add                                        \
                     " %[first], %[sums0], %[sums0]\n\t" add " %[second], %[sums1], %[sums1]"      \
            : [sums0] "+x"(sums[vector].lanes), [sums1] "+x"(sums[vector + 1].lanes),              \
              [second] "+&x"(second), [first] "=&x"(first)                                         \
            : [b0] "x"(b[vector]), [b1] "x"(b[vector + 1])                                         \
            : "memory")

INLINE void add_pair_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    UNROLLED for (int vector = 0; vector + 1 < TILE_VECTORS; vector += 2) {
        ADD_TWO_PRODUCTS("vpmaddwd", "vpaddd", vector);
    }
    if (TILE_VECTORS % 2) sums[TILE_VECTORS - 1].lanes += pair_products(a, b[TILE_VECTORS - 1]);
}

#if TILE_IS_CROSSED
_Static_assert(TILE_CROSSED == 2 && TILE_VECTORS == 2, "two vectors are crossed at a time");

INLINE void add_crossed_products(ints sums[2], ints a0, ints a1, const ints b0[2],
                                 const ints b1[2]) {
    ints x, y;
    __asm__("vpaddw %[b10], %[a0], %[x]\n\tvpaddw %[b11], %[a0], %[a0]\n\t"
            "vpaddw %[b00], %[a1], %[y]\n\tvpaddw %[b01], %[a1], %[a1]\n\t"
            "vpmaddwd %[x], %[y], %[x]\n\tvpmaddwd %[a0], %[a1], %[a0]\n\t"
            "vpaddd %[x], %[sums0], %[sums0]\n\tvpaddd %[a0], %[sums1], %[sums1]"
            : [sums0] "+x"(sums[0]), [sums1] "+x"(sums[1]), [a0] "+&x"(a0), [a1] "+&x"(a1),
              [x] "=&x"(x), [y] "=&x"(y)
            : [b00] "x"(b0[0]), [b01] "x"(b0[1]), [b10] "x"(b1[0]), [b11] "x"(b1[1])
            : "memory");
}
#endif

/* Without VNNI, the products of bytes are summed in 16 bits: see int8_runs.h. The offset makes the
 * left operand unsigned. An offset under 128 lets the right operand use larger integers. */
#define HAS_16_BIT_SUMS 1
#define LEFT_QUAD_OFFSET 108

INLINE void add_quad_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    UNROLLED for (int vector = 0; vector + 1 < TILE_VECTORS; vector += 2) {
        ADD_TWO_PRODUCTS("vpmaddubsw", "vpaddw", vector);
    }
}

/* Adds the two 16-bit halves of each lane to `total`. The total stays in memory, which leaves the
 * registers free. */
INLINE void add_halves(ints *total, ints halves) {
    *total += pair_products(halves, splat_word(0x00010001));
    __asm__("" : "+m"(*total));
}
