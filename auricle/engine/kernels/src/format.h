/* What a number format supplies: how it packs a product's operands, and multiplies them.
 *
 * A format's header defines VALUES_PER_WORD and ROUGH_WEIGHTS (whether attention's exponentials
 * may stop short of float32's precision), includes this, and defines the functions declared below.
 *
 * A row is cut along its depth into chunks, each with a scale of its own. The left operand is a
 * block: for each chunk, BLOCK_ROWS row chunks. The right one is a run of panels of TILE_COLUMNS
 * rows: for each chunk, their scales and then their words, interleaved.
 */
#ifndef AURICLE_FORMAT_H
#define AURICLE_FORMAT_H

#include "tasks.h"

#define TILE_COLUMNS (TILE_VECTORS * LANES)
#define BLOCK_ROWS ROUND_UP(48, TILE_ROWS)
#define CHUNK_WORDS 128
#define CHUNK_DEPTH (VALUES_PER_WORD * CHUNK_WORDS)
#define DEPTH_STEP (2 * LANES)

_Static_assert(TILE_ROWS >= 1 && TILE_ROWS <= MOST_UNROLLED && TILE_VECTORS >= 1 &&
                   TILE_VECTORS <= MOST_UNROLLED,
               "a tile's sums stay in registers only if the loops over them are unrolled");
_Static_assert(CHUNK_DEPTH % DEPTH_STEP == 0, "a chunk is padded to whole steps in place");
_Static_assert(DEPTH_STEP % (VALUES_PER_WORD * TILE_STEPS) == 0,
               "the tile's unrolled loop would run past the end of a chunk");

#define FOR_EACH_ROW UNROLLED for (int row = 0; row < TILE_ROWS; row++)

typedef struct {
    word words[CHUNK_WORDS];
    float scale;
    word to_next_cache_line[15];
} row_chunk;

typedef floats tile[TILE_ROWS][TILE_VECTORS];

#define WORDS_OF(type) ((int64_t)(sizeof(type) / sizeof(word)))

INLINE int64_t words_for(int64_t depth) { return round_up(depth, DEPTH_STEP) / VALUES_PER_WORD; }

/* Packs up to CHUNK_DEPTH values, and zeros to the end of a step. */
static void encode_chunk(const float *values, int64_t depth, row_chunk *chunk);

/* Attention's weights lie from 0 to 1, and their total is known. They are written to the place that
 * `weights_place` gives, then multiplied by `weights_factor` and packed by `encode_weights`. */
INLINE float *weights_place(float *spare, row_chunk *chunk);
INLINE float weights_factor(float total);
INLINE void encode_weights(const float *weights, int64_t depth, float factor, row_chunk *chunk);

/* TILE_ROWS row chunks times one chunk of a panel, with the panel's scales but not the rows'. */
INLINE void sum_products(const row_chunk *rows, const word *panel, int64_t words, tile sums);

#endif
