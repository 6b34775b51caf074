/* What a crossed tile (tile_crossed.h) needs of its operands: smaller values, and an offset for
 * each row. The offset is minus the sum of the products of each even word with the next word. That
 * sum is at most half the row's squared norm, so it fits in int32. */
#ifndef AURICLE_CROSSING_H
#define AURICLE_CROSSING_H

#include "format.h"

/* A left value is added to a right value, and the sum must fit in int16. These are the right
 * operand's shares of that range. In a matmul it is the weights, which have fewer outliers than the
 * input. In attention it is the queries or the softmax weights, and gets half. */
#define MATMUL_RIGHT_RANGE 13000.0f
#define ATTENTION_RIGHT_RANGE 16384.0f

INLINE float largest_element(enum side side) {
#if TILE_IS_CROSSED
    return side == RIGHT ? TILE_RIGHT_RANGE : INT16_MAX - TILE_RIGHT_RANGE;
#else
    (void)side;
    return INT16_MAX;
#endif
}

/* Returns two neighbouring words' part of the offset, in each lane. */
INLINE ints part_of_offset(floats even, floats odd) {
#if TILE_IS_CROSSED
    return -pair_products((ints)even, (ints)odd);
#else
    (void)even, (void)odd;
    return (ints){0};
#endif
}

/* Returns the offset of a row whose `count` words lie side by side. */
INLINE int32_t offset_of_row(const word *words, int64_t count) {
    ints sums = {0};
    for (int64_t i = 0; i < count; i += LANES)
        sums += part_of_offset(load(words + i), exchange_lanes(load(words + i), 1));
    /* The odd lanes only repeat the even ones. */
    UNROLLED for (int step = 2; step < LANES; step *= 2) {
        sums += (ints)exchange_lanes((floats)sums, step);
    }
    return sums[0];
}

#endif
