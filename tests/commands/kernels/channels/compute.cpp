#include "komorebi/device/km_tree.hpp"
#include "handlers.h"

static void add(uint32_t cb, uint32_t tile) {
    copy_tile(cb, tile, 1);
    add_binary_tile(0, 1, 0);
}

static void pack(km::Compute& compute) {
    if (compute.reserve_back(kOut, 1)) pack_tile(0, kOut), cb_push_back(kOut, 1);
}

void km_program(km::Compute& compute, const km_command_t& command) {
    const km::Group group = km::group_of(command, compute.me());
    const uint32_t handler = km::handler(command);
    if (handler > kHandlerCast) return;
    for (uint32_t turn = 0; turn < (handler == kHandlerReduce ? command.a3 : 1); turn++) {
        tile_regs_acquire();
        if (handler == kHandlerCast) {
            for (uint32_t block = 0; block < command.a3 && km::broadcast_receive(compute, kLine, 1); block++) {
                add(kLine, 0);
                km::broadcast_done(kLine, 1);
            }
            km::broadcast_end(compute, kLine, 1, compute.arg(0), command.a3);
        } else if (compute.wait_front(kOwn, 1)) {
            copy_tile(kOwn, 0, 0);
            cb_pop_front(kOwn, 1);
            km::reduce(compute, kArrival, group, command.a2, [](uint32_t slot) { add(kArrival.cb, km::slot_page(kArrival, slot)); });
        }
        pack(compute);
        if (handler == kHandlerAllReduce) km::all_reduce_take(compute, kArrival, group, [&] { copy_tile(kArrival.cb, 0, 0), pack(compute); });
        tile_regs_release();
    }
}
