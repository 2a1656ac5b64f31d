// Routed messages. They move in generations, one for each round, and cost what a Python kernel's do.
#include "machine.hpp"

namespace mpiwse {

namespace {

constexpr uint32_t kBinMessages = 32;

Mail& mail() { return core->channels.mail; }
uint32_t ranks() { return km::count(command) - settings.counters; }

uint32_t body_address(uint32_t page, uint32_t index) {
    return settings.packets_address + (page * settings.packet_messages + index) * settings.body_bytes;
}

void queue(uint32_t to, const volatile uint32_t* message, uint32_t handler, km::Body body) {
    if (to >= ranks())
        return void(
            give_up(kGaveBadDest, kWhereMessage, format("a message is for rank %u, and there are %u", to, ranks()))
        );
    if (body.bytes > settings.body_bytes || body.address % 64) {
        const char* why = "a body of %u bytes at %#x must be aligned to 64, and within body_bytes, which is %ld";
        return void(
            give_up(km::kGaveBadItem, kWhereMessage, format(why, body.bytes, body.address, settings.body_bytes))
        );
    }
    Bytes bytes(settings.message_bytes + body.bytes);
    uint32_t* words = reinterpret_cast<uint32_t*>(bytes.data());
    std::copy_n(message, settings.message_bytes / 4, words);
    words[0] = 1 | (handler & 0xFF) << 16;
    if (settings.body_bytes) words[1] = body.bytes;
    if (body.bytes) std::copy_n(in_l1(body.address, body.bytes), body.bytes, bytes.begin() + settings.message_bytes);
    core->counts.messages_sent++;
    mail().unsent.emplace_back(km::first(command) + to, std::move(bytes));
}

// One bin after another, each with a packet's worth of messages for one receiver.
void flush() {
    auto unsent = std::exchange(mail().unsent, {});
    std::stable_sort(unsent.begin(), unsent.end(), [](const auto& one, const auto& other) {
        return one.first < other.first;
    });
    Time departure = now;
    for (size_t index = 0, in_bin = 0; index < unsent.size(); index++, in_bin++) {
        const uint32_t to = unsent[index].first;
        if (!index || to != unsent[index - 1].first || in_bin == kBinMessages || settings.body_bytes) {
            departure += settings.flush + moving(settings.body_bytes, settings.core_write), in_bin = 0;
        }
        post(
            {Letter::kMessage, to, 0, 0, 0, 0, 0, 0, departure + settings.delivery + between(core->args.me, to)},
            std::move(unsent[index].second)
        );
    }
    spend_until(departure);
}

void settle() {
    if (!mail().unsettled) fault("a message gets more than one forward or consume, or one comes before any message");
    mail().unsettled--;
}

const uint32_t* line_of(const km::Packet& packet, uint32_t index) {
    if (index >= packet.count) fault(format("it asks for message %u of a packet of %u", index, packet.count));
    return mail().lines[packet.page & 1].data() + index * settings.message_bytes / 4;
}

}  // namespace

}  // namespace mpiwse

using namespace mpiwse;

km::Messages::Messages(const Compute&, const km_command_t&) {
    if (!is_dynamic)
        fault(format(
            "km::Messages needs a dynamic handler, and program.dynamic() does not name handler %u", km::handler(command)
        ));
    if (std::exchange(mail().has_begun, true)) fault("a command has one km::Messages");
    rank_ = core->args.me - first(command), count_ = ranks(), is_seeding_ = !counter();
    mail().quota = counter() ? 0 : settings.max_live / count_;
    mail().handler = km::handler(command);
}

uint32_t km::Messages::quota() const { return mail().quota; }
uint32_t km::Messages::handler() const { return mail().handler; }

km::Packet km::Messages::next() {
    Mail& own = mail();
    seeded();
    flush();
    if (own.open_packets == 2) give_up(kGaveLimit, kWhereMessage, "two packets have not been given to done()");
    if (core->is_stopping) return {};
    auto when = [&] { return own.queue.empty() ? own.end : own.queue.begin()->first; };
    own.is_idle = !own.open_packets;
    const bool has_come =
        wait(kWhereNext, when, [&] { return own.open_packets ? "a packet has not been given to done()" : ""; }, 0);
    own.is_idle = false;
    if (!has_come || own.queue.empty()) return {};

    const Time each =
        settings.message + (settings.body_bytes ? moving(settings.body_bytes, settings.core_read) + settings.dram : 0);
    Packet packet = {{0}, own.page ^= 1};
    std::vector<uint32_t>& lines = own.lines[packet.page];
    lines.resize(settings.packet_messages * settings.message_bytes / 4);
    Time taken = now;
    for (; packet.count < settings.packet_messages && !own.queue.empty(); packet.count++) {
        const auto message = own.queue.extract(own.queue.begin());
        const Bytes& bytes = message.mapped();
        memcpy(lines.data() + packet.count * settings.message_bytes / 4, bytes.data(), settings.message_bytes);
        std::copy(
            bytes.begin() + settings.message_bytes, bytes.end(), core->l1 + body_address(packet.page, packet.count)
        );
        taken = std::max(taken, message.key()) + each;
    }
    core->counts.messages_taken += packet.count;
    own.open_packets++, own.unsettled += packet.count;
    spend_until(taken);
    return packet;
}

void km::Messages::done(const Packet& packet) {
    if (!packet) return;
    if (!mail().open_packets) fault("a packet is given to done() twice");
    if (!--mail().open_packets && mail().unsettled)
        give_up(kGaveDeadline, kWhereMessage, "a message was neither forwarded nor consumed");
}

void km::Messages::consume() { settle(), mail().quota++; }
void km::Messages::forward(uint32_t to, Line message, uint32_t handler, Body body) {
    settle(), queue(to, message, handler, body);
}

bool km::Messages::send(uint32_t to, Line message, uint32_t handler, Body body) {
    if (mail().end < kNever) fault("the messages have ended, so no core would take this one");
    if (!mail().quota) return false;
    mail().quota--;
    queue(to, message, handler, body);
    return true;
}

bool km::Messages::has_no_quota() { return give_up(kGaveLimit, kWhereMessage, "send_or_give_up has no quota left"); }

const volatile uint32_t* km::Packet::operator[](uint32_t index) const {
    const uint32_t* line = line_of(*this, index);
    mail().handler = line[0] >> 16 & 0xFF;
    return line;
}

km::Body km::Packet::body(uint32_t index) const {
    return {body_address(page, index), settings.body_bytes ? line_of(*this, index)[1] : 0};
}
