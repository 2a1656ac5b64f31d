// The NoC: transfers between L1 and DRAM, and letters between cores. Each takes effect at its own time.
#include "machine.hpp"

namespace mpiwse {

namespace {

// A NoC address has an address in its low half. Its high half is a DRAM bank, or this and a core's number.
constexpr uint64_t kOfCore = uint64_t(1) << 63;
// A kernel that issues transfers faster than they go is held back, once they reach so far ahead.
constexpr Time kMostQueued = 1 << 15;

const DramTensor* tensor_at(uint32_t address) {
    const auto after = std::upper_bound(tensors.begin(), tensors.end(), address, [](uint32_t at, const DramTensor& it) {
        return at < it.address;
    });
    if (after == tensors.begin()) return nullptr;
    const DramTensor& tensor = after[-1];
    const int64_t rows = (tensor.pages + settings.banks - 1) / settings.banks;
    return address < tensor.address + rows * aligned_page(tensor.page_bytes) ? &tensor : nullptr;
}

const DramTensor& require_tensor(uint32_t address) {
    const DramTensor* tensor = tensor_at(address);
    if (!tensor) fault(format("no tensor in DRAM has the address %#x", address));
    return *tensor;
}

Access access_to(const DramTensor& tensor, uint64_t noc_address, uint32_t bytes) {
    const int64_t within = uint32_t(noc_address) - tensor.address, stride = aligned_page(tensor.page_bytes);
    const int64_t bank = noc_address >> 32, offset = within % stride;
    return {
        within / stride * settings.banks + bank, core->args.me, offset,
        std::clamp<int64_t>(tensor.page_bytes - offset, 0, bytes)
    };
}

void require_in_one_page(uint64_t noc_address, uint32_t bytes) {
    const DramTensor& tensor = require_tensor(noc_address);
    const Access access = access_to(tensor, noc_address, bytes);
    if (int64_t(noc_address >> 32) >= settings.banks || access.page >= tensor.pages ||
        access.offset + bytes > aligned_page(tensor.page_bytes)) {
        fault(format(
            "a transfer of %u bytes, from byte %ld of a page, leaves that page of the tensor at %#lx", bytes,
            access.offset, tensor.address
        ));
    }
}

uint32_t core_of(uint64_t noc_address) { return (noc_address & ~kOfCore) >> 32; }

Event& schedule(Time time, Event event) {
    horizon = std::min(horizon, time);
    return core->events.emplace(time, std::move(event))->second;
}

void require_mover() {
    if (fiber->role == kCompute) fault("the compute kernel has no NoC. Transfers are for the reader and the writer");
}

void depart(Core& it, const Event& event) {
    const uint8_t* from = it.l1 + event.address;
    if (event.other & kOfCore) {
        return post(
            {Letter::kWrite, core_of(event.other), 0, uint32_t(event.other), 0, 0, 0, 0, event.lands},
            Bytes(from, from + event.bytes)
        );
    }
    const DramTensor& tensor = *tensor_at(event.other);
    Batch& batch = this_round.batches[{false, tensor.address}];
    const Access& access = batch.accesses.emplace_back(access_to(tensor, event.other, event.bytes));
    it.sent_bytes += access.bytes + sizeof access;
    batch.data.insert(batch.data.end(), from, from + access.bytes);
}

void open_letter(Core& it, const Letter& letter, const Bytes& data) {
    std::copy(data.begin(), data.end(), it.l1 + letter.address);
    BroadcastArea& area = it.channels.broadcasts[letter.channel & 1];
    switch (letter.kind) {
        case Letter::kAdd: *reinterpret_cast<uint32_t*>(it.l1 + letter.address) += letter.value; break;
        case Letter::kCredit: it.ports[letter.channel].credits.add(letter.time); break;
        case Letter::kCast: area.casts[letter.value] = letter; break;
        case Letter::kPopped: area.popped[letter.value].add(letter.time); break;
        case Letter::kTaken: area.taken[letter.value].add(letter.time); break;
        case Letter::kEmit: land_at_port(it, letter); break;
        default: break;
    }
}

// The card would do either, and spoil data without a word.
void check_in_l1(uint32_t address, uint32_t bytes, uint64_t other) {
    in_l1(address, bytes);
    if ((address ^ other) % 16) {
        hazard(
            *core, "alignment",
            format(
                "has a transfer on core %u whose two addresses differ in their low four bits. The card would move "
                "other bytes.",
                core->args.me
            )
        );
    }
    for (uint32_t cb = 0; cb < kBuffers; cb++) {
        const int64_t within = address - layouts[cb].address, size = layouts[cb].pages * layouts[cb].page_bytes;
        if (within >= 0 && within < size && within + bytes > aligned_page(size)) {
            hazard(
                *core, "overrun",
                format(
                    "has a transfer of %u bytes on core %u that passes the end of buffer %u, whose pages have %ld.",
                    bytes, core->args.me, cb, layouts[cb].page_bytes
                )
            );
        }
    }
}

template <class Ready>
void wait_for_word(Ready ready) {
    if (poll(Callback<bool>(ready), 0, km::kWhereData) != km::kGaveNone) leave_body();
}

}  // namespace

uint8_t* in_l1(uint32_t address, uint64_t bytes) {
    if (address < settings.block_address || address + bytes > uint64_t(settings.l1_stop)) {
        if (is_a_variable(address))
            fault("it gives the address of a local or static variable, which is not in L1. Use a buffer or a tensor");
        fault(format(
            "%lu bytes at address %#x are outside the program's L1, which is from %#lx to %#lx", bytes, address,
            settings.l1_start, settings.l1_stop
        ));
    }
    return core->l1 + address;
}

Time between(uint32_t one, uint32_t other) {
    const int64_t width = settings.width,
                  hops = std::abs(one % width - other % width) + std::abs(one / width - other / width);
    return Time(hops * settings.hop_cycles + 2 * settings.ramp_cycles);
}

uint64_t core_address(uint32_t number, uint32_t address) {
    if (number >= settings.all_cores) fault(format("there is no core %u among the %ld", number, settings.all_cores));
    return kOfCore | uint64_t(number) << 32 | address;
}

void post(Letter letter, Bytes data) {
    letter.bytes = data.size();
    if (letter.kind > Letter::kAdd && !(km::flags(command) & KM_FLAG_EXCLUSIVE)) {
        hazard(
            *core, "exclusive",
            "uses a port or a broadcast without exclusive=True. On the card, a command that overlaps it can land there."
        );
    }
    // After a barrier the core may read what it has written to itself, which cannot wait for the next round.
    if (letter.receiver == core->args.me && letter.kind != Letter::kMessage) {
        horizon = std::min(horizon, letter.time);
        return receive(*core, letter, data.data());
    }
    if ((core->sent_bytes += sizeof letter + letter.bytes) > kMostSent) horizon = now;
    this_round.letters.emplace_back(letter, std::move(data));
}

void receive(Core& it, const Letter& letter, const uint8_t* data) {
    Bytes bytes(data, data + letter.bytes);
    if (letter.kind == Letter::kMessage) {
        it.channels.mail.queue.emplace(letter.time, std::move(bytes));
        wake(it);
    } else {
        it.events.emplace(letter.time, Event{Event::kLetter, kRoles, 0, 0, 0, 0, true, letter, std::move(bytes)});
    }
}

void apply(Core& it, const Event& event) {
    if (event.kind == Event::kLanding) std::copy(event.data.begin(), event.data.end(), it.l1 + event.address);
    if (event.kind == Event::kDeparture) depart(it, event);
    if (event.kind == Event::kLetter) open_letter(it, event.letter, event.data);
}

void require_landed(uint32_t cb, uint32_t address, uint32_t bytes, Event::Kind kind) {
    for (const auto& [time, event] : core->events) {
        if (event.kind == kind && time > now && event.address < address + bytes &&
            address < event.address + event.bytes) {
            const char* what = kind == Event::kLanding ? "pushes pages of buffer %u on core %u before a read into them "
                                                         "has landed. Call noc_async_read_barrier() first."
                                                       : "pops pages of buffer %u on core %u before a write from them "
                                                         "has left. Call noc_async_write_barrier() first.";
            return hazard(*core, "barrier", format(what, cb, core->args.me));
        }
    }
}

uint64_t Pages::get_noc_addr(uint32_t page, uint32_t offset, uint8_t) const {
    if (!is_dram)
        fault("page calls on a tensor in L1 are not emulated. A core reaches its own part with km::l1(address)");
    const DramTensor& tensor = require_tensor(bank_base_address);
    const int64_t stride = aligned_page(page_size),
                  number = (bank_base_address - tensor.address) / stride * settings.banks + page;
    if (stride != aligned_page(tensor.page_bytes)) {
        fault(format(
            "the tensor at %#lx has pages of %ld bytes, and the kernel's compile_args say %u", tensor.address,
            tensor.page_bytes, page_size
        ));
    }
    if (number >= tensor.pages)
        fault(
            format("it asks for page %ld of the tensor at %#lx, which has %ld", number, tensor.address, tensor.pages)
        );
    return uint64_t(page % settings.banks) << 32 |
           uint32_t(bank_base_address + page / settings.banks * stride + offset);
}

void read_pages(const Pages& tensor, uint32_t first, uint32_t count, uint32_t to, uint32_t offset) {
    for (uint32_t page = 0; page < count; page++) {
        noc_async_read(
            tensor.get_noc_addr(first + page, offset), to + page * aligned_page(tensor.page_size), tensor.page_size
        );
    }
}

void write_pages(const Pages& tensor, uint32_t first, uint32_t count, uint32_t from) {
    for (uint32_t page = 0; page < count; page++) {
        noc_async_write(
            from + page * aligned_page(tensor.page_size), tensor.get_noc_addr(first + page), tensor.page_size
        );
    }
}

}  // namespace mpiwse

