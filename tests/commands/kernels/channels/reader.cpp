#include "komorebi/device/movement/km_broadcast.hpp"
#include "komorebi/device/movement/km_port.hpp"
#include "handlers.h"

static bool fetch(km::Reader& reader, const km_command_t& command, uint32_t page) {
    if (!reader.reserve(kOwn, 1)) return false;
    km::read_pages(reader, command, km::Tensor<0>(command.a0), page, 1, get_write_ptr(kOwn));
    noc_async_read_barrier();
    cb_push_back(kOwn, 1);
    return true;
}

static void cast(km::Reader& reader, const km_command_t& command) {
    km::Broadcast line(reader, command, 0);
    if (!line.included()) return;
    uint32_t words = 0;
    for (uint32_t block = 0; block < command.a3; block = line.blocks()) {
        if (line.sender()) {
            const uint32_t address = line.reserve(block);
            if (!address || !km::item_fits(kLine, address, 1) || km::item_fits(kLine, address, line.window() + 1)) return;
            km::read_pages(reader, command, km::Tensor<0>(command.a0), reader.me() % 12 + block, line.pages(), address);
        }
        if (!(line.sender() ? line.cast(block, reader.me() + block) : line.arrive(block))) return;
        words = 3 * words + line.word();
    }
    km::l1(command.a2)[0] = words;
    line.finish();
}

void km_program(km::Reader& reader, const km_command_t& command) {
    const km::Group group = km::group_of(command, reader.me());
    switch (km::handler(command)) {
        case kHandlerReduce:
            for (uint32_t turn = 0; turn < command.a3; turn++) {
                if (!fetch(reader, command, group.rank + turn) || !km::reduce_arrive(reader, command, kArrival, group, command.a2)) return;
            }
            break;
        case kHandlerAllReduce:
            fetch(reader, command, group.rank) && km::all_reduce_arrive(reader, command, kArrival, group, command.a2);
            break;
        case kHandlerCast: return cast(reader, command);
        case kHandlerSend: fetch(reader, command, group.rank); break;
        case kHandlerReceive: km::arrive(reader, command, kMailbox, command.a3, 1); break;
    }
}
