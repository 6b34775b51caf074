#include "x86_256.h"

#ifdef FORMAT_INT16
_Static_assert(TILE_VECTORS == 2, "add_pair_products takes two vectors at once");

INLINE void add_pair_products(ints sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    /* As intrinsics, compilers hoist the products and spill the tile's sums to make room. Both
     * products before both sums is a tenth faster on Zen 3 than taking them in turn. */
    ints second = a, first;
    __asm__(
        "vpmaddwd %[second], %[b0], %[first]\n\tvpmaddwd %[second], %[b1], %[second]\n\t"
        "vpaddd %[first], %[sums0], %[sums0]\n\tvpaddd %[second], %[sums1], %[sums1]"
        : [sums0] "+x"(sums[0]), [sums1] "+x"(sums[1]), [second] "+&x"(second), [first] "=&x"(first)
        : [b0] "x"(b[0]), [b1] "x"(b[1])
        : "memory");
}
#endif

#include "algorithms.h"
