/* Normalises each channel over its clip's rows. A task takes a slice of one clip's channels. */
#ifndef AURICLE_TIME_NORM_H
#define AURICLE_TIME_NORM_H

#include "elementwise.h"
#include "tasks.h"

#define SLICE_CHANNELS 64
#define ROWS_PER_RUN 64
_Static_assert(SLICE_CHANNELS % LANES == 0, "a slice is read in whole vectors");

/* Short runs are summed in float, and merged in double: a clip has up to a million rows. */
static void slice_moments(const float *rows, int64_t width, int64_t length, int64_t channels,
                          double *mean, double *squares) {
    for (int64_t first = 0; first < length; first += ROWS_PER_RUN) {
        const int64_t count = smaller(length - first, ROWS_PER_RUN);
        const float *run = rows + first * width;
        float sums[SLICE_CHANNELS] = {0}, run_squares[SLICE_CHANNELS] = {0};
        /* Taken about the run's first row, so that a large mean does not cancel the variance. */
        for (int64_t row = 0; row < count; row++) {
            prefetch(rows + smaller(first + row + ROWS_AHEAD, length - 1) * width, channels);
            for (int64_t i = 0; i < channels; i += LANES) {
                floats x = load_upto(run + row * width + i, channels - i) -
                           load_upto(run + i, channels - i);
                store(sums + i, load(sums + i) + x);
                store(run_squares + i, multiply_add(x, x, load(run_squares + i)));
            }
        }
        const double share = (double)count / (first + count);
        for (int64_t i = 0; i < channels; i++) {
            const double run_mean = (double)sums[i] / count, shift = run[i] + run_mean - mean[i];
            squares[i] += run_squares[i] - run_mean * sums[i] + shift * shift * first * share;
            mean[i] += shift * share;
        }
    }
}

static void normalise_slice(const rows_args *args, int64_t clip, int64_t first, int64_t channels) {
    const int64_t width = args->width, length = clip_length(args->bounds, clip);
    const int64_t offset = clip_start(args->bounds, clip) * width + first;
    const float *rows = args->input + offset;
    double precise_mean[SLICE_CHANNELS] = {0}, squares[SLICE_CHANNELS] = {0};
    slice_moments(rows, width, length, channels, precise_mean, squares);

    float mean[SLICE_CHANNELS] = {0}, scale[SLICE_CHANNELS] = {0}, values[SLICE_CHANNELS];
    for (int64_t i = 0; i < channels && length; i++) {
        const double weight = args->norm.weight ? args->norm.weight[first + i] : 1;
        mean[i] = (float)precise_mean[i];
        scale[i] = (float)(weight / sqrt(fmax(squares[i], 0) / length + args->norm.epsilon));
    }
    for (int64_t row = 0; row < length; row++) {
        const int64_t ahead = smaller(row + ROWS_AHEAD, length - 1) * width;
        prefetch(rows + ahead, channels);
        prefetch(args->finish.output + offset + ahead, channels);
        for (int64_t i = 0; i < channels; i += LANES)
            store(values + i, (load_upto(rows + row * width + i, channels - i) - load(mean + i)) *
                                  load(scale + i));
        finish_row(&args->finish, values, args->norm.bias ? args->norm.bias + first : NULL,
                   offset + row * width, channels);
    }
}

void auricle_time_norm(int thread, int threads, void *rows) {
    (void)thread, (void)threads;
    rows_args *args = rows;
    const int64_t slices = parts_of(args->width, SLICE_CHANNELS);
    for (int64_t task; claim_task(&args->work, clip_count(args->bounds) * slices, &task);) {
        const int64_t first = task % slices * SLICE_CHANNELS;
        normalise_slice(args, task / slices, first, smaller(args->width - first, SLICE_CHANNELS));
    }
}

#endif
