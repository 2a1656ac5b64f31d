#pragma once
#include <stdint.h>

// a0 is the source, a1 the target, a2 the form, and a3 the turns of a reduce or the blocks of a broadcast.
constexpr uint32_t kHandlerReduce = 1;
constexpr uint32_t kHandlerAllReduce = 2;
constexpr uint32_t kHandlerCast = 3;
// Each core sends its tile to the core a2 further on, at port a3.
constexpr uint32_t kHandlerSend = 4;
// Each writes the tile that has come at port a3.
constexpr uint32_t kHandlerReceive = 5;

constexpr uint32_t kOwn = 0, kLine = 2, kMail = 3, kOut = 16;
constexpr km::Arrival kArrival = {1, 12}, kMailbox = {kMail, 1};
