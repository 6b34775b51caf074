/* Attention's first phase: each clip's keys and values, head by head, as right operands.
 *
 * Both lose their mean over the clip first. Softmax ignores a shift of all keys, and the values'
 * mean is added back at the end; what is left is smaller, so int16 holds it more finely.
 */
#ifndef AURICLE_PACKED_HEADS_H
#define AURICLE_PACKED_HEADS_H

#include "operands.h"

#define MAX_HEAD_WIDTH 256
_Static_assert(MAX_HEAD_WIDTH % LANES == 0, "a head is read in whole vectors");
/* Keys are taken in spans, each one chunk deep in the product with the values. */
#define SPAN_KEYS CHUNK_DEPTH

/* A packed head is the values' mean, then for each span its keys and its transposed values. */
INLINE int64_t span_words(const attention_args *args, int64_t keys) {
    return matrix_words(keys, args->head_width) + matrix_words(args->head_width, keys);
}

INLINE int64_t span_offset(const attention_args *args, int64_t span) {
    return MAX_HEAD_WIDTH + span * span_words(args, SPAN_KEYS);
}

INLINE int64_t head_words(const attention_args *args, int64_t keys) {
    return span_offset(args, keys / SPAN_KEYS) + span_words(args, keys % SPAN_KEYS);
}

int64_t auricle_packed_heads_words(const attention_args *args, int64_t keys, int64_t clips) {
    /* Against one long clip, each clip wastes at most what a clip of one key takes. */
    return args->key_heads * (head_words(args, keys) + clips * head_words(args, 1));
}

static word *packed_head(const attention_args *args, int64_t clip, int64_t head) {
    word *packed = args->packed;
    for (int64_t earlier = 0; earlier < clip; earlier++)
        packed += args->key_heads * head_words(args, clip_length(args->key_bounds, earlier));
    return packed + head * head_words(args, clip_length(args->key_bounds, clip));
}

static void mean_of_rows(const float *rows, int64_t stride, int64_t count, int64_t width,
                         float *mean) {
    memset(mean, 0, MAX_HEAD_WIDTH * sizeof(float));
    for (int64_t row = 0; row < count; row++) {
        prefetch(rows + smaller(row + ROWS_AHEAD, count - 1) * stride, width);
        for (int64_t i = 0; i < width; i += LANES)
            store(mean + i, load(mean + i) + load_upto(rows + row * stride + i, width - i));
    }
    for (int64_t i = 0; i < width; i++) mean[i] /= count;
}

static void centre_rows(const float *rows, int64_t stride, int64_t count, int64_t width,
                        const float *mean, float *centred) {
    for (int64_t row = 0; row < count; row++) {
        prefetch(rows + smaller(row + ROWS_AHEAD, count - 1) * stride, width);
        for (int64_t i = 0; i < width; i += LANES)
            store_upto(centred + row * width + i,
                       load_upto(rows + row * stride + i, width - i) - load(mean + i), width - i);
    }
}

static void transpose(const float *matrix, int64_t rows, int64_t width, float *transposed) {
    /* A cache line of each result row at a time: whole columns would evict each other. */
    for (int64_t first = 0; first < rows; first += 16)
        for (int64_t i = 0; i < width; i++)
            for (int64_t row = first; row < smaller(first + 16, rows); row++)
                transposed[i * rows + row] = matrix[row * width + i];
}

INLINE int64_t packing_scratch_words(const attention_args *args) {
    return 2 * SPAN_KEYS * args->head_width;
}

static void pack_head(const attention_args *args, int64_t clip, int64_t head, bool values,
                      float *scratch) {
    const int64_t width = args->head_width;
    const int64_t keys = clip_length(args->key_bounds, clip);
    const int64_t stride = values ? args->value_stride : args->key_stride;
    const float *rows = (values ? args->values : args->keys) +
                        clip_start(args->key_bounds, clip) * stride + head * width;
    word *packed = packed_head(args, clip, head);
    float key_mean[MAX_HEAD_WIDTH], *mean = values ? (float *)packed : key_mean;
    float *centred = scratch, *transposed = scratch + SPAN_KEYS * width;

    mean_of_rows(rows, stride, keys, width, mean);
    for (int64_t first = 0; first < keys; first += SPAN_KEYS) {
        const int64_t count = smaller(keys - first, SPAN_KEYS);
        word *to = packed + span_offset(args, first / SPAN_KEYS);
        centre_rows(rows + first * stride, stride, count, width, mean, centred);
        if (values) {
            transpose(centred, count, width, transposed);
            auricle_pack_matrix(transposed, width, count, to + matrix_words(count, width));
        } else {
            auricle_pack_matrix(centred, count, width, to);
        }
    }
}

void auricle_pack_heads(int thread, int threads, void *attention) {
    (void)threads;
    attention_args *args = attention;
    const int64_t heads = clip_count(args->key_bounds) * args->key_heads;
    for (int64_t task; claim_task(&args->work, 2 * heads, &task);)
        pack_head(args, task % heads / args->key_heads, task % args->key_heads, task < heads,
                  scratch_of(&args->work, thread));
}

#endif
