// Comes before a kernel's source. Komorebi and tt-metal move their headers between revisions, so those are empty here.
#include "arguments.hpp"
#include "broadcast.hpp"
#include "messages.hpp"
#include "movement.hpp"
#include "ports.hpp"

#ifdef MPIWSE_MOVER
constexpr uint8_t noc_index = MPIWSE_MOVER;
#else
#include "compute.hpp"
#endif

// The one instruction of the card's that kernels write themselves.
asm(".macro fence operands:vararg\n.endm");
