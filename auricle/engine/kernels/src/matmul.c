/* Linear layers and 1-D convolutions. A task first encodes its input rows: it gathers their taps,
 * normalises them, and converts them to the library's number format, which quantises them unless
 * that is float32. It then multiplies the rows by the weights, one strip of columns at a time, and
 * applies the finishing steps (bias, activation, residual) to each strip. */
#define TILE MATMUL
#include "variant.h"

#include "blocks.h"

/* When a matmul has few rows, a thread encodes them once and keeps them for its later tasks. These
 * two limits bound the number and the size of the kept rows, but one block is always allowed. */
#define MOST_HELD_ROWS 200
#define MOST_HELD_WORDS (3 << 17)
/* Each task then takes a slab of about this many words of weights, which stays in the cache while
 * every block of rows is multiplied by it. */
#define SLAB_WORDS (1 << 15)
/* Threads that divide the columns each encode the same rows, which costs as much as multiplying the
 * rows by about ten columns. Giving a thread about this many columns or more keeps that repeated
 * work to a small part of its time. */
#define LEAST_SHARE_COLUMNS 64

INLINE int64_t matmul_depth(const matmul_args *args) {
    return args->taps * (args->input_width / args->groups);
}

INLINE int64_t most_blocks(int64_t depth) {
    return larger(smaller(MOST_HELD_ROWS / BLOCK_ROWS, MOST_HELD_WORDS / block_words(depth)), 1);
}

int64_t auricle_matmul_scratch_words(const matmul_args *args) {
    const int64_t depth = matmul_depth(args);
    return round_up(depth, 16) + most_blocks(depth) * block_words(depth);
}

/* Returns the input values for output `row`. They are read in place if possible, and otherwise
 * gathered or normalised into `staging`. */
static const float *read_input(const matmul_args *args, int64_t row, int64_t group,
                               float *staging) {
    const int64_t clip = clip_of_row(args->output_bounds, row), stride = args->input_stride;
    const int64_t length = clip_length(args->input_bounds, clip);
    const int64_t first =
        (row - clip_start(args->output_bounds, clip)) * args->stride - args->left_padding;
    const float *clip_rows = args->input + clip_start(args->input_bounds, clip) * stride;

    if (args->norm.kind != NORM_NONE) {
        normalise_row(&args->norm, clip_rows + first * stride, args->input_width, staging);
        return staging;
    }
    if (args->groups == 1 && args->dilation == 1 && first >= 0 && first + args->taps <= length)
        return clip_rows + first * stride;

    const int64_t channels = args->input_width / args->groups;
    for (int64_t tap = 0; tap < args->taps; tap++) {
        const int64_t time = first + tap * args->dilation;
        if (time >= 0 && time < length)
            memcpy(staging + tap * channels, clip_rows + time * stride + group * channels,
                   channels * sizeof(float));
        else memset(staging + tap * channels, 0, channels * sizeof(float));
    }
    return staging;
}

/* Tells whether all these output rows have the same input, as in a convolution over a clip's
 * constant padding. Only a convolution with several taps is checked, and only if its first row is
 * read in place, since later rows overwrite `staging`. Otherwise the answer is false. */
static bool inputs_repeat(const matmul_args *args, int64_t first_row, int64_t rows,
                          float *staging) {
    if (args->taps == 1) return false;
    const float *first = read_input(args, first_row, 0, staging);
    if (first == staging) return false;
    for (int64_t row = 1; row < rows; row++)
        if (memcmp(first, read_input(args, first_row + row, 0, staging),
                   matmul_depth(args) * sizeof(float)))
            return false;
    return true;
}

typedef struct {
    int64_t first_row, rows, group, first_column, end_column;
} matmul_task;

INLINE const word *panels_of(const matmul_args *args, const matmul_task *task) {
    const int64_t depth = matmul_depth(args), outputs = args->output_width / args->groups;
    return args->panels + task->group * matrix_words(outputs, depth) +
           matrix_words(task->first_column, depth);
}

