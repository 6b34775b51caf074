/* float32 operands, as they are. Every scale of a packed chunk is 1. */
#define VALUES_PER_WORD 1
#define ROUGH_WEIGHTS false
#include "format.h"

static void encode_chunk(const float *values, int64_t depth, row_chunk *chunk) {
    memcpy(chunk->words, values, depth * sizeof(float));
    memset(chunk->words + depth, 0, (words_for(depth) - depth) * sizeof(float));
    chunk->scale = 1;
}

INLINE float *weights_place(float *spare, row_chunk *chunk) {
    (void)spare;
    return (float *)chunk->words;
}

INLINE float weights_factor(float total) {
    (void)total;
    return 1;
}

INLINE void encode_weights(const float *weights, int64_t depth, float factor, row_chunk *chunk) {
    (void)weights, (void)depth, (void)factor, (void)chunk;
}

INLINE void sum_products(const row_chunk *rows, const word *panel, int64_t words, tile sums) {
    FOR_EACH_ROW FOR_EACH_VECTOR sums[row][vector] = splat(0);
    const word *left = rows->words, *right = panel + TILE_COLUMNS;
    do {
        UNROLLED for (int step = 0; step < TILE_STEPS; step++, left++, right += TILE_COLUMNS) {
            FOR_EACH_ROW {
                const floats value = (floats)splat_word(left[row * WORDS_OF(row_chunk)]);
                FOR_EACH_VECTOR sums[row][vector] =
                    multiply_add(value, load(right + vector * LANES), sums[row][vector]);
            }
        }
    } while (left < rows->words + words);
}
