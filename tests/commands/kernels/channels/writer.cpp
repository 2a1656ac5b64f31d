#include "komorebi/device/km_port.hpp"
#include "handlers.h"

static bool store(km::Writer& writer, const km_command_t& command, uint32_t cb, uint32_t page) {
    if (!km::reduce_result(writer, cb, 1)) return false;
    km::write_pages(writer, command, km::Tensor<0>(command.a1), page, 1, get_read_ptr(cb));
    noc_async_write_barrier();
    cb_pop_front(cb, 1);
    return true;
}

bool km_program(km::Writer& writer, const km_command_t& command) {
    const km::Group group = km::group_of(command, writer.me());
    switch (km::handler(command)) {
        case kHandlerReduce:
            for (uint32_t turn = 0; turn < command.a3; turn++) {
                if (!(group.rank ? km::reduce_emit(writer, command, kArrival, group, command.a2, kOut, 1) : store(writer, command, kOut, turn))) {
                    return false;
                }
            }
            return true;
        case kHandlerAllReduce:
            return km::all_reduce_emit(writer, command, kArrival, group, command.a2, kOut, 1) && store(writer, command, kOut, group.rank);
        case kHandlerSend: return km::emit(writer, command, kMailbox, kOwn, 1, writer.me() + command.a2, command.a3, 0);
        default: return store(writer, command, km::handler(command) == kHandlerCast ? kOut : kMail, group.rank);
    }
}
