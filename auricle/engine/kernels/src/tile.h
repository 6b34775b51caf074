/* The innermost loop: TILE_ROWS row chunks times one chunk of a panel, summed in registers. */
#ifndef AURICLE_TILE_H
#define AURICLE_TILE_H

#include "operands.h"

#define FOR_EACH_ROW UNROLLED for (int row = 0; row < TILE_ROWS; row++)

typedef floats tile[TILE_ROWS][TILE_VECTORS];

INLINE void sum_f32_products(const row_chunk *rows, const word *panel, int64_t words, tile sums) {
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

INLINE void sum_int16_products(const row_chunk *rows, const word *panel, int64_t words, tile sums) {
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

/* Sets the tile at `result` to the product, or adds the product to it. */
INLINE void multiply_tile_in(int64_t format, bool add, const row_chunk *rows, const word *panel,
                             int64_t words, float *result, int64_t stride) {
    tile sums;
    if (format == FORMAT_INT16) sum_int16_products(rows, panel, words, sums);
    else sum_f32_products(rows, panel, words, sums);
    FOR_EACH_ROW FOR_EACH_VECTOR {
        float *to = result + row * stride + vector * LANES;
        const floats sum = sums[row][vector], scale = splat(rows[row].scale);
        store(to, add ? multiply_add(sum, scale, load(to)) : sum * scale);
    }
}

typedef void tile_function(const row_chunk *rows, const word *panel, int64_t words, float *result,
                           int64_t stride);

/* Four separate functions, so that each has the registers to itself. */
#define DEFINE_TILE(name, format, add)                                                             \
    __attribute__((noinline)) static void name(const row_chunk *rows, const word *panel,           \
                                               int64_t words, float *result, int64_t stride) {     \
        multiply_tile_in(format, add, rows, panel, words, result, stride);                         \
    }
DEFINE_TILE(set_f32_tile, FORMAT_F32, false)
DEFINE_TILE(add_f32_tile, FORMAT_F32, true)
DEFINE_TILE(set_int16_tile, FORMAT_INT16, false)
DEFINE_TILE(add_int16_tile, FORMAT_INT16, true)

INLINE tile_function *tile_for(int64_t format, bool add) {
    if (format == FORMAT_INT16) return add ? add_int16_tile : set_int16_tile;
    return add ? add_f32_tile : set_f32_tile;
}

/* result[row][column] = block[row] . panels[column], rounded up to whole tiles both ways. */
INLINE void multiply_block(int64_t format, const row_chunk *block, int64_t rows, const word *panels,
                           int64_t columns, int64_t depth, float *result, int64_t stride) {
    const int64_t chunks = chunks_in(format, depth), panel_size = panel_words(format, depth);
    for (int64_t column = 0; column < columns; column += TILE_COLUMNS, panels += panel_size)
        for (int64_t chunk = 0; chunk < chunks; chunk++) {
            /* The panel's chunk stays in the L1 cache while the block's rows pass by. */
            tile_function *multiply = tile_for(format, chunk > 0);
            const int64_t words = words_for(format, depth_of_chunk(format, depth, chunk));
            for (int64_t first = 0; first < rows; first += TILE_ROWS) {
                multiply(block + chunk * BLOCK_ROWS + first, panels + chunk_in_panel(chunk), words,
                         result + first * stride + column, stride);
            }
        }
}

int64_t auricle_spin_tile(int64_t format, int64_t repeats) {
    _Alignas(64) row_chunk rows[TILE_ROWS] = {0};
    _Alignas(64) word panel[(1 + CHUNK_WORDS) * TILE_COLUMNS] = {0};
    _Alignas(64) float result[TILE_ROWS * TILE_COLUMNS] = {0};
    tile_function *volatile multiply = tile_for(format, true); /* so no call is optimised away */
    for (int64_t i = 0; i < repeats; i++) multiply(rows, panel, CHUNK_WORDS, result, TILE_COLUMNS);
    return repeats * 2 * TILE_ROWS * TILE_COLUMNS * chunk_depth(format);
}

#endif
