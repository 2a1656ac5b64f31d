#include "komorebi/device/km_ask.hpp"

void kernel_main() {
    km::Reader reader;
    reader.run([&](const km_command_t& command) {
        const km::Partition share = km::partition(command.a2, reader.me() - km::first(command), km::count(command));
        for (uint32_t tile = 0; tile < share.len && reader.reserve(0, 1); tile++) {
            km::read_pages(reader, command, km::Tensor<0>(command.a0), share.start + tile, 1, get_write_ptr(0));
            noc_async_read_barrier();
            cb_push_back(0, 1);
        }
    });
}
