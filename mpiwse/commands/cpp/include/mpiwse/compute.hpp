// The compute kernel's tile arithmetic, under tt-metal's names. The card's three threads are one here.
#pragma once

#include "kernel.hpp"

// rewriting.py checks what lies between the marks, and removes them.
#define UNPACK(...) MPIWSE_ON_UNPACK __VA_ARGS__ MPIWSE_ON_ALL
#define MATH(...) MPIWSE_ON_MATH __VA_ARGS__ MPIWSE_ON_ALL
#define PACK(...) MPIWSE_ON_PACK __VA_ARGS__ MPIWSE_ON_ALL

enum class DataFormat { Float32, Float16, Float16_b, Int32, UInt32, UInt16 };

namespace ckernel {
enum class SrcOrder { Regular, Reverse };
enum class BroadcastType { NONE, COL, ROW, SCALAR };
enum class EltwiseBinaryReuseDestType { NONE, DEST_TO_SRCA, DEST_TO_SRCB };
enum EltwiseBinaryType { ELWMUL, ELWADD = 2, ELWSUB };
enum class PoolType { SUM, AVG, MAX };
enum class ReduceDim { REDUCE_ROW, REDUCE_COL, REDUCE_SCALAR };
}  // namespace ckernel
using namespace ckernel;

// The vector unit's operations on one register, and on two. `x` and `y` are floats; the runtime evaluates the rest.
// clang-format off
#define MPIWSE_UNARY(X)                                                                                             \
    X(abs, std::fabs(x)) X(negative, -x) X(square, x * x) X(relu, x < 0 ? 0 : x) X(sign, (x > 0) - (x < 0))         \
    X(recip, 1 / x) X(sqrt, std::sqrt(x)) X(rsqrt, 1 / std::sqrt(x)) X(exp, std::exp(x)) X(exp2, std::exp2(x))      \
    X(log, std::log(x)) X(sin, std::sin(x)) X(cos, std::cos(x)) X(tanh, std::tanh(x)) X(erf, std::erf(x))           \
    X(sigmoid, 1 / (1 + std::exp(-x))) X(silu, x / (1 + std::exp(-x))) X(gelu, x * std::erfc(-x * M_SQRT1_2) / 2)   \
    X(floor, std::floor(x)) X(ceil, std::ceil(x)) X(eqz, x == 0) X(nez, x != 0) X(gtz, x > 0) X(ltz, x < 0)         \
    X(gez, x >= 0) X(lez, x <= 0)
#define MPIWSE_BINARY(X)                                                                                            \
    X(add_binary, x + y) X(sub_binary, x - y) X(rsub_binary, y - x) X(mul_binary, x * y) X(div_binary, x / y)       \
    X(power_binary, std::pow(x, y)) X(binary_max, std::fmax(x, y)) X(binary_min, std::fmin(x, y))
// clang-format on

namespace mpiwse {
#define X(name, value) name##_tile,
enum class Vector { MPIWSE_UNARY(X) MPIWSE_BINARY(X) };
#undef X

// Bits of a value's index, row by row: those of its column and its row, and of its face and its place in that.
constexpr uint32_t kColumn = 0x1F, kRow = 0x3E0, kFace = 0x210, kInFace = 0x1EF;

constexpr uint32_t reduced_bits(ReduceDim along) {
    return along == ReduceDim::REDUCE_ROW ? kColumn : along == ReduceDim::REDUCE_COL ? kRow : kRow | kColumn;
}

// What the latest init call has asked of the matrix unit and the packer.
struct Modes {
    bool accumulates, transposes_right, packs_onto;
    // Bits of the index: those that a copy transposes, and those for which the packer writes zero.
    uint32_t transposed_in_copy, masked;
};
Modes& modes();

void on_registers(Vector operation, uint32_t left, uint32_t right, uint32_t out);
void with_scalar(Vector operation, uint32_t dst, uint32_t float_bits);
void on_integers(EltwiseBinaryType operation, uint32_t left, uint32_t right, uint32_t out);
void on_buffers(
    EltwiseBinaryType, BroadcastType, uint32_t cb0, uint32_t cb1, uint32_t tile0, uint32_t tile1, uint32_t dst
);
void with_register(EltwiseBinaryType, EltwiseBinaryReuseDestType, uint32_t cb, uint32_t tile, uint32_t dst);
void reduce(PoolType, ReduceDim, uint32_t cb, uint32_t scaler_cb, uint32_t tile, uint32_t scaler_tile, uint32_t dst);
void unpack(uint32_t cb, uint32_t tile, uint32_t dst, uint32_t transposed_bits);
void pack(uint32_t dst, uint32_t cb, bool is_placed, uint32_t tile);
}  // namespace mpiwse

