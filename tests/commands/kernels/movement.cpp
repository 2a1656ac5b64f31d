#include "komorebi/device/km_movement.hpp"

// Copies the a2 by a3 pages of a0 to a1, column by column.
void kernel_main() {
    km::Movement movement;
    movement.run([&](const km_command_t& command) {
        const uint32_t rows = command.a2, columns = command.a3;
        const km::Pattern pattern = km::Pattern::of(command.a4);
        const km::Walk down = {0, columns, 1, rows, columns, 1, 0, 1, rows, rows, 1};
        const km::Stream read(km::kMoveRead, km::Tensor<0>(command.a0), down, 1, {0, 1}, pattern);
        const km::Stream write(km::kMoveWrite, km::Tensor<0>(command.a1), 0, rows * columns, rows, 1, {0, 1}, pattern);
        return movement.move(read, write);
    });
}
