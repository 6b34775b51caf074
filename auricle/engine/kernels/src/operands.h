/* The two operands of a matrix product, in float32 or int16.
 *
 * A row is cut along its depth into chunks, each with a scale of its own. For int16 the scale holds
 * the chunk's L2 norm under MAX_NORM. By Cauchy-Schwarz no int32 sum of two such chunks overflows,
 * and nothing needs calibrating.
 *
 * The left operand is a block: for each chunk, BLOCK_ROWS row chunks. The right one is a run of
 * panels of TILE_COLUMNS rows: for each chunk, their scales and then their words, interleaved.
 */
#ifndef AURICLE_OPERANDS_H
#define AURICLE_OPERANDS_H

#include "tasks.h"

#define TILE_COLUMNS (TILE_VECTORS * LANES)
#define BLOCK_ROWS 48
#define CHUNK_WORDS 128
#define MAX_CHUNK_DEPTH (2 * CHUNK_WORDS)
#define DEPTH_STEP (2 * LANES)

/* sqrt(2^31) is 46,340. The rest is room for rounding, which adds at most sqrt(depth) / 2. */
#define MAX_NORM 46300.0f
#define MAX_ELEMENT 32767.0f

typedef struct {
    word words[CHUNK_WORDS];
    float scale;
    word to_next_cache_line[15];
} row_chunk;

#define WORDS_OF(type) ((int64_t)(sizeof(type) / sizeof(word)))

INLINE int64_t chunk_depth(int64_t format) {
    return format == FORMAT_INT16 ? 2 * CHUNK_WORDS : CHUNK_WORDS;
}

INLINE int64_t chunks_in(int64_t format, int64_t depth) {
    return parts_of(depth, chunk_depth(format));
}

INLINE int64_t depth_of_chunk(int64_t format, int64_t depth, int64_t chunk) {
    return smaller(depth - chunk * chunk_depth(format), chunk_depth(format));
}

INLINE int64_t words_for(int64_t format, int64_t depth) {
    return round_up(depth, DEPTH_STEP) / (format == FORMAT_INT16 ? 2 : 1);
}

INLINE int64_t panel_words(int64_t format, int64_t depth) {
    return (words_for(format, depth) + chunks_in(format, depth)) * TILE_COLUMNS;
}

INLINE int64_t matrix_words(int64_t format, int64_t rows, int64_t depth) {
    return parts_of(rows, TILE_COLUMNS) * panel_words(format, depth);
}

INLINE int64_t chunk_in_panel(int64_t chunk) { return chunk * (1 + CHUNK_WORDS) * TILE_COLUMNS; }

/* The factor that takes values of magnitude at most 1 to int16, given their sum of squares. */
INLINE float int16_factor(float square_sum) {
    float factor = MAX_NORM / sqrtf(square_sum);
    return factor > MAX_ELEMENT ? MAX_ELEMENT : factor; /* in this order, a NaN comes through */
}

/* `values` run on to a whole step, with zeros. */
INLINE void round_chunk(const float *values, int64_t depth, float factor, row_chunk *chunk) {
    for (int64_t i = 0; i < depth; i += DEPTH_STEP) {
        ints pairs = round_to_pairs(load(values + i) * factor, load(values + i + LANES) * factor);
        store(chunk->words + i / 2, (floats)pairs);
    }
}

static void encode_chunk(int64_t format, const float *values, int64_t depth, row_chunk *chunk) {
    if (format == FORMAT_F32) {
        memcpy(chunk->words, values, depth * sizeof(float));
        memset(chunk->words + depth, 0, (words_for(format, depth) - depth) * sizeof(float));
        chunk->scale = 1;
        return;
    }
    float whole_steps[MAX_CHUNK_DEPTH];
    if (depth % DEPTH_STEP) {
        memset(whole_steps + depth - depth % DEPTH_STEP, 0, DEPTH_STEP * sizeof(float));
        values = memcpy(whole_steps, values, depth * sizeof(float));
    }
    /* Dividing by the peak first keeps the squares of huge and tiny values in range. */
    floats peaks = splat(1e-33f);
    for (int64_t i = 0; i < depth; i += DEPTH_STEP)
        peaks =
            maximum(peaks, maximum(absolute(load(values + i)), absolute(load(values + i + LANES))));
    const float peak = largest_lane(peaks), to_unit = 1 / peak;

    floats low_squares = splat(0), high_squares = splat(0);
    for (int64_t i = 0; i < depth; i += DEPTH_STEP) {
        floats low = load(values + i) * to_unit, high = load(values + i + LANES) * to_unit;
        low_squares = multiply_add(low, low, low_squares);
        high_squares = multiply_add(high, high, high_squares);
    }
    const float factor = int16_factor(sum_of_lanes(low_squares + high_squares));
    round_chunk(values, depth, factor * to_unit, chunk);
    chunk->scale = peak / factor;
}

static void encode_row(int64_t format, const float *values, int64_t depth, row_chunk *row) {
    for (int64_t chunk = 0; chunk < chunks_in(format, depth); chunk++)
        encode_chunk(format, values + chunk * chunk_depth(format),
                     depth_of_chunk(format, depth, chunk), row + chunk * BLOCK_ROWS);
}

/* Tiles compute whole: stale rows in a block's last tile could hold slow denormals. */
static void clear_to_tile_end(int64_t chunks, int64_t rows, row_chunk *block) {
    for (int64_t chunk = 0; chunk < chunks; chunk++)
        memset(block + chunk * BLOCK_ROWS + rows, 0,
               (round_up(rows, TILE_ROWS) - rows) * sizeof(row_chunk));
}

/* Packs up to TILE_COLUMNS rows, `stride` apart, into one panel. */
static void pack_panel(int64_t format, const float *matrix, int64_t stride, int64_t rows,
                       int64_t depth, word *panel) {
    if (rows < TILE_COLUMNS) memset(panel, 0, panel_words(format, depth) * sizeof(word));
    for (int64_t chunk = 0; chunk < chunks_in(format, depth); chunk++) {
        const int64_t count = depth_of_chunk(format, depth, chunk),
                      words = words_for(format, count);
        word *scales = panel + chunk_in_panel(chunk), *interleaved = scales + TILE_COLUMNS;
        for (int64_t row = 0; row < smaller(rows, TILE_COLUMNS); row++) {
            row_chunk encoded;
            encode_chunk(format, matrix + row * stride + chunk * chunk_depth(format), count,
                         &encoded);
            memcpy(scales + row, &encoded.scale, sizeof(float));
            for (int64_t i = 0; i < words; i++)
                interleaved[i * TILE_COLUMNS + row] = encoded.words[i];
        }
    }
}

int64_t auricle_matrix_words(int64_t format, int64_t rows, int64_t depth) {
    return matrix_words(format, rows, depth);
}

void auricle_pack_matrix(int64_t format, const float *matrix, int64_t rows, int64_t depth,
                         word *panels) {
    for (int64_t row = 0; row < rows; row += TILE_COLUMNS)
        pack_panel(format, matrix + row * depth, depth, rows - row, depth,
                   panels + row / TILE_COLUMNS * panel_words(format, depth));
}

#endif
