// Broadcasts along a row or a column.
#pragma once

#include "kernel.hpp"

namespace km {

// The words that `komorebi.layout.broadcast_args` gives a core. The first and last receiver are x | y << 16.
struct BroadcastArgs {
    uint32_t broadcast;
    uint32_t group;
    uint32_t rank;
    uint32_t receivers;
    uint32_t sender;
    uint32_t mc_start;
    uint32_t mc_end;
    uint32_t noc;
    uint32_t cb;
    uint32_t window;
    uint32_t pages;
    // These join the parts on several cards.
    uint32_t next, fed, from;
};

constexpr uint32_t kBroadcastArgs = 14;
constexpr uint32_t kBroadcastNone = 0xFF;

class Broadcast {
  public:
    Broadcast(const Core& core, const km_command_t& command, uint32_t first_argument);
    bool ok() const { return is_ok_; }
    bool included() const { return is_ok_ && args_.rank != kBroadcastNone; }
    bool sender() const { return is_ok_ && args_.rank == 0; }
    uint32_t rank() const { return args_.rank; }
    uint32_t pages() const { return args_.pages; }
    uint32_t window() const { return args_.window; }
    uint32_t blocks() const { return blocks_; }
    uint32_t word() const { return word_; }
    const BroadcastArgs& args() const { return args_; }
    void valid_when_sent() { is_acknowledged_ = false; }

    uint32_t reserve(uint32_t block);
    bool cast(uint32_t block) { return send(block, false, 0); }
    bool cast(uint32_t block, uint32_t word) { return send(block, true, word); }
    bool arrive(uint32_t block);
    bool finish();

  private:
    bool send(uint32_t block, bool has_word, uint32_t word);
    bool is_next(uint32_t block, bool as_sender);

    BroadcastArgs args_;
    bool is_ok_, is_acknowledged_ = true, had_word_ = false;
    uint32_t word_ = 0, blocks_ = 0;
};

inline bool broadcast_receive(const mpiwse::Kernel& kernel, uint32_t cb, uint32_t pages) {
    return kernel.wait_front(cb, pages, 2);
}
inline void broadcast_done(uint32_t cb, uint32_t pages) { cb_pop_front(cb, pages); }

// Pops what `finish` has added to fill the last window.
inline bool broadcast_end(const mpiwse::Kernel& kernel, uint32_t cb, uint32_t pages, uint32_t window, uint32_t blocks) {
    const uint32_t padding = (window - blocks % window) % window * pages;
    return broadcast_receive(kernel, cb, padding) && (broadcast_done(cb, padding), true);
}

}  // namespace km
