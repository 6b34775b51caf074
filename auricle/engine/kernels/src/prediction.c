/* Fills a clip's keys or values out to a whole window: see prediction_args in kernels.h. A task
 * takes a slice of one clip's channels. It packs the landmarks' departures (their differences from
 * their means), and multiplies the regression matrix by them. */
#define TILE MATMUL
#include "variant.h"

#include "blocks.h"

#define SLICE_CHANNELS ROUND_UP(256, STRIP_COLUMNS)

typedef struct {
    float rows[LANES][TILE_COLUMNS], transposed[TILE_COLUMNS][CHUNK_DEPTH];
    word panels[];
} prediction_scratch;

INLINE int64_t block_offset(const prediction_args *args) {
    return round_up(WORDS_OF(prediction_scratch) + matrix_words(SLICE_CHANNELS, args->landmarks),
                    16);
}

int64_t auricle_prediction_scratch_words(const prediction_args *args) {
    return block_offset(args) + block_words(args->landmarks);
}

/* Packs one chunk of one panel: the departures of `count` landmarks, in `channels` channels. */
static void pack_departures(const prediction_args *args, const float *rows, const float *mean,
                            const int32_t *positions, int64_t count, int64_t channels,
                            prediction_scratch *s, word *chunk) {
    for (int64_t first = 0; first < count; first += LANES) {
        for (int64_t lane = 0; lane < LANES; lane++) {
            const int64_t landmark = smaller(first + lane, count - 1);
            const float *row = rows + landmark * args->input_stride;
            const float *usual = mean + positions[landmark] * args->width;
            for (int64_t i = 0; i < TILE_COLUMNS; i += LANES)
                store(s->rows[lane] + i,
                      load_upto(row + i, channels - i) - load_upto(usual + i, channels - i));
        }
        for (int64_t i = 0; i < TILE_COLUMNS; i += LANES)
            transpose_square(*s->rows + i, TILE_COLUMNS, s->transposed[i] + first, CHUNK_DEPTH);
    }
    pack_panel_chunk(*s->transposed, CHUNK_DEPTH, channels, count, chunk);
}

static void predict_slice(const prediction_args *args, int64_t clip, int64_t first,
                          int64_t channels, prediction_scratch *s) {
    const int64_t width = args->width, depth = args->landmarks, stride = args->input_stride;
    const int64_t own = clip_length(args->bounds, clip) - depth;
    const float *input = args->input + clip_start(args->bounds, clip) * stride + first;
    const finish_spec finish = {.activation = args->unchanged,
                                .residual = args->mean + first,
                                .output = args->output + clip * args->window * width + first};
    for (int64_t row = 0; row < own; row++)
        memcpy(finish.output + row * width, input + row * stride, channels * sizeof(float));

    for (int64_t column = 0; column < channels; column += TILE_COLUMNS)
        for (int64_t chunk = 0, landmark = 0; landmark < depth; chunk++, landmark += CHUNK_DEPTH)
            pack_departures(args, input + (own + landmark) * stride + column,
                            finish.residual + column, args->positions + clip * depth + landmark,
                            depth_of_chunk(depth, chunk), channels - column, s,
                            s->panels + matrix_words(column, depth) + chunk_in_panel(chunk));

    block *block = (void *)((word *)s + block_offset(args));
    for (int64_t row = own; row < args->window; row += BLOCK_ROWS) {
        const int64_t count = smaller(args->window - row, BLOCK_ROWS);
        const float *weights = args->regression + (args->regression_starts[clip] + row) * depth;
        for (int64_t i = 0; i < count; i++) encode_row(weights + i * depth, depth, block, i);
        clear_to_tile_end(depth, count, block);
        multiply_block(&(block_matmul){.rows = count,
                                       .columns = channels,
                                       .depth = depth,
                                       .panels = s->panels,
                                       .finish = &finish,
                                       .offset = row * width,
                                       .stride = width,
                                       .copies = 1,
                                       .upcoming = (const word *)weights + count * depth,
                                       .upcoming_words = count * depth},
                       block);
    }
}

void auricle_predict_rows(int thread, int threads, void *prediction) {
    (void)threads;
    prediction_args *args = prediction;
    const int64_t slices = parts_of(args->width, SLICE_CHANNELS);
    const int64_t channels = round_up(parts_of(args->width, slices), TILE_COLUMNS);
    for (int64_t task; claim_task(&args->work, thread, clip_count(args->bounds) * slices, &task);) {
        const int64_t first = task % slices * channels;
        if (first < args->width)
            predict_slice(args, task / slices, first, smaller(args->width - first, channels),
                          (prediction_scratch *)scratch_of(&args->work, thread));
    }
}
