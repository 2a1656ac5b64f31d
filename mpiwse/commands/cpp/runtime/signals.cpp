// What a kernel's signals mean: a first touch of L1, a fault, or a loop that only a timer can end.
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include <exception>

#include "machine.hpp"

namespace mpiwse {

uintptr_t l1_bias;

namespace {

constexpr int kStuckTicks = 3;
constexpr uintptr_t kLowestMapping = 1 << 16;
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
    if ((at - l1_bias) >> 32 || info->si_code == SI_KERNEL)
        fault("a stray pointer leads outside L1 and the kernel's own variables");
    fault(format(
        "a stray pointer leads to address %#zx, and the program's L1 is from %#lx to %#lx", at - l1_bias,
        settings.l1_start, settings.l1_stop
    ));
}

// Every 10 ms of this process's own work. The compiler puts no call in a loop with nothing in it, so only this can end
// one.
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

void show_l1() {
    if (Core* wanted = core->uses_window ? core : nullptr; window.shown != wanted) window.show(wanted);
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

}  // namespace mpiwse
