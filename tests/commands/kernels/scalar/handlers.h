#pragma once
#include <stdint.h>

constexpr uint32_t kHandlerShare = 1;
constexpr uint32_t kHandlerCount = 2;
constexpr uint32_t kHandlerSpin = 3;
constexpr uint32_t kHandlerBlock = 4;
constexpr uint32_t kHandlerHash = 5;
constexpr uint32_t kHandlerFlag = 6;
constexpr uint32_t kHandlerSleep = 7;
constexpr uint32_t kHandlerRing = 8;
constexpr uint32_t kHandlerPoke = 9;
constexpr uint32_t kHandlerRelay = 10;
constexpr uint32_t kHandlerOwn = 11;

inline uint32_t next_number() {
    static uint32_t number;
    return ++number;
}
