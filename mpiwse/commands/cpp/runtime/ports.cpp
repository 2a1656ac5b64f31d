// Ports, and the reader's and the writer's parts of a reduce.
#include "machine.hpp"

namespace mpiwse {

namespace {

uint32_t slot_address(const km::Arrival& arrival, uint32_t slot) {
    const BufferLayout& layout = layout_of(arrival.cb);
    return layout.address + km::slot_page(arrival, slot) * layout.page_bytes;
}

bool has_slots(const km::Arrival& arrival, uint64_t slots, uint32_t where) {
    const int64_t pages = layout_of(arrival.cb).pages;
    if (arrival.pages != pages) {
        return give_up(
            km::kGaveBadItem, where,
            format("the Arrival has %u pages, and buffer %u has %ld", arrival.pages, arrival.cb, pages)
        );
    }
    if (slots * arrival.per <= arrival.pages) return true;
    return give_up(
        km::kGaveBadItem, where,
        format("buffer %u has %u slots, and %lu are needed", arrival.cb, arrival.pages / arrival.per, slots)
    );
}

// The pages at the front of `cb`, once they are there.
bool take_part(const km::Arrival& arrival, uint32_t cb, uint32_t pages, Bytes& part) {
    const int64_t bytes = pages * layout_of(cb).page_bytes, room = arrival.per * layout_of(arrival.cb).page_bytes;
    if (bytes > room)
        return give_up(km::kGaveBadItem, km::kWhereEmit, format("a part has %ld bytes, and a slot %ld", bytes, room));
    if (!wait_front(cb, pages, km::kBehindPort)) return false;
    part.assign(core->l1 + get_read_ptr(cb), core->l1 + get_read_ptr(cb) + bytes);
    return true;
}

void post_part(const km::Arrival& arrival, const Bytes& part, uint32_t to, uint32_t port, uint32_t slot) {
    core_address(to, 0);
    post(
        {Letter::kEmit, to, port, slot_address(arrival, slot), arrival.cb, 0, 0, 0, now + between(core->args.me, to)},
        part
    );
}

// From the second turn of a reduce in one command, a sender waits for its receiver's credit.
uint32_t earlier_turns(const km::Group& group) {
    Turns& turns = core->channels.turns[fiber->role];
    if (memcmp(&turns.group, &group, sizeof group)) turns = {group, 0};
    return turns.count++;
}

bool arrive_at(const km::Arrival& arrival, uint32_t port, uint32_t wanted) {
    auto count = [&] { return format("%u of %u have arrived", core->ports[port].arrived.count, wanted); };
    if (!wait(km::kWherePort, [&] { return core->ports[port].arrived.when(wanted); }, count, 1, port, wanted)) {
        if (port < KM_PORTS) core->counts.at_ports[port] = core->ports[port].arrived.count;
        return false;
    }
    if (std::exchange(core->ports[port].arrived, {}).count > wanted) {
        hazard(
            *core, "port",
            format(
                "clears port %u of core %u, which has counted more than the %u that it waits for.", port, core->args.me,
                wanted
            )
        );
    }
    if (!reserve_back(arrival.cb, arrival.pages)) return false;
    for (auto& [address, slot] : core->slots) slot.is_pushed |= slot.port == port;
    cb_push_back(arrival.cb, arrival.pages);
    return true;
}

bool is_port(uint32_t port, uint32_t where) {
    return port < KM_PORTS ||
           give_up(km::kGaveBadItem, where, format("a core has %d ports, and no port %u", KM_PORTS, port));
}

bool send_part(
    const km::Arrival& arrival, uint32_t cb, uint32_t pages, uint32_t to, uint32_t port, uint32_t slot,
    bool needs_credit
) {
    Bytes part;
    if (!has_slots(arrival, slot + uint64_t(1), km::kWhereEmit) || !take_part(arrival, cb, pages, part)) return false;
    if (needs_credit) {
        auto why = [&] { return format("core %u has not taken the last turn", to); };
        if (!wait(km::kWhereEmit, [&] { return core->ports[port].credits.when(1); }, why, km::kBehindPort, port, 1))
            return false;
        core->ports[port].credits.count--;
    }
    spend(settings.port + moving(part.size(), settings.link));
    post_part(arrival, part, to, port, slot);
    cb_pop_front(cb, pages);
    return true;
}

// The stretch of a row, within one panel, that a multicast reaches.
int64_t run_of(int64_t number) {
    return number / settings.width * settings.width + number % settings.width / settings.panel_width;
}

}  // namespace

void land_at_port(Core& it, const Letter& letter) {
    if (!it.slots.insert_or_assign(letter.address, Slot{letter.channel, letter.value, false}).second) {
        hazard(
            it, "port",
            format(
                "emits to port %u of core %u before that core has taken the previous turn. The card's senders are "
                "never held back, so make this one wait for a reply.",
                letter.channel, it.args.me
            )
        );
    }
    it.ports[letter.channel].arrived.add(letter.time);
}

void release_slots(uint32_t cb) {
    for (auto slot = core->slots.begin(); slot != core->slots.end();) {
        slot = slot->second.cb == cb && slot->second.is_pushed ? core->slots.erase(slot) : std::next(slot);
    }
}

}  // namespace mpiwse

