// Runs a core's three kernels in the order of their clocks, each with its own stack and statics, and catches their faults.
#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

#include <exception>

#include "machine.hpp"

namespace mpiwse {

uintptr_t l1_bias;

namespace {

constexpr size_t kStackBytes = 128 << 10, kGuardBytes = 64 << 10, kMostStatics = 64 << 10;
constexpr int kStuckTicks = 3;
constexpr uintptr_t kLowestMapping = 1 << 16;
// How far a fiber may get ahead of another, and how long it may go on after its core has given up.
constexpr Time kSlack = 32, kGrace = 100000;

// A role's code is loaded once, so each fiber's statics are swapped in.
struct Library {
    void (*main)() = nullptr;
    std::string error;
    uintptr_t base = 0, end = 0;
    uint8_t* statics = nullptr;
    Bytes first_statics;
    Fiber* owner = nullptr;
} libraries[kRoles];

jmp_buf scheduler;
pid_t rank_process;

// Kernels make pointers of 32-bit addresses, so the running core's L1 is mapped at those, once it is touched.
struct Window {
    uintptr_t start, bytes;
    Core* shown = nullptr;

    bool show(Core* whose, int placing = MAP_FIXED) {
        void* at = reinterpret_cast<void*>(l1_bias + start);
        shown = whose;
        if (!whose) return mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | placing, -1, 0) == at;
        const off_t offset = (whose->args.me - settings.first_core) * settings.l1_stride + start;
        return mmap(at, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | placing, settings.l1_file, offset) == at;
    }
} window;

int find_statics(dl_phdr_info* loaded, size_t, void* wanted) {
    Library& library = *static_cast<Library*>(wanted);
    if (loaded->dlpi_addr != library.base) return 0;
    uintptr_t start = UINTPTR_MAX, constant_until = 0;
    for (int index = 0; index < loaded->dlpi_phnum; index++) {
        const auto& segment = loaded->dlpi_phdr[index];
        const uintptr_t from = library.base + segment.p_vaddr, to = from + segment.p_memsz;
        if (segment.p_type == PT_GNU_RELRO) constant_until = to;
        if (segment.p_type == PT_LOAD) library.end = std::max(library.end, to);
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_W) start = std::min(start, from);
    }
    start = std::min(std::max(start, constant_until), library.end);
    library.statics = reinterpret_cast<uint8_t*>(start);
    library.first_statics.assign(library.statics, library.statics + (library.end - start));
    return 1;
}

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
    const Library& library = libraries[fiber->role];
    if (!library.error.empty()) fault(library.error);
    auto nothing = [](const km_command_t&) { return true; };
    library.main ? library.main() : run_commands(Callback<bool, const km_command_t&>(nothing));
    if (km::handler(command) != KM_HANDLER_EXIT) fault("kernel_main returns without calling run()");
    finish_command();
}

[[noreturn]] void start_fiber() {
    void* mapped = mmap(nullptr, kGuardBytes + kStackBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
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
    Library& library = libraries[next.role];
    if (library.owner != &next) {
        if (library.owner) library.owner->statics.assign(library.statics, library.statics + library.first_statics.size());
        const Bytes& statics = next.stack ? next.statics : library.first_statics;
        std::copy(statics.begin(), statics.end(), library.statics);
        library.owner = &next;
    }
    if (Core* wanted = core->uses_window ? core : nullptr; window.shown != wanted) window.show(wanted);
    fiber = &next, now = next.clock;
    if (!_setjmp(scheduler)) fiber->stack ? _longjmp(fiber->context, 1) : start_fiber();
    fiber = nullptr;
}

void on_signal(int number, siginfo_t* info, void*) {
    if (!fiber) {
        signal(number, SIG_DFL);
        return;
    }
    const uintptr_t at = reinterpret_cast<uintptr_t>(info->si_addr), stack = reinterpret_cast<uintptr_t>(fiber->stack);
    if (number == SIGFPE) fault("an integer division overflows, or divides by zero");
    if (number == SIGABRT) fault("the kernel aborts");
    if (number != SIGSEGV && number != SIGBUS) fault("the kernel traps");
    if (at - l1_bias - window.start < window.bytes && window.shown != core) {
        core->uses_window = true;
        if (window.show(core)) return;
    }
    if (stack - at <= kGuardBytes) fault(format("the stack overflows its %zu KiB", kStackBytes >> 10));
    if (l1_bias && at >= uintptr_t(settings.l1_start) && at < uintptr_t(settings.l1_stop)) {
        fault(format("a cast makes a pointer of address %#zx. On this machine only km::l1(address) can", at));
    }
    // Any other address would differ from run to run.
    if ((at - l1_bias) >> 32 || info->si_code == SI_KERNEL) fault("a stray pointer leads outside L1 and the kernel's own variables");
    fault(format("a stray pointer leads to address %#zx, and the program's L1 is from %#lx to %#lx", at - l1_bias, settings.l1_start, settings.l1_stop));
}

// Every 10 ms of this process's own work. The compiler puts no call in a loop with nothing in it, so only this can end one.
void on_tick(int, siginfo_t*, void*) {
    static std::pair<Fiber*, Time> last;
    static int same_ticks;
    if (getppid() != rank_process) _exit(0);
    same_ticks = fiber && last == std::pair(fiber, now) ? same_ticks + 1 : 0;
    last = {fiber, now};
    Trouble where = {};
    if (same_ticks < kStuckTicks || !trace_calls(where)) return;
    same_ticks = 0;
    give_up(km::kGaveDeadline, kWhereRunning);
    leave_body();
}

}  // namespace

