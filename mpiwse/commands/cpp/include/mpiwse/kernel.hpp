// What every kernel sees: the command, its group, and the three kernels' loops. The runtime defines what is only
// declared.
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

// A kernel's `long` has the card's 32 bits, so these cannot rest on it.
#undef INT64_C
#undef UINT64_C
#define INT64_C(value) value##LL
#define UINT64_C(value) value##ULL

#undef LONG_MIN
#undef LONG_MAX
#undef ULONG_MAX
#define LONG_MIN INT_MIN
#define LONG_MAX INT_MAX
#define ULONG_MAX UINT_MAX

#define tt_l1_ptr
#define tt_reg_ptr
#define FORCE_INLINE inline __attribute__((always_inline))
#define ALWI FORCE_INLINE
// The card checks these only under its debugger.
#define ASSERT(...) ((void)0)

#define KM_HANDLER_NOP 0
#define KM_HANDLER_USER_MAX 239
#define KM_HANDLER_EXIT 255
#define KM_FLAG_EXCLUSIVE 2
#define KM_FLAG_RESULT 4
#define KM_FLAG_QUEUE 8
#define KM_RING_SLOTS 64
#define KM_PORTS 8
#define KM_BLOCK_BYTES 1024

struct km_command_t {
    uint32_t sequence, hdr, group, a0;
    uint32_t land1, a1, a2, a3;
    uint32_t land2, a4, a5, a6;
    uint32_t land3, a7, a8, a9;
};

namespace tt {
// clang-format off
enum CBIndex : uint8_t {
    c_0, c_1, c_2, c_3, c_4, c_5, c_6, c_7, c_8, c_9, c_10, c_11, c_12, c_13, c_14,
    c_15, c_16, c_17, c_18, c_19, c_20, c_21, c_22, c_23, c_24, c_25, c_26, c_27, c_28,
};
// clang-format on
}  // namespace tt

void cb_reserve_back(uint32_t cb, uint32_t pages);
void cb_push_back(uint32_t cb, uint32_t pages);
void cb_wait_front(uint32_t cb, uint32_t pages);
void cb_pop_front(uint32_t cb, uint32_t pages);
bool cb_pages_reservable_at_back(uint32_t cb, uint32_t pages);
bool cb_pages_available_at_front(uint32_t cb, uint32_t pages);
uint32_t get_write_ptr(uint32_t cb);
uint32_t get_read_ptr(uint32_t cb);
uint32_t get_tile_size(uint32_t cb);
void invalidate_l1_cache();

namespace km {

constexpr uint32_t kGaveNone = 0;
constexpr uint32_t kGaveStop = 1;
constexpr uint32_t kGaveLimit = 2;
constexpr uint32_t kGaveBadItem = 3;
constexpr uint32_t kGaveBadBroadcast = 4;
constexpr uint32_t kGaveDeadline = 7;

constexpr uint32_t kWhereNext = 3;
constexpr uint32_t kWhereStall = 4;
constexpr uint32_t kWhereData = 7;
constexpr uint32_t kWhereCInput = 9;
constexpr uint32_t kWhereCOutput = 10;
constexpr uint32_t kWhereBroadcastBegin = 12;
constexpr uint32_t kWhereBroadcastDone = 13;
constexpr uint32_t kWhereBroadcastValid = 14;
constexpr uint32_t kWhereBroadcastFree = 15;
constexpr uint32_t kWherePort = 17;
constexpr uint32_t kWhereEmit = 18;

constexpr uint32_t kStReader = 128;
constexpr uint32_t kStWriter = 130;
constexpr uint32_t kStCompute = 132;

// Limits of time are in units of 1,024 cycles, and 0 is none.
struct Args {
    uint32_t me, workers, depth, row, wait_limit, idle_limit;
};

struct Block {
    const volatile uint32_t* words;
    uint32_t bytes;
};

}  // namespace km

namespace mpiwse {

// A callable of the kernel's, as the runtime holds it.
template <class Result, class... Arguments>
class Callback {
  public:
    template <class F>
    explicit Callback(F& callable)
        : callable_(&callable),
          call_([](void* it, Arguments... each) { return Result((*static_cast<F*>(it))(each...)); }) {}
    Result operator()(Arguments... each) const { return call_(callable_, each...); }

  private:
    void* callable_;
    Result (*call_)(void*, Arguments...);
};

// What is added to an address in L1 to make a pointer. It is 0 wherever Linux lets L1 lie at its own addresses.
extern uintptr_t l1_bias;

void run_commands(Callback<bool, const km_command_t&> body);
const km::Args& start_arguments();
uint32_t program_argument(uint32_t index);
km::Block block_of_command();
bool wait_front(uint32_t cb, uint32_t pages, uint32_t times);
bool reserve_back(uint32_t cb, uint32_t pages);
uint32_t poll(Callback<bool> ready, uint32_t limit, uint32_t where);
bool gave_up(uint32_t code, uint32_t where);
bool is_stopping();
bool wait_stop();
void set_result(uint32_t value);
uint64_t core_address(uint32_t core, uint32_t address);

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

// What the three kernels have in common.
class Kernel {
  public:
    uint32_t me() const { return args().me; }
    const km::Args& args() const { return start_arguments(); }
    uint32_t arg(uint32_t index) const { return program_argument(index); }
    bool stop() const { return is_stopping(); }
    bool wait_front(uint32_t cb, uint32_t pages, uint32_t times = 1) const {
        return mpiwse::wait_front(cb, pages, times);
    }

