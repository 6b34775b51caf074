/* Vector types, written with the compiler's portable vector extension.
 *
 * An instruction set's file defines LANES, includes this, supplies the operations declared below
 * and those that its formats ask for, and then includes algorithms.h. FORMAT, TILE_ROWS,
 * TILE_VECTORS and TILE_STEPS come from instruction_sets.py.
 */
#ifndef AURICLE_VECTOR_H
#define AURICLE_VECTOR_H

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "kernels.h"

#define INLINE static inline __attribute__((always_inline, unused))
#define MOST_UNROLLED 32
#define UNROLLED _Pragma("GCC unroll 32")

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t bits __attribute__((vector_size(4 * LANES)));

#define FOR_EACH_VECTOR UNROLLED for (int vector = 0; vector < TILE_VECTORS; vector++)

INLINE floats multiply_add(floats a, floats b, floats c);
/* A NaN in `b` must come through these two. */
INLINE floats maximum(floats a, floats b);
INLINE floats minimum(floats a, floats b);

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
