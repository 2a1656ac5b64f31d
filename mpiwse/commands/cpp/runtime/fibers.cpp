// Runs a core's three kernels in the order of their clocks, each on its own stack.
#include <sys/mman.h>
#include <ucontext.h>

#include "machine.hpp"

namespace mpiwse {

namespace {

// How far a fiber may get ahead of another, and how long it may go on after its core has given up.
constexpr Time kSlack = 32, kGrace = 100000;

jmp_buf scheduler;

void switch_to_scheduler() {
    fiber->clock = now;
    if (!_setjmp(fiber->context)) _longjmp(scheduler, 1);
}

void finish_command() {
    now = std::max({now, fiber->reads_landed, fiber->writes_done});
    fiber->state = Fiber::kDone;
    switch_to_scheduler();
}

void enter_kernel() {
    call_kernel();
    if (km::handler(command) != KM_HANDLER_EXIT) fault("kernel_main returns without calling run()");
    finish_command();
}

[[noreturn]] void start_fiber() {
    void* mapped =
        mmap(nullptr, kGuardBytes + kStackBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    fiber->stack = static_cast<uint8_t*>(mapped) + kGuardBytes;
    if (mapped == MAP_FAILED || mprotect(fiber->stack, kStackBytes, PROT_READ | PROT_WRITE)) {
        fault("this computer has no memory for its stack");
    }
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fiber->stack, 0, kStackBytes};
    makecontext(&context, enter_kernel, 0);
    setcontext(&context);
    abort();
}

// Switches are by longjmp, since swapcontext makes a system call each time.
void resume(Fiber& next) {
    swap_statics(next);
    show_l1();
    fiber = &next, now = next.clock;
    if (!_setjmp(scheduler)) fiber->stack ? _longjmp(fiber->context, 1) : start_fiber();
    fiber = nullptr;
}

}  // namespace

void end_command(Core& it) {
    if (it.is_stopping) {
        clear_buffers(it);
        it.ports.clear(), it.slots.clear(), it.events.clear();
        it.holds_registers = false;
    }
    it.channels = {};
    it.result = 0;
    it.is_stopping = it.uses_window = false;
}

void begin_command(Core& it, Time start) {
    for (Fiber& each : it.fibers) {
        each.state = Fiber::kReady;
        each.clock = start;
        each.read_free = each.reads_landed = each.writes_left = each.writes_done = 0;
        each.end = deadline + 1;
        each.has_expired = each.has_block = each.has_given_up = false;
    }
}

void run_core(Core& it) {
    core = &it, it.sent_bytes = 0;
    while (!it.has_faulted && it.sent_bytes <= kMostSent) {
        Fiber* next = nullptr;
        Time second = kNever;
        for (Fiber& each : it.fibers) {
            if (each.state != Fiber::kReady) continue;
            if (next) second = std::min(second, std::max(next->clock, each.clock));
            if (!next || each.clock < next->clock) next = &each;
        }
        const auto event = it.events.begin();
        const Time due = event == it.events.end() ? kNever : event->first;
        if (due < kNever && (!next || due <= next->clock)) {
            if (!event->second.has_data) return;
            apply(it, event->second);
            it.events.erase(event);
            wake(it);
        } else if (next && !(next->is_looking && next->clock >= known_until)) {
            horizon = std::min({second + kSlack, due, next->end});
            resume(*next);
        } else {
            return;
        }
    }
}

// A blocked fiber looks again from its own clock, and finds the time at which its wait ends.
void wake(Core& it) {
    for (Fiber& each : it.fibers) {
        if (each.state == Fiber::kBlocked) {
            each.state = Fiber::kReady;
            horizon = std::min(horizon, each.clock + kSlack);
        }
    }
}

void take_turns() {
    if (now < fiber->end) return switch_to_scheduler();
    give_up(now > deadline ? km::kGaveDeadline : km::kGaveStop, fiber->where);
    leave_body();
}

void block_fiber() { switch_to_scheduler(); }

void look() {
    fiber->is_looking = true;
    if (now >= known_until) switch_to_scheduler();
    fiber->is_looking = false;
}

bool give_up(uint32_t cause, uint32_t where, const std::string& why, int port, uint32_t wanted) {
    if (!std::exchange(fiber->has_given_up, true)) {
        this_round.troubles.push_back(record_of_give_up(cause, where, why, port, wanted));
        fiber->end = now + kGrace;
    }
    if (!core->is_stopping) {
        core->is_stopping = true;
        for (Fiber& each : core->fibers) each.end = std::min(each.end, std::max(now, each.clock) + kGrace);
        wake(*core);
    }
    return false;
}

void leave_body() {
    if (fiber->is_in_body) _longjmp(fiber->escape, 1);
    finish_command();
    abort();
}

void run_commands(Callback<bool, const km_command_t&> body) {
    if (km::handler(command) != kHandlerStart) fault("run() is called a second time");
    for (finish_command(); km::handler(command) != KM_HANDLER_EXIT; finish_command()) {
        fiber->is_in_body = true;
        if (!_setjmp(fiber->escape)) {
            const km_command_t own = command;
            if (!body(own) && fiber->role == kWriter && !core->is_stopping) {
                give_up(km::kGaveDeadline, km::kWhereStall, "its body returned false");
            }
            if (is_dynamic && fiber->role == kCompute && core->channels.mail.end == kNever && !core->is_stopping) {
                give_up(km::kGaveDeadline, kWhereMessage, "its body returned before next() gave an empty packet");
            }
        }
        fiber->is_in_body = false;
        fiber->where = kWhereRunning;
    }
}

void fault(const std::string& text) {
    // A stack that the kernel has spoilt can fault again as it is walked, and then the first text stands.
    if (!core->has_faulted) {
        core->has_faulted = true;
        this_round.troubles.push_back({});
        Trouble& trouble = this_round.troubles.back() = {Trouble::kFault, int32_t(core->args.me), fiber->role};
        text.copy(trouble.text, sizeof trouble.text);
        trace_calls(trouble);
    }
    _longjmp(scheduler, 1);
}

}  // namespace mpiwse
