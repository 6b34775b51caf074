/* Attention's first phase packs each clip's keys and values, head by head, as left operands.
 *
 * An approximate mean is subtracted from the keys and from the values. The remainders are smaller,
 * so they quantise more accurately. Softmax ignores a shift of all keys, and the values' mean is
 * added back at the end.
 */
#ifndef AURICLE_PACKED_HEADS_H
#define AURICLE_PACKED_HEADS_H

#include "crossing.h"
#include "elementwise.h"
#include "operands.h"

/* A key is cut into chunks of this depth, which is the width of most heads. */
#define KEY_DEPTH 64
/* Keys are taken in spans of this many. A span is one chunk of the matmul with the values. */
#define SPAN_KEYS 192
#define SPAN_STEP (SOFTMAX_WEIGHTS_PER_WORD * (TILE_IS_MATRIX ? 2 * LANES : TILE_STEPS))
#define ROWS_IN_MEAN 64
#define LINE_WORDS 16
_Static_assert(MAX_HEAD_WIDTH % KEY_DEPTH == 0 && KEY_DEPTH % DEPTH_STEP == 0 &&
                   KEY_DEPTH <= CHUNK_DEPTH,
               "a head is cut into whole chunks");
_Static_assert(ROWS_IN_MEAN <= 2 * POSITION_MARGIN, "the positions' mean reads that many rows");
_Static_assert(SPAN_KEYS % SPAN_STEP == 0, "a span's weights are padded to whole steps in place");

/* One chunk of TILE_ROWS keys. */
typedef struct {
    word words[TILE_ROWS][KEY_DEPTH / VALUES_PER_WORD];
    float scales[TILE_ROWS];
    word offsets[TILE_IS_CROSSED * TILE_ROWS];
} __attribute__((aligned(LINE_WORDS * sizeof(word)))) key_tile;

/* Returns how many words hold one query's softmax weights, or one channel's values, for `keys`. */
INLINE int64_t weight_words(int64_t keys) {
    return round_up(keys, SPAN_STEP) / SOFTMAX_WEIGHTS_PER_WORD;
}
/* A value tile holds TILE_ROWS channels of a span: their scales, their offsets if the tile is
 * crossed, and then their words, interleaved. */
#define VALUE_NOTES (1 + TILE_IS_CROSSED)
INLINE int64_t value_tile_words(int64_t keys) {
    return (VALUE_NOTES + weight_words(keys)) * TILE_ROWS;
}

INLINE int64_t key_chunks(const attention_args *args) {
    return parts_of(args->head_width, KEY_DEPTH);
}

INLINE int64_t key_words(const attention_args *args, int64_t keys) {
    return parts_of(keys, TILE_ROWS) * key_chunks(args) * WORDS_OF(key_tile);
}

INLINE int64_t span_words(const attention_args *args, int64_t keys) {
    const int64_t values = parts_of(args->head_width, TILE_ROWS) * value_tile_words(keys);
    return key_words(args, keys) + round_up(values, 16);
}

/* A packed head holds the values' mean, and then each span's keys and values. */
INLINE int64_t span_offset(const attention_args *args, int64_t span) {
    return MAX_HEAD_WIDTH + span * span_words(args, SPAN_KEYS);
}

INLINE int64_t head_words(const attention_args *args, int64_t keys) {
    return span_offset(args, keys / SPAN_KEYS) + span_words(args, keys % SPAN_KEYS);
}

int64_t auricle_packed_heads_words(const attention_args *args, int64_t keys, int64_t clips) {
    /* Compared with one long clip, each extra clip needs at most the room of a one-key clip. */
    return args->key_heads * (head_words(args, keys) + clips * head_words(args, 1)) + LINE_WORDS;
}

/* ggml aligns tensors to only half a cache line, and AMX loads such data at a third of its rate. */
INLINE word *on_cache_line(word *words) {
    return (word *)ROUND_UP((uintptr_t)words, LINE_WORDS * sizeof(word));
}

static word *packed_head(const attention_args *args, int64_t clip, int64_t head) {
    word *packed = on_cache_line(args->packed);
    for (int64_t earlier = 0; earlier < clip; earlier++)
        packed += args->key_heads * head_words(args, clip_length(args->key_bounds, earlier));
    return packed + head * head_words(args, clip_length(args->key_bounds, clip));
}