using namespace mpiwse;

uint64_t get_noc_addr(uint32_t address) { return core_address(core->args.me, address); }

void noc_async_read(uint64_t from, uint32_t to, uint32_t bytes, uint8_t) {
    require_mover();
    check_in_l1(to, bytes, from);
    spend_until(fiber->read_free - kMostQueued);
    Event event = {Event::kLanding, fiber->role, to, bytes};
    fiber->read_free = std::max(now, fiber->read_free) + moving(bytes, settings.core_read);
    if (from & kOfCore) {
        if (core_of(from) != core->args.me)
            fault("a read from another core's L1 is not emulated. Have that core write or emit");
        const uint8_t* source = in_l1(from, bytes);
        event.has_data = true, event.data.assign(source, source + bytes);
        fiber->reads_landed = std::max(fiber->reads_landed, fiber->read_free + between(0, 0));
        schedule(fiber->reads_landed, std::move(event));
        return;
    }
    require_in_one_page(from, bytes);
    const DramTensor& tensor = *tensor_at(from);
    Batch& batch = this_round.batches[{true, tensor.address}];
    batch.accesses.push_back(access_to(tensor, from, bytes));
    fiber->reads_landed = fiber->read_free + settings.dram_read;
    batch.landings.push_back(&schedule(fiber->reads_landed, std::move(event)));
    this_round.read_bytes += bytes;
}

