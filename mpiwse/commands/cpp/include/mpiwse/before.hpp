// Comes before a kernel's source. Komorebi and tt-metal move their headers between revisions, so those are empty here.
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "arguments.hpp"
#include "broadcast.hpp"
#include "messages.hpp"
#include "movement.hpp"
#include "ports.hpp"

#define ARCH_BLACKHOLE 1
#ifdef MPIWSE_MOVER
constexpr uint8_t noc_index = MPIWSE_MOVER;
#if MPIWSE_MOVER
#define COMPILE_FOR_NCRISC 1
#else
#define COMPILE_FOR_BRISC 1
#endif
#else
#define TRISC_UNPACK 1
#define TRISC_MATH 1
#define TRISC_PACK 1
// The compiler shows this text to a kernel that uses the value.
#define COMPILE_FOR_TRISC "compute is one thread in mpiwse, so use UNPACK(), MATH() or PACK()"
#include "compute.hpp"
#endif

// The one instruction of the card's that kernels write themselves.
asm(".macro fence operands:vararg\n.endm");
