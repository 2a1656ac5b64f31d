#include "komorebi/device/messages/km_messages.hpp"

constexpr uint32_t kHandlerWalk = 1;
constexpr uint32_t kHandlerRest = 2;
enum Mistake { kNone, kNowhere, kDropped, kTwice, kLeavesEarly };

// Each rank tries to start a1 walks of a2 hops. A row of a0 has the visits, the sum of what ended there, and the quota.
void km_program(km::Compute& compute, const km_command_t& command) {
    km::Messages messages(compute, command);
    volatile uint32_t* row = km::l1(command.a0);
    uint32_t line[16] = {};
    for (uint32_t walk = 0; messages.seeding() && walk < command.a1; walk++) {
        line[2] = command.a2, line[3] = messages.rank() * 100 + walk;
        if (command.a4) km::l1(command.a4)[15] = line[3];
        messages.send(command.a3 == kNowhere ? messages.count() : messages.rank(), line, km::Body{command.a4, command.a4 ? 64u : 0});
    }
    if (command.a3 == kLeavesEarly) return;
    while (const km::Packet packet = messages.next()) {
        for (uint32_t index = 0; index < packet.count; index++) {
            const uint32_t left = packet[index][2], state = packet[index][3];
            const km::Body body = packet.body(index);
            if (messages.handler() == kHandlerRest) {
                row[1] += state + (body ? body.words()[15] : 0);
                if (command.a3 != kDropped) messages.consume();
                if (command.a3 == kTwice) messages.consume();
                continue;
            }
            row[0] += 1;
            line[2] = left - 1, line[3] = state * 1664525 + 1013904223;
            messages.forward((line[3] >> 8) % messages.count(), line, left ? kHandlerWalk : kHandlerRest, body);
        }
        messages.done(packet);
    }
    UNPACK(({ row[2] = messages.quota(); }));
}
