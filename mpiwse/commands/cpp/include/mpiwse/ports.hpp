// Ports between two cores, and the reduces that are built on them.
#pragma once

#include "kernel.hpp"

namespace km {

constexpr uint32_t kBehindPort = 2;
constexpr uint32_t kReduceOwner = 0;
constexpr uint32_t kReduceTree = 1;

// A buffer of `pages` pages, `per` to a slot.
struct Arrival {
    uint32_t cb, pages, per = 1;
};

constexpr uint32_t slot_page(const Arrival& arrival, uint32_t slot) { return slot * arrival.per; }

// How many parts this rank waits for at a port.
constexpr uint32_t reduce_wants(const Group& group, uint32_t form, uint32_t port) {
    if (form == kReduceOwner) return group.rank == 0 && port == 0 ? group.size - 1 : 0;
    return group.rank % (2u << port) == 0 && group.rank + (1u << port) < group.size;
}

// Where a rank sends its part, unless it is the root. `to` is a core's number.
struct ReduceStep {
    bool root;
    uint32_t to, port, slot;
};

constexpr ReduceStep reduce_send(const Group& group, uint32_t form) {
    if (group.rank == 0 || form == kReduceOwner)
        return {group.rank == 0, group.base, 0, group.rank ? group.rank - 1 : 0};
    const uint32_t round = __builtin_ctz(group.rank);
    return {false, group.core(group.rank - (1u << round)), round, round};
}

constexpr uint32_t reduce_slots(const Group& group, uint32_t form) {
    if (form == kReduceOwner || group.size < 2) return group.size - 1;
    return 32 - __builtin_clz(group.size - 1);
}

bool emit(
    const Core&, const km_command_t&, const Arrival&, uint32_t cb, uint32_t pages, uint32_t core, uint32_t port,
    uint32_t slot
);
bool arrive(const Core&, const km_command_t&, const Arrival&, uint32_t port, uint32_t wanted);
inline bool take(const mpiwse::Kernel& kernel, const Arrival& arrival) {
    return kernel.wait_front(arrival.cb, arrival.pages, kBehindPort);
}
inline void untake(const Arrival& arrival) { cb_pop_front(arrival.cb, arrival.pages); }

bool reduce_arrive(const Core&, const km_command_t&, const Arrival&, const Group&, uint32_t form);
bool reduce_emit(
    const Core&, const km_command_t&, const Arrival&, const Group&, uint32_t form, uint32_t cb, uint32_t pages
);
inline bool reduce_result(const Core& writer, uint32_t cb, uint32_t pages) {
    return writer.wait_front(cb, pages, kBehindPort);
}

// Calls `combine(slot)` for each part that arrives, in the order of the ranks.
template <class Combine>
bool reduce(const Compute& compute, const Arrival& arrival, const Group& group, uint32_t form, Combine combine) {
    const uint32_t ports = form == kReduceOwner ? 1 : reduce_slots(group, form);
    for (uint32_t port = 0; port < ports; port++) {
        if (const uint32_t parts = reduce_wants(group, form, port)) {
            if (!take(compute, arrival)) return false;
            for (uint32_t part = 0; part < parts; part++) combine(port + part);
            untake(arrival);
        }
    }
    return true;
}

constexpr bool all_reduce_keeps(const Group& group) { return group.rank == 0; }
bool all_reduce_arrive(const Core&, const km_command_t&, const Arrival&, const Group&, uint32_t form);
bool all_reduce_emit(
    const Core&, const km_command_t&, const Arrival&, const Group&, uint32_t form, uint32_t cb, uint32_t pages
);

template <class Take>
bool all_reduce_take(const Compute& compute, const Arrival& arrival, const Group& group, Take from_slot_0) {
    if (all_reduce_keeps(group)) return true;
    if (!take(compute, arrival)) return false;
    from_slot_0();
    untake(arrival);
    return true;
}

}  // namespace km
