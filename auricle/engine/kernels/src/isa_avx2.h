#include "x86_256.h"

INLINE void add_pair_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    /* As intrinsics, compilers hoist the products and spill the tile's sums to make room. Both
     * products before both sums is a tenth faster on Zen 3 than taking them in turn. */
    UNROLLED for (int vector = 0; vector + 1 < TILE_VECTORS; vector += 2) {
        ints second = a, first;
        __asm__("vpmaddwd %[second], %[b0], %[first]\n\tvpmaddwd %[second], %[b1], %[second]\n\t"
                "vpaddd %[first], %[sums0], %[sums0]\n\tvpaddd %[second], %[sums1], %[sums1]"
                : [sums0] "+x"(sums[vector].lanes), [sums1] "+x"(sums[vector + 1].lanes),
                  [second] "+&x"(second), [first] "=&x"(first)
                : [b0] "x"(b[vector]), [b1] "x"(b[vector + 1])
                : "memory");
    }
    if (TILE_VECTORS % 2)
        sums[TILE_VECTORS - 1].lanes +=
            (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b[TILE_VECTORS - 1]);
}
