#include "x86_256.h"

INLINE ints add_pair_products(ints sums, ints a, ints b) {
    /* As intrinsics, compilers hoist the products and spill the tile's sums to make room. */
    ints products;
    __asm__("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sums), "=&x"(products)
            : "x"(a), "x"(b));
    return sums;
}

#include "algorithms.h"
