#include "komorebi/device/km_worker.hpp"

void km_program(km::Reader&, const km_command_t&) {}
void km_program(km::Compute&, const km_command_t&) {}
void km_program(km::Writer&, const km_command_t&) {}