// Calls that only set the card's units up for formats, which each operation here takes from its buffers.
#define MPIWSE_SETS_UP(name) \
    template <auto..., class... Any> inline void name(Any...) {}
MPIWSE_SETS_UP(reconfig_data_format)
MPIWSE_SETS_UP(reconfig_data_format_srca)
MPIWSE_SETS_UP(rounding_op_tile_init)
MPIWSE_SETS_UP(reconfig_data_format_srcb)
MPIWSE_SETS_UP(pack_reconfig_data_format)
MPIWSE_SETS_UP(fill_tile_init)
MPIWSE_SETS_UP(binop_with_scalar_tile_init)
MPIWSE_SETS_UP(copy_dest_values_init)
MPIWSE_SETS_UP(binary_dest_reuse_tiles_init)
MPIWSE_SETS_UP(transpose_init)
MPIWSE_SETS_UP(transpose_wh_init_short)

// The full inits also configure the unpacker and the packer afresh.
#define X(name)                                                          \
    template <auto..., class... Any> inline void name(Any...) {          \
        mpiwse::modes().transposed_in_copy = mpiwse::modes().masked = 0; \
    }
X(compute_kernel_hw_startup)
X(binary_op_init_common)
X(unary_op_init_common)
X(init_sfpu)
X(init_bcast)
X(transpose_wh_init)
#undef X

void tile_regs_acquire();
inline void tile_regs_commit() {}
inline void tile_regs_wait() {}
void tile_regs_release();
inline void acquire_dst() { tile_regs_acquire(); }
inline void release_dst() { tile_regs_release(); }

inline void copy_init(uint32_t, uint32_t of_faces = 0, uint32_t in_faces = 0) {
    mpiwse::modes().transposed_in_copy = (of_faces ? mpiwse::kFace : 0) | (in_faces ? mpiwse::kInFace : 0);
}
inline void copy_tile_init(uint32_t cb = 0) { copy_init(cb); }
inline void copy_tile_to_dst_init_short(uint32_t cb = 0, uint32_t of_faces = 0, uint32_t in_faces = 0) {
    copy_init(cb, of_faces, in_faces);
}
inline void copy_tile_to_dst_init_short_with_dt(uint32_t, uint32_t cb, uint32_t of_faces = 0) {
    copy_init(cb, of_faces);
}
inline void copy_tile(uint32_t cb, uint32_t tile, uint32_t dst) {
    mpiwse::unpack(cb, tile, dst, mpiwse::modes().transposed_in_copy);
}
inline void transpose_tile(uint32_t cb, uint32_t tile, uint32_t dst) {
    mpiwse::unpack(cb, tile, dst, mpiwse::kFace | mpiwse::kInFace);
}
inline void transpose_wh_tile(uint32_t cb, uint32_t tile, uint32_t dst) { transpose_tile(cb, tile, dst); }
void copy_dest_values(uint32_t from, uint32_t to);
template <DataFormat> inline void copy_dest_values(uint32_t from, uint32_t to) { copy_dest_values(from, to); }
void fill_tile(uint32_t dst, float value);

template <bool out_of_order = false>
inline void pack_tile(uint32_t dst, uint32_t cb, uint32_t tile = 0) {
    mpiwse::pack(dst, cb, out_of_order, tile);
}
inline void pack_tile_block(uint32_t dst, uint32_t cb, uint32_t tiles) {
    for (uint32_t tile = 0; tile < tiles; tile++) pack_tile(dst + tile, cb);
}
inline void pack_reconfig_l1_acc(uint32_t is_on) { mpiwse::modes().packs_onto = is_on; }

// The one flag chooses among the card's approximations. Any other argument, such as exp's scale, changes the function.
#define X(name, value)                                                    \
    template <bool = false> inline void name##_tile_init() {}             \
    template <bool = false> inline void name##_tile(uint32_t dst) {       \
        mpiwse::on_registers(mpiwse::Vector::name##_tile, dst, dst, dst); \
    }
