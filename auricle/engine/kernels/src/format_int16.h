/* int16 operands, for linear layers, 1-D convolutions and both of attention's matmuls. */
#define VALUES_PER_WORD 2
#define SOFTMAX_ACCURACY TO_3E_6
#define NOTE_WORDS (1 + TILE_IS_CROSSED)
#ifndef CHUNK_DEPTH
#define CHUNK_DEPTH 256
#endif
#define DEPTH_STEP (2 * LANES * (TILE_IS_MATRIX ? 2 : 1))
#include "pairs.h"

typedef struct {
    float peak, squares;
} extent;

INLINE extent extent_of(const float *values, int64_t depth, float factor) {
    floats peaks = splat(0), low_squares = splat(0), high_squares = splat(0);
    for (int64_t i = 0; i < depth; i += 2 * LANES) {
        const floats low = load(values + i) * factor, high = load(values + i + LANES) * factor;
        peaks = maximum(peaks, maximum(absolute(low), absolute(high)));
        low_squares = multiply_add(low, low, low_squares);
        high_squares = multiply_add(high, high, high_squares);
    }
    return (extent){largest_lane(peaks), sum_of_lanes(low_squares + high_squares)};
}

/* Returns the value that the integer 1 stands for in this chunk, or NaN if the chunk has a NaN. */
INLINE float scale_of(const float *values, int64_t depth, enum side side) {
    extent whole = extent_of(values, depth, 1);
    float unit = 1;
    /* Huge and tiny values are divided by the peak first, or their squares would be out of range.
     */
    if (whole.peak < 1e-15f || whole.peak > 1e15f) {
        unit = whole.peak < LEAST_PEAK ? LEAST_PEAK : whole.peak;
        whole = (extent){1, extent_of(values, depth, 1 / unit).squares};
    }
    const float by_norm = sqrtf(whole.squares) * (1 / MAX_NORM);
    const float by_peak = whole.peak * (1 / largest_element(side));
    return unit * (by_peak > by_norm ? by_peak : by_norm);
}

INLINE chunk_notes encode_steps(const float *values, int64_t depth, enum side side, word *words) {
    chunk_notes notes = {.scale = scale_of(values, depth, side)};
    const floats factor = splat(1 / notes.scale);
    /* The values are reordered, which is harmless because both operands get the same order. */
    for (int64_t i = 0; i < depth; i += 2 * LANES) {
        const floats pair[] = {load(values + i), load(values + i + LANES)};
        store(words + i / 2, (floats)encode_lanes(pair, factor));
    }
    part_bytes(words, depth / 2, 1);
    if (TILE_IS_CROSSED) notes.offsets[0] = offset_of_row(words, depth / 2);
    return notes;
}

INLINE void add_products(bool is_softmax, running_sum sums[TILE_VECTORS], ints a,
                         const ints b[TILE_VECTORS]) {
    (void)is_softmax;
    add_pair_products(sums, a, b);
}

INLINE floats total_of(bool is_softmax, running_sum sum) {
    (void)is_softmax;
    return __builtin_convertvector(total_of_pairs(sum), floats);
}
