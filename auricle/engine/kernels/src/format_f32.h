/* float32 operands, which need no quantisation. */
#define VALUES_PER_WORD 1
#define SOFTMAX_WEIGHTS_PER_WORD 1
#define SOFTMAX_ACCURACY TO_FLOAT32
#define NOTE_WORDS 0
#define CHUNK_DEPTH 128
#define DEPTH_STEP 16
#include "format.h"

INLINE chunk_notes encode_steps(const float *values, int64_t depth, enum side side, word *words) {
    (void)side;
    for (int64_t i = 0; i < depth; i += LANES) store(words + i, load(values + i));
    return (chunk_notes){.scale = 1};
}

INLINE floats lane_factors(floats peak, floats relative_squares, enum side side) {
    (void)peak, (void)relative_squares, (void)side;
    return splat(1);
}

INLINE ints encode_lanes(const floats values[1], floats factors) {
    (void)factors;
    return (ints)values[0];
}

INLINE void add_products(bool is_softmax, running_sum sums[TILE_VECTORS], ints a,
                         const ints b[TILE_VECTORS]) {
    (void)is_softmax;
    FOR_EACH_VECTOR sums[vector].singles =
        multiply_add((floats)a, (floats)b[vector], sums[vector].singles);
}

INLINE floats total_of(bool is_softmax, running_sum sum) {
    (void)is_softmax;
    return sum.singles;
}