MPIWSE_UNARY(X)
#undef X
#define X(name, value)                                                       \
    MPIWSE_SETS_UP(name##_tile_init)                                         \
    inline void name##_tile(uint32_t left, uint32_t right, uint32_t out) {   \
        mpiwse::on_registers(mpiwse::Vector::name##_tile, left, right, out); \
    }
MPIWSE_BINARY(X)
#undef X
#define X(name)                                                             \
    inline void name##_unary_tile(uint32_t dst, uint32_t bits) {            \
        mpiwse::with_scalar(mpiwse::Vector::name##_binary_tile, dst, bits); \
    }
X(add)
X(sub)
X(rsub)
X(mul)
#undef X

#define MPIWSE_BROADCAST(name, operation, along, type)                                                                 \
    MPIWSE_SETS_UP(name##_bcast_##along##_init)                                                                        \
    MPIWSE_SETS_UP(name##_bcast_##along##_init_short)                                                                  \
    MPIWSE_SETS_UP(name##_tiles_bcast_##along##_init_short)                                                            \
    inline void name##_tiles_bcast_##along(uint32_t cb0, uint32_t cb1, uint32_t tile0, uint32_t tile1, uint32_t dst) { \
        name##_tiles_bcast<BroadcastType::type>(cb0, cb1, tile0, tile1, dst);                                          \
    }
#define X(name, operation)                                                                                     \
    inline void name##_init(uint32_t, uint32_t, bool accumulates = false) {                                    \
        mpiwse::modes().accumulates = accumulates;                                                             \
    }                                                                                                          \
    inline void name##_tiles_init(uint32_t cb0, uint32_t cb1, bool accumulates = false) {                      \
        name##_init(cb0, cb1, accumulates);                                                                    \
    }                                                                                                          \
    template <BroadcastType along>                                                                             \
    inline void name##_tiles_bcast(uint32_t cb0, uint32_t cb1, uint32_t tile0, uint32_t tile1, uint32_t dst) { \
        mpiwse::on_buffers(operation, along, cb0, cb1, tile0, tile1, dst);                                     \
    }                                                                                                          \
    inline void name##_tiles(uint32_t cb0, uint32_t cb1, uint32_t tile0, uint32_t tile1, uint32_t dst) {       \
        name##_tiles_bcast<BroadcastType::NONE>(cb0, cb1, tile0, tile1, dst);                                  \
    }                                                                                                          \
    MPIWSE_BROADCAST(name, operation, rows, ROW)                                                               \
    MPIWSE_BROADCAST(name, operation, cols, COL)                                                               \
    MPIWSE_BROADCAST(name, operation, scalar, SCALAR)                                                          \
    MPIWSE_SETS_UP(name##_reuse_dest_init)                                                                     \
    template <EltwiseBinaryReuseDestType side>                                                                 \
    inline void name##_reuse_dest_tiles(uint32_t cb, uint32_t tile, uint32_t dst) {                            \
        mpiwse::with_register(operation, side, cb, tile, dst);                                                 \
    }                                                                                                          \
    MPIWSE_SETS_UP(name##_int_tile_init)                                                                       \
    template <auto...>                                                                                         \
    inline void name##_int_tile(uint32_t left, uint32_t right, uint32_t out) {                                 \
        mpiwse::on_integers(operation, left, right, out);                                                      \
    }
X(add, ELWADD)
X(sub, ELWSUB)
X(mul, ELWMUL)
#undef X

template <EltwiseBinaryType operation, EltwiseBinaryReuseDestType side>
inline void binary_dest_reuse_tiles(uint32_t cb, uint32_t tile, uint32_t dst) {
    mpiwse::with_register(operation, side, cb, tile, dst);
}

// Until the uninit, the packer writes zero in place of all but the results.
template <PoolType, ReduceDim along>
inline void reduce_init(uint32_t, uint32_t, uint32_t) {
    mpiwse::modes().masked = mpiwse::reduced_bits(along);
}
inline void reduce_uninit(uint32_t = 0) { mpiwse::modes().masked = 0; }

template <PoolType pool, ReduceDim along>
inline void reduce_tile(uint32_t cb, uint32_t scaler_cb, uint32_t tile, uint32_t scaler_tile, uint32_t dst) {
    mpiwse::reduce(pool, along, cb, scaler_cb, tile, scaler_tile, dst);
}

inline void matmul_init(uint32_t, uint32_t, uint32_t transpose = 0) { mpiwse::modes().transposes_right = transpose; }
inline void mm_init(uint32_t left, uint32_t right, uint32_t, uint32_t transpose = 0) {
    compute_kernel_hw_startup(), matmul_init(left, right, transpose);
}
inline void mm_init_short(uint32_t left, uint32_t right, uint32_t transpose = 0) {
    matmul_init(left, right, transpose);
}
inline void matmul_block_init(
    uint32_t left, uint32_t right, uint32_t transpose = 0, uint32_t = 1, uint32_t = 1, uint32_t = 1
) {
    matmul_init(left, right, transpose);
}
void matmul_tiles(uint32_t left_cb, uint32_t right_cb, uint32_t left_tile, uint32_t right_tile, uint32_t dst);

// One step along the inner dimension, whose length is only the pitch of the left operand's rows.
inline void matmul_block(
    uint32_t left_cb, uint32_t right_cb, uint32_t left_tile, uint32_t right_tile, uint32_t dst, uint32_t /*transpose*/,
    uint32_t columns, uint32_t rows, uint32_t inner
) {
    for (uint32_t row = 0; row < rows; row++) {
        for (uint32_t column = 0; column < columns; column++) {
            matmul_tiles(left_cb, right_cb, left_tile + row * inner, right_tile + column, dst + row * columns + column);
        }
    }
}
