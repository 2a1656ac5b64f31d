// Streams that the two movers carry between them.
#include "machine.hpp"

using namespace mpiwse;

// In each pass a mover issues the next block of every stream that can go, and waits once for them all.
bool km::move_streams(Moved& moved, const Stream* const* streams, uint32_t count) {
    const uint32_t mover = fiber->role == kWriter ? kMoverB : kMoverA;
    std::vector<uint64_t> blocks(count);
    std::vector<uint32_t> passing;
    for (uint32_t index = 0; index < count; index++) {
        const Stream& it = *streams[index];
        const Walk& walk = it.walk;
        auto fits = [&](int64_t rows, uint32_t columns) {
            return (rows - 1) * walk.row_pitch + columns <= walk.tiles_per_block;
        };
        if (!it.pattern.valid() || !walk.tiles_per_block ||
            layout_of(it.pair.half(mover)).pages % walk.tiles_per_block || !fits(walk.rows, walk.columns) ||
            !fits(walk.last_rows, walk.last_columns)) {
            return give_up(
                kGaveBadItem, kWhereData,
                "a stream needs a valid pattern, whole blocks in each half, and rows that fit a block"
            );
        }
    }
    // When the stream's next block can go, or -1 at its end.
    auto ready = [&](uint32_t index) -> Time {
        const Stream& it = *streams[index];
        const uint64_t all = uint64_t(it.walk.blocks) * it.repetitions;
        while (blocks[index] < all && it.pattern.owner(blocks[index]) != mover) blocks[index]++;
        return blocks[index] == all
                   ? -1
                   : pages_ready(it.pair.half(mover), it.walk.tiles_per_block, it.direction == kMoveWrite);
    };
    for (bool is_over = false;;) {
        auto soonest = [&] {
            Time time = kNever;
            is_over = true;
            for (uint32_t index = 0; index < count; index++) {
                if (const Time each = ready(index); each >= 0) time = std::min(time, each), is_over = false;
            }
            return is_over ? 0 : time;
        };
        if (!wait(kWhereData, soonest, [] { return "no stream's half has room or data"; })) return false;
        if (is_over) return noc_async_write_barrier(), true;
        const Time start = now;
        passing.clear();
        for (uint32_t index = 0; index < count; index++) {
            if (const Time time = ready(index); time < 0 || time > now) continue;
            const Stream& it = *streams[index];
            const Walk& walk = it.walk;
            const uint32_t block = blocks[index]++ % walk.blocks, cb = it.pair.half(mover);
            const bool is_last = block + 1 == walk.blocks, writes = it.direction == kMoveWrite;
            for (uint32_t row = 0; row < (is_last ? walk.last_rows : walk.rows); row++) {
                for (uint32_t column = 0; column < (is_last ? walk.last_columns : walk.columns);
                     column++, moved.tiles++) {
                    const uint32_t page =
                        walk.first_page + block * walk.block_step + row * walk.row_step + column * walk.column_step;
                    const uint32_t offset = (row * walk.row_pitch + column) * layouts[cb].page_bytes;
                    writes ? write_pages(it.tensor, page, 1, get_read_ptr(cb) + offset)
                           : read_pages(it.tensor, page, 1, get_write_ptr(cb) + offset);
                }
            }
            passing.push_back(index);
        }
        noc_async_read_barrier(), noc_async_writes_flushed();
        for (const uint32_t index : passing) {
            const Stream& it = *streams[index];
            (it.direction == kMoveWrite ? cb_pop_front : cb_push_back)(it.pair.half(mover), it.walk.tiles_per_block);
        }
        moved.cycles += now - start;
    }
}
