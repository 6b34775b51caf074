/* Arm NEON with the dot product of Armv8.2. */
#include "isa_neon.h"

#define LEFT_QUAD_OFFSET 0

INLINE void add_quad_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]) {
    FOR_EACH_VECTOR sums[vector].lanes =
        vdotq_s32(sums[vector].lanes, (int8x16_t)a, (int8x16_t)b[vector]);
}
