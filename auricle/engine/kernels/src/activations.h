/* The activations, by their names in the op table. Any other takes the stock lowering. */
#ifndef AURICLE_ACTIVATIONS_H
#define AURICLE_ACTIVATIONS_H

#include "elementwise.h"

INLINE void read_group(const float *values, const float *bias, int64_t first, int64_t left,
                       floats x[GROUP]) {
    FOR_GROUP x[g] = load_upto(values + first + g * LANES, left - g * LANES);
    if (bias) FOR_GROUP x[g] += load_upto(bias + first + g * LANES, left - g * LANES);
}

INLINE void write_group(floats x[GROUP], const float *residual, float *output, int64_t first,
                        int64_t left) {
    if (residual) FOR_GROUP x[g] += load_upto(residual + first + g * LANES, left - g * LANES);
    FOR_GROUP store_upto(output + first + g * LANES, x[g], left - g * LANES);
}

/* Begins a function that changes `floats x[GROUP]` in place, and exports a finisher around it. */
#define ACTIVATION(name)                                                                           \
    INLINE void name(floats x[GROUP]);                                                             \
    EXPORT void auricle_finish_##name(const float *values, const float *bias,                      \
                                      const float *residual, float *output, int64_t count) {       \
        floats x[GROUP];                                                                           \
        int64_t i = 0;                                                                             \
        for (; i + GROUP_FLOATS <= count; i += GROUP_FLOATS) {                                     \
            read_group(values, bias, i, GROUP_FLOATS, x);                                          \
            name(x);                                                                               \
            write_group(x, residual, output, i, GROUP_FLOATS);                                     \
        }                                                                                          \
        if (i == count) return;                                                                    \
        read_group(values, bias, i, count - i, x);                                                 \
        name(x);                                                                                   \
        write_group(x, residual, output, i, count - i);                                            \
    }                                                                                              \
    INLINE void name(floats x[GROUP])

ACTIVATION(unchanged) { (void)x; }

/* max(x, 0) - |x| Q(|x|), with Q the normal tail, whose log is smooth. Within 2e-7 of erf's. */
ACTIVATION(gelu) {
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
ACTIVATION(gelu_tanh) {
    floats power[GROUP];
    FOR_GROUP {
        floats inner = x[g] * multiply_add(x[g] * x[g], splat(0.044715f), splat(1));
        floats exponent = inner * (float)(-2 * 0.797884560802865 * LOG2_E);
        power[g] = maximum(splat(-120), minimum(splat(120), exponent));
    }
    raise_two(power, false);
    FOR_GROUP x[g] /= 1 + power[g];
}

ACTIVATION(silu) {
    floats power[GROUP];
    FOR_GROUP power[g] = maximum(splat(-125), minimum(splat(125), x[g] * (float)-LOG2_E));
    raise_two(power, false);
    FOR_GROUP x[g] /= 1 + power[g];
}

#endif
