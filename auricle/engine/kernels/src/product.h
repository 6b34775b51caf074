/* Linear layers and convolutions. A task reads a block of rows (gathering taps, normalising and
 * encoding as it goes), multiplies it by the weights a strip at a time, and finishes each strip. */
#ifndef AURICLE_PRODUCT_H
#define AURICLE_PRODUCT_H

#include "elementwise.h"
#include "tile.h"

#define STRIP_COLUMNS ROUND_UP(256, TILE_COLUMNS)
/* Not a power of two, or a tile's rows would share one cache set. */
#define STRIP_STRIDE (STRIP_COLUMNS + 16)

INLINE int64_t product_depth(const product_args *args) {
    return args->taps * (args->input_width / args->groups);
}

int64_t auricle_product_scratch_words(const product_args *args) {
    const int64_t depth = product_depth(args);
    return BLOCK_ROWS * (STRIP_STRIDE + chunks_in(depth) * WORDS_OF(row_chunk)) +
           round_up(depth, 16);
}

/* The values that output `row` is a product of: in place where possible, else in `staging`. */
static const float *read_input(const product_args *args, int64_t row, int64_t group,
                               float *staging) {
    const int64_t clip = clip_of_row(args->output_bounds, row), width = args->input_width;
    const int64_t length = clip_length(args->input_bounds, clip);
    const int64_t first =
        (row - clip_start(args->output_bounds, clip)) * args->stride - args->left_padding;
    const float *clip_rows = args->input + clip_start(args->input_bounds, clip) * width;

    if (args->norm.kind != NORM_NONE) {
        normalise_row(&args->norm, clip_rows + first * width, width, staging);
        return staging;
    }
    if (args->groups == 1 && args->dilation == 1 && first >= 0 && first + args->taps <= length)
        return clip_rows + first * width;

    const int64_t channels = width / args->groups;
    for (int64_t tap = 0; tap < args->taps; tap++) {
        const int64_t time = first + tap * args->dilation;
        if (time >= 0 && time < length)
            memcpy(staging + tap * channels, clip_rows + time * width + group * channels,
                   channels * sizeof(float));
        else memset(staging + tap * channels, 0, channels * sizeof(float));
    }
    return staging;
}

/* Whether all these rows have the same input, as a convolution's do over padded silence. */
static bool inputs_repeat(const product_args *args, int64_t first_row, int64_t rows,
                          float *staging) {
    if (args->taps == 1) return false;
    const float *first = read_input(args, first_row, 0, staging);
    if (first == staging) return false;
    for (int64_t row = 1; row < rows; row++)
        if (memcmp(first, read_input(args, first_row + row, 0, staging),
                   product_depth(args) * sizeof(float)))
            return false;
    return true;
}

static void multiply_rows(const product_args *args, int64_t first_row, int64_t rows, int64_t group,
                          int64_t first_column, int64_t end_column, float *scratch) {
    const int64_t depth = product_depth(args);
    const int64_t chunks = chunks_in(depth), outputs = args->output_width / args->groups;
    float *strip = scratch;
    row_chunk *block = (row_chunk *)(strip + BLOCK_ROWS * STRIP_STRIDE);
    float *staging = (float *)(block + chunks * BLOCK_ROWS);

    const int64_t distinct = inputs_repeat(args, first_row, rows, staging) ? 1 : rows;
    for (int64_t row = 0; row < distinct; row++)
        encode_row(read_input(args, first_row + row, group, staging), depth, block + row);
    clear_to_tile_end(chunks, distinct, block);

    const word *panels = args->panels + group * matrix_words(outputs, depth);
    for (int64_t column = first_column; column < end_column; column += STRIP_COLUMNS) {
        const int64_t columns = smaller(end_column - column, STRIP_COLUMNS);
        const int64_t channel = group * outputs + column,
                      offset = first_row * args->output_width + channel;
        multiply_block(block, distinct, panels + matrix_words(column, depth), columns, depth, strip,
                       STRIP_STRIDE);
        for (int64_t row = 0; row < rows; row++)
            finish_row(&args->finish, strip + (distinct == 1 ? 0 : row * STRIP_STRIDE),
                       args->bias ? args->bias + channel : NULL, offset + row * args->output_width,
                       columns);
    }
}

void auricle_product(int thread, int threads, void *product) {
    product_args *args = product;
    const int64_t rows = rows_in_use(args->output_bounds), tiles = parts_of(rows, TILE_ROWS);
    const int64_t outputs = args->output_width / args->groups;

    /* Blocks of nearly equal height, as many for each thread. With too few rows for that, threads
     * share the columns instead, and each encodes the rows for itself. */
    int64_t blocks = parts_of(rows, BLOCK_ROWS), shares = 1;
    if (blocks >= threads) blocks = smaller(round_up(blocks, threads), tiles);
    else shares = threads;
    const int64_t share_width = round_up(parts_of(outputs, shares), TILE_COLUMNS);

    for (int64_t task; claim_task(&args->work, args->groups * blocks * shares, &task);) {
        const int64_t column = task % shares * share_width, block = task / shares % blocks;
        const int64_t first_row = block * tiles / blocks * TILE_ROWS;
        const int64_t end_row = smaller((block + 1) * tiles / blocks * TILE_ROWS, rows);
        if (column < outputs)
            multiply_rows(args, first_row, end_row - first_row, task / shares / blocks, column,
                          smaller(column + share_width, outputs), scratch_of(&args->work, thread));
    }
}

#endif
