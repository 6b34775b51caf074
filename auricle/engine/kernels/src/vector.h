/* Vector types, written with the compiler's portable vector extension.
 *
 * An instruction set's file defines LANES, TILE_ROWS and TILE_STEPS (how far the tile's loop is
 * unrolled without spilling), includes this, supplies the few operations declared below, and then
 * includes algorithms.h.
 */
#ifndef AURICLE_VECTOR_H
#define AURICLE_VECTOR_H

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "kernels.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t bits __attribute__((vector_size(4 * LANES)));

#define TILE_VECTORS 2
#define FOR_EACH_VECTOR UNROLLED for (int vector = 0; vector < TILE_VECTORS; vector++)

#ifndef PAIR_SUMS
#define PAIR_SUMS ints
#define PAIR_SUMS_TOTAL(sums) (sums)
#endif

INLINE floats multiply_add(floats a, floats b, floats c);
/* A NaN in `b` must come through these two. */
INLINE floats maximum(floats a, floats b);
INLINE floats minimum(floats a, floats b);
/* Rounds two vectors to int16 and joins them. Any fixed order will do: both operands get it. */
INLINE ints round_to_pairs(floats a, floats b);
/* Adds to a row of sums, in each lane, the products of a's and b's int16 pairs. */
INLINE void add_pair_products(PAIR_SUMS sums[TILE_VECTORS], ints a, const ints b[TILE_VECTORS]);

/* Subtracting zero changes no value, not even -0, so it compiles to a bare broadcast. */
INLINE floats splat(float value) { return value - (floats){0}; }
INLINE ints splat_word(word value) { return value - (ints){0}; }

INLINE floats load(const void *from) {
    floats value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(void *to, floats value) { memcpy(to, &value, sizeof value); }

/* These two touch at most `left` floats, for the tail of a row. Missing lanes read as zero. */
INLINE floats load_upto(const float *from, int64_t left) {
    if (__builtin_expect(left >= LANES, 1)) return load(from);
    float lanes[LANES] = {0};
    if (left > 0) memcpy(lanes, from, left * sizeof(float));
    return load(lanes);
}

INLINE void store_upto(float *to, floats value, int64_t left) {
    if (__builtin_expect(left >= LANES, 1)) {
        store(to, value);
    } else if (left > 0) {
        float lanes[LANES];
        store(lanes, value);
        memcpy(to, lanes, left * sizeof(float));
    }
}

/* Asks for a short run of floats. The CPU foresees long runs, but not one in each of many rows. */
#define ROWS_AHEAD 8
INLINE void prefetch(const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i += 16) __builtin_prefetch(from + i, 0, 2);
}

INLINE floats absolute(floats x) { return (floats)((bits)x & 0x7fffffffu); }

/* x with lanes i and i ^ distance exchanged: one shuffle once the loop is unrolled. */
INLINE floats exchange_lanes(floats x, int distance) {
#ifdef __clang__
    floats exchanged;
    UNROLLED for (int lane = 0; lane < LANES; lane++) exchanged[lane] = x[lane ^ distance];
    return exchanged;
#else
    ints order;
    UNROLLED for (int lane = 0; lane < LANES; lane++) order[lane] = lane ^ distance;
    return __builtin_shuffle(x, order);
#endif
}

INLINE float sum_of_lanes(floats x) {
    UNROLLED for (int step = 1; step < LANES; step *= 2) x += exchange_lanes(x, step);
    return x[0];
}

INLINE float largest_lane(floats x) {
    UNROLLED for (int step = 1; step < LANES; step *= 2) x = maximum(x, exchange_lanes(x, step));
    return x[0];
}

#endif
