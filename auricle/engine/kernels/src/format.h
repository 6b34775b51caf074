/* The interface of a number format, which packs a matmul's operands and multiplies them.
 *
 * A format's header defines these macros, includes this file, and defines the functions below.
 *   VALUES_PER_WORD     how many values of an operand fit in a 32-bit word
 *   SOFTMAX_WEIGHTS_PER_WORD    the same, for attention's softmax weights and values
 *   SOFTMAX_ACCURACY   how accurate attention's exponentials must be
 *   NOTE_WORDS          how many words of `chunk_notes` the format uses
 *   CHUNK_DEPTH         the most values in a chunk
 *   DEPTH_STEP          a chunk is padded to a multiple of this many values
 *
 * The depth is the axis that a matmul sums over. Each row is cut along it into chunks, and each
 * chunk has its own notes (a scale and offsets). The left operand is stored as a block, which has
 * BLOCK_ROWS `row_chunk`s for each chunk. The right operand is given transposed, with a row for
 * each column of the result, and is stored as panels of TILE_COLUMNS such rows. For each chunk, a
 * panel holds its rows' notes and then their words, interleaved.
 *
 * To "encode" values is to convert them to the format's words. The integer formats quantise them.
 */
#ifndef AURICLE_FORMAT_H
#define AURICLE_FORMAT_H

#include "tasks.h"

#define TILE_COLUMNS (TILE_VECTORS * LANES)
/* AMX must use each weight for more rows than vector code does, or it waits for memory. */
#define BLOCK_ROWS ROUND_UP(TILE_IS_MATRIX ? 96 : 48, TILE_ROWS)
#define CHUNK_WORDS (CHUNK_DEPTH / VALUES_PER_WORD)

_Static_assert(TILE_ROWS >= 1 && TILE_ROWS <= MOST_UNROLLED && TILE_VECTORS >= 1 &&
                   TILE_VECTORS <= MOST_UNROLLED,
               "a tile's sums stay in registers only if the loops over them are unrolled");
_Static_assert(CHUNK_DEPTH % DEPTH_STEP == 0, "a chunk is padded to whole steps in place");
_Static_assert(DEPTH_STEP % (VALUES_PER_WORD * LANES) == 0, "words are moved in whole vectors");
_Static_assert(DEPTH_STEP % (VALUES_PER_WORD * TILE_STEPS) == 0,
               "the tile's unrolled loop would run past the end of a chunk");

/* A chunk's peak is its largest absolute value, and is taken to be at least this. Dividing the
 * format's largest integer by this floor still gives a finite float. */
#define LEAST_PEAK 1e-33f

enum side { LEFT, RIGHT };

#define WORDS_OF(type) ((int64_t)(sizeof(type) / sizeof(word)))

/* How a chunk was quantised. An integer sum over the chunk starts at the operands' offsets, and is
 * then multiplied by both operands' scales. */
typedef struct {
    float scale;
    word offsets[NOTE_WORDS > 1 ? NOTE_WORDS - 1 : 1];
} chunk_notes;

typedef struct {
    word words[CHUNK_WORDS];
    chunk_notes notes;
    word to_next_cache_line[16 - WORDS_OF(chunk_notes)];
} row_chunk;

INLINE int64_t words_for(int64_t depth) { return round_up(depth, DEPTH_STEP) / VALUES_PER_WORD; }

/* Separates the low and high bytes of int16 words, in place, because AMX multiplies only bytes.
 * Each run of 2 * LANES words becomes its low bytes followed by its high bytes. `words` holds
 * `lines` interleaved rows of `count` words. Without AMX, this function does nothing. */
INLINE void part_bytes(word *words, int64_t count, int64_t lines) {
    if (!TILE_IS_MATRIX) return;
    const int64_t half = LANES * lines;
    for (word *run = words; run < words + count * lines; run += 2 * half)
        for (int64_t i = 0; i < half; i += LANES) {
            const bits a = (bits)load(run + i), b = (bits)load(run + half + i);
            store(run + i, (floats)((a & 0x00ff00ffu) | (b << 8 & 0xff00ff00u)));
            store(run + half + i, (floats)((a >> 8 & 0x00ff00ffu) | (b & 0xff00ff00u)));
        }
}

/* Encodes `depth` values, where `depth` is a multiple of DEPTH_STEP and at most CHUNK_DEPTH. */
INLINE chunk_notes encode_steps(const float *values, int64_t depth, enum side side, word *words);

/* These two functions quantise the operands of attention's second matmul, weights times values.
 * There each lane holds a different row, and each vector holds one value of every row. lane_factors
 * gives each row's multiplier, from its peak and its sum of (value / peak)^2. */
INLINE floats lane_factors(floats peak, floats relative_squares, enum side side);
INLINE ints encode_lanes(const floats values[SOFTMAX_WEIGHTS_PER_WORD], floats factors);

/* Multiplies the word in `a` by a row of words, and adds the products to a row of sums.
 * `is_softmax` is true in attention's second matmul. */
INLINE void add_products(bool is_softmax, running_sum sums[TILE_VECTORS], ints a,
                         const ints b[TILE_VECTORS]);
INLINE floats total_of(bool is_softmax, running_sum sum);

#endif
