/* int16 values, two to a word.
 *
 * A row's factor holds its L2 norm under MAX_NORM. By Cauchy-Schwarz no int32 sum of two such
 * rows overflows, and nothing needs calibrating.
 */
#ifndef AURICLE_PAIRS_H
#define AURICLE_PAIRS_H

#define WEIGHTS_PER_WORD 2
#include "format.h"

/* An instruction set supplies these three. The first joins the low 16 bits of each lane. */
INLINE ints join_halves(ints low, ints high);
INLINE void add_pair_products(running_sum sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]);
INLINE ints total_of_pairs(running_sum sum);

/* sqrt(2^31) is 46,340. The rest is room for rounding, which adds at most sqrt(depth) / 2. */
#define MAX_NORM 46300.0f
#define MAX_ELEMENT 32767.0f
_Static_assert(CHUNK_DEPTH <= 80 * 80, "rounding would carry a chunk's norm past 46,340");

INLINE floats lane_factors(floats peak, floats relative_squares) {
    return minimum(splat(MAX_ELEMENT), MAX_NORM / square_root(relative_squares)) / peak;
}

INLINE ints encode_lanes(const floats values[2], floats factors) {
    return join_halves((ints)multiply_add(values[0], factors, splat(ROUNDER)),
                       (ints)multiply_add(values[1], factors, splat(ROUNDER)));
}

#endif
