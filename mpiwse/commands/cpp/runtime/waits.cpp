// A kernel's waits and polls, its start-up words, and the records of what goes wrong.
#include <stdarg.h>

#include "machine.hpp"

namespace mpiwse {

namespace {

constexpr Time kLimitUnit = 1024, kClockCycles = 4;
// After so many turns a poll takes longer steps, which leave its end within a part in 256.
constexpr uint32_t kExactTurns = 1 << 16;

}  // namespace

std::string format(const char* pattern, ...) {
    char text[sizeof Trouble::text];
    va_list values;
    va_start(values, pattern);
    vsnprintf(text, sizeof text, pattern, values);
    va_end(values);
    return text;
}

Trouble record_of_give_up(uint32_t cause, uint32_t where, const std::string& why, int port, uint32_t wanted) {
    static const std::map<uint32_t, const char*> causes =
                                                     {
                                                         {km::kGaveStop, "stop"},
                                                         {km::kGaveLimit, "limit"},
                                                         {km::kGaveBadBroadcast, "bad_broadcast"},
                                                         {km::kGaveDeadline, "deadline"},
                                                         {kGaveBadDest, "bad_dest"},
                                                     },
                                                 places = {
                                                     {km::kWhereNext, "next"},
                                                     {km::kWhereStall, "stall"},
                                                     {km::kWhereCInput, "cinput"},
                                                     {km::kWhereCOutput, "coutput"},
                                                     {km::kWhereBroadcastBegin, "broadcastbegin"},
                                                     {km::kWhereBroadcastDone, "broadcastdone"},
                                                     {km::kWhereBroadcastValid, "broadcastvalid"},
                                                     {km::kWhereBroadcastFree, "broadcastfree"},
                                                     {km::kWherePort, "port"},
                                                     {km::kWhereEmit, "emit"},
                                                     {kWhereMessage, "message"},
                                                     {kWhereRunning, "running"},
                                                 };
    Trouble trouble = {Trouble::kGiveUp, int32_t(core->args.me), fiber->role, port, int32_t(wanted)};
    why.copy(trouble.text, sizeof trouble.text);
    trace_calls(trouble);
    strcpy(trouble.cause, causes.count(cause) ? causes.at(cause) : "bad_item");
    strcpy(trouble.place, places.count(where) ? places.at(where) : "data");
    return trouble;
}

void hazard(const Core& on, const char* kind, const std::string& text) {
    for (const Trouble& earlier : this_round.troubles) {
        if (earlier.kind == Trouble::kHazard && !strcmp(earlier.cause, kind)) return;
    }
    Trouble trouble = {Trouble::kHazard, int32_t(on.args.me)};
    strcpy(trouble.cause, kind);
    text.copy(trouble.text, sizeof trouble.text);
    this_round.troubles.push_back(trouble);
}

uint32_t wait_until(Callback<Time> when, uint32_t times) {
    const Time limit =
        times && settings.wait_limit * times < deadline - now ? now + settings.wait_limit * times : deadline;
    const uint32_t late = limit < deadline ? km::kGaveLimit : km::kGaveDeadline;
    for (;;) {
        const Time time = when();
        if (fiber->has_expired || (time < kNever && time > std::max(limit, now))) return late;
        if (time < kNever) return spend_until(time), km::kGaveNone;
        if (core->is_stopping) return km::kGaveStop;
        fiber->state = Fiber::kBlocked;
        block_fiber();
    }
}

uint32_t poll(Callback<bool> ready, uint32_t limit, uint32_t where) {
    const Time start = now, end = limit ? start + limit * kLimitUnit : kNever;
    uint32_t code = km::kGaveNone;
    fiber->where = where;
    for (uint32_t turn = 0; look(), !ready(); turn++) {
        if (core->is_stopping || now >= end) {
            code = now >= end ? km::kGaveLimit : km::kGaveStop;
            if (code == km::kGaveStop) give_up(code, where);
            break;
        }
        spend(kClockCycles + (turn < kExactTurns ? 0 : (now - start) / 256));
    }
    fiber->where = kWhereRunning;
    return code;
}

bool gave_up(uint32_t code, uint32_t where) { return give_up(code, where); }
bool is_stopping() { return core->is_stopping; }

bool wait_stop() {
    wait(km::kWhereStall, [] { return kNever; }, [] { return ""; }, 0);
    return true;
}

void set_result(uint32_t value) { core->result = value; }
const km::Args& start_arguments() { return core->args; }

// A core's row has the counts of the three kernels' words, and then those.
uint32_t program_argument(uint32_t index) {
    const uint32_t *counts = core->arguments, count = counts ? counts[fiber->role] : 0;
    if (index >= count) fault(format("it asks for argument %u, and the program's args give it %u", index, count));
    return counts[kRoles + std::accumulate(counts, counts + fiber->role, index)];
}

km::Block block_of_command() {
    if (!block.empty() && !std::exchange(fiber->has_block, true)) {
        std::copy(block.begin(), block.end(), core->l1 + settings.block_address);
        spend(settings.dram_read + moving(block.size(), settings.core_read));
    }
    return {km::l1(settings.block_address), uint32_t(block.size())};
}

}  // namespace mpiwse

void invalidate_l1_cache() { mpiwse::look(); }

uint64_t km::wall64() {
    mpiwse::spend(mpiwse::kClockCycles);
    return mpiwse::now;
}
