/* What AVX-512 shares with and without VNNI. */
#include <immintrin.h>

#define LANES 16
#include "vector.h"

INLINE floats multiply_add(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE floats maximum(floats a, floats b) { return _mm512_max_ps(a, b); }
INLINE floats minimum(floats a, floats b) { return _mm512_min_ps(a, b); }

INLINE ints round_to_pairs(floats a, floats b) {
    return (ints)_mm512_packs_epi32(_mm512_cvtps_epi32(a), _mm512_cvtps_epi32(b));
}