void noc_async_write(uint32_t from, uint64_t to, uint32_t bytes, uint8_t) {
    require_mover();
    check_in_l1(from, bytes, to);
    spend_until(fiber->writes_left - kMostQueued);
    const bool is_to_core = to & kOfCore;
    is_to_core ? void(in_l1(to, bytes)) : require_in_one_page(to, bytes);
    const Time left = fiber->writes_left =
        std::max(now, fiber->writes_left) + moving(bytes, is_to_core ? settings.link : settings.core_write);
    const Time way = is_to_core ? between(core->args.me, core_of(to)) : 0;
    fiber->writes_done = std::max(fiber->writes_done, left + (is_to_core ? 2 * way : settings.dram));
    schedule(left, {Event::kDeparture, fiber->role, from, bytes, to, left + way, true});
    if (!is_to_core) this_round.written_bytes += bytes;
}

void noc_async_read_barrier(uint8_t) { spend_until(fiber->reads_landed); }
void noc_async_writes_flushed(uint8_t) { spend_until(fiber->writes_left); }
void noc_async_write_barrier(uint8_t) { spend_until(fiber->writes_done); }
bool ncrisc_noc_reads_flushed(uint32_t) { return now >= fiber->reads_landed; }
bool ncrisc_noc_nonposted_writes_sent(uint32_t) { return now >= fiber->writes_left; }
bool ncrisc_noc_nonposted_writes_flushed(uint32_t) { return now >= fiber->writes_done; }

void noc_semaphore_inc(uint64_t address, uint32_t by, uint8_t) {
    require_mover();
    if (!(address & kOfCore) || address % 4) fault("noc_semaphore_inc needs the NoC address of a word in a core's L1");
    in_l1(address, 4);
    // It follows the earlier writes.
    noc_async_writes_flushed();
    const Time way = between(core->args.me, core_of(address));
    fiber->writes_done = std::max(fiber->writes_done, now + 2 * way);
    post({Letter::kAdd, core_of(address), 0, uint32_t(address), by, 0, 0, 0, now + way});
}

void noc_semaphore_wait(volatile uint32_t* word, uint32_t value) {
    wait_for_word([=] { return *word == value; });
}
void noc_semaphore_wait_min(volatile uint32_t* word, uint32_t value) {
    wait_for_word([=] { return *word >= value; });
}
