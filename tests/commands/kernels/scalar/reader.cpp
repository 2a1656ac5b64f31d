#include "komorebi/device/core/km_worker.hpp"
#include "handlers.h"

void kernel_main() {
    km::Reader reader;
    reader.run([&](const km_command_t& command) {
        if (km::handler(command) == kHandlerSpin) {
            for (volatile uint32_t turn = 0; turn < command.a1;) turn = turn + 1;
        }
        if (km::handler(command) == kHandlerOwn) km::l1(command.a0)[0] = next_number();
        if (km::handler(command) == kHandlerRelay) {
            for (const uint32_t start = km::wall(); km::wall() - start < command.a1;);
        }
        // With nothing to wait on but the word itself.
        if (km::handler(command) == kHandlerFlag) {
            while (km::l1(command.a0)[0] == 0) invalidate_l1_cache();
            km::l1(command.a0)[1] = km::wall() - km::l1(command.a0)[0];
        }
    });
}
