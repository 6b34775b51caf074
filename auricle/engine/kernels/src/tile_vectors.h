/* A tile's sums in vector registers. */

INLINE void start_tiles(void) {}
INLINE void end_tiles(void) {}

INLINE void sum_products(left_operand left, const word *chunk, int64_t words, wanted_memory *wanted,
                         tile totals) {
    running_sum sums[TILE_ROWS][TILE_VECTORS];
    FOR_EACH_ROW_OF(left)
    FOR_EACH_VECTOR sums[row][vector] = (running_sum){.lanes = start_of_sums(left, chunk, vector)};
    const word *right = past_notes(left, chunk), *const end = right + words * TILE_COLUMNS;
    do {
        if (wanted) ask_for_more(wanted);
        UNROLLED for (int step = 0; step < TILE_STEPS; step++) {
            ints columns[TILE_VECTORS];
            FOR_EACH_VECTOR columns[vector] = (ints)load(right + vector * LANES);
            FOR_EACH_ROW_OF(left)
            add_products(left.is_for_weights, sums[row],
                         splat_word(left.words[row * left.row_step]), columns);
            left.words += left.word_step, right += TILE_COLUMNS;
        }
    } while (right < end);
    FOR_EACH_ROW_OF(left)
    FOR_EACH_VECTOR totals[row][vector] = total_of(left.is_for_weights, sums[row][vector]);
}
