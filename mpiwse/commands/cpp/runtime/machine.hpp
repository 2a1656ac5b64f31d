// The state of one rank's cores, and what the parts of the runtime share.
//
// A core is a small simulation of events. Its three kernels are fibers with their own clocks, and the earliest of them
// and of its transfers always goes next. It stops for the *round* when it needs pages that only the rank can get, and
// what it sends to other cores reaches them in the next. So nothing depends on which cores share a rank.
#pragma once

#include <setjmp.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "mpiwse/broadcast.hpp"
#include "mpiwse/compute.hpp"
#include "mpiwse/messages.hpp"
#include "mpiwse/movement.hpp"
#include "mpiwse/ports.hpp"

namespace mpiwse {

using Time = int64_t;
using Bytes = std::vector<uint8_t>;
constexpr Time kNever = Time(1) << 60;
constexpr uint32_t kBuffers = 29, kTileValues = 1024, kHandlerStart = 254;
constexpr size_t kStackBytes = 128 << 10, kGuardBytes = 64 << 10;
// A core that has sent so much waits for the next round, which bounds a round's memory.
constexpr size_t kMostSent = 256 << 10;
// Ours, beside Komorebi's codes.
constexpr uint32_t kGaveBadDest = 26, kWhereMessage = 27, kWhereRunning = 255;

enum Role { kReader, kCompute, kWriter, kRoles };
// In the order of FORMATS in formats.py.
enum Format { kBfloat16, kFloat32, kFloat16, kInt32, kUint32, kUint16, kUint8 };
constexpr uint32_t value_bytes(Format it) {
    return it == kUint8 ? 1 : it == kBfloat16 || it == kFloat16 || it == kUint16 ? 2 : 4;
}

// The command line has each as name=value.
// clang-format off
#define MPIWSE_SETTINGS(X)                                                                                            \
    X(first_core) X(cores) X(all_cores) X(width) X(panel_width) X(depth) X(wait_limit) X(banks) X(l1_file)            \
    X(block_address) X(l1_start) X(l1_stop) X(l1_stride) X(dram_read) X(dram) X(port) X(multicast) X(mark)            \
    X(message) X(flush) X(delivery) X(matrix) X(vector) X(left_bits) X(right_bits) X(has_fp32_dest) X(has_float16)    \
    X(dest_tiles) X(message_bytes) X(body_bytes) X(packet_messages) X(packets_address) X(max_live) X(counters)        \
    X(tile_function)
#define MPIWSE_RATES(X) X(hop_cycles) X(ramp_cycles) X(link) X(core_read) X(core_write) X(instruction)
// clang-format on

struct Settings {
#define X(name) int64_t name;
    MPIWSE_SETTINGS(X)
#undef X
#define X(name) double name;
    MPIWSE_RATES(X)
#undef X
};

// The rank sends tables of these.
struct BufferLayout {
    int64_t address, page_bytes, pages, format, unpacks_whole;
};
struct DramTensor {
    int64_t address, page_bytes, pages;
};

// A give-up, a fault or a hazard. It is TROUBLE in cpp_worker.py.
struct Trouble {
    enum Kind : int32_t { kGiveUp, kFault, kHazard } kind;
    int32_t core, role, port, wanted;
    // Where the kernel's calls return to, from the innermost, as offsets in its library.
    uint32_t calls[6];
    char cause[16], place[16], text[200];
};

struct Fiber {
    jmp_buf context, escape;
    enum State { kDone, kReady, kBlocked } state = kDone;
    Role role;
    uint8_t* stack = nullptr;
    Bytes statics;
    Time clock = 0, end = 0;
    // When its NoC is free, and when its transfers so far have landed, have left, and are acknowledged.
    Time read_free = 0, reads_landed = 0, writes_left = 0, writes_done = 0;
    uint32_t where = kWhereRunning;
    uint64_t random_state = 1;
    bool is_in_body = false, has_expired = false, is_looking = false, has_block = false;
    bool has_given_up = false;
};

struct Buffer {
    uint32_t front = 0, filled = 0, packed = 0;
    // When each page was last pushed or popped.
    std::vector<Time> stamps;
};

// What one core sends to another. Its bytes follow it.
struct Letter {
    enum Kind : uint32_t { kWrite, kAdd, kEmit, kCredit, kCast, kPopped, kTaken, kMessage } kind;
    uint32_t receiver, channel, address, value, word, has_word, bytes;
    Time time;
};

struct Event {
    enum Kind { kLanding, kDeparture, kLetter } kind;
    // For a transfer: its place in L1, the other end, and when a write to a core lands.
    Role role;
    uint32_t address, bytes;
    uint64_t other;
    Time lands;
    bool has_data;
    Letter letter;
    Bytes data;
};

// A count of letters, and when the latest came.
struct Tally {
    uint32_t count = 0;
    Time time = 0;
    void add(Time at) { count++, time = std::max(time, at); }
    Time when(uint32_t wanted) const { return count < wanted ? kNever : wanted ? time : 0; }
};

struct Port {
    Tally arrived, credits;
};

// One that has been written, until its pages are popped.
struct Slot {
    uint32_t port, cb;
    bool is_pushed;
};

// Of a reduce that is repeated in one command.
struct Turns {
    km::Group group = {};
    uint32_t count = 0;
};

struct BroadcastArea {
    km::BroadcastArgs args = {};
    bool is_open = false;
    uint32_t blocks = 0, popped_pages = 0;
    // By block: the casts that a receiver has yet to take, and what a sender has heard.
    std::map<uint32_t, Letter> casts;
    std::map<uint32_t, Tally> popped, taken;
};

struct Mail {
    bool has_begun = false, is_idle = false;
    Time end = kNever;
    uint32_t quota = 0, handler = 0, unsettled = 0, open_packets = 0, page = 0;
    std::multimap<Time, Bytes> queue;
    std::vector<std::pair<uint32_t, Bytes>> unsent;
    std::vector<uint32_t> lines[2];
};

struct Register {
    enum { kZeros, kFloats, kIntegers } holds = kZeros;
    // Row by row.
    union {
        float values[kTileValues];
        uint32_t words[kTileValues];
    };
};

// What lasts for one command.
struct Channels {
    Turns turns[kRoles];
    BroadcastArea broadcasts[2];
    Mail mail;
};

// Since the load. It is COUNTS in records.py.
struct Counts {
    int64_t broadcast_blocks[2], broadcast_waits[2], messages_sent, messages_taken;
    // What had arrived when the core gave up waiting.
    int64_t at_ports[KM_PORTS];
};

struct Core {
    km::Args args;
    uint8_t* l1;
    const uint32_t* arguments = nullptr;
    Fiber fibers[kRoles];
    Buffer buffers[kBuffers];
    std::multimap<Time, Event> events;
    std::map<uint32_t, Port> ports;
    // By address.
    std::map<uint32_t, Slot> slots;
    Channels channels;
    std::vector<Register> registers;
    Modes modes = {};
    Counts counts = {};
    uint32_t result = 0;
    // What it has sent in this round.
    size_t sent_bytes = 0;
    bool is_stopping = false, has_faulted = false, uses_window = false, holds_registers = false;
};

// A page, or a part of one, that a core reads or writes.
struct Access {
    int64_t page, core, offset, bytes;
};

// One round's accesses of one tensor. `data` has the bytes of the writes.
struct Batch {
    std::vector<Access> accesses;
    Bytes data;
    std::vector<Event*> landings;
};

// What a round leaves for the rank. The keys of `batches` are whether it reads, and the tensor's address.
struct Round {
    std::map<std::pair<bool, uint32_t>, Batch> batches;
    std::vector<std::pair<Letter, Bytes>> letters;
    std::vector<Trouble> troubles;
    int64_t read_bytes = 0, written_bytes = 0;
};

inline Settings settings;
inline BufferLayout layouts[kBuffers];
inline std::vector<DramTensor> tensors;
inline km_command_t command;
inline Bytes block;
inline bool is_dynamic;
inline Time deadline;
// All that other cores write to a core's L1 before this time has reached it, or nearly so.
inline Time known_until;
inline Round this_round;

// The fiber that is running, its clock, and the time at which something else on its core must go first.
inline Core* core;
inline Fiber* fiber;
inline Time now, horizon;

// libraries.cpp
void load_kernel(Role role, const char* path);
void swap_statics(Fiber& next);
void call_kernel();
bool is_a_variable(uint32_t address);
// Gives whether a signal has interrupted the kernel's own code.
bool trace_calls(Trouble& trouble);

// signals.cpp
void prepare_process();
void show_l1();

// fibers.cpp
void begin_command(Core& core, Time start);
void run_core(Core& core);
void end_command(Core& core);
void wake(Core& core);
void take_turns();
void block_fiber();
void look();
[[noreturn]] void leave_body();
[[noreturn]] void fault(const std::string& text);
bool give_up(uint32_t cause, uint32_t where, const std::string& why = "", int port = -1, uint32_t wanted = 0);

inline void spend(Time cycles) {
    if ((now += cycles) >= horizon) take_turns();
}
inline void spend_until(Time time) { spend(std::max(time - now, Time(0))); }

// waits.cpp
std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));
void hazard(const Core& core, const char* kind, const std::string& text);
Trouble record_of_give_up(uint32_t cause, uint32_t where, const std::string& why, int port, uint32_t wanted);
uint32_t wait_until(Callback<Time> when, uint32_t times);

