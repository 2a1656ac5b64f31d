// A broadcast's sender and receivers. A slot is written again only when every receiver has popped it.
#include "machine.hpp"

namespace mpiwse {

namespace {

constexpr uint32_t kMostWindow = 8, kMostBlocks = 32767;

bool refuse(const std::string& why) { return give_up(km::kGaveBadBroadcast, km::kWhereBroadcastBegin, why); }

uint32_t member(const km::BroadcastArgs& args, uint32_t rank) {
    const uint32_t second = (args.mc_start >> 16) * settings.width + (args.mc_start & 0xFFFF);
    return args.sender + rank * (second - args.sender);
}

// A wait that counts in the broadcast's figures.
template <class When, class Why>
bool wait_in(const km::BroadcastArgs& args, uint32_t where, When when, Why why) {
    const Time start = now;
    const bool has_ended = wait(where, when, why);
    core->counts.broadcast_waits[args.broadcast] += now - start;
    return has_ended;
}

bool is_valid(const km::BroadcastArgs& args) {
    if (args.group != command.group)
        return refuse(format("its words are for group (%u, %u)", args.group & 0xFFFF, args.group >> 16));
    if (args.rank == km::kBroadcastNone) return true;
    if (args.broadcast > 1 || args.rank > args.receivers || args.receivers >= km::count(command) ||
        member(args, args.rank) != core->args.me || !km::in_group(command, member(args, 0)) ||
        !km::in_group(command, member(args, args.receivers))) {
        return refuse("its words are not those that layout.broadcast_args gives for this core");
    }
    if (args.window > kMostWindow || !args.window != !args.pages)
        return refuse(format("a window is 1 to %u blocks, or 0 with no pages", kMostWindow));
    if (args.window && layout_of(args.cb).pages != int64_t(args.window) * args.pages) {
        return refuse(format("buffer %u must have exactly %u pages", args.cb, args.window * args.pages));
    }
    if (args.window && get_write_ptr(args.cb) != layouts[args.cb].address)
        return refuse(format("buffer %u does not start at its first slot", args.cb));
    return true;
}

void tell_sender(const km::BroadcastArgs& args, Letter::Kind kind, uint32_t block) {
    post({kind, member(args, 0), args.broadcast, 0, block, 0, 0, 0, now + between(core->args.me, member(args, 0))});
}

bool hear_receivers(
    const km::BroadcastArgs& args, std::map<uint32_t, Tally>& tallies, uint32_t block, const char* verb
) {
    auto why = [&] {
        return format("%u of %u receivers have %s block %u", tallies[block].count, args.receivers, verb, block);
    };
    const bool has_heard =
        wait_in(args, km::kWhereBroadcastDone, [&] { return tallies[block].when(args.receivers); }, why);
    tallies.erase(block);
    return has_heard;
}

bool wait_for_own_compute(const km::BroadcastArgs& args, uint32_t pages) {
    auto why = [&] { return format("this core's compute has not popped buffer %u", args.cb); };
    return wait_in(args, km::kWhereBroadcastFree, [&] { return pages_ready(args.cb, pages, false); }, why);
}

}  // namespace

void tell_of_pop(uint32_t cb, uint32_t pages) {
    for (BroadcastArea& area : core->channels.broadcasts) {
        if (!area.is_open || !area.args.window || area.args.cb != cb || area.args.rank == 0) continue;
        const uint32_t first = area.popped_pages / area.args.pages,
                       stop = (area.popped_pages += pages) / area.args.pages;
        for (uint32_t block = first; block < std::min(stop, area.blocks); block++)
            tell_sender(area.args, Letter::kPopped, block);
    }
}

}  // namespace mpiwse

using namespace mpiwse;

