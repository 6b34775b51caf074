#include "x86_256.h"

INLINE ints add_pair_products(ints sums, ints a, ints b) {
    return (ints)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
}

#include "algorithms.h"
