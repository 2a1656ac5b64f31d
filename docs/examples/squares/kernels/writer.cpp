#include "komorebi/device/km_ask.hpp"

void kernel_main() {
    km::Writer writer;
    writer.run([&](const km_command_t& command) {
        const km::Partition share = km::partition(command.a2, writer.me() - km::first(command), km::count(command));
        for (uint32_t tile = 0; tile < share.len; tile++) {
            if (!writer.wait_front(16, 1)) return false;
            km::write_pages(writer, command, km::Tensor<0>(command.a1), share.start + tile, 1, get_read_ptr(16));
            noc_async_write_barrier();
            cb_pop_front(16, 1);
        }
        return true;
    });
}