/* Tells the matmul `p` to prefetch the input of `task`, if that input is contiguous. */
static void foresee_input(const matmul_args *args, const matmul_task *task, block_matmul *p) {
    if (!task->rows || args->groups > 1 || args->input_stride > args->input_width) return;
    const int64_t clip = clip_of_row(args->output_bounds, task->first_row);
    const int64_t first = clip_start(args->input_bounds, clip) +
                          (task->first_row - clip_start(args->output_bounds, clip)) * args->stride;
    const int64_t rows =
        smaller(task->rows * args->stride, rows_in_use(args->input_bounds) - first);
    if (rows > 0)
        p->upcoming = (const word *)args->input + first * args->input_width,
        p->upcoming_words = rows * args->input_width;
}

/* Tells the matmul `p` to prefetch one of `parts` equal parts of the weights of `task`. Otherwise
 * that task's first block would wait for all of them, and the memory would idle during the rest. */
static void foresee_weights(const matmul_args *args, const matmul_task *task, int64_t part,
                            int64_t parts, block_matmul *p) {
    const int64_t words = matrix_words(task->end_column - task->first_column, matmul_depth(args));
    p->upcoming_words = words / parts;
    p->upcoming = panels_of(args, task) + part * p->upcoming_words;
}

/* Cuts the rows into `parts` nearly equal parts of whole tiles, and returns where `part` starts. */
INLINE int64_t start_of_part(int64_t rows, int64_t parts, int64_t part) {
    return smaller(part * parts_of(rows, TILE_ROWS) / parts * TILE_ROWS, rows);
}

/* The scratch holds one staging row for read_input, and then the blocks of encoded rows. */
INLINE block *block_in(float *scratch, int64_t depth, int64_t number) {
    return (block *)(scratch + round_up(depth, 16) + number * block_words(depth));
}

/* Encodes a task's rows, and returns how many it encoded. If inputs_repeat finds them equal, it
 * encodes only one, whose result is later copied to the others. */
static int64_t encode_rows(const matmul_args *args, const matmul_task *task, float *scratch) {
    const int64_t rows = inputs_repeat(args, task->first_row, task->rows, scratch) ? 1 : task->rows;
    const int64_t depth = matmul_depth(args), blocks = parts_of(rows, BLOCK_ROWS);
    for (int64_t b = 0; b < blocks; b++) {
        const int64_t first = start_of_part(rows, blocks, b);
        const int64_t count = start_of_part(rows, blocks, b + 1) - first;
        for (int64_t row = 0; row < count; row++)
            encode_row(read_input(args, task->first_row + first + row, task->group, scratch), depth,
                       block_in(scratch, depth, b), row);
        clear_to_tile_end(depth, count, block_in(scratch, depth, b));
    }
    return rows;
}

static void multiply_rows(const matmul_args *args, const matmul_task *task, int64_t encoded,
                          const matmul_task *next, float *scratch) {
    const int64_t depth = matmul_depth(args), outputs = args->output_width / args->groups;
    const int64_t channel = task->group * outputs + task->first_column;
    const int64_t blocks = parts_of(encoded, BLOCK_ROWS);
    for (int64_t b = 0; b < blocks; b++) {
        const int64_t first = start_of_part(encoded, blocks, b);
        block_matmul product = {.rows = start_of_part(encoded, blocks, b + 1) - first,
                                .columns = task->end_column - task->first_column,
                                .depth = depth,
                                .panels = panels_of(args, task),
                                .bias = args->bias ? args->bias + channel : NULL,
                                .finish = &args->finish,
                                .offset = (task->first_row + first) * args->output_width + channel,
                                .stride = args->output_width,
                                .copies = task->rows / encoded};
        if (next->first_row != task->first_row) foresee_input(args, next, &product);
        else if (next->rows) foresee_weights(args, next, b, blocks, &product);
        multiply_block(&product, block_in(scratch, depth, b));
    }
}

/* How a matmul is divided into tasks. The rows are cut into `runs` of consecutive rows, and each
 * convolution group's columns into `slabs` of up to `slab_width`. A task is one run by one slab. */
typedef struct {
    int64_t rows, runs, slabs, slab_width, tasks;
} division;

/* Divides a matmul into tasks. Usually each task is one block of rows, and reads all the weights.
 * With few rows, the threads divide the columns instead, and divide the rows too only if there are
 * too few columns for all threads. */
