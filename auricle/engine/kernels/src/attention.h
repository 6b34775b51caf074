/* Attention's second phase. A task takes a block of one head's queries through its clip's keys, a
 * span at a time, with a running softmax. The full matrix of scores never exists. */
#ifndef AURICLE_ATTENTION_H
#define AURICLE_ATTENTION_H

#include "elementwise.h"
#include "packed_heads.h"
#include "tile.h"

/* Not a power of two, or a tile's rows would share one cache set. */
#define SCORE_STRIDE (ROUND_UP(SPAN_KEYS, TILE_COLUMNS) + 16)
_Static_assert(SPAN_KEYS % GROUP_FLOATS == 0, "a span's scores are padded to whole groups");
_Static_assert(SPAN_KEYS <= LEVEL_BIASES, "a span's biases are read as one run");
/* Scores are in powers of two. One this far below the top is negligible, yet no denormal. */
#define LOWEST_SCORE -60.0f

typedef struct {
    row_chunk queries[ROUND_UP(MAX_HEAD_WIDTH, CHUNK_DEPTH) / CHUNK_DEPTH * BLOCK_ROWS];
    row_chunk weights[TILE_ROWS];
    float scores[TILE_ROWS][SCORE_STRIDE];
    /* For each query: the top score so far and, relative to it, the sums of its weights and of
     * its weighted values. */
    float top[BLOCK_ROWS], total[BLOCK_ROWS];
    float sums[];
} attention_scratch;

INLINE int64_t sums_stride(const attention_args *args) {
    return round_up(args->head_width, TILE_COLUMNS);
}

int64_t auricle_attention_scratch_words(const attention_args *args) {
    const int64_t attending = WORDS_OF(attention_scratch) + BLOCK_ROWS * sums_stride(args);
    const int64_t packing = packing_scratch_words(args);
    return round_up(attending > packing ? attending : packing, 16);
}

INLINE void weigh_group(floats below_top[GROUP], bool rough) {
    FOR_GROUP below_top[g] = maximum(splat(LOWEST_SCORE), below_top[g]);
    raise_two(below_top, rough);
}

/* Writes a row's weights relative to `top`, and returns their sum. */
INLINE float weigh(const float *scores, int64_t keys, float top, bool rough, float *weights) {
    floats totals = splat(0), x[GROUP];
    for (int64_t key = 0; key < keys; key += GROUP_FLOATS) {
        FOR_GROUP x[g] = load(scores + key + g * LANES) - top;
        weigh_group(x, rough);
        FOR_GROUP store(weights + key + g * LANES, x[g]);
        totals += (x[0] + x[1]) + (x[2] + x[3]);
    }
    return sum_of_lanes(totals);
}

/* Not inlined, so that the loop has the registers to itself. */
__attribute__((noinline)) static float weigh_row(const float *scores, int64_t keys, float top,
                                                 float *weights) {
    return weigh(scores, keys, top, ROUGH_WEIGHTS, weights);
}

/* Turns a tile's scores into weights, encoded for the product with the values. */
INLINE void weigh_scores(attention_scratch *s, int64_t first_query, int64_t keys, int64_t stride) {
    const int64_t padded = round_up(keys, GROUP_FLOATS);
    FOR_EACH_ROW for (int64_t key = keys; key < padded; key++) s->scores[row][key] = -INFINITY;

    floats tops[TILE_ROWS];
    FOR_EACH_ROW tops[row] = load(s->scores[row]);
    for (int64_t key = LANES; key < padded; key += LANES)
        FOR_EACH_ROW tops[row] = maximum(tops[row], load(s->scores[row] + key));

    /* Weights are relative to this span's own top, so that int16 resolves a faint span too. Then
     * the old sums and the new weights each take their share under the higher of the two tops. */
    float top[TILE_ROWS], total[TILE_ROWS], factor[TILE_ROWS],
        shares[ROUND_UP(2 * TILE_ROWS, GROUP_FLOATS)] = {0};
    float *const old_share = shares, *const new_share = shares + TILE_ROWS;
    FOR_EACH_ROW {
        top[row] = largest_lane(tops[row]);
        const float old_top = s->top[first_query + row];
        const float higher = s->top[first_query + row] = top[row] > old_top ? top[row] : old_top;
        old_share[row] = old_top - higher, new_share[row] = top[row] - higher;
    }
    for (int row = 0; row < TILE_ROWS; row++)
        total[row] = weigh_row(s->scores[row], padded, top[row],
                               weights_place(s->scores[row], s->weights + row));
    weigh(shares, COUNT(shares), 0, false, shares);

    FOR_EACH_ROW {
        factor[row] = weights_factor(total[row]);
        s->weights[row].scale = new_share[row] / factor[row];
        s->total[first_query + row] =
            s->total[first_query + row] * old_share[row] + total[row] * new_share[row];
    }
    float *sums = s->sums + first_query * stride;
    for (int64_t i = 0; i < stride; i += LANES)
        FOR_EACH_ROW store(sums + row * stride + i, load(sums + row * stride + i) * old_share[row]);
    FOR_EACH_ROW encode_weights(s->scores[row], keys, factor[row], s->weights + row);
}