// Waits for the time that `when` gives, which is never until what it waits for has happened. 0 `times` is no limit.
template <class When, class Why>
bool wait(uint32_t where, When when, Why why, uint32_t times = 1, int port = -1, uint32_t wanted = 0) {
    const uint32_t cause = wait_until(Callback<Time>(when), times);
    return cause == km::kGaveNone || give_up(cause, where, why(), port, wanted);
}

// buffers.cpp
const BufferLayout& layout_of(uint32_t cb);
Time pages_ready(uint32_t cb, uint32_t pages, bool at_front);
void clear_buffers(Core& core);

// transfers.cpp
uint8_t* in_l1(uint32_t address, uint64_t bytes);
Time between(uint32_t one, uint32_t other);
void post(Letter letter, Bytes data = {});
void receive(Core& core, const Letter& letter, const uint8_t* data);
void apply(Core& core, const Event& event);
void require_landed(uint32_t cb, uint32_t address, uint32_t bytes, Event::Kind kind);
inline Time moving(uint64_t bytes, double rate) { return Time(std::ceil(bytes / rate)); }

// A load, a store and their share of a loop, for each word.
inline Time copying(size_t bytes) { return Time(bytes / 4 * 3 * settings.instruction); }

// ports.cpp
void land_at_port(Core& core, const Letter& letter);
void release_slots(uint32_t cb);

// broadcast.cpp
void tell_of_pop(uint32_t cb, uint32_t pages);

}  // namespace mpiwse
