// Each kernel of a core runs this. Core a0 makes the mistake that the handler names, in the kernel a1.
#include <stdlib.h>
#include <string.h>

#include "komorebi/device/km_worker.hpp"

constexpr uint32_t kHandlerNull = 1;
constexpr uint32_t kHandlerPastL1 = 2;
constexpr uint32_t kHandlerWild = 3;
constexpr uint32_t kHandlerCopyStray = 4;
constexpr uint32_t kHandlerDivide = 5;
constexpr uint32_t kHandlerRemainder = 6;
constexpr uint32_t kHandlerRecurse = 7;
constexpr uint32_t kHandlerHugeFrame = 8;
constexpr uint32_t kHandlerIndex = 9;
constexpr uint32_t kHandlerAbort = 10;
constexpr uint32_t kHandlerExit = 11;
constexpr uint32_t kHandlerNoBuffer = 12;
constexpr uint32_t kHandlerPopEmpty = 13;
constexpr uint32_t kHandlerNoArgument = 14;
constexpr uint32_t kHandlerNoPage = 15;
constexpr uint32_t kHandlerNoTensor = 16;
constexpr uint32_t kHandlerIntoFirmware = 17;
constexpr uint32_t kHandlerEmptyLoop = 18;
constexpr uint32_t kHandlerBusyLoop = 19;
constexpr uint32_t kHandlerStarve = 20;
constexpr uint32_t kHandlerTooLong = 21;
constexpr uint32_t kHandlerPollInVain = 22;
constexpr uint32_t kHandlerFlood = 23;
constexpr uint32_t kHandlerFine = 24;

static uint32_t recurse(uint32_t depth) {
    volatile uint32_t frame[8] = {depth};
    return depth ? recurse(depth - 1) + frame[0] : 0;
}

static __attribute__((noinline)) uint32_t huge_frame(uint32_t index) { volatile uint32_t frame[1 << 20]; return frame[index] = 1; }

template <class Kernel>
static void err(Kernel& kernel, uint32_t role, const km_command_t& command) {
    const uint32_t zero = command.a9;
    volatile uint32_t sink[4] = {};
    if (km::handler(command) == kHandlerStarve && role != command.a1) kernel.wait_front(role / 2, 1);
    if (kernel.me() != command.a0 || role != command.a1) return;
    switch (km::handler(command)) {
        case kHandlerNull: *km::l1(zero) = 1; break;
        case kHandlerPastL1: sink[0] = *(volatile uint32_t*)command.a2; break;
        case kHandlerWild: (sink + 0)[(uint64_t(1) << 58) + zero] = 1; break;
        case kHandlerCopyStray: memcpy((void*)16, (void*)get_read_ptr(0), 100 + zero); break;
        case kHandlerDivide: sink[0] = command.a2 / zero; break;
        case kHandlerRemainder: sink[0] = int64_t(command.a2) % zero; break;
        case kHandlerRecurse: sink[0] = recurse(~zero); break;
        case kHandlerHugeFrame: sink[0] = huge_frame(zero); break;
        case kHandlerIndex: sink[4 + zero] = 1; break;
        case kHandlerAbort: abort();
        case kHandlerExit: exit(0);
        case kHandlerNoBuffer: sink[0] = get_write_ptr(5); break;
        case kHandlerPopEmpty: cb_pop_front(0, 1); break;
        case kHandlerNoArgument: sink[0] = kernel.arg(0); break;
        case kHandlerNoPage: noc_async_read_page(3, km::Tensor<0>(command.a2), get_write_ptr(0)); break;
        case kHandlerNoTensor: noc_async_read_page(0, km::Tensor<0>(command.a2 - 64), get_write_ptr(0)); break;
        case kHandlerIntoFirmware: noc_async_read_page(0, km::Tensor<0>(command.a2), 64); break;
        case kHandlerEmptyLoop: while (!zero) {} break;
        case kHandlerBusyLoop: while (!zero) sink[0] = sink[0] + 1; break;
        case kHandlerFlood: while (!zero) noc_async_write(1 << 20, km::Writer().core_noc(command.a0 + 1, 1 << 20), 8192); break;
        case kHandlerTooLong: kernel.wait_front(0, 3); break;
        case kHandlerPollInVain: km::Reader().wait([&] { return sink[0] == 1; }); break;
    }
}

void km_program(km::Reader& reader, const km_command_t& command) { err(reader, 0, command); }
void km_program(km::Compute& compute, const km_command_t& command) { err(compute, 1, command); }
void km_program(km::Writer& writer, const km_command_t& command) { err(writer, 2, command); writer.result(7); }