using namespace mpiwse;

bool km::emit(
    const km::Core&, const km_command_t&, const Arrival& arrival, uint32_t cb, uint32_t pages, uint32_t to,
    uint32_t port, uint32_t slot
) {
    return is_port(port, kWhereEmit) && send_part(arrival, cb, pages, to, port, slot, false);
}

bool km::arrive(const km::Core&, const km_command_t&, const Arrival& arrival, uint32_t port, uint32_t wanted) {
    return is_port(port, kWherePort) && has_slots(arrival, 0, kWherePort) && arrive_at(arrival, port, wanted);
}

bool km::reduce_arrive(
    const km::Core&, const km_command_t&, const Arrival& arrival, const Group& group, uint32_t form
) {
    const uint32_t slots = reduce_slots(group, form), is_repeated = earlier_turns(group);
    if (!has_slots(arrival, slots, kWherePort)) return false;
    for (uint32_t port = 0; port < (form == kReduceOwner ? 1 : slots); port++) {
        const uint32_t wanted = reduce_wants(group, form, port);
        if (wanted && is_repeated) {
            if (!reserve_back(arrival.cb, arrival.pages)) return false;
            for (uint32_t part = 0; part < wanted; part++) {
                const uint32_t sender = group.core(group.rank + (1u << port) + part);
                post({Letter::kCredit, sender, port, 0, 0, 0, 0, 0, now + between(core->args.me, sender)});
            }
        }
        if (wanted && !arrive_at(arrival, port, wanted)) return false;
    }
    return true;
}

bool km::reduce_emit(
    const km::Core&, const km_command_t&, const Arrival& arrival, const Group& group, uint32_t form, uint32_t cb,
    uint32_t pages
) {
    const ReduceStep step = reduce_send(group, form);
    if (step.root) return give_up(kGaveBadItem, kWhereEmit, "rank 0 of a reduce has no core to send to");
    return send_part(arrival, cb, pages, step.to, step.port, step.slot, earlier_turns(group));
}

bool km::all_reduce_arrive(
    const km::Core& reader, const km_command_t& command, const Arrival& arrival, const Group& group, uint32_t form
) {
    return reduce_arrive(reader, command, arrival, group, form) &&
           (all_reduce_keeps(group) || arrive_at(arrival, 0, 1));
}

bool km::all_reduce_emit(
    const km::Core& writer, const km_command_t& command, const Arrival& arrival, const Group& group, uint32_t form,
    uint32_t cb, uint32_t pages
) {
    if (!all_reduce_keeps(group)) return reduce_emit(writer, command, arrival, group, form, cb, pages);
    Bytes sum;
    if (!take_part(arrival, cb, pages, sum)) return false;
    Time runs = 0;
    for (uint32_t rank = 1; rank < group.size; rank++) {
        runs += rank == 1 || group.stride > 1 || run_of(group.core(rank)) != run_of(group.core(rank - 1));
    }
    if (runs) spend(settings.port + runs * (settings.multicast + moving(sum.size(), settings.link)));
    for (uint32_t rank = 1; rank < group.size; rank++) post_part(arrival, sum, group.core(rank), 0, 0);
    return true;
}
