#include "api/dataflow/dataflow_api.h"
#include "komorebi/device/tensors/km_ask.hpp"
#include "handlers.h"

void kernel_main() {
    km::Reader reader;
    reader.run([&](const km_command_t& command) {
        const uint32_t rank = reader.me() - km::first(command), handler = km::handler(command);
        const km::Tensor<0> source(command.a0);
        // Tile 0 goes to its target by way of two copies within L1.
        if (handler == kHandlerWithin) {
            const uint32_t first = get_write_ptr(kIn), bytes = get_tile_size(kIn);
            noc_async_read_page(0, source, first);
            noc_async_read_barrier();
            noc_async_write(first, get_noc_addr(first + bytes), bytes);
            noc_async_write_barrier();
            noc_async_read(get_noc_addr(first + bytes), first + 2 * bytes, bytes);
            noc_async_read_barrier();
            return noc_async_write_page(0, km::Tensor<0>(command.a2), first + 2 * bytes);
        }
        if (handler == kHandlerParts) {
            const uint32_t scratch = get_write_ptr(kThrough);
            noc_async_read(source.get_noc_addr(1, 64 * rank), scratch, 64);
            noc_async_read_barrier();
            noc_async_write(scratch, get_noc_addr(0, km::Tensor<0>(command.a2), 64 * (km::count(command) - 1 - rank)), 64);
            return;
        }
        const uint32_t cb = handler == kHandlerCopy ? kThrough : kIn;
        for (uint32_t tile = 0; tile < command.a1; tile++) {
            if (!reader.reserve(cb, 1)) return;
            km::read_pages(reader, command, source, rank * command.a1 + tile, 1, get_write_ptr(cb));
            if (handler != kHandlerCopy || command.a3 != 1) noc_async_read_barrier();
            cb_push_back(cb, 1);
        }
    });
}
