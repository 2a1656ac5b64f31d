#include "api/compute/eltwise_binary.h"
#include "komorebi/device/km_worker.hpp"

void kernel_main() {
    km::Compute compute;
    compute_kernel_hw_startup(0, 0, 16);
    mul_init(0, 0);
    compute.run([&](const km_command_t& command) {
        const km::Partition share = km::partition(command.a2, compute.me() - km::first(command), km::count(command));
        for (uint32_t tile = 0; tile < share.len && compute.wait_front(0, 1); tile++) {
            tile_regs_acquire();
            mul_tiles(0, 0, 0, 0, 0);
            tile_regs_commit();
            cb_pop_front(0, 1);
            tile_regs_wait();
            if (compute.reserve_back(16, 1)) {
                pack_tile(0, 16);
                cb_push_back(16, 1);
            }
            tile_regs_release();
        }
    });
}
