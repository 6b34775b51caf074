/* Exponentials, activations and norms. The polynomials are minimax fits, highest power first. */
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

/* max(x, 0) - |x| Q(|x|), with Q the normal tail, whose log is smooth. Within 2e-7 of erf's. */
INLINE void gelu(floats x[GROUP]) {
    static const float log2_tail[] = {2.79811699e-05f,
                                      -0.000722887161f,
                                      0.00792235966f,
                                      -0.0531561379f,
                                      -0.458971019f,
                                      -1.1511338f,
                                      -1};
    floats distance[GROUP], tail[GROUP];
    FOR_GROUP distance[g] = minimum(splat(6), absolute(x[g]));
    polynomial(distance, log2_tail, COUNT(log2_tail), tail);
    raise_two(tail, false);
    FOR_GROUP x[g] = multiply_add(-distance[g], tail[g], maximum(splat(0), x[g]));
}

/* x (1 + tanh u) / 2 is x / (1 + e^(-2u)). */
INLINE void gelu_tanh(floats x[GROUP]) {
    floats power[GROUP];
    FOR_GROUP {
        floats inner = x[g] * multiply_add(x[g] * x[g], splat(0.044715f), splat(1));
        floats exponent = inner * (float)(-2 * 0.797884560802865 * LOG2_E);
        power[g] = maximum(splat(-120), minimum(splat(120), exponent));
    }
    raise_two(power, false);
    FOR_GROUP x[g] /= 1 + power[g];
}

INLINE void finish_group(int64_t activation, const float *values, const float *bias,
                         const float *residual, float *output, int64_t first, int64_t left) {
    floats x[GROUP];
    FOR_GROUP x[g] = load_upto(values + first + g * LANES, left - g * LANES);
    if (bias) FOR_GROUP x[g] += load_upto(bias + first + g * LANES, left - g * LANES);
    if (activation == ACTIVATION_GELU) gelu(x);
    if (activation == ACTIVATION_GELU_TANH) gelu_tanh(x);
    if (residual) FOR_GROUP x[g] += load_upto(residual + first + g * LANES, left - g * LANES);
    FOR_GROUP store_upto(output + first + g * LANES, x[g], left - g * LANES);
}

/* Writes `count` results at `offset` in the output, adding `bias` (if any) before the finish. */
static void finish_row(const finish_spec *finish, const float *values, const float *bias,
                       int64_t offset, int64_t count) {
    const int64_t activation = finish->activation;
    const float *residual = finish->residual ? finish->residual + offset : NULL;
    float *output = finish->output + offset;
    int64_t i = 0;
    for (; i + GROUP_FLOATS <= count; i += GROUP_FLOATS)
        finish_group(activation, values, bias, residual, output, i, GROUP_FLOATS);
    if (i < count) finish_group(activation, values, bias, residual, output, i, count - i);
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
