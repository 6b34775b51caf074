/* Stands in for a GPU's instruction set, so that the CUDA kernels run on a CPU as they are written.
 *
 * Blocks run one after another. Each thread is a fibre, which gives way whenever it must wait. */
#pragma once

/* The C++ library's headers would take longer to compile than a kernel does. */
#include <string.h>

#include "fibres.h"

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#include "types.cuh"
#undef UNROLLED
#define UNROLLED

#define fabsf __builtin_fabsf
#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define sqrtf __builtin_sqrtf
inline int max(int a, int b) { return a > b ? a : b; }
inline int min(int a, int b) { return a < b ? a : b; }

alignas(1024) static char shared_memory[SHARED_BYTES + 1];

inline void __syncwarp() { meet(WARP); }
inline void publish_barriers() { meet(THREADS); }

/* Each lane shows a value to its warp, and `look` gets them all. */
template <class Value, class Look> void show_to_warp(const Value &own, Look look) {
    static Value shown[THREADS];
    shown[threadIdx.x] = own;
    __syncwarp();
    look(shown + threadIdx.x / WARP * WARP);
    __syncwarp();
}

template <class Value> Value __shfl_sync(unsigned, Value value, int lane) {
    show_to_warp(value, [&](Value *shown) { value = shown[lane]; });
    return value;
}

inline float __shfl_xor_sync(unsigned all, float value, int apart) {
    return __shfl_sync(all, value, threadIdx.x % WARP ^ apart);
}

template <class To, class From> To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

inline float __int_as_float(int bits) { return same_bits<float>(bits); }
inline float widen(Half half) { return same_bits<_Float16>(half); }
inline float raise_two(float x) { return __builtin_exp2f(x); }

inline HalfPair round_pair(float first, float second) {
    return same_bits<Half>((_Float16)first) | (HalfPair)same_bits<Half>((_Float16)second) << 16;
}

/* Here nothing runs ahead of its thread, so there is nothing to wait for. */
inline void await_earlier_kernels() {}
template <int COUNT> void give_up_registers() {}
template <int COUNT> void take_registers() {}
inline void see_granules() {}
inline void begin_products() {}
inline void end_products() {}
template <int STILL_RUNNING> void await_products() {}
template <int COLUMNS> void settle(Sums<COLUMNS> &) {}

/* A phase ends when everyone has arrived, and all the bytes that they announced. */
struct __attribute__((may_alias)) Phase {
    int bytes;
    short missing;
    unsigned short expected : 15, parity : 1;

    void count(int arrivals, int announced) {
        missing -= arrivals, bytes += announced;
        if (missing < 0) fail("too many arrived at a barrier");
        if (!missing && !bytes) missing = expected, parity = !parity;
    }
};

inline Phase &phase(Barrier &barrier) { return reinterpret_cast<Phase &>(barrier); }

inline void start_barrier(Barrier &barrier, int arrivals) {
    phase(barrier) = {0, (short)arrivals, (unsigned short)arrivals, 0};
}

inline void arrive(Barrier &barrier) { phase(barrier).count(1, 0); }
inline void arrive_after_granules(Barrier &barrier) { arrive(barrier); }
inline void arrive_after_bytes(Barrier &barrier, int bytes) { phase(barrier).count(1, bytes); }

inline void await_phase(Barrier &barrier, int parity) {
    wait_until([&] { return phase(barrier).parity != parity; });
}

inline void copy_granule(Half *target, const Half *source, bool wanted) {
    if ((Index)source % sizeof(Half[GRANULE])) fail("a granule is misaligned");
    for (int i = 0; i < GRANULE; i++) target[i] = wanted ? source[i] : 0;
}

/* As __init__.py packs it. */
struct TensorMap {
    Index address, sizes[4], strides[3], box[4];
};

inline void copy_box(Half *target, const void *tensor_map, const int (&corner)[4],
                     Barrier &barrier) {
    const TensorMap &map = *static_cast<const TensorMap *>(tensor_map);
    if (corner[1] >= map.sizes[1] || corner[3] >= map.sizes[3]) fail("a box is outside its matrix");
    for (int row = 0; row < map.box[2]; row++) {
        Index start = map.address + corner[1] * map.strides[0] +
                      (corner[2] + row) * map.strides[1] + corner[3] * map.strides[2];
        for (int column = 0; column < DEPTH; column += GRANULE) {
            copy_granule(target + row * DEPTH + (column ^ row % 8 * GRANULE),
                         (const Half *)start + corner[0] + column,
                         corner[2] + row < map.sizes[2] && corner[0] + column < map.sizes[0]);
        }
    }
    phase(barrier).count(0, -map.box[2] * sizeof(Half[DEPTH]));
}

template <int ROWS> float value_at(Tile<ROWS> &tile, int row, int column) {
    return widen(tile.granule(row, column / GRANULE)[column % GRANULE]);
}

/* A warp's 16 rows of a product. Its first lane works them all out, from the operands' values. */
template <int INNER, int COLUMNS, class Left, class Right>
void multiply_in_warp(Sums<COLUMNS> &sums, bool adds, Left left, Right right) {
    static float of_warp[THREADS / WARP][16][COLUMNS], b[INNER][COLUMNS];
    auto &product = of_warp[threadIdx.x / WARP];
    if (threadIdx.x % WARP == 0) {
        for (int i = 0; i < INNER * COLUMNS; i++)
            b[i / COLUMNS][i % COLUMNS] = right(i / COLUMNS, i % COLUMNS);
        for (int row = 0; row < 16; row++) {
            float total[COLUMNS] = {};
            for (int k = 0; k < INNER; k++) {
                float a = left(row, k);
                for (int column = 0; column < COLUMNS; column++) total[column] += a * b[k][column];
            }
            memcpy(product[row], total, sizeof total);
        }
    }
    __syncwarp();
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < sums.PER_ROW; i++) {
            sums.at(side, i) =
                (adds ? sums.at(side, i) : 0) + product[sums.row(side) % 16][sums.column(i)];
        }
    }
    __syncwarp();
}

template <int STRIPS, int ROWS>
void multiply(Sums<128> (&sums)[STRIPS], Tile<ROWS> &a, int first_row, Tile<128> &b, bool adds) {
    for (int s = 0; s < STRIPS; s++) {
        int first = first_row + s * STRIP + threadIdx.x % CREW / WARP * 16;
        multiply_in_warp<DEPTH>(
            sums[s], adds, [&](int row, int k) { return value_at(a, first + row, k); },
            [&](int k, int column) { return value_at(b, column, k); });
    }
}

inline void multiply(Sums<DEPTH> &sums, Rounded<128> &a, Tile<128> &b, bool adds) {
    show_to_warp(a, [&](Rounded<128> *lanes) {
        auto left = [&](int row, int k) {
            return widen(lanes[row % 8 * 4 + k % 8 / 2].pairs[k / 8 * 2 + row / 8] >> k % 2 * 16);
        };
        multiply_in_warp<128>(sums, adds, left,
                              [&](int k, int column) { return value_at(b, k, column); });
    });
}

template <class Arguments> void launch(void (*kernel)(Arguments), const void *bytes, int blocks) {
    Arguments arguments;
    memcpy(&arguments, bytes, sizeof arguments);
    gridDim.x = blocks;
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
        /* As on a GPU, it holds nothing to rely on: here, NaNs. */
        memset(shared_memory, 0xff, sizeof shared_memory);
        run_block([&] { kernel(arguments); });
    }
}

template <class Arguments> constexpr int size_of_argument(void (*)(Arguments)) {
    return sizeof(Arguments);
}
