/* What AVX2 and AVX-VNNI share. */
#include <immintrin.h>

#define LANES 8
#include "vector.h"

INLINE floats multiply_add(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE floats maximum(floats a, floats b) { return _mm256_max_ps(a, b); }
INLINE floats minimum(floats a, floats b) { return _mm256_min_ps(a, b); }

INLINE ints round_to_pairs(floats a, floats b) {
    return (ints)_mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b));
}
