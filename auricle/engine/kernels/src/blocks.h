/* Multiplies a block of rows by a packed matrix, one strip of columns at a time. */
#ifndef AURICLE_BLOCKS_H
#define AURICLE_BLOCKS_H

#include "elementwise.h"
#include "tile.h"

/* A strip is as narrow as the activation functions allow, so that it is still in the cache when its
 * finishing steps run. */
#define STRIP_COLUMNS ROUND_UP(GROUP_FLOATS, TILE_COLUMNS)

/* One call of a tile function covers this depth, which takes several chunks if they are short. */
#define CALL_DEPTH (CHUNK_DEPTH < 128 ? 256 : CHUNK_DEPTH)

/* A block: up to BLOCK_ROWS rows of the left operand, with room for one strip of their results. */
typedef struct {
    float strip[BLOCK_ROWS][STRIP_COLUMNS];
    row_chunk chunks[][BLOCK_ROWS];
} block;

INLINE int64_t block_words(int64_t depth) {
    return WORDS_OF(block) + chunks_in(depth) * BLOCK_ROWS * WORDS_OF(row_chunk);
}

/* Converts `values` to the library's number format, and stores them as one row of the block. */
static void encode_row(const float *values, int64_t depth, block *block, int64_t row) {
    for (int64_t chunk = 0; chunk < chunks_in(depth); chunk++) {
        row_chunk *to = block->chunks[chunk] + row;
        to->notes = encode_chunk(values + chunk * CHUNK_DEPTH, depth_of_chunk(depth, chunk), LEFT,
                                 to->words);
    }
}

/* Zeroes the unused rows of a block's last tile. A tile is always computed whole, and stale rows
 * could hold denormals, which are slow. */
static void clear_to_tile_end(int64_t depth, int64_t rows, block *block) {
    for (int64_t chunk = 0; chunk < chunks_in(depth); chunk++)
        memset(block->chunks[chunk] + rows, 0,
               (round_up(rows, TILE_ROWS) - rows) * sizeof(row_chunk));
}

/* Multiplies one chunk of a tile. The sums replace `result`, or are added to it if `add` is true.
 */
INLINE void multiply_chunk(bool add, const row_chunk *rows, const word *chunk, int64_t words,
                           wanted_memory *wanted, float *restrict result) {
    const left_operand left = {.words = rows->words,
                               .rows = TILE_ROWS,
                               .row_step = WORDS_OF(row_chunk),
                               .word_step = 1,
                               .offsets = rows->notes.offsets,
                               .offset_step = WORDS_OF(row_chunk)};
    tile sums;
    sum_products(left, chunk, words, wanted, sums);
    FOR_EACH_ROW_OF(left) FOR_EACH_VECTOR {
        float *to = result + row * STRIP_COLUMNS + vector * LANES;
        store(to, scaled(sums[row][vector], rows[row].notes.scale, chunk, vector, add, to));
    }
}

INLINE void multiply_tile(bool add, const row_chunk *rows, const word *chunk, int64_t words,
                          wanted_memory *wanted, float *restrict result) {
    wanted_memory in_registers = *wanted;
    multiply_chunk(add, rows, chunk, smaller(words, CHUNK_WORDS), &in_registers, result);
    while (CALL_DEPTH > CHUNK_DEPTH && (words -= CHUNK_WORDS) > 0) {
        rows += BLOCK_ROWS, chunk += chunk_in_panel(1);
        multiply_chunk(true, rows, chunk, smaller(words, CHUNK_WORDS), &in_registers, result);
    }
    wanted->next[0] = in_registers.next[0], wanted->next[1] = in_registers.next[1];
}

typedef void tile_function(const row_chunk *rows, const word *chunk, int64_t words,
                           wanted_memory *wanted, float *result);

/* set_tile overwrites the result, and add_tile adds to it. They are separate functions, so that
 * each has the registers to itself. */
#define DEFINE_TILE(name, add)                                                                     \
    NOT_INLINE void name(const row_chunk *rows, const word *chunk, int64_t words,                  \
                         wanted_memory *wanted, float *result) {                                   \
        multiply_tile(add, rows, chunk, words, wanted, result);                                    \
    }
