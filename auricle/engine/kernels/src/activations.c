/* The activations, by their names in the op table. Any other takes the stock lowering. */
#include "variant.h"

#include "elementwise.h"

INLINE void read_group(const unfinished_rows *r, int64_t first, int64_t left, floats x[GROUP]) {
    FOR_GROUP x[g] = load_upto(r->values + first + g * LANES, left - g * LANES);
    if (r->bias) FOR_GROUP x[g] += load_upto(r->bias + first + g * LANES, left - g * LANES);
}

INLINE void write_group(const unfinished_rows *r, int64_t first, int64_t left, floats x[GROUP]) {
    if (r->residual) FOR_GROUP x[g] += load_upto(r->residual + first + g * LANES, left - g * LANES);
    FOR_GROUP store_upto(r->output + first + g * LANES, x[g], left - g * LANES);
}

INLINE void to_next_row(unfinished_rows *r) {
    r->rows--, r->values += r->values_stride, r->output += r->output_stride;
    if (r->residual) r->residual += r->output_stride;
}

/* Begins a function that changes `floats x[GROUP]` in place, and exports a finisher around it. */
#define ACTIVATION(name)                                                                           \
    INLINE void name(floats x[GROUP]);                                                             \
    EXPORT void auricle_finish_##name(const unfinished_rows *rows) {                               \
        floats x[GROUP];                                                                           \
        for (unfinished_rows r = *rows; r.rows > 0; to_next_row(&r)) {                             \
            int64_t i = 0;                                                                         \
            for (; i + GROUP_FLOATS <= r.width; i += GROUP_FLOATS)                                 \
                read_group(&r, i, GROUP_FLOATS, x), name(x), write_group(&r, i, GROUP_FLOATS, x);  \
            if (i < r.width)                                                                       \
                read_group(&r, i, r.width - i, x), name(x), write_group(&r, i, r.width - i, x);    \
        }                                                                                          \
    }                                                                                              \
    INLINE void name(floats x[GROUP])

ACTIVATION(unchanged) { (void)x; }

ACTIVATION(relu) { FOR_GROUP x[g] = maximum(splat(0), x[g]); }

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
    raise_two(tail, TO_FLOAT32);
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
    raise_two(power, TO_FLOAT32);
    FOR_GROUP x[g] /= 1 + power[g];
}

ACTIVATION(silu) { apply_gates(x, x); }
