/* Attention's second phase, after packed_heads.h. A task takes a few panels of one head's queries
 * through its clip's keys, one span of keys at a time. It uses an online softmax, so the full
 * matrix of scores is never stored. In this file, "weights" are the softmax weights.
 *
 * Each query has its own lane, so its top score and its total need no reduction across lanes.
 */
#define TILE ATTENTION
#include "variant.h"

#include "elementwise.h"
#include "packed_heads.h"
#include "tile.h"

/* A task has as many whole panels as 64 queries can fill. */
#define TASK_QUERIES (64 / TILE_COLUMNS * TILE_COLUMNS)
#define QUERY_CHUNK_WORDS ((NOTE_WORDS + KEY_DEPTH / VALUES_PER_WORD) * TILE_COLUMNS)
/* In the matmul with the values, a tile's rows are channels. When a head has the usual width,
 * KEY_DEPTH, its last tile has this many rows. */
#define SHORT_ROWS ((KEY_DEPTH - 1) % TILE_ROWS + 1)
/* Scores are base-2 exponents. They are clamped to this distance below the top score, where a
 * weight is negligible but not yet denormal. */
#define LOWEST_SCORE -60.0f
_Static_assert(SPAN_KEYS % GROUP == 0, "a span's scores are weighed in whole groups");
_Static_assert(LANES <= BIAS_MARGIN, "a vector's biases are read as one run");
_Static_assert(TILE_COLUMNS <= POSITION_MARGIN, "a panel's unused lanes read positions too");

/* A float for each query of a panel. */
typedef floats per_query[TILE_VECTORS];
/* Aligned, or each load in the loop over the scores would touch two cache lines. */
typedef word packed_queries[MAX_HEAD_WIDTH / KEY_DEPTH][QUERY_CHUNK_WORDS]
    __attribute__((aligned(sizeof(floats))));

typedef struct {
    /* The top score so far and, relative to it, the sums of the weights and the weighted values. */
    per_query top, total, sums[ROUND_UP(MAX_HEAD_WIDTH, TILE_ROWS)];
    per_query gates;
    packed_queries queries;
    /* The terms that `by_distance` adds to the scores, one row for each key. The first row is for
     * the key `behind` frames before the panel's first query. */
    per_query *by_key;
} query_panel;

typedef struct {
    /* A span's scores. They are turned into weights, and then into packed words, in place. */
    per_query scores[ROUND_UP(SPAN_KEYS, TILE_ROWS)];
    /* The span's top score, and the factors for the earlier spans' sums and for this span's. */
    per_query top, old_share, new_share;
    query_panel panels[TASK_QUERIES / TILE_COLUMNS];
    float rows[TILE_COLUMNS][MAX_HEAD_WIDTH];
    /* Each panel's queries with the position bias, and their scores for a span's distances. */
    packed_queries position_queries[TASK_QUERIES / TILE_COLUMNS];
    per_query by_position[SPAN_KEYS + TILE_COLUMNS + 2 * TILE_ROWS];
    per_query by_key[];
} attention_scratch;

/* Returns how many keys are within the `distances` of some query in a panel. Keys further away take
 * the first or last entry of `by_distance`. */
INLINE int64_t near_keys(const attention_args *args) {
    return args->distances ? args->distances + TILE_COLUMNS - 1 : 0;
}

int64_t auricle_attention_scratch_words(const attention_args *args) {
    const int64_t words = WORDS_OF(attention_scratch) + near_keys(args) * TASK_QUERIES;
    return round_up(larger(words, packing_scratch_words(args)), 16);
}

INLINE void score_tile(bool add, const key_tile *keys, const word *queries,
                       per_query *restrict scores, per_query top) {
    const left_operand left = {.words = *keys->words,
                               .rows = TILE_ROWS,
                               .row_step = COUNT(*keys->words),
                               .word_step = 1,
                               .offsets = keys->offsets,
                               .offset_step = 1};
    tile sums;
    sum_products(left, queries, COUNT(*keys->words), NULL, sums);
    FOR_EACH_ROW_OF(left) FOR_EACH_VECTOR {
        floats *to = scores[row] + vector;
        *to = scaled(sums[row][vector], keys->scales[row], queries, vector, add, to);
        top[vector] = maximum(top[vector], *to);
    }
}

