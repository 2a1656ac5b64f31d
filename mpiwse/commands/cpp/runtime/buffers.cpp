// Circular buffers. Each page has the time of its latest push or pop, so a deeper buffer lets the kernels overlap more.
#include "machine.hpp"

namespace mpiwse {

namespace {

uint32_t end_of(uint32_t cb, bool at_front) {
    const uint32_t pages = layout_of(cb).pages;
    const Buffer& buffer = core->buffers[cb];
    return at_front ? buffer.front : (buffer.front + buffer.filled) % pages;
}

uint32_t address_of(uint32_t cb, bool at_front) {
    return layout_of(cb).address + end_of(cb, at_front) * layouts[cb].page_bytes;
}
uint32_t pages_at(uint32_t cb, bool at_front) {
    return at_front ? core->buffers[cb].filled : layouts[cb].pages - core->buffers[cb].filled;
}
bool passes_end(uint32_t cb, uint32_t pages, bool at_front) {
    return end_of(cb, at_front) + int64_t(pages) > layout_of(cb).pages;
}

std::string past_the_end(uint32_t cb, uint32_t pages, bool at_front) {
    return format(
        "an item of %u pages from page %u passes the end of buffer %u, which has %ld", pages, end_of(cb, at_front), cb,
        layouts[cb].pages
    );
}

std::string lack(uint32_t cb, uint32_t pages, bool at_front) {
    return format(
        "buffer %u has %u %s pages of the %u needed", cb, pages_at(cb, at_front), at_front ? "filled" : "free", pages
    );
}

bool wait_for(uint32_t cb, uint32_t pages, bool at_front, uint32_t times) {
    const uint32_t where = fiber->role != kCompute ? km::kWhereData : at_front ? km::kWhereCInput : km::kWhereCOutput;
    if (passes_end(cb, pages, at_front)) return give_up(km::kGaveBadItem, where, past_the_end(cb, pages, at_front));
    return wait(
        where, [&] { return pages_ready(cb, pages, at_front); }, [&] { return lack(cb, pages, at_front); }, times
    );
}

void advance(uint32_t cb, uint32_t pages, bool at_front) {
    const char* call = at_front ? "cb_pop_front" : "cb_push_back";
    if (passes_end(cb, pages, at_front) || pages > pages_at(cb, at_front)) {
        // On the card only the packer hears that a reserve has failed.
        if (core->is_stopping) return;
        fault(
            format("%s: %s", call, (passes_end(cb, pages, at_front) ? past_the_end : lack)(cb, pages, at_front).c_str())
        );
    }
    require_landed(
        cb, address_of(cb, at_front), pages * layouts[cb].page_bytes, at_front ? Event::kDeparture : Event::kLanding
    );
    Buffer& buffer = core->buffers[cb];
    buffer.stamps.resize(layouts[cb].pages);
    std::fill_n(buffer.stamps.begin() + end_of(cb, at_front), pages, now);
    if (at_front) {
        buffer.front = (buffer.front + pages) % layouts[cb].pages, buffer.filled -= pages;
        release_slots(cb), tell_of_pop(cb, pages);
    } else {
        buffer.filled += pages, buffer.packed = 0;
    }
    wake(*core);
}

}  // namespace

const BufferLayout& layout_of(uint32_t cb) {
    if (cb >= kBuffers || !layouts[cb].pages) fault(format("the program has no buffer %u", cb));
    return layouts[cb];
}

Time pages_ready(uint32_t cb, uint32_t pages, bool at_front) {
    const uint32_t first = end_of(cb, at_front);
    if (pages > pages_at(cb, at_front)) return kNever;
    const std::vector<Time>& stamps = core->buffers[cb].stamps;
    Time latest = 0;
    for (uint32_t page = 0; page < pages && !stamps.empty(); page++)
        latest = std::max(latest, stamps[(first + page) % stamps.size()]);
    return latest;
}

// After a give-up, what was filled counts as popped, so that a kernel which tracks its own place stays right.
void clear_buffers(Core& it) {
    for (uint32_t cb = 0; cb < kBuffers; cb++) {
        if (Buffer& buffer = it.buffers[cb]; layouts[cb].pages)
            buffer = {uint32_t((buffer.front + buffer.filled) % layouts[cb].pages)};
    }
    for (const BroadcastArea& area : it.channels.broadcasts) {
        if (area.is_open && area.args.window) it.buffers[area.args.cb] = {};
    }
}

bool wait_front(uint32_t cb, uint32_t pages, uint32_t times) { return wait_for(cb, pages, true, times); }
bool reserve_back(uint32_t cb, uint32_t pages) { return wait_for(cb, pages, false, 1); }

}  // namespace mpiwse

using namespace mpiwse;

// These two have no limit, and no way to tell their caller.
void cb_wait_front(uint32_t cb, uint32_t pages) {
    if (!wait_for(cb, pages, true, 0)) leave_body();
}
void cb_reserve_back(uint32_t cb, uint32_t pages) {
    if (!wait_for(cb, pages, false, 0)) leave_body();
}

void cb_push_back(uint32_t cb, uint32_t pages) { advance(cb, pages, false); }
void cb_pop_front(uint32_t cb, uint32_t pages) { advance(cb, pages, true); }
bool cb_pages_reservable_at_back(uint32_t cb, uint32_t pages) { return pages_ready(cb, pages, false) <= now; }
bool cb_pages_available_at_front(uint32_t cb, uint32_t pages) { return pages_ready(cb, pages, true) <= now; }
uint32_t get_write_ptr(uint32_t cb) { return address_of(cb, false); }
uint32_t get_read_ptr(uint32_t cb) { return address_of(cb, true); }
uint32_t get_tile_size(uint32_t cb) { return kTileValues * value_bytes(Format(layout_of(cb).format)); }

bool km::item_fits(uint32_t cb, uint32_t address, uint32_t pages) {
    return address + pages * layout_of(cb).page_bytes <=
           layouts[cb].address + layouts[cb].pages * layouts[cb].page_bytes;
}

bool km::copy_l1(const km::Core&, uint32_t to, uint32_t to_cb, uint32_t from, uint32_t from_cb, uint32_t words) {
    for (auto [address, cb] : {std::pair(to, to_cb), std::pair(from, from_cb)}) {
        const BufferLayout& layout = layout_of(cb);
        if (address < layout.address ||
            address + 4 * int64_t(words) > layout.address + layout.pages * layout.page_bytes) {
            return give_up(kGaveBadItem, kWhereData, format("copy_l1 leaves buffer %u", cb));
        }
    }
    memmove(core->l1 + to, core->l1 + from, 4 * size_t(words));
    spend(copying(4 * size_t(words)));
    return true;
}