    template <class Body>
    void run(Body body) {
        auto reporting = [&](const km_command_t& command) -> bool {
            if constexpr (is_same<decltype(body(command)), void>) {
                return body(command), true;
            } else {
                return body(command);
            }
        };
        run_commands(Callback<bool, const km_command_t&>(reporting));
    }
};

}  // namespace mpiwse

namespace km {

constexpr uint32_t handler(const km_command_t& command) { return command.hdr & 0xFF; }
constexpr uint32_t flags(const km_command_t& command) { return command.hdr >> 8 & 0xFF; }
constexpr uint32_t slot(const km_command_t& command) { return command.hdr >> 16 & 0xFF; }
constexpr uint32_t program(const km_command_t& command) { return command.hdr >> 24; }
constexpr uint32_t first(const km_command_t& command) { return command.group & 0xFFFF; }
constexpr uint32_t count(const km_command_t& command) { return command.group >> 16; }
constexpr bool in_group(const km_command_t& command, uint32_t me) { return me - first(command) < count(command); }
constexpr bool newer(uint32_t sequence, uint32_t other) { return int32_t(sequence - other) > 0; }

// There is one card, and so one island.
constexpr uint32_t island() { return 0; }
constexpr uint32_t islands() { return 1; }
constexpr uint32_t island_of(uint32_t) { return 0; }
constexpr bool crosses(uint32_t) { return false; }

struct Partition {
    uint32_t start, len;
};

constexpr Partition partition(uint32_t items, uint32_t rank, uint32_t size) {
    const uint32_t each = items / size, more = items % size;
    return {rank * each + (rank < more ? rank : more), each + (rank < more)};
}

struct Group {
    uint32_t base, stride, size, rank;
    constexpr uint32_t core(uint32_t of_rank) const { return base + of_rank * stride; }
    constexpr Group local() const { return *this; }
};

constexpr Group group_of(const km_command_t& command, uint32_t me) {
    return {first(command), 1, count(command), me - first(command)};
}

constexpr Group digit_group(const km_command_t& command, uint32_t me, uint32_t stride, uint32_t radix) {
    const uint32_t digit = (me - first(command)) / stride % radix;
    return {me - digit * stride, stride, radix, digit};
}

inline volatile uint32_t* l1(uint32_t address) {
    return reinterpret_cast<volatile uint32_t*>(mpiwse::l1_bias + address);
}
uint64_t wall64();
inline uint32_t wall() { return uint32_t(wall64()); }

// A reader or a writer.
class Core : public mpiwse::Kernel {
  public:
    bool reserve(uint32_t cb, uint32_t pages) const { return mpiwse::reserve_back(cb, pages); }
    Block block(const km_command_t&) const { return mpiwse::block_of_command(); }
    uint64_t core_noc(uint32_t core, uint32_t address) const { return mpiwse::core_address(core, address); }

    template <class Ready>
    uint32_t poll_at(uint32_t where, Ready ready, uint32_t limit, uint32_t /*grace*/ = 0) const {
        return mpiwse::poll(mpiwse::Callback<bool>(ready), limit, where);
    }
    template <class Ready>
    uint32_t poll(Ready ready, uint32_t limit, uint32_t /*grace*/ = 0) const {
        return poll_at(kWhereData, ready, limit);
    }
    template <class Ready>
    bool wait(Ready ready, uint32_t where = kWhereData, uint32_t /*line*/ = 0) const {
        const uint32_t code = poll_at(where, ready, args().wait_limit);
        return code == kGaveNone || gave_up_at(code, where);
    }
    bool gave_up_at(uint32_t code, uint32_t where, uint32_t /*line*/ = 0) const { return mpiwse::gave_up(code, where); }
    void gave_up(uint32_t /*word*/, uint32_t code, uint32_t where, uint32_t /*slot*/, uint32_t /*sequence*/) const {
        gave_up_at(code, where);
    }
};

class Reader : public Core {
  public:
    bool wait_stop(const km_command_t&) const { return mpiwse::wait_stop(); }
};

class Writer : public Core {
  public:
    void result(uint32_t value) const { mpiwse::set_result(value); }
};

class Compute : public mpiwse::Kernel {
  public:
    bool reserve_back(uint32_t cb, uint32_t pages) const { return mpiwse::reserve_back(cb, pages); }
};

bool item_fits(uint32_t cb, uint32_t address, uint32_t pages);
bool copy_l1(const Core& core, uint32_t to, uint32_t to_cb, uint32_t from, uint32_t from_cb, uint32_t words);

}  // namespace km