static division divide_matmul(const matmul_args *args, int threads) {
    const int64_t depth = matmul_depth(args), outputs = args->output_width / args->groups;
    division d = {.rows = rows_in_use(args->output_bounds), .slab_width = outputs};
    d.runs = parts_of(d.rows, BLOCK_ROWS);
    if (args->groups == 1 && d.runs <= most_blocks(depth) && 4 * d.rows <= outputs) {
        const int64_t runs = larger(threads / parts_of(outputs, LEAST_SHARE_COLUMNS), 1);
        d.runs = smaller(runs, parts_of(d.rows, TILE_ROWS));
        const int64_t sharers = threads / larger(d.runs, 1);
        d.slab_width = smaller(parts_of(SLAB_WORDS, words_for(depth)), parts_of(outputs, sharers));
        d.slab_width = round_up(d.slab_width, STRIP_COLUMNS);
    } else if (2 * d.rows <= threads * BLOCK_ROWS) {
        const int64_t sharers = parts_of(threads, larger(d.runs, 1));
        d.slab_width = round_up(parts_of(outputs, sharers), TILE_COLUMNS);
    } else d.runs = smaller(round_up(d.runs, threads), parts_of(d.rows, TILE_ROWS));
    d.slabs = parts_of(outputs, d.slab_width);
    d.tasks = args->groups * d.runs * d.slabs;
    return d;
}

/* Returns a task's rows and columns. A number past the last task gives a task with no rows. */
static matmul_task matmul_task_of(const matmul_args *args, division d, int64_t task) {
    if (task >= d.tasks) return (matmul_task){0};
    const int64_t column = task % d.slabs * d.slab_width, run = task / d.slabs % d.runs;
    const int64_t first_row = start_of_part(d.rows, d.runs, run);
    return (matmul_task){first_row, start_of_part(d.rows, d.runs, run + 1) - first_row,
                         task / d.slabs / d.runs, column,
                         smaller(column + d.slab_width, args->output_width / args->groups)};
}

void auricle_matmul(int thread, int threads, void *product) {
    matmul_args *args = product;
    const division d = divide_matmul(args, threads);
    float *scratch = scratch_of(&args->work, thread);
    int64_t held = -1, encoded = 0;
    for (claims c = {0}; claim_and_look_ahead(&args->work, thread, threads, d.tasks, &c);) {
        const matmul_task task = matmul_task_of(args, d, c.task);
        const matmul_task next = matmul_task_of(args, d, c.holds_next ? c.next : d.tasks);
        /* The tasks of one run and group differ only in their columns. */
        if (c.task / d.slabs != held) encoded = encode_rows(args, &task, scratch);
        held = c.task / d.slabs;
        multiply_rows(args, &task, encoded, &next, scratch);
    }
}

int64_t auricle_matrix_words(int64_t rows, int64_t depth) { return matrix_words(rows, depth); }

/* Packs a weight matrix of shape (rows, depth). Here `rows` counts output channels, so each row of
 * `matrix` becomes a column of a panel and of the matmul's result. */
void auricle_pack_matrix(const float *matrix, int64_t rows, int64_t depth, word *panels) {
    for (int64_t row = 0; row < rows; row += TILE_COLUMNS, panels += panel_words(depth))
        for (int64_t chunk = 0; chunk < chunks_in(depth); chunk++)
            pack_panel_chunk(matrix + row * depth + chunk * CHUNK_DEPTH, depth, rows - row,
                             depth_of_chunk(depth, chunk), panels + chunk_in_panel(chunk));
}

/* A benchmark of the CPU's peak rate: multiplies one tile of zeros `repeats` times, all within the
 * cache. Returns the number of multiplications and additions. */
int64_t auricle_spin_tile(int64_t repeats) {
    _Alignas(64) row_chunk rows[TILE_ROWS] = {0};
    _Alignas(64) word chunk[(NOTE_WORDS + CHUNK_WORDS) * TILE_COLUMNS] = {0};
    _Alignas(64) float result[TILE_ROWS * STRIP_COLUMNS] = {0};
    wanted_memory cached = {{chunk, chunk}, {0, 0}};
    tile_function *volatile multiply = add_tile; /* so no call is optimised away */
    start_tiles();
    for (int64_t i = 0; i < repeats; i++) multiply(rows, chunk, CHUNK_WORDS, &cached, result);
    end_tiles();
    return repeats * 2 * TILE_ROWS * TILE_COLUMNS * CHUNK_DEPTH;
}
