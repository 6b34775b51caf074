/* The innermost loop: TILE_ROWS row chunks times one chunk of a panel, summed in registers. */
#ifndef AURICLE_TILE_H
#define AURICLE_TILE_H

#include "operands.h"

/* Sets the tile at `result` to the product, or adds the product to it. */
INLINE void multiply_tile(bool add, const row_chunk *rows, const word *panel, int64_t words,
                          float *result, int64_t stride) {
    tile sums;
    sum_products(rows, panel, words, sums);
    FOR_EACH_ROW FOR_EACH_VECTOR {
        float *to = result + row * stride + vector * LANES;
        const floats sum = sums[row][vector], scale = splat(rows[row].scale);
        store(to, add ? multiply_add(sum, scale, load(to)) : sum * scale);
    }
}

typedef void tile_function(const row_chunk *rows, const word *panel, int64_t words, float *result,
                           int64_t stride);

/* Two separate functions, so that each has the registers to itself. */
#define DEFINE_TILE(name, add)                                                                     \
    __attribute__((noinline)) static void name(const row_chunk *rows, const word *panel,           \
                                               int64_t words, float *result, int64_t stride) {     \
        multiply_tile(add, rows, panel, words, result, stride);                                    \
    }
DEFINE_TILE(set_tile, false)
DEFINE_TILE(add_tile, true)

/* result[row][column] = block[row] . panels[column], rounded up to whole tiles both ways. */
INLINE void multiply_block(const row_chunk *block, int64_t rows, const word *panels,
                           int64_t columns, int64_t depth, float *result, int64_t stride) {
    const int64_t chunks = chunks_in(depth), panel_size = panel_words(depth);
    for (int64_t column = 0; column < columns; column += TILE_COLUMNS, panels += panel_size)
        for (int64_t chunk = 0; chunk < chunks; chunk++) {
            /* The panel's chunk stays in the L1 cache while the block's rows pass by. */
            tile_function *multiply = chunk > 0 ? add_tile : set_tile;
            const int64_t words = words_for(depth_of_chunk(depth, chunk));
            for (int64_t first = 0; first < rows; first += TILE_ROWS) {
                multiply(block + chunk * BLOCK_ROWS + first, panels + chunk_in_panel(chunk), words,
                         result + first * stride + column, stride);
            }
        }
}

int64_t auricle_spin_tile(int64_t repeats) {
    _Alignas(64) row_chunk rows[TILE_ROWS] = {0};
    _Alignas(64) word panel[(1 + CHUNK_WORDS) * TILE_COLUMNS] = {0};
    _Alignas(64) float result[TILE_ROWS * TILE_COLUMNS] = {0};
    tile_function *volatile multiply = add_tile; /* so no call is optimised away */
    for (int64_t i = 0; i < repeats; i++) multiply(rows, panel, CHUNK_WORDS, result, TILE_COLUMNS);
    return repeats * 2 * TILE_ROWS * TILE_COLUMNS * CHUNK_DEPTH;
}

#endif