DEFINE_TILE(set_tile, false)
DEFINE_TILE(add_tile, true)

/* One block's matmul. Its result goes to `offset` in an output whose rows are `stride` apart. */
typedef struct {
    int64_t rows, columns, depth;
    const word *panels;
    const float *bias;
    const finish_spec *finish;
    int64_t offset, stride;
    int64_t copies; /* output rows for each row of the block; over 1 only if `rows` is 1 */
    /* What to prefetch for the next task: its input, or some of its weights. */
    const word *upcoming;
    int64_t upcoming_words;
} block_matmul;

/* Finishes and writes a tile as soon as it is complete, so that its stores overlap with the
 * multiplication of the next tile. */
INLINE void finish_tile(const block_matmul *p, const block *block, int64_t row, int64_t column) {
    finish_rows(p->finish, p->offset + row * p->stride + column,
                (unfinished_rows){.values = block->strip[row],
                                  .bias = p->bias ? p->bias + column : NULL,
                                  .rows = p->copies * smaller(p->rows - row, TILE_ROWS),
                                  .width = smaller(p->columns - column, STRIP_COLUMNS),
                                  .values_stride = p->copies > 1 ? 0 : STRIP_COLUMNS,
                                  .output_stride = p->stride});
}

/* Prefetches a tile's part of the output or of the residual. */
INLINE void ask_for_tile(const block_matmul *p, const float *array, int64_t first_row,
                         int64_t column) {
    for (int64_t row = first_row; array && row < smaller(first_row + TILE_ROWS, p->rows); row++)
        prefetch(array + p->offset + row * p->stride + column, STRIP_COLUMNS);
}

static void multiply_block(const block_matmul *p, block *block) {
    /* Each chunk of weights is prefetched during the chunk before it. What is upcoming is
     * prefetched during the last panels only, at up to a cache line a step. If it came any earlier,
     * the weights would evict it. */
    const int64_t tiles = parts_of(p->rows, TILE_ROWS);
    const int64_t steps_in_panel = tiles * words_for(p->depth) / TILE_STEPS;
    const int64_t late_panels = smaller(parts_of(p->upcoming_words, 16 * steps_in_panel),
                                        parts_of(p->columns, TILE_COLUMNS));
    wanted_memory wanted = {{p->panels, p->panels},
                            {parts_of(TILE_STEPS * TILE_COLUMNS, tiles), 0}};

    start_tiles();
    const word *weights = p->panels;
    for (int64_t column = 0; column < p->columns; column += TILE_COLUMNS) {
        if (parts_of(p->columns - column, TILE_COLUMNS) == late_panels) {
            wanted.next[1] = p->upcoming;
            wanted.step[1] = smaller(p->upcoming_words / (late_panels * steps_in_panel), 16);
        }
        const int64_t in_strip = column % STRIP_COLUMNS;
        const bool ends_strip =
            in_strip + TILE_COLUMNS == STRIP_COLUMNS || column + TILE_COLUMNS >= p->columns;
        for (int64_t done = 0; done < p->depth; done += CALL_DEPTH) {
            tile_function *multiply = done ? add_tile : set_tile;
            const int64_t depth = smaller(p->depth - done, CALL_DEPTH), words = words_for(depth);
            const word *const next_weights = wanted.next[0] = weights + panel_words(depth);
            const bool finishes = ends_strip && done + depth == p->depth;
            for (int64_t row = 0; row < p->rows; row += TILE_ROWS) {
                if (!done && !in_strip) ask_for_tile(p, p->finish->output, row, column);
                if (finishes) ask_for_tile(p, p->finish->residual, row, column - in_strip);
                multiply(block->chunks[done / CHUNK_DEPTH] + row, weights, words, &wanted,
                         block->strip[row] + in_strip);
                if (finishes) finish_tile(p, block, row, column - in_strip);
            }
            weights = next_weights;
        }
    }
    end_tiles();
}

#endif
