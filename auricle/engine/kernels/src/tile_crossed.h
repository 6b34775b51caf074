/* Computes a tile's sums by Winograd's inner product, which trades half the multiplications for
 * additions:
 *
 *     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
 *
 * Each of the last two terms depends on one operand only, so it is computed during packing and kept
 * as that operand's offset. A partial sum may wrap around, but the total fits in int32. The method
 * is faster on a CPU that has more vector adders than multipliers. Only the first TILE_CROSSED
 * vectors of a row use it, and the others multiply as usual, so that no unit of the CPU is idle.
 */
_Static_assert(VALUES_PER_WORD == 2 && TILE_STEPS % 2 == 0,
               "two int16 words are crossed at a time");

/* The instruction set's header defines this function, which adds a0 b0 + a1 b1 to a row of sums. In
 * the crossed vectors it adds (a0 + b1) (a1 + b0) instead. */
INLINE void add_crossed_products(ints sums[TILE_VECTORS], ints a0, ints a1,
                                 const ints b0[TILE_VECTORS], const ints b1[TILE_VECTORS]);

INLINE void start_tiles(void) {}
INLINE void end_tiles(void) {}

INLINE void sum_products(left_operand left, const word *chunk, int64_t words, wanted_memory *wanted,
                         tile totals) {
    ints sums[TILE_ROWS][TILE_VECTORS];
    const word *right = past_notes(left, chunk), *const end = right + words * TILE_COLUMNS;
    /* Softmax weights have no notes, and their offsets follow their words. */
    const word *offsets = left.is_softmax ? end : chunk + TILE_COLUMNS;
    FOR_EACH_ROW_OF(left) FOR_EACH_VECTOR {
        const bits of_row = (bits)splat_word(left.offsets[row * left.offset_step]);
        const bits of_columns = (bits)load(offsets + vector * LANES);
        sums[row][vector] = vector < TILE_CROSSED ? (ints)(of_row + of_columns) : (ints){0};
    }
    const word *next_rows = left.words + TILE_ROWS * left.row_step;
    const int rows_step = TILE_ROWS * left.row_step * TILE_STEPS / CHUNK_WORDS;
    do {
        if (wanted) {
            ask_for_more(wanted);
            /* The next tile's rows are too many short ranges for the CPU's own prefetcher. */
            __builtin_prefetch(next_rows), __builtin_prefetch(next_rows + rows_step / 2);
            next_rows += rows_step;
        }
        UNROLLED for (int step = 0; step < TILE_STEPS; step += 2) {
            ints b0[TILE_VECTORS], b1[TILE_VECTORS];
            FOR_EACH_VECTOR b0[vector] = (ints)load(right + vector * LANES);
            FOR_EACH_VECTOR b1[vector] = (ints)load(right + TILE_COLUMNS + vector * LANES);
            FOR_EACH_ROW_OF(left) {
                const word *a = left.words + row * left.row_step;
                add_crossed_products(sums[row], splat_word(a[0]), splat_word(a[left.word_step]), b0,
                                     b1);
            }
            left.words += 2 * left.word_step, right += 2 * TILE_COLUMNS;
        }
    } while (right < end);
    FOR_EACH_ROW_OF(left)
    FOR_EACH_VECTOR totals[row][vector] = __builtin_convertvector(sums[row][vector], floats);
}