/* Averages up to ROWS_IN_MEAN evenly spaced rows. */
static void rough_mean(const float *rows, int64_t stride, int64_t count, int64_t width,
                       float *mean) {
    const int64_t step = parts_of(count, ROWS_IN_MEAN);
    memset(mean, 0, MAX_HEAD_WIDTH * sizeof(float));
    for (int64_t row = 0; row < count; row += step)
        for (int64_t i = 0; i < width; i += LANES)
            store(mean + i, load(mean + i) + load_upto(rows + row * stride + i, width - i));
    for (int64_t i = 0; i < width; i += LANES)
        store(mean + i, load(mean + i) / (float)parts_of(count, step));
}

/* A row of `centred` holds whole chunks, with zeros past the head. */
INLINE int64_t centred_stride(const attention_args *args) { return key_chunks(args) * KEY_DEPTH; }

static void centre_rows(const attention_args *args, const float *rows, int64_t stride,
                        int64_t count, const float *mean, float *centred) {
    const int64_t width = args->head_width, padded = centred_stride(args);
    for (int64_t row = 0; row < count; row++) {
        prefetch(rows + smaller(row + ROWS_AHEAD, count - 1) * stride, width);
        for (int64_t i = 0; i < padded; i += LANES)
            store(centred + row * padded + i,
                  load_upto(rows + row * stride + i, width - i) - load(mean + i));
    }
}

/* Packs keys into tiles. The last key is repeated to fill its tile, because padding with zeros
 * could raise the top score. */
static void pack_keys(const attention_args *args, const float *centred, int64_t count,
                      key_tile *tiles) {
    const int64_t chunks = key_chunks(args);
    for (int64_t key = 0; key < round_up(count, TILE_ROWS); key++)
        for (int64_t chunk = 0; chunk < chunks; chunk++) {
            const float *from = centred + (smaller(key, count - 1) * chunks + chunk) * KEY_DEPTH;
            key_tile *to = tiles + key / TILE_ROWS * chunks + chunk;
            const chunk_notes notes =
                encode_steps(from, KEY_DEPTH, LEFT, to->words[key % TILE_ROWS]);
            to->scales[key % TILE_ROWS] = notes.scale;
            if (TILE_IS_CROSSED) to->offsets[key % TILE_ROWS] = notes.offsets[0];
        }
}

/* Copies one word of each channel into the value tile that holds that channel. */
INLINE void deal_words(const word *words, int64_t width, word *to, int64_t tile_words) {
    for (int64_t channel = 0; channel < width; channel += TILE_ROWS, to += tile_words)
        memcpy(to, words + channel, TILE_ROWS * sizeof(word));
}

/* Transposes interleaved words into squares, because AMX reads a left operand row by row. */
INLINE void turn_into_squares(word *interleaved, int64_t words) {
    part_bytes(interleaved, words, LANES);
    for (word *square = interleaved; square < interleaved + words * LANES; square += LANES * LANES)
        transpose_square(square, LANES, square, LANES);
}

static void pack_values(const attention_args *args, float *centred, int64_t count, word *tiles) {
    const int64_t width = args->head_width, stride = centred_stride(args);
    const int64_t words = weight_words(count), tile_words = value_tile_words(count);
    memset(centred + count * stride, 0,
           (words * SOFTMAX_WEIGHTS_PER_WORD - count) * stride * sizeof(float));
    floats factors[MAX_HEAD_WIDTH / LANES];
    word encoded[MAX_HEAD_WIDTH + TILE_ROWS] = {0};
    ints offsets[(MAX_HEAD_WIDTH + MOST_UNROLLED) / LANES] = {0};

    for (int64_t first = 0; first < width; first += GROUP_FLOATS) {
        floats peaks[GROUP], to_unit[GROUP], squares[GROUP];
        FOR_GROUP peaks[g] = splat(LEAST_PEAK), squares[g] = splat(0);
        for (const float *row = centred + first; row < centred + count * stride; row += stride)
            FOR_GROUP peaks[g] = maximum(peaks[g], absolute(load(row + g * LANES)));
        FOR_GROUP to_unit[g] = 1 / peaks[g];
        for (const float *row = centred + first; row < centred + count * stride; row += stride)
            FOR_GROUP {
                const floats relative = load(row + g * LANES) * to_unit[g];
                squares[g] = multiply_add(relative, relative, squares[g]);
            }
        FOR_GROUP factors[first / LANES + g] = lane_factors(peaks[g], squares[g], LEFT);
        FOR_GROUP store(encoded + first + g * LANES, 1 / factors[first / LANES + g]);
    }
    deal_words(encoded, width, tiles, tile_words);

    for (int64_t i = 0; i < words; i++, centred += SOFTMAX_WEIGHTS_PER_WORD * stride) {
        for (int64_t channel = 0; channel < width; channel += LANES) {
            floats values[SOFTMAX_WEIGHTS_PER_WORD];
            UNROLLED for (int key = 0; key < SOFTMAX_WEIGHTS_PER_WORD; key++) values[key] =
                load(centred + key * stride + channel);
            const floats next = (floats)encode_lanes(values, factors[channel / LANES]);
            if (TILE_IS_CROSSED && i % 2)
                offsets[channel / LANES] += part_of_offset(load(encoded + channel), next);
            store(encoded + channel, next);
        }
        deal_words(encoded, width, tiles + (VALUE_NOTES + i) * TILE_ROWS, tile_words);
    }
    if (TILE_IS_CROSSED) deal_words((word *)offsets, width, tiles + TILE_ROWS, tile_words);
    if (!TILE_IS_MATRIX) return;
    for (int64_t tile = 0; tile < parts_of(width, TILE_ROWS); tile++)
        turn_into_squares(tiles + tile * tile_words + TILE_ROWS, words);
}

