/* int16 operands throughout. */
#define VALUES_PER_WORD 2
#define WEIGHTS_CLOSENESS TO_3E_6
#define NOTE_WORDS 1
#ifndef CHUNK_DEPTH
#define CHUNK_DEPTH 256
#endif
#define DEPTH_STEP (2 * LANES * (TILE_IS_MATRIX ? 2 : 1))
#include "pairs.h"

INLINE chunk_notes encode_steps(const float *values, int64_t depth, enum side side, word *words) {
    (void)side;
    /* Dividing by the peak first keeps the squares of huge and tiny values in range. */
    floats peaks = splat(LEAST_PEAK);
    for (int64_t i = 0; i < depth; i += 2 * LANES)
        peaks =
            maximum(peaks, maximum(absolute(load(values + i)), absolute(load(values + i + LANES))));
    const float peak = largest_lane(peaks), to_unit = 1 / peak;

    floats low_squares = splat(0), high_squares = splat(0);
    for (int64_t i = 0; i < depth; i += 2 * LANES) {
        floats low = load(values + i) * to_unit, high = load(values + i + LANES) * to_unit;
        low_squares = multiply_add(low, low, low_squares);
        high_squares = multiply_add(high, high, high_squares);
    }
    const float unbounded = MAX_NORM / sqrtf(sum_of_lanes(low_squares + high_squares));
    /* In this order, a NaN comes through. */
    const float factor = unbounded > MAX_ELEMENT ? MAX_ELEMENT : unbounded;
    /* Any fixed order of the values will do, since both operands get it. */
    for (int64_t i = 0; i < depth; i += 2 * LANES) {
        const floats pair[] = {load(values + i), load(values + i + LANES)};
        store(words + i / 2, (floats)encode_lanes(pair, splat(factor * to_unit)));
    }
    part_bytes(words, depth / 2, 1);
    return (chunk_notes){.scale = peak / factor};
}

INLINE void add_products(bool of_weights, running_sum sums[TILE_VECTORS], ints a,
                         const ints b[TILE_VECTORS]) {
    (void)of_weights;
    add_pair_products(sums, a, b);
}

INLINE floats total_of(bool of_weights, running_sum sum) {
    (void)of_weights;
    return __builtin_convertvector(total_of_pairs(sum), floats);
}
