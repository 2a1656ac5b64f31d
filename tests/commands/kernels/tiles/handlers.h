#pragma once
#include <stdint.h>

// Each core takes a1 tiles of the tensor a0, from tile rank * a1, and writes one tile of a2.
constexpr uint32_t kHandlerSum = 1;
constexpr uint32_t kHandlerProduct = 2;
constexpr uint32_t kHandlerOperation = 3;
// These pass compute by. a3 leaves a barrier out.
constexpr uint32_t kHandlerCopy = 4;
constexpr uint32_t kHandlerParts = 5;
constexpr uint32_t kHandlerWithin = 6;

constexpr uint32_t kIn = 0, kOut = 16, kThrough = 1;
enum Operation { kAdd, kSubtract, kMultiply, kRows, kColumns, kTranspose, kRowSums, kColumnMaxima, kGate, kScaledRoot, kPackedOnto, kCopied,
                 kFacesSwapped, kFacesTransposed, kReciprocalSums, kMoved };