void load_kernel(Role role, const char* path) {
    Library& library = libraries[role];
    void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        const char *why = dlerror() + strlen(path), *symbol = strrchr(why, ' ') + 1;
        const char* name = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
        library.error = "it cannot be loaded" + std::string(why, symbol) + (name ? name : symbol);
        return;
    }
    link_map* map;
    dlinfo(handle, RTLD_DI_LINKMAP, &map);
    library.main = reinterpret_cast<void (*)()>(dlsym(handle, "mpiwse_main"));
    library.base = map->l_addr;
    dl_iterate_phdr(find_statics, &library);
    if (library.first_statics.size() > kMostStatics) {
        library.error = format("its static variables take %zu bytes, and a kernel may have %zu", library.first_statics.size(), kMostStatics);
    }
}

void prepare_process() {
    const uintptr_t page = sysconf(_SC_PAGESIZE);
    window.start = settings.block_address / page * page;
    window.bytes = settings.l1_stop - window.start;
    if (window.start < kLowestMapping || !window.show(nullptr, 0)) {
        l1_bias = uintptr_t(1) << 32;
        window.show(nullptr);
    }
    static char signal_stack[1 << 17];
    const stack_t stack = {signal_stack, 0, sizeof signal_stack};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    // The handler of a fault never returns, and so never unblocks its signal.
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART;
    for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT}) sigaction(number, &action, nullptr);
    std::set_terminate([] { fault("the C++ library throws an exception"); });
    rank_process = getppid();
    action.sa_sigaction = on_tick;
    sigaction(SIGVTALRM, &action, nullptr);
    const itimerval ticks = {{0, 10000}, {0, 10000}};
    setitimer(ITIMER_VIRTUAL, &ticks, nullptr);
}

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

// A pointer to one, cut to 32 bits.
bool is_a_variable(uint32_t address) {
    const Library& library = libraries[fiber->role];
    return address - uint32_t(uintptr_t(fiber->stack)) < kStackBytes || address - uint32_t(library.base) < library.end - library.base;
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

bool trace_calls(Trouble& trouble) {
    struct Walk {
        uint32_t *next, *end;
        bool is_interrupted;
    } walk = {std::begin(trouble.calls), std::end(trouble.calls), false};
    _Unwind_Backtrace(
        [](_Unwind_Context* frame, void* given) {
            Walk& walk = *static_cast<Walk*>(given);
            const Library& library = libraries[fiber->role];
            int is_interrupted = 0;
            const uintptr_t address = _Unwind_GetIPInfo(frame, &is_interrupted);
            if (address > library.base && address < library.end) {
                *walk.next++ = address - library.base - !is_interrupted;
                walk.is_interrupted |= is_interrupted;
            }
            return walk.next == walk.end ? _URC_END_OF_STACK : _URC_NO_REASON;
        },
        &walk
    );
    return walk.is_interrupted;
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
