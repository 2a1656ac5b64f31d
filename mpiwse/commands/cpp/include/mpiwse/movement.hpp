// One stream of pages that the reader and the writer carry between them.
#pragma once

#include "dataflow.hpp"

namespace km {

constexpr uint32_t kMoverA = 0;
constexpr uint32_t kMoverB = 1;
constexpr uint32_t kMoveRead = 0;
constexpr uint32_t kMoveWrite = 1;
constexpr uint32_t kPatternMax = 24;

// Bit k of `owners` is set if mover B has position k.
struct Pattern {
    uint32_t length, owners;
    static constexpr Pattern of(uint32_t word) { return {word & 0xFF, word >> 8}; }
    constexpr uint32_t word() const { return length | owners << 8; }
    constexpr bool valid() const { return length >= 1 && length <= kPatternMax && owners >> length == 0; }
    constexpr uint32_t owner(uint32_t block) const { return owners >> block % length & 1; }
};

constexpr Pattern pattern(const char* letters) {
    Pattern made = {0, 0};
    for (; letters[made.length]; made.length++) made.owners |= uint32_t(letters[made.length] == 'B') << made.length;
    return made;
}

constexpr Pattern kPatternA = pattern("A"), kPatternB = pattern("B"), kPatternAB = pattern("AB");
constexpr Pattern kPatternAAAB = pattern("AAAB"), kPatternBBBBBAAA = pattern("BBBBBAAA");

struct BufferPair {
    uint32_t mover_a, mover_b;
    constexpr uint32_t half(uint32_t mover) const { return mover == kMoverA ? mover_a : mover_b; }
};

constexpr uint32_t block_half(const BufferPair& pair, const Pattern& pattern, uint32_t block) {
    return pair.half(pattern.owner(block));
}

struct Walk {
    uint32_t first_page, blocks, block_step, rows, row_step, columns, column_step, row_pitch;
    uint32_t tiles_per_block, last_rows, last_columns;

    static constexpr Walk run(uint32_t first_page, uint32_t tiles, uint32_t each) {
        const uint32_t blocks = each ? (tiles + each - 1) / each : 0;
        return {first_page, blocks, each, 1, 0, each, 1, each, each, 1, blocks ? tiles - (blocks - 1) * each : 0};
    }
};

struct Stream {
    uint32_t direction;
    mpiwse::Pages tensor;
    Walk walk;
    uint32_t repetitions;
    BufferPair pair;
    Pattern pattern;

    Stream(
        uint32_t direction, mpiwse::Pages tensor, Walk walk, uint32_t repetitions, BufferPair pair, Pattern pattern,
        uint32_t /*port*/ = 0
    )
        : direction(direction), tensor(tensor), walk(walk), repetitions(repetitions), pair(pair), pattern(pattern) {}
    Stream(
        uint32_t direction, mpiwse::Pages tensor, uint32_t first_page, uint32_t tiles, uint32_t tiles_per_block,
        uint32_t repetitions, BufferPair pair, Pattern pattern, uint32_t /*port*/ = 0
    )
        : Stream(direction, tensor, Walk::run(first_page, tiles, tiles_per_block), repetitions, pair, pattern) {}
};

struct Moved {
    uint32_t tiles = 0, cycles = 0;
};

bool move_streams(Moved& moved, const Stream* const* streams, uint32_t count);

template <class... Streams>
bool move(Moved& moved, const Core&, const Streams&... streams) {
    const Stream* const all[] = {&streams...};
    return move_streams(moved, all, sizeof...(streams));
}

template <class... Streams>
bool move(const Core& core, const Streams&... streams) {
    Moved moved;
    return move(moved, core, streams...);
}

#ifdef MPIWSE_MOVER
constexpr uint32_t kMover = MPIWSE_MOVER;

// For a source that is built for both. Only the writer's result word counts.
class Movement : public Reader {
  public:
    static constexpr uint32_t mover() { return kMover; }
    void result(uint32_t value) const {
        if (kMover == kMoverB) mpiwse::set_result(value);
    }
    template <class... Streams>
    bool move(const Streams&... streams) const {
        return km::move(*this, streams...);
    }
    template <class... Streams>
    bool move(Moved& moved, const Streams&... streams) const {
        return km::move(moved, *this, streams...);
    }
};
#endif

}  // namespace km