INLINE void find_top(attention_scratch *s, int64_t keys) {
    FOR_EACH_VECTOR s->top[vector] = s->scores[0][vector];
    for (int64_t key = 1; key < keys; key++)
        FOR_EACH_VECTOR s->top[vector] = maximum(s->top[vector], s->scores[key][vector]);
}

NOT_INLINE void score_span(attention_scratch *s, const query_panel *panel, const key_tile *tiles,
                           int64_t keys, int64_t chunks) {
    per_query top;
    FOR_EACH_VECTOR top[vector] = splat(-INFINITY);
    for (int64_t key = 0; key < keys; key += TILE_ROWS)
        score_tile(false, tiles + key / TILE_ROWS * chunks, panel->queries[0], s->scores + key,
                   top);
    FOR_EACH_VECTOR s->top[vector] = top[vector];
    if (chunks == 1) return;
    for (int64_t key = 0; key < keys; key += TILE_ROWS)
        for (int64_t chunk = 1; chunk < chunks; chunk++)
            score_tile(true, tiles + key / TILE_ROWS * chunks + chunk, panel->queries[chunk],
                       s->scores + key, top);
    find_top(s, keys);
}

/* Applies the gated biases, `by_distance` and the causal mask to a span's scores. `distance` is the
 * position of the panel's first query minus the position of the span's first key. */
static void adjust_scores(const attention_args *args, int64_t head, int64_t distance, int64_t keys,
                          const query_panel *panel, attention_scratch *s) {
    const int64_t reach = args->reach;
    for (int64_t key = 0; key < keys; key++) FOR_EACH_VECTOR {
            const int64_t ahead = distance + vector * LANES - key;
            floats *score = s->scores[key] + vector;
            if (args->gates) {
                /* The biases are constant near each end, so a read past an end can be clamped. */
                const int64_t start = larger(-reach, smaller(ahead, reach - LANES + 1));
                const float *biases = args->biases + head * (2 * reach + 1) + reach + start;
                *score = multiply_add(panel->gates[vector], load(biases), *score);
            }
            if (args->by_distance) {
                const int64_t place = args->behind + key - distance;
                *score += panel->by_key[larger(0, smaller(place, near_keys(args) - 1))][vector];
            }
            /* The mask is finite, since a query may see no key in a span. With a mask of -inf, that
             * query's top score would be -inf, and its weights NaN. */
            if (args->is_causal)
                *score = either(lane_numbers() < (int32_t)-ahead, splat(-1e30f), *score);
        }
    find_top(s, keys);
}

/* Turns scores indexed by distance into scores indexed by key (Transformer-XL's relative shift).
 * Each lane's query is one frame later than the previous lane's, so a lane moves up by as many rows
 * as there are lanes after it. Each pass handles one bit of that number. */
INLINE void skew_lanes(per_query *rows, int vector, int64_t count) {
    for (int step = 1; step < LANES; step *= 2) {
        const ints moves = (lane_numbers() & step) == 0;
        for (int64_t row = 0; row < count + LANES - 2 * step; row++)
            rows[row][vector] = either(moves, rows[row + step][vector], rows[row][vector]);
    }
}

/* Adds Transformer-XL's position term. It scores the queries against every distance between the
 * panel and the span, and then picks the right distance for each query and key. */
NOT_INLINE void add_positions(const attention_args *args, int64_t head, int64_t distance,
                              int64_t keys, packed_queries queries, attention_scratch *s) {
    const int64_t first = args->position_reach - distance - (TILE_COLUMNS - 1);
    const int64_t skipped = first % TILE_ROWS;
    const key_tile *tiles = position_tiles(args, head, first);
    per_query unused_top = {0};
    for (int64_t row = 0; row < skipped + keys + TILE_COLUMNS - 1; row += TILE_ROWS) {
        score_tile(false, tiles++, queries[0], s->by_position + row, unused_top);
        for (int64_t chunk = 1; chunk < key_chunks(args); chunk++)
            score_tile(true, tiles++, queries[chunk], s->by_position + row, unused_top);
    }
    for (int vector = 0; vector < TILE_VECTORS; vector++) {
        per_query *by_key = s->by_position + skipped + TILE_COLUMNS - (vector + 1) * LANES;
        skew_lanes(by_key, vector, keys);
        for (int64_t key = 0; key < keys; key++) s->scores[key][vector] += by_key[key][vector];
    }
    find_top(s, keys);
}

