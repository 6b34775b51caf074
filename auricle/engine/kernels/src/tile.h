/* The innermost loop. It multiplies up to TILE_ROWS rows by one chunk of a panel, and keeps the
 * tile of sums in registers. */
#ifndef AURICLE_TILE_H
#define AURICLE_TILE_H

#include "operands.h"

typedef floats tile[TILE_ROWS][TILE_VECTORS];

/* Every field but the pointers must be a compile-time constant, so that it takes no register. */
typedef struct {
    const word *words;
    int rows, row_step, word_step;
    bool is_softmax;     /* attention's second matmul, whose right operand has no notes */
    const word *offsets; /* each row's offset, for crossed tiles only */
    int offset_step;
} left_operand;

/* clang unrolls a loop before it inlines it, and so needs a bound that it knows by then. */
#define FOR_EACH_ROW_OF(left)                                                                      \
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) if (row < (left).rows)

/* Two ranges of memory to prefetch ("ask for"). The loop prefetches a little of each at every step,
 * because prefetching a whole range at once would stall the loop for as long as reading it. */
typedef struct {
    const word *next[2];
    int64_t step[2];
} wanted_memory;

INLINE void ask_for_more(wanted_memory *wanted) {
    UNROLLED for (int run = 0; run < 2; run++) {
        prefetch(wanted->next[run], 1);
        wanted->next[run] += wanted->step[run];
    }
}

INLINE const word *past_notes(left_operand left, const word *chunk) {
    return left.is_softmax ? chunk : chunk + NOTE_WORDS * TILE_COLUMNS;
}

INLINE ints start_of_sums(left_operand left, const word *chunk, int vector) {
    const bool has_offsets = NOTE_WORDS > 1 && !left.is_softmax;
    return (ints)(has_offsets ? load(chunk + TILE_COLUMNS + vector * LANES) : splat(0));
}

/* A thread must call start_tiles before sum_products, and end_tiles afterwards. AMX needs them. */
INLINE void start_tiles(void);
INLINE void end_tiles(void);

/* Computes a tile's sums over one chunk, without applying either operand's scale. */
INLINE void sum_products(left_operand left, const word *chunk, int64_t words, wanted_memory *wanted,
                         tile totals);

#if TILE_IS_MATRIX
#include "tile_amx.h"
#elif TILE_IS_CROSSED
#include "tile_crossed.h"
#else
#include "tile_vectors.h"
#endif

/* Applies both operands' scales to one vector of sums. If `add` is true, it adds `before` too. */
INLINE floats scaled(floats sum, float row_scale, const word *chunk, int vector, bool add,
                     const void *before) {
    if (!NOTE_WORDS) return add ? sum + load(before) : sum;
    sum *= load(chunk + vector * LANES);
    return add ? multiply_add(sum, splat(row_scale), load(before)) : sum * row_scale;
}

#endif
