#include "dataflow_api.h"
#include "komorebi/device/km_worker.hpp"
#include "handlers.h"

void kernel_main() {
    constexpr auto arguments = TensorAccessorArgs<0>();
    km::Writer writer;
    writer.run([&](const km_command_t& command) {
        const uint32_t handler = km::handler(command), cb = handler == kHandlerCopy ? kThrough : kOut;
        const uint32_t tiles = handler == kHandlerCopy ? command.a1 : handler < kHandlerCopy;
        for (uint32_t tile = 0; tile < tiles; tile++) {
            if (!writer.wait_front(cb, 1)) return false;
            const uint32_t page = (writer.me() - km::first(command)) * tiles + tile;
            noc_async_write_page(page, TensorAccessor(arguments, command.a2), get_read_ptr(cb));
            if (handler != kHandlerCopy || command.a3 != 2) noc_async_write_barrier();
            cb_pop_front(cb, 1);
        }
        return true;
    });
}
