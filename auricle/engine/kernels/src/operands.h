/* Lays out the two operands of a matrix product, as format.h describes. */
#ifndef AURICLE_OPERANDS_H
#define AURICLE_OPERANDS_H

#include "format.h"

INLINE int64_t chunks_in(int64_t depth) { return parts_of(depth, CHUNK_DEPTH); }

INLINE int64_t depth_of_chunk(int64_t depth, int64_t chunk) {
    return smaller(depth - chunk * CHUNK_DEPTH, CHUNK_DEPTH);
}

INLINE int64_t panel_words(int64_t depth) {
    return (words_for(depth) + chunks_in(depth)) * TILE_COLUMNS;
}

INLINE int64_t matrix_words(int64_t rows, int64_t depth) {
    return parts_of(rows, TILE_COLUMNS) * panel_words(depth);
}

INLINE int64_t chunk_in_panel(int64_t chunk) { return chunk * (1 + CHUNK_WORDS) * TILE_COLUMNS; }

static void encode_row(const float *values, int64_t depth, row_chunk *row) {
    for (int64_t chunk = 0; chunk < chunks_in(depth); chunk++)
        encode_chunk(values + chunk * CHUNK_DEPTH, depth_of_chunk(depth, chunk),
                     row + chunk * BLOCK_ROWS);
}

/* Tiles compute whole: stale rows in a block's last tile could hold slow denormals. */
static void clear_to_tile_end(int64_t chunks, int64_t rows, row_chunk *block) {
    for (int64_t chunk = 0; chunk < chunks; chunk++)
        memset(block + chunk * BLOCK_ROWS + rows, 0,
               (round_up(rows, TILE_ROWS) - rows) * sizeof(row_chunk));
}

/* Packs up to TILE_COLUMNS rows, `stride` apart, into one panel. */
static void pack_panel(const float *matrix, int64_t stride, int64_t rows, int64_t depth,
                       word *panel) {
    if (rows < TILE_COLUMNS) memset(panel, 0, panel_words(depth) * sizeof(word));
    for (int64_t chunk = 0; chunk < chunks_in(depth); chunk++) {
        const int64_t count = depth_of_chunk(depth, chunk), words = words_for(count);
        word *scales = panel + chunk_in_panel(chunk), *interleaved = scales + TILE_COLUMNS;
        for (int64_t row = 0; row < smaller(rows, TILE_COLUMNS); row++) {
            row_chunk encoded;
            encode_chunk(matrix + row * stride + chunk * CHUNK_DEPTH, count, &encoded);
            memcpy(scales + row, &encoded.scale, sizeof(float));
            for (int64_t i = 0; i < words; i++)
                interleaved[i * TILE_COLUMNS + row] = encoded.words[i];
        }
    }
}

int64_t auricle_matrix_words(int64_t rows, int64_t depth) { return matrix_words(rows, depth); }

void auricle_pack_matrix(const float *matrix, int64_t rows, int64_t depth, word *panels) {
    for (int64_t row = 0; row < rows; row += TILE_COLUMNS)
        pack_panel(matrix + row * depth, depth, rows - row, depth,
                   panels + row / TILE_COLUMNS * panel_words(depth));
}

#endif
