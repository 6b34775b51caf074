/* Exponentials, activations and norms. The polynomials are minimax fits, highest power first. */
#ifndef AURICLE_ELEMENTWISE_H
#define AURICLE_ELEMENTWISE_H

#include "vector.h"

#define LOG2_E 1.44269504088896341
#define COUNT(array) ((int)(sizeof(array) / sizeof(array)[0]))

INLINE floats polynomial(floats x, const float *coefficients, int count) {
    floats sum = splat(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) sum = multiply_add(sum, x, splat(coefficients[i]));
    return sum;
}

/* 2^x for x from -125 to 125: to float32's precision, or if `rough` to 3e-6. */
INLINE floats power_of_two(floats x, bool rough) {
    static const float quartic[] = {0.00958287326f, 0.0559064813f, 0.240240986f, 0.693124187f, 1};
    static const float sextic[] = {0.000153533746f,
                                   0.0013398879f,
                                   0.00961843735f,
                                   0.0555033246f,
                                   0.240226479f,
                                   0.693147203f,
                                   1};
    /* Adding 1.5 * 2^23 rounds x, and leaves that integer in the low bits. */
    floats rounded = x + 12582912.0f;
    floats fraction = x - (rounded - 12582912.0f);
    floats power = rough ? polynomial(fraction, quartic, COUNT(quartic))
                         : polynomial(fraction, sextic, COUNT(sextic));
    return (floats)((bits)power + ((bits)rounded << 23));
}

/* max(x, 0) - |x| Q(|x|), with Q the normal tail, whose log is smooth. Within 1e-7 of erf's. */
INLINE floats gelu(floats x) {
    static const float log2_tail[] = {
        3.7525073e-06f, -9.12444684e-06f, -0.00058292397f, 0.0076685433f,
        -0.0529279731f, -0.459063974f,    -1.15112129f,    -1};
    floats distance = minimum(splat(6), absolute(x));
    floats tail = power_of_two(polynomial(distance, log2_tail, COUNT(log2_tail)), false);
    return multiply_add(-distance, tail, maximum(splat(0), x));
}

/* x (1 + tanh u) / 2 is x / (1 + e^(-2u)). */
INLINE floats gelu_tanh(floats x) {
    floats inner = x * multiply_add(x * x, splat(0.044715f), splat(1));
    floats exponent = inner * (float)(-2 * 0.797884560802865 * LOG2_E);
    return x / (1 + power_of_two(maximum(splat(-120), minimum(splat(120), exponent)), false));
}

/* Writes `count` results at `offset` in the output, adding `bias` (if any) before the finish. */
static void finish_row(const finish_spec *finish, const float *values, const float *bias,
                       int64_t offset, int64_t count) {
    const int64_t activation = finish->activation;
    const float *residual = finish->residual ? finish->residual + offset : NULL;
    float *output = finish->output + offset;
    for (int64_t i = 0; i < count; i += LANES) {
        floats x = load_upto(values + i, count - i);
        if (bias) x += load_upto(bias + i, count - i);
        if (activation == ACTIVATION_GELU) x = gelu(x);
        if (activation == ACTIVATION_GELU_TANH) x = gelu_tanh(x);
        if (residual) x += load_upto(residual + i, count - i);
        store_upto(output + i, x, count - i);
    }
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
