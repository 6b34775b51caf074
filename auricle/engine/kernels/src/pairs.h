/* int16 values, two to a word.
 *
 * Each chunk is scaled so that its L2 norm is under MAX_NORM. By Cauchy-Schwarz, the dot product of
 * two such chunks cannot overflow int32, so no calibration is needed.
 */
#ifndef AURICLE_PAIRS_H
#define AURICLE_PAIRS_H

#define SOFTMAX_WEIGHTS_PER_WORD 2
#include "format.h"

/* The instruction set's header defines these three functions. join_halves makes each word from the
 * low 16 bits of a lane of `low` and of `high`. */
INLINE ints join_halves(ints low, ints high);
INLINE void add_pair_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]);
INLINE ints total_of_pairs(running_sum sum);

/* sqrt(2^31) is 46,340. The rest is room for rounding, which adds at most sqrt(depth) / 2. */
#define MAX_NORM 46300.0f
#define MAX_ELEMENT 32767.0f
_Static_assert(CHUNK_DEPTH <= 80 * 80, "rounding would carry a chunk's norm past 46,340");

/* A crossed tile (tile_crossed.h) adds a left value to a right value, and the sum must fit in
 * int16. A layer's weights have fewer outliers than its input, so they get less of the range. */
#define MATMUL_RIGHT_RANGE 13000.0f
#define ATTENTION_RIGHT_RANGE 16384.0f

INLINE float largest_element(enum side side) {
    const float right = TILE_RIGHT_RANGE;
    return !TILE_IS_CROSSED ? MAX_ELEMENT : side == RIGHT ? right : MAX_ELEMENT - right;
}

#if TILE_IS_CROSSED
/* Returns the offset of a row of `count` words: minus the products of each even word with the next.
 * Their sum is at most half the squared norm, so it fits in int32. */
INLINE int32_t crossing_offset(const word *words, int64_t count) {
    ints sums = {0};
    for (int64_t i = 0; i < count; i += LANES)
        sums -= pair_products((ints)load(words + i), (ints)exchange_lanes(load(words + i), 1));
    UNROLLED for (int step = 2; step < LANES; step *= 2) sums +=
        (ints)exchange_lanes((floats)sums, step);
    return sums[0];
}
#endif

INLINE floats lane_factors(floats peak, floats relative_squares, enum side side) {
    return minimum(splat(largest_element(side)), MAX_NORM / square_root(relative_squares)) / peak;
}

INLINE ints encode_lanes(const floats values[2], floats factors) {
    return join_halves((ints)multiply_add(values[0], factors, splat(ROUNDER)),
                       (ints)multiply_add(values[1], factors, splat(ROUNDER)));
}

#endif
