/* int16 values, two to a word.
 *
 * Each chunk is scaled so that its L2 norm is under MAX_NORM. By Cauchy-Schwarz, the dot product of
 * two such chunks cannot overflow int32, so no calibration is needed.
 */
#ifndef AURICLE_PAIRS_H
#define AURICLE_PAIRS_H

#define SOFTMAX_WEIGHTS_PER_WORD 2
#include "crossing.h"
#include "format.h"

/* The instruction set's header defines these three functions. join_halves makes each word from the
 * low 16 bits of a lane of `low` and of `high`. */
INLINE ints join_halves(ints low, ints high);
INLINE void add_pair_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]);
INLINE ints total_of_pairs(running_sum sum);

/* sqrt(2^31) is 46,340. The rest is room for rounding, which adds at most sqrt(depth) / 2. */
#define MAX_NORM 46300.0f
_Static_assert(CHUNK_DEPTH <= 80 * 80, "rounding would carry a chunk's norm past 46,340");

INLINE floats lane_factors(floats peak, floats relative_squares, enum side side) {
    return minimum(splat(largest_element(side)), MAX_NORM / square_root(relative_squares)) / peak;
}

INLINE ints encode_lanes(const floats values[2], floats factors) {
    return join_halves((ints)multiply_add(values[0], factors, splat(ROUNDER)),
                       (ints)multiply_add(values[1], factors, splat(ROUNDER)));
}

#endif