INLINE void weigh_group(floats below_top[GROUP], enum accuracy accuracy) {
    FOR_GROUP below_top[g] = maximum(splat(LOWEST_SCORE), below_top[g]);
    raise_two(below_top, accuracy);
}

/* Stores each query's offset after its encoded weights, where a crossed tile looks for it. */
INLINE void append_offsets(per_query *words, int64_t count) {
    ints offsets[TILE_VECTORS] = {0};
    for (int64_t i = 0; i < count; i += 2) FOR_EACH_VECTOR {
            if (vector < TILE_CROSSED)
                offsets[vector] += part_of_offset(words[i][vector], words[i + 1][vector]);
        }
    memcpy(words[count], offsets, sizeof offsets);
}

/* Turns the span's scores into softmax weights, encoded for the matmul with the values. */
NOT_INLINE void weigh_span(attention_scratch *s, query_panel *panel, int64_t keys) {
    const int64_t padded = round_up(round_up(keys, SPAN_STEP), GROUP);
    per_query factors;
    for (int vector = 0; vector < TILE_VECTORS; vector++) {
        for (int64_t key = keys; key < padded; key++) s->scores[key][vector] = splat(-INFINITY);
        /* Weights are relative to this span's top score, so a low-scoring span stays precise. */
        const floats top = s->top[vector];
        floats total = splat(0), x[GROUP];
        for (int64_t key = 0; key < padded; key += GROUP) {
            FOR_GROUP x[g] = s->scores[key + g][vector] - top;
            weigh_group(x, SOFTMAX_ACCURACY);
            FOR_GROUP s->scores[key + g][vector] = x[g];
            total += (x[0] + x[1]) + (x[2] + x[3]);
        }
        /* No weight exceeds 1, so their sum bounds the sum of their squares. */
        factors[vector] = lane_factors(splat(1), total, RIGHT);

        /* Rescales the earlier sums and the new weights to the higher of their two top scores. */
        const floats higher = maximum(panel->top[vector], top);
        floats shares[GROUP] = {panel->top[vector] - higher, top - higher};
        weigh_group(shares, TO_FLOAT32);
        panel->top[vector] = higher;
        panel->total[vector] = multiply_add(panel->total[vector], shares[0], total * shares[1]);
        s->old_share[vector] = shares[0], s->new_share[vector] = shares[1] / factors[vector];
    }
    for (int64_t i = 0; SOFTMAX_WEIGHTS_PER_WORD > 1 && i < weight_words(keys); i++)
        FOR_EACH_VECTOR {
            floats weights[SOFTMAX_WEIGHTS_PER_WORD];
            UNROLLED for (int key = 0; key < SOFTMAX_WEIGHTS_PER_WORD; key++) weights[key] =
                s->scores[i * SOFTMAX_WEIGHTS_PER_WORD + key][vector];
            s->scores[i][vector] = (floats)encode_lanes(weights, factors[vector]);
        }
    if (TILE_IS_CROSSED) append_offsets(s->scores, weight_words(keys));
    part_bytes((word *)s->scores, weight_words(keys), TILE_COLUMNS);
}

INLINE void mix_tile(int rows, const word *values, const attention_scratch *s, int64_t words,
                     per_query *restrict sums) {
    const left_operand left = {.words = values + VALUE_NOTES * TILE_ROWS,
                               .rows = rows,
                               .row_step = 1,
                               .word_step = TILE_ROWS,
                               .is_softmax = true,
                               .offsets = values + TILE_ROWS,
                               .offset_step = 1};
    tile mixed;
    sum_products(left, (const word *)s->scores, words, NULL, mixed);
    FOR_EACH_ROW_OF(left) FOR_EACH_VECTOR {
        if (NOTE_WORDS) mixed[row][vector] *= (floats)splat_word(values[row]);
        sums[row][vector] = multiply_add(mixed[row][vector], s->new_share[vector],
                                         sums[row][vector] * s->old_share[vector]);
    }
}

