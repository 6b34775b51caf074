/* Exponentials and norms. The polynomials are minimax fits, highest power first. */
#ifndef AURICLE_ELEMENTWISE_H
#define AURICLE_ELEMENTWISE_H

#include "vector.h"

#define LOG2_E 1.44269504088896341
#define COUNT(array) ((int)(sizeof(array) / sizeof(array)[0]))

/* These work on a group of vectors, step by step: one vector alone is a long chain of dependent
 * instructions, which leaves the CPU mostly idle. */
#define GROUP 4
#define GROUP_FLOATS (GROUP * LANES)
#define FOR_GROUP UNROLLED for (int g = 0; g < GROUP; g++)

INLINE void polynomial(const floats x[GROUP], const float *coefficients, int count,
                       floats sums[GROUP]) {
    FOR_GROUP sums[g] = splat(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) {
        FOR_GROUP sums[g] = multiply_add(sums[g], x[g], splat(coefficients[i]));
    }
}

/* Makes each x, from -125 to 125, 2^x: to float32's precision, or if `rough` to 3e-6. */
INLINE void raise_two(floats x[GROUP], bool rough) {
    static const float quartic[] = {0.00958287326f, 0.0559064813f, 0.240240986f, 0.693124187f, 1};
    static const float sextic[] = {0.000153533746f,
                                   0.0013398879f,
                                   0.00961843735f,
                                   0.0555033246f,
                                   0.240226479f,
                                   0.693147203f,
                                   1};
    /* Adding 1.5 * 2^23 rounds x, and leaves that integer in the low bits. */
    floats rounded[GROUP], fraction[GROUP];
    FOR_GROUP rounded[g] = x[g] + 12582912.0f;
    FOR_GROUP fraction[g] = x[g] - (rounded[g] - 12582912.0f);
    polynomial(fraction, rough ? quartic : sextic, rough ? COUNT(quartic) : COUNT(sextic), x);
    FOR_GROUP x[g] = (floats)((bits)x[g] + ((bits)rounded[g] << 23));
}

/* Writes `count` results at `offset` in the output, adding `bias` (if any) before the finish. */
INLINE void finish_row(const finish_spec *finish, const float *values, const float *bias,
                       int64_t offset, int64_t count) {
    finish->activation(values, bias, finish->residual ? finish->residual + offset : NULL,
                       finish->output + offset, count);
}

static void normalise_row(const norm_spec *norm, const float *row, int64_t width, float *result) {
    floats sums = splat(0), squares = splat(0);
    if (norm->kind == NORM_LAYER)
        for (int64_t i = 0; i < width; i += LANES) sums += load_upto(row + i, width - i);
    const float mean = sum_of_lanes(sums) / width;

    /* A second pass, since E[x^2] - E[x]^2 cancels when the mean is large. */
    int64_t i = 0;
    for (; i + LANES <= width; i += LANES) {
        floats deviation = load(row + i) - mean;
        squares = multiply_add(deviation, deviation, squares);
    }
    float square_sum = sum_of_lanes(squares);
    for (; i < width; i++) square_sum += (row[i] - mean) * (row[i] - mean);
    const float scale = 1 / sqrtf(square_sum / width + (float)norm->epsilon);

    const float *weight = norm->weight, *bias = norm->bias;
    for (i = 0; i < width; i += LANES) {
        floats x = (load_upto(row + i, width - i) - mean) * scale;
        if (weight) x *= load_upto(weight + i, width - i);
        if (bias) x += load_upto(bias + i, width - i);
        store_upto(result + i, x, width - i);
    }
}

#endif
