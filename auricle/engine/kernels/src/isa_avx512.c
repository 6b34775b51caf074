#include "x86_512.h"

INLINE ints add_pair_products(ints sums, ints a, ints b) {
    sums = (ints)_mm512_add_epi32((__m512i)sums, _mm512_madd_epi16((__m512i)a, (__m512i)b));
#ifdef __AVX512F__
    /* Pins each sum before the next product, or compilers hoist the products and spill. */
    __asm__("" : "+v"(sums));
#endif
    return sums;
}

#include "algorithms.h"
