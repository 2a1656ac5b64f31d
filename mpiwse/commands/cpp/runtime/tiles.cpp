// Tile arithmetic in the card's formats: the unpacker, the matrix unit, the vector unit and the packer.
#include "machine.hpp"

namespace mpiwse {

namespace {

constexpr uint32_t kSide = 32, kFloatBits = 24, kSourceBits = 11;

template <class To, class From>
To bits_as(From value) {
    To same;
    memcpy(&same, &value, sizeof same);
    return same;
}

float cut(float value, int64_t bits) { return bits_as<float>(bits_as<uint32_t>(value) & ~0u << (kFloatBits - bits)); }

uint16_t to_bfloat16(float value) {
    const uint32_t bits = bits_as<uint32_t>(value);
    return std::isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

float from_float16(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                      : std::ldexp(float(fraction + (exponent ? 1024 : 0)), std::max(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
}

uint16_t to_float16(float value) {
    const uint16_t sign = std::signbit(value) << 15;
    if (!(std::fabs(value) < 65520)) return sign | (std::isnan(value) ? 0x7E00 : 0x7C00);
    const int exponent = value ? std::max(std::ilogb(value), -14) : -14;
    return sign | (((exponent + 14) << 10) + int(std::nearbyint(std::ldexp(std::fabs(value), 10 - exponent))));
}

// What a destination register keeps of a result. Without fp32_dest_acc_en it has the 16 bits of the program's buffers.
float held(float value) {
    if (settings.has_fp32_dest) return value;
    return settings.has_float16 ? from_float16(to_float16(value)) : bits_as<float>(uint32_t(to_bfloat16(value)) << 16);
}

// In L1 a tile is four faces of 16 by 16.
uint32_t in_faces(uint32_t index) { return (index & 0x20F) | (index & 0x10) << 4 | (index & 0x1E0) >> 1; }
uint32_t transposed(uint32_t index) { return index % kSide * kSide + index / kSide; }
bool is_integer(uint32_t cb) { return layout_of(cb).format >= kInt32; }

uint8_t* tile_of(uint32_t cb, uint32_t end, uint32_t tile) {
    const BufferLayout& layout = layout_of(cb);
    const int64_t address = end + int64_t(tile) * layout.page_bytes;
    if (layout.page_bytes < get_tile_size(cb))
        fault(format("a tile has %u bytes, and a page of buffer %u has %ld", get_tile_size(cb), cb, layout.page_bytes));
    if (address >= layout.address + layout.pages * layout.page_bytes)
        fault(format("tile %u lies past the end of buffer %u", tile, cb));
    return core->l1 + address;
}

template <class Stored, class Value, class Convert>
void load_as(const uint8_t* tile, Value* values, Convert convert) {
    for (uint32_t index = 0; index < kTileValues; index++)
        values[index] = convert(reinterpret_cast<const Stored*>(tile)[in_faces(index)]);
}

template <class Stored, class Value, class Convert>
void store_as(uint8_t* tile, const Value* values, Convert convert) {
    for (uint32_t index = 0; index < kTileValues; index++)
        reinterpret_cast<Stored*>(tile)[in_faces(index)] = convert(values[index]);
}

constexpr auto same = [](auto value) { return value; };

void load(uint32_t cb, const uint8_t* tile, Register& into) {
    into.holds = is_integer(cb) ? Register::kIntegers : Register::kFloats;
    switch (layouts[cb].format) {
        case kBfloat16: return load_as<uint16_t>(tile, into.words, [](uint32_t bits) { return bits << 16; });
        case kFloat16: return load_as<uint16_t>(tile, into.values, from_float16);
        case kUint16: return load_as<uint16_t>(tile, into.words, same);
        case kUint8: return load_as<uint8_t>(tile, into.words, same);
        default: return load_as<uint32_t>(tile, into.words, same);
    }
}

void store(uint32_t cb, uint8_t* tile, const Register& from) {
    switch (layouts[cb].format) {
        case kBfloat16: return store_as<uint16_t>(tile, from.values, to_bfloat16);
        case kFloat16: return store_as<uint16_t>(tile, from.values, to_float16);
        case kUint16: return store_as<uint16_t>(tile, from.words, same);
        case kUint8: return store_as<uint8_t>(tile, from.words, same);
        default: return store_as<uint32_t>(tile, from.words, same);
    }
}

Register& dest(uint32_t index) {
    if (!core->holds_registers)
        fault("a destination register is used outside tile_regs_acquire() and tile_regs_release()");
    if (index >= settings.dest_tiles)
        fault(format("there is no destination register %u: this program has %ld", index, settings.dest_tiles));
    return core->registers[index];
}

Register& as_floats(Register& it) {
    if (it.holds == Register::kIntegers) fault("arithmetic for floats is given a tile of integers");
    it.holds = Register::kFloats;
    return it;
}

// One of the matrix unit's two source registers, which keep 11 significant bits, or fewer in a product.
float* source(int which, uint32_t cb, uint32_t tile, int64_t bits = kSourceBits) {
    static Register sources[2];
    load(cb, tile_of(cb, get_read_ptr(cb), tile), sources[which]);
    for (float& value : as_floats(sources[which]).values) value = cut(value, bits);
    return sources[which].values;
}

void combine(
    EltwiseBinaryType operation, BroadcastType along, const float* a, const float* b, bool accumulates, float* out
) {
    const uint32_t mask = along == BroadcastType::NONE  ? kRow | kColumn
                          : along == BroadcastType::ROW ? kColumn
                          : along == BroadcastType::COL ? kRow
                                                        : 0;
    for (uint32_t index = 0; index < kTileValues; index++) {
        const float x = a[index], y = b[index & mask];
        const float value = operation == ELWADD   ? x + y
                            : operation == ELWSUB ? x - y
                                                  : cut(x, settings.right_bits) * cut(y, settings.left_bits);
        out[index] = held(accumulates ? out[index] + value : value);
    }
    spend(settings.matrix);
}

// In double, so that the one rounding that follows is right.
template <class Right>
void evaluate(Vector operation, const float* left, Right right, float* out) {
    switch (operation) {
#define X(name, value)                                                       \
    case Vector::name##_tile:                                                \
        for (uint32_t index = 0; index < kTileValues; index++) {             \
            [[maybe_unused]] const double x = left[index], y = right(index); \
            out[index] = held(float(value));                                 \
        }                                                                    \
        break;
        MPIWSE_UNARY(X)
        MPIWSE_BINARY(X)
#undef X
    }
    // Those that the card evaluates by a series, or by iteration.
    const bool is_function = (operation >= Vector::recip_tile && operation <= Vector::gelu_tile) ||
                             operation == Vector::div_binary_tile || operation == Vector::power_binary_tile;
    spend(is_function ? settings.tile_function : settings.vector);
}

}  // namespace

Modes& modes() { return core->modes; }

void unpack(uint32_t cb, uint32_t tile, uint32_t dst, uint32_t transposed_bits) {
    Register& into = dest(dst);
    load(cb, tile_of(cb, get_read_ptr(cb), tile), into);
    if (layouts[cb].format == kFloat32) {
        for (float& value : into.values) value = held(layouts[cb].unpacks_whole ? value : cut(value, kSourceBits));
    }
    for (uint32_t index = 0; transposed_bits && index < kTileValues; index++) {
        const uint32_t other = (index & ~transposed_bits) | (transposed(index) & transposed_bits);
        if (index < other) std::swap(into.words[index], into.words[other]);
    }
    spend(settings.matrix);
}

void pack(uint32_t dst, uint32_t cb, bool is_placed, uint32_t tile) {
    // The kernel may not have heard that its reserve failed.
    if (core->is_stopping) return;
    const Register* from = &dest(dst);
    if (from->holds != Register::kZeros && (from->holds == Register::kIntegers) != is_integer(cb)) {
        fault(format(
            "a tile of %s is packed into buffer %u, which holds the other kind", is_integer(cb) ? "floats" : "integers",
            cb
        ));
    }
    const uint32_t back = get_write_ptr(cb);
    uint8_t* to = tile_of(cb, back, is_placed ? tile : core->buffers[cb].packed++);
    if (core->modes.masked) {
        static Register results;
        for (uint32_t index = 0; index < kTileValues; index++)
            results.words[index] = index & core->modes.masked ? 0 : from->words[index];
        from = &results;
    }
    if (core->modes.packs_onto) {
        static Register sum;
        load(cb, to, sum);
        for (uint32_t index = 0; index < kTileValues; index++) {
            is_integer(cb) ? void(sum.words[index] += from->words[index])
                           : void(sum.values[index] += from->values[index]);
        }
        from = &sum;
    }
    store(cb, to, *from);
    spend(settings.matrix);
}

void on_registers(Vector operation, uint32_t left, uint32_t right, uint32_t out) {
    const float *x = as_floats(dest(left)).values, *y = as_floats(dest(right)).values;
    dest(out).holds = Register::kFloats;
    evaluate(operation, x, [=](uint32_t index) { return y[index]; }, dest(out).values);
}

void with_scalar(Vector operation, uint32_t dst, uint32_t float_bits) {
    float* values = as_floats(dest(dst)).values;
    evaluate(operation, values, [=](uint32_t) { return bits_as<float>(float_bits); }, values);
}

void on_integers(EltwiseBinaryType operation, uint32_t left, uint32_t right, uint32_t out) {
    const Register &a = dest(left), &b = dest(right);
    if (a.holds == Register::kFloats || b.holds == Register::kFloats)
        fault("arithmetic for integers is given a tile of floats");
    Register& result = dest(out);
    for (uint32_t index = 0; index < kTileValues; index++) {
        const uint32_t x = a.words[index], y = b.words[index];
        result.words[index] = operation == ELWADD ? x + y : operation == ELWSUB ? x - y : x * y;
    }
    result.holds = Register::kIntegers;
    spend(settings.vector);
}

// The matrix unit always adds a product to what the register holds.
void on_buffers(
    EltwiseBinaryType operation, BroadcastType along, uint32_t cb0, uint32_t cb1, uint32_t tile0, uint32_t tile1,
    uint32_t dst
) {
    const bool accumulates = operation == ELWMUL || (along == BroadcastType::NONE && core->modes.accumulates);
    if (!accumulates) dest(dst).holds = Register::kFloats;
    combine(operation, along, source(0, cb0, tile0), source(1, cb1, tile1), accumulates, as_floats(dest(dst)).values);
}

void with_register(
    EltwiseBinaryType operation, EltwiseBinaryReuseDestType side, uint32_t cb, uint32_t tile, uint32_t dst
) {
    float *own = as_floats(dest(dst)).values, *other = source(0, cb, tile);
    std::transform(own, own + kTileValues, own, [](float value) { return cut(value, kSourceBits); });
    const bool is_first = side == EltwiseBinaryReuseDestType::DEST_TO_SRCA;
    combine(operation, BroadcastType::NONE, is_first ? own : other, is_first ? other : own, false, own);
}

// The results lie in the first column, the first row or the first value, where they meet what is there.
void reduce(
    PoolType pool, ReduceDim along, uint32_t cb, uint32_t scaler_cb, uint32_t tile, uint32_t scaler_tile, uint32_t dst
) {
    const bool is_fresh = dest(dst).holds == Register::kZeros, is_max = pool == PoolType::MAX;
    const float *values = source(0, cb, tile), *scales = source(1, scaler_cb, scaler_tile), scale = scales[0];
    for (uint32_t column = 0; column < kSide; column++) {
        if (scales[column] != scale || scales[kTileValues / 2 + column] != scale)
            fault("a reduce's scaler needs one value all along the first row of each face");
    }
    float* out = as_floats(dest(dst)).values;
    const uint32_t mask = (kRow | kColumn) ^ reduced_bits(along);
    std::map<uint32_t, double> results;
    for (uint32_t index = 0; index < kTileValues; index++) {
        // A scalar is reduced along both axes, and scaled each time.
        const double value = double(values[index]) * scale * (mask ? 1 : scale);
        double& result = results.emplace(index & mask, is_max && is_fresh ? value : out[index & mask]).first->second;
        result = is_max ? std::max(result, value) : result + value;
    }
    for (const auto [index, result] : results) out[index] = held(float(result));
    spend(settings.matrix);
}

}  // namespace mpiwse

using namespace mpiwse;

void tile_regs_acquire() {
    if (fiber->role != kCompute) fault("only the compute kernel has destination registers");
    if (core->holds_registers && !core->is_stopping)
        fault("tile_regs_acquire() comes before the last one's tile_regs_release()");
    core->registers.resize(settings.dest_tiles);
    for (Register& each : core->registers) {
        if (each.holds != Register::kZeros) each = {};
    }
    core->holds_registers = true;
}

void tile_regs_release() { core->holds_registers = false; }

void copy_dest_values(uint32_t from, uint32_t to) {
    dest(to) = dest(from);
    spend(settings.vector);
}

void fill_tile(uint32_t dst, float value) {
    dest(dst).holds = Register::kFloats;
    std::fill_n(dest(dst).values, kTileValues, held(value));
    spend(settings.vector);
}

void matmul_tiles(uint32_t left_cb, uint32_t right_cb, uint32_t left_tile, uint32_t right_tile, uint32_t dst) {
    const float* left = source(0, left_cb, left_tile, settings.left_bits);
    const float* right = source(1, right_cb, right_tile, settings.right_bits);
    float* out = as_floats(dest(dst)).values;
    static double wide[kTileValues];
    for (uint32_t index = 0; index < kTileValues; index++)
        wide[index] = right[core->modes.transposes_right ? transposed(index) : index];
    for (uint32_t row = 0; row < kSide; row++, left += kSide, out += kSide) {
        double sums[kSide] = {};
        for (uint32_t inner = 0; inner < kSide; inner++) {
            for (uint32_t column = 0; column < kSide; column++)
                sums[column] += left[inner] * wide[inner * kSide + column];
        }
        for (uint32_t column = 0; column < kSide; column++) out[column] = held(float(out[column] + sums[column]));
    }
    spend(settings.matrix);
}