INLINE int64_t packing_scratch_words(const attention_args *args) {
    return SPAN_KEYS * centred_stride(args);
}

static void pack_head(const attention_args *args, int64_t clip, int64_t head, bool values,
                      float *centred) {
    const int64_t keys = clip_length(args->key_bounds, clip);
    const int64_t stride = values ? args->value_stride : args->key_stride;
    const float *rows = (values ? args->values : args->keys) +
                        clip_start(args->key_bounds, clip) * stride + head * args->head_width;
    word *packed = packed_head(args, clip, head);
    float key_mean[MAX_HEAD_WIDTH], *mean = values ? (float *)packed : key_mean;

    rough_mean(rows, stride, keys, args->head_width, mean);
    for (int64_t first = 0; first < keys; first += SPAN_KEYS) {
        const int64_t count = smaller(keys - first, SPAN_KEYS);
        word *span = packed + span_offset(args, first / SPAN_KEYS);
        centre_rows(args, rows + first * stride, stride, count, mean, centred);
        if (values) pack_values(args, centred, count, span + key_words(args, count));
        else pack_keys(args, centred, count, (key_tile *)span);
    }
}

void auricle_pack_heads(int thread, int threads, void *attention) {
    (void)threads;
    attention_args *args = attention;
    const int64_t heads = clip_count(args->key_bounds) * args->key_heads;
    for (int64_t task; claim_task(&args->work, thread, 2 * heads, &task);)
        pack_head(args, task % heads / args->key_heads, task % args->key_heads, task < heads,
                  scratch_of(&args->work, thread));
}

/* Position vectors are packed as keys are, and serve every clip. */
INLINE int64_t position_rows(const attention_args *args) { return 2 * args->position_reach + 1; }

INLINE key_tile *position_tiles(const attention_args *args, int64_t head, int64_t row) {
    word *packed = on_cache_line(args->positions) + head * key_words(args, position_rows(args));
    return (key_tile *)packed + row / TILE_ROWS * key_chunks(args);
}

int64_t auricle_packed_positions_words(const attention_args *args) {
    return args->heads * key_words(args, position_rows(args)) + LINE_WORDS;
}

void auricle_pack_positions(const attention_args *args, const float *rows) {
    const int64_t width = args->head_width, stride = args->heads * width;
    float mean[MAX_HEAD_WIDTH], centred[TILE_ROWS * MAX_HEAD_WIDTH];
    for (int64_t head = 0; head < args->heads; head++, rows += width) {
        /* The mean covers only the shortest distances, so it is the same for any position_reach. */
        rough_mean(rows + (args->position_reach - ROWS_IN_MEAN / 2) * stride, stride, ROWS_IN_MEAN,
                   width, mean);
        for (int64_t row = 0; row < position_rows(args); row += TILE_ROWS) {
            const int64_t count = smaller(position_rows(args) - row, TILE_ROWS);
            centre_rows(args, rows + row * stride, stride, count, mean, centred);
            pack_keys(args, centred, count, position_tiles(args, head, row));
        }
    }
}

#endif
