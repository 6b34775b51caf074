/* What the instruction sets and the algorithms agree on. */
#pragma once

#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

using Half = unsigned short;
using HalfPair = unsigned;
using Index = long long;
using Barrier = unsigned long long;

constexpr int WARP = 32;
/* A crew of four warps multiplies strips of 64 rows, each warp taking 16 of them. */
constexpr int CREW = 4 * WARP;
constexpr int STRIP = 64;
/* Operands come into shared memory 64 columns at a time, in granules of 16 bytes. */
constexpr int DEPTH = 64;
constexpr int GRANULE = 8;

/* Granule g of row r lies at g ^ (r % 8), so that eight rows of a column use different banks. */
template <int ROWS> struct alignas(1024) Tile {
    Half values[ROWS][DEPTH];

    INLINE Half *granule(int row, int index) { return &values[row][(index ^ row % 8) * GRANULE]; }
};

/* A thread's share of a strip of sums. Of every 8 columns, lane l holds columns 2 (l % 4) and the
 * next: first in its warp's row l / 4, which is side 0, and then eight rows down, on side 1. */
template <int COLUMNS> struct Sums {
    static constexpr int COUNT = COLUMNS / 2, PER_ROW = COLUMNS / 4;
    float values[COUNT];

    INLINE float &at(int side, int i) { return values[i / 2 * 4 + side * 2 + i % 2]; }
    INLINE static int row(int side) {
        return threadIdx.x % CREW / WARP * 16 + threadIdx.x % WARP / 4 + 8 * side;
    }
    INLINE static int column(int i) { return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }
};

/* Sums rounded to f16 where they lie, which makes them the left operand of another product. */
template <int COLUMNS> struct Rounded {
    HalfPair pairs[COLUMNS / 4];
};

/* Rows of f16 values, each row in groups of `width`, a whole number of granules. A split matrix
 * has its low parts `part_rows` rows after its high ones. */
struct alignas(64) Matrix {
    char tensor_map[128];
    const Half *values;
    int stride, width, part_rows;
};
