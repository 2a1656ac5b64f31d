// What the compiler's instrumentation calls, and what stands in for parts of the C library.
#include "machine.hpp"

extern "C" {
// rewriting.py makes each block of a kernel pay for its instructions.
#define X(cycles) \
    void mpiwse_spend_##cycles() { mpiwse::spend(cycles); }
// clang-format off
X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) X(16) X(32) X(256)
// clang-format on
#undef X

#define X(name, text) \
    void name() { mpiwse::fault(text); }
X(__ubsan_handle_divrem_overflow_abort, "an integer is divided by zero")
X(__ubsan_handle_out_of_bounds_abort, "an index lies outside its array")
X(__ubsan_handle_missing_return, "a function ends without returning its value")
X(__wrap___stack_chk_fail, "a write past a local array has spoilt the stack")
X(__wrap_exit, "the kernel calls exit")
#undef X

void* __wrap_memcpy(void* to, const void* from, size_t bytes) {
    return memmove(to, from, bytes), mpiwse::spend(mpiwse::copying(bytes)), to;
}
void* __wrap_memmove(void* to, const void* from, size_t bytes) { return __wrap_memcpy(to, from, bytes); }
void* __wrap_memset(void* to, int value, size_t bytes) {
    return memset(to, value, bytes), mpiwse::spend(mpiwse::copying(bytes)), to;
}

void __wrap___assert_fail(const char* condition) {
    mpiwse::fault(mpiwse::format("the assertion `%s` fails", condition));
}

// Each kernel of each core has its own sequence. The multiplier is that of Knuth's MMIX.
void __wrap_srand(unsigned seed) { mpiwse::fiber->random_state = seed; }
int __wrap_rand() {
    return (mpiwse::fiber->random_state = mpiwse::fiber->random_state * 6364136223846793005 + 1) >> 32 & RAND_MAX;
}
}
