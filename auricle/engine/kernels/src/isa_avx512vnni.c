#include "x86_512.h"

INLINE ints add_pair_products(ints sums, ints a, ints b) {
    return (ints)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

#include "algorithms.h"
