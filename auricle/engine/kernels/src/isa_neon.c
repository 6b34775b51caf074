/* Arm NEON. It cannot add neighbouring products as it multiplies, so a pair's two products are
 * summed apart and joined at the end. So its int16 sums take twice the registers. */
#include <arm_neon.h>

typedef struct {
    int32x4_t low, high;
} split_sums;

#define LANES 4
#define PAIR_SUMS split_sums
#define PAIR_SUMS_TOTAL(sums) ((ints)vpaddq_s32((sums).low, (sums).high))
#include "vector.h"

INLINE floats multiply_add(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }
INLINE floats maximum(floats a, floats b) { return vmaxq_f32(a, b); }
INLINE floats minimum(floats a, floats b) { return vminq_f32(a, b); }

INLINE ints round_to_pairs(floats a, floats b) {
    return (ints)vcombine_s16(vqmovn_s32(vcvtnq_s32_f32(a)), vqmovn_s32(vcvtnq_s32_f32(b)));
}

INLINE void add_pair_products(split_sums sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    FOR_EACH_VECTOR {
        const int16x8_t left = (int16x8_t)a, right = (int16x8_t)b[vector];
        sums[vector].low = vmlal_s16(sums[vector].low, vget_low_s16(left), vget_low_s16(right));
        sums[vector].high = vmlal_high_s16(sums[vector].high, left, right);
    }
}

#include "algorithms.h"
