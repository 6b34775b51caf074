/* int16 operands, two to a word.
 *
 * A chunk's scale holds its L2 norm under MAX_NORM. By Cauchy-Schwarz no int32 sum of two such
 * chunks overflows, and nothing needs calibrating.
 */
#define VALUES_PER_WORD 2
#define ROUGH_WEIGHTS true
#include "format.h"

/* An instruction set supplies these two, and PAIR_SUMS if its sums are not plain `ints`. */
#ifndef PAIR_SUMS
#define PAIR_SUMS ints
#define PAIR_SUMS_TOTAL(sums) (sums)
#endif
/* Rounds two vectors to int16 and joins them. Any fixed order will do: both operands get it. */
INLINE ints round_to_pairs(floats a, floats b);
/* Adds to a row of sums, in each lane, the products of a's and b's int16 pairs. */
INLINE void add_pair_products(PAIR_SUMS sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]);

/* sqrt(2^31) is 46,340. The rest is room for rounding, which adds at most sqrt(depth) / 2. */
#define MAX_NORM 46300.0f
#define MAX_ELEMENT 32767.0f
_Static_assert(CHUNK_DEPTH <= 80 * 80, "rounding would carry a chunk's norm past 46,340");

/* The factor that takes values of magnitude at most 1 to int16, given their sum of squares. */
INLINE float int16_factor(float square_sum) {
    float factor = MAX_NORM / sqrtf(square_sum);
    return factor > MAX_ELEMENT ? MAX_ELEMENT : factor; /* in this order, a NaN comes through */
}

/* `values` run on to a whole step, with zeros. */
INLINE void round_chunk(const float *values, int64_t depth, float factor, row_chunk *chunk) {
    for (int64_t i = 0; i < depth; i += DEPTH_STEP) {
        ints pairs = round_to_pairs(load(values + i) * factor, load(values + i + LANES) * factor);
        store(chunk->words + i / 2, (floats)pairs);
    }
}

static void encode_chunk(const float *values, int64_t depth, row_chunk *chunk) {
    float whole_steps[CHUNK_DEPTH];
    if (depth % DEPTH_STEP) {
        memset(whole_steps + depth - depth % DEPTH_STEP, 0, DEPTH_STEP * sizeof(float));
        values = memcpy(whole_steps, values, depth * sizeof(float));
    }
    /* Dividing by the peak first keeps the squares of huge and tiny values in range. */
    floats peaks = splat(1e-33f);
    for (int64_t i = 0; i < depth; i += DEPTH_STEP)
        peaks =
            maximum(peaks, maximum(absolute(load(values + i)), absolute(load(values + i + LANES))));
    const float peak = largest_lane(peaks), to_unit = 1 / peak;

    floats low_squares = splat(0), high_squares = splat(0);
    for (int64_t i = 0; i < depth; i += DEPTH_STEP) {
        floats low = load(values + i) * to_unit, high = load(values + i + LANES) * to_unit;
        low_squares = multiply_add(low, low, low_squares);
        high_squares = multiply_add(high, high, high_squares);
    }
    const float factor = int16_factor(sum_of_lanes(low_squares + high_squares));
    round_chunk(values, depth, factor * to_unit, chunk);
    chunk->scale = peak / factor;
}

INLINE float *weights_place(float *spare, row_chunk *chunk) {
    (void)chunk;
    return spare;
}

/* No weight exceeds 1, so their sum bounds the sum of their squares. */
INLINE float weights_factor(float total) { return int16_factor(total); }

INLINE void encode_weights(const float *weights, int64_t depth, float factor, row_chunk *chunk) {
    round_chunk(weights, depth, factor, chunk);
}

INLINE void sum_products(const row_chunk *rows, const word *panel, int64_t words, tile sums) {
    PAIR_SUMS pair_sums[TILE_ROWS][TILE_VECTORS];
    FOR_EACH_ROW FOR_EACH_VECTOR pair_sums[row][vector] = (PAIR_SUMS){0};
    const word *left = rows->words, *right = panel + TILE_COLUMNS;
    do {
        UNROLLED for (int step = 0; step < TILE_STEPS; step++, left++, right += TILE_COLUMNS) {
            ints columns[TILE_VECTORS];
            FOR_EACH_VECTOR columns[vector] = (ints)load(right + vector * LANES);
            FOR_EACH_ROW add_pair_products(pair_sums[row],
                                           splat_word(left[row * WORDS_OF(row_chunk)]), columns);
        }
    } while (left < rows->words + words);
    FOR_EACH_ROW FOR_EACH_VECTOR sums[row][vector] =
        __builtin_convertvector(PAIR_SUMS_TOTAL(pair_sums[row][vector]), floats) *
        load(panel + vector * LANES);
}