static void add_relative_bias(const attention_args *args, int64_t row, int64_t head,
                              int64_t first_key, int64_t keys, float *scores) {
    /* A run that would pass either end of the biases lies where they are level, so it can move. */
    const int64_t distance = first_key - args->query_positions[row], reach = args->reach;
    const int64_t start = distance < -reach ? -reach : smaller(distance, reach - LEVEL_BIASES);
    const float *biases = args->biases + head * (2 * reach + 1) + reach + start;
    const floats gate = splat(args->gates[row * args->heads + head] * (float)LOG2_E);
    for (int64_t key = 0; key < keys; key += LANES)
        store(scores + key, multiply_add(gate, load(biases + key), load(scores + key)));
}

/* Not to -inf, since a query may see none of a span, and its weights are relative to their top. */
static void hide_future(int64_t position, int64_t first_key, int64_t keys, float *scores) {
    for (int64_t key = keys - 1; key >= 0 && first_key + key > position; key--)
        scores[key] = -1e30f;
}

INLINE void attend(const attention_args *args, int64_t clip, int64_t head, int64_t first_query,
                   int64_t queries, attention_scratch *s) {
    const int64_t width = args->head_width, stride = sums_stride(args);
    const int64_t first_row = clip_start(args->query_bounds, clip) + first_query;
    const int64_t keys = clip_length(args->key_bounds, clip);
    const word *packed = packed_head(args, clip, head / (args->heads / args->key_heads));

    const float *const query_rows = args->queries + first_row * args->query_stride + head * width;
    float *const output_rows = args->output + (first_row * args->heads + head) * width;
    for (int64_t query = 0; query < queries; query++)
        prefetch(query_rows + query * args->query_stride, width);
    const float to_log2 = (float)(args->scale * LOG2_E);
    for (int64_t query = 0; query < queries; query++) {
        const float *from = query_rows + query * args->query_stride;
        float scaled[MAX_HEAD_WIDTH];
        for (int64_t i = 0; i < width; i += LANES)
            store(scaled + i, load_upto(from + i, width - i) * to_log2);
        encode_row(scaled, width, s->queries + query);
    }
    clear_to_tile_end(chunks_in(width), queries, s->queries);
    for (int query = 0; query < BLOCK_ROWS; query++) s->top[query] = -INFINITY, s->total[query] = 0;
    memset(s->sums, 0, round_up(queries, TILE_ROWS) * stride * sizeof(float));

    for (int64_t first_key = 0; first_key < keys; first_key += SPAN_KEYS) {
        const int64_t count = smaller(keys - first_key, SPAN_KEYS);
        const word *key_panels = packed + span_offset(args, first_key / SPAN_KEYS);
        const word *value_panels = key_panels + matrix_words(count, width);
        for (int64_t query = 0; query < queries; query += TILE_ROWS) {
            if (first_key == 0)
                FOR_EACH_ROW prefetch(
                    output_rows + smaller(query + row, queries - 1) * args->heads * width, width);
            multiply_block(s->queries + query, TILE_ROWS, key_panels, count, width,
                           (float *)s->scores, SCORE_STRIDE);
            for (int row = 0; args->gates && row < smaller(queries - query, TILE_ROWS); row++)
                add_relative_bias(args, first_row + query + row, head, first_key, count,
                                  s->scores[row]);
            for (int row = 0; args->is_causal && row < smaller(queries - query, TILE_ROWS); row++)
                hide_future(args->query_positions[first_row + query + row], first_key, count,
                            s->scores[row]);
            weigh_scores(s, query, count, stride);
            for (int64_t column = 0; column < width; column += TILE_COLUMNS)
                add_tile(s->weights, value_panels + matrix_words(column, count), words_for(count),
                         s->sums + query * stride + column, stride);
        }
    }

    const float *value_mean = (const float *)packed;
    for (int64_t query = 0; query < queries; query++) {
        float *to = output_rows + query * args->heads * width;
        const floats to_mean = splat(1 / s->total[query]);
        for (int64_t i = 0; i < width; i += LANES)
            store_upto(
                to + i,
                multiply_add(load(s->sums + query * stride + i), to_mean, load(value_mean + i)),
                width - i);
    }
}

INLINE int64_t query_blocks(const attention_args *args, int64_t clip) {
    return parts_of(clip_length(args->query_bounds, clip), BLOCK_ROWS);
}

void auricle_attention(int thread, int threads, void *attention) {
    (void)threads;
    attention_args *args = attention;
    attention_scratch *scratch = (attention_scratch *)scratch_of(&args->work, thread);
    int64_t tasks = 0;
    for (int64_t clip = 0; clip < clip_count(args->query_bounds); clip++)
        tasks += args->heads * query_blocks(args, clip);

    /* Tasks run through clips, then heads, then blocks: any number of threads stays busy, and a
     * head's keys stay in the cache. */
    int64_t clip = 0, clip_task = 0;
    for (int64_t task; claim_task(&args->work, tasks, &task);) {
        while (task - clip_task >= args->heads * query_blocks(args, clip))
            clip_task += args->heads * query_blocks(args, clip++);
        const int64_t head = (task - clip_task) / query_blocks(args, clip);
        const int64_t first = (task - clip_task) % query_blocks(args, clip) * BLOCK_ROWS;
        const int64_t count = smaller(clip_length(args->query_bounds, clip) - first, BLOCK_ROWS);
        attend(args, clip, head, first, count, scratch);
    }
}

#endif