km::Broadcast::Broadcast(const km::Core&, const km_command_t&, uint32_t first_argument) {
    uint32_t words[kBroadcastArgs];
    for (uint32_t index = 0; index < kBroadcastArgs; index++) words[index] = program_argument(first_argument + index);
    memcpy(&args_, words, sizeof args_);
    is_ok_ = is_valid(args_);
    if (!included()) return;
    BroadcastArea& area = core->channels.broadcasts[args_.broadcast];
    if (area.is_open) is_ok_ = refuse(format("broadcast %u has begun already in this command", args_.broadcast));
    area.args = args_, area.is_open = true;
}

bool km::Broadcast::is_next(uint32_t block, bool as_sender) {
    if (!included() || sender() != as_sender)
        return refuse(as_sender ? "this core is not the sender" : "this core is no receiver");
    if (block >= kMostBlocks) return refuse(format("a command casts at most %u blocks", kMostBlocks));
    return block == blocks_ || refuse(format("block %u comes where block %u is next", block, blocks_));
}

uint32_t km::Broadcast::reserve(uint32_t block) {
    if (!is_next(block, true) || (!args_.window && !refuse("a window of 0 casts words alone"))) return 0;
    return wait_for_own_compute(args_, args_.pages) ? get_write_ptr(args_.cb) : 0;
}

bool km::Broadcast::send(uint32_t block, bool has_word, uint32_t word) {
    if (!is_next(block, true)) return false;
    BroadcastArea& area = core->channels.broadcasts[args_.broadcast];
    Bytes data;
    uint32_t address = 0;
    if (had_word_ && !hear_receivers(args_, area.taken, block - 1, "taken the word of")) return false;
    if (args_.window || !has_word) {
        if (!(address = reserve(block))) return false;
        noc_async_read_barrier();
        if (block >= args_.window && !hear_receivers(args_, area.popped, block - args_.window, "popped")) return false;
        data.assign(core->l1 + address, core->l1 + address + args_.pages * layouts[args_.cb].page_bytes);
        const Time round_trip = 2 * between(core->args.me, member(args_, args_.receivers));
        if (args_.receivers)
            spend(moving(data.size(), settings.link) + (is_acknowledged_ ? settings.multicast + round_trip : 0));
    }
    if (args_.receivers) spend(settings.multicast);
    for (uint32_t rank = 1; rank <= args_.receivers; rank++) {
        const uint32_t to = member(args_, rank);
        post(
            {Letter::kCast, to, args_.broadcast, address, block, word, has_word, 0, now + between(core->args.me, to)},
            data
        );
    }
    core->counts.broadcast_blocks[args_.broadcast]++;
    blocks_++, word_ = word, had_word_ = has_word;
    if (args_.window) cb_push_back(args_.cb, args_.pages);
    return true;
}

bool km::Broadcast::arrive(uint32_t block) {
    if (!is_next(block, false)) return false;
    BroadcastArea& area = core->channels.broadcasts[args_.broadcast];
    auto when = [&] { return area.casts.count(block) ? area.casts[block].time : kNever; };
    if (!wait_in(args_, kWhereBroadcastValid, when, [&] {
            return format("core %u has not cast block %u", member(args_, 0), block);
        }))
        return false;
    const Letter cast = area.casts.extract(block).mapped();
    spend(settings.mark);
    if (cast.has_word) tell_sender(args_, Letter::kTaken, block);
    core->counts.broadcast_blocks[args_.broadcast]++;
    area.blocks = ++blocks_, word_ = cast.word;
    if (args_.window) cb_push_back(args_.cb, args_.pages);
    return true;
}

bool km::Broadcast::finish() {
    if (!included()) return is_ok_;
    BroadcastArea& area = core->channels.broadcasts[args_.broadcast];
    if (args_.window) {
        if (!wait_for_own_compute(args_, args_.window * args_.pages)) return false;
        // So that the next command starts at the first slot.
        cb_push_back(args_.cb, (args_.window - blocks_ % args_.window) % args_.window * args_.pages);
    }
    if (!sender()) return true;
    if (had_word_ && !hear_receivers(args_, area.taken, blocks_ - 1, "taken the word of")) return false;
    return !args_.window || !blocks_ || hear_receivers(args_, area.popped, blocks_ - 1, "popped");
}