/* Attention's second matmul: adds the span's values, times their weights, to the panel's sums. */
NOT_INLINE void mix_span(const attention_scratch *s, query_panel *panel, const word *values,
                         int64_t keys, int64_t width) {
    int64_t channel = 0;
    for (; channel + SHORT_ROWS < width; channel += TILE_ROWS, values += value_tile_words(keys))
        mix_tile(TILE_ROWS, values, s, weight_words(keys), panel->sums + channel);
    if (channel < width) mix_tile(SHORT_ROWS, values, s, weight_words(keys), panel->sums + channel);
}

/* Copies each query's row of `by_distance` into its lane of `by_key`. Each query's row starts one
 * key later than the previous query's. */
static void skew_distances(const attention_args *args, int64_t head, int64_t first_row,
                           int64_t count, per_query *by_key) {
    const int64_t distances = args->distances;
    const float to_log2 = (float)(args->scale * LOG2_E);
    if (count < TILE_COLUMNS) memset(by_key, 0, near_keys(args) * sizeof(per_query));
    for (int64_t query = 0; query < count; query++) {
        const float *own =
            args->by_distance + ((first_row + query) * args->heads + head) * distances;
        for (int64_t key = 0; key < near_keys(args); key++)
            by_key[key][query / LANES][query % LANES] =
                own[larger(0, smaller(key - query, distances - 1))] * to_log2;
    }
}

/* Scales and packs a panel's queries. If `bias` is not null, it is added to them first. */
static void pack_queries(const attention_args *args, int64_t head, int64_t first_row, int64_t count,
                         const float *bias, packed_queries packed, attention_scratch *s) {
    const int64_t width = args->head_width;
    const float *rows = args->queries + first_row * args->query_stride + head * width;
    const float to_log2 = (float)(args->scale * LOG2_E);
    for (int64_t query = 0; query < count; query++)
        for (int64_t i = 0; i < centred_stride(args); i += LANES) {
            floats x = load_upto(rows + query * args->query_stride + i, width - i);
            if (bias) x += load_upto(bias + head * width + i, width - i);
            store(s->rows[query] + i, x * to_log2);
        }
    for (int64_t chunk = 0; chunk < key_chunks(args); chunk++)
        pack_panel_chunk(*s->rows + chunk * KEY_DEPTH, MAX_HEAD_WIDTH, count, KEY_DEPTH,
                         packed[chunk]);
}

static void start_panel(const attention_args *args, int64_t head, int64_t first_row, int64_t count,
                        query_panel *panel, attention_scratch *s) {
    const int64_t width = args->head_width;
    pack_queries(args, head, first_row, count, args->content_bias, panel->queries, s);
    if (args->positions)
        pack_queries(args, head, first_row, count, args->position_bias,
                     s->position_queries[panel - s->panels], s);

    FOR_EACH_VECTOR panel->top[vector] = splat(-INFINITY);
    FOR_EACH_VECTOR panel->total[vector] = panel->gates[vector] = splat(0);
    memset(panel->sums, 0, round_up(round_up(width, LANES), TILE_ROWS) * sizeof(per_query));
    for (int64_t query = 0; args->gates && query < count; query++)
        panel->gates[query / LANES][query % LANES] =
            args->gates[(first_row + query) * args->heads + head] * (float)LOG2_E;
    panel->by_key = s->by_key + (panel - s->panels) * near_keys(args);
    if (args->by_distance) skew_distances(args, head, first_row, count, panel->by_key);
}

static void finish_panel(const attention_args *args, int64_t head, int64_t first_row, int64_t count,
                         const float *value_mean, const query_panel *panel, attention_scratch *s) {
    const int64_t width = args->head_width;
    for (int64_t i = 0; i < width; i += LANES)
        for (int vector = 0; vector < TILE_VECTORS; vector++)
            transpose_square(panel->sums[i] + vector, TILE_COLUMNS, s->rows[vector * LANES] + i,
                             MAX_HEAD_WIDTH);
    for (int64_t query = 0; query < count; query++) {
        float *to = args->output + ((first_row + query) * args->heads + head) * width;
        const floats to_mean = splat(1 / panel->total[query / LANES][query % LANES]);
        for (int64_t i = 0; i < width; i += LANES)
            store_upto(to + i,
                       multiply_add(load(s->rows[query] + i), to_mean, load(value_mean + i)),
                       width - i);
    }
}

typedef struct {
    int64_t clip, head, first_row, end_row;
} attention_task;

/* Prefetches the first `count` of a task's rows from `array`, and removes them from `task`. */
INLINE void ask_for_rows(const attention_args *args, attention_task *task, int64_t count,
                         const float *array, int64_t stride) {
    for (; count > 0 && task->first_row < task->end_row; count--, task->first_row++)
        prefetch(array + task->first_row * stride + task->head * args->head_width,
                 args->head_width);
}

#define FOR_EACH_PANEL                                                                             \
    for (int64_t row = task.first_row, p = 0; row < task.end_row; row += TILE_COLUMNS, p++)

static void attend(const attention_args *args, attention_task task, attention_task next,
                   attention_scratch *s) {
    const int64_t keys = clip_length(args->key_bounds, task.clip), width = args->head_width;
    const int64_t head = task.head, end = task.end_row;
    const word *packed = packed_head(args, task.clip, head / (args->heads / args->key_heads));
    FOR_EACH_PANEL start_panel(args, head, row, smaller(end - row, TILE_COLUMNS), s->panels + p, s);

    start_tiles();
    attention_task unwritten = task;
    const int64_t rows_to_ask = parts_of(TILE_COLUMNS, parts_of(keys, SPAN_KEYS));
    for (int64_t first_key = 0; first_key < keys; first_key += SPAN_KEYS) {
        const int64_t count = smaller(keys - first_key, SPAN_KEYS);
        const word *span = packed + span_offset(args, first_key / SPAN_KEYS);
        FOR_EACH_PANEL {
            query_panel *panel = s->panels + p;
            score_span(s, panel, (const key_tile *)span, count, key_chunks(args));
            if (args->positions)
                add_positions(args, head, args->query_positions[row] - first_key, count,
                              s->position_queries[p], s);
            if (args->gates || args->by_distance || args->is_causal)
                adjust_scores(args, head, args->query_positions[row] - first_key, count, panel, s);
            ask_for_rows(args, &next, rows_to_ask, args->queries, args->query_stride);
            weigh_span(s, panel, count);
            ask_for_rows(args, &unwritten, rows_to_ask, args->output, args->heads * width);
            mix_span(s, panel, span + key_words(args, count), count, width);
        }
    }
    end_tiles();
    FOR_EACH_PANEL finish_panel(args, head, row, smaller(end - row, TILE_COLUMNS),
                                (const float *)packed, s->panels + p, s);
}

INLINE int64_t query_blocks(const attention_args *args, int64_t clip) {
    return parts_of(clip_length(args->query_bounds, clip), TASK_QUERIES);
}

/* Returns a task's clip, head and queries. Tasks are ordered by clip, then head, then block of
 * queries. So there are enough tasks for many threads, and a head's keys stay in the cache. */
static attention_task attention_task_of(const attention_args *args, int64_t task) {
    int64_t clip = 0;
    while (task >= args->heads * query_blocks(args, clip))
        task -= args->heads * query_blocks(args, clip++);
    const int64_t blocks = query_blocks(args, clip);
    const int64_t first = clip_start(args->query_bounds, clip) + task % blocks * TASK_QUERIES;
    const int64_t end = smaller(first + TASK_QUERIES, clip_start(args->query_bounds, clip + 1));
    return (attention_task){clip, task / blocks, first, end};
}

void auricle_attention(int thread, int threads, void *attention) {
    attention_args *args = attention;
    int64_t tasks = 0;
    for (int64_t clip = 0; clip < clip_count(args->query_bounds); clip++)
        tasks += args->heads * query_blocks(args, clip);
    for (claims c = {0}; claim_and_look_ahead(&args->work, thread, threads, tasks, &c);)
        attend(args, attention_task_of(args, c.task),
               c.holds_next ? attention_task_of(args, c.next) : (attention_task){0},
               (attention_scratch *)scratch_of(&args->work, thread));
}
