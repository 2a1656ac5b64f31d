// A kernel's compile arguments, and the tensors that they describe. The compiler defines MPIWSE_COMPILE_ARGS.
#pragma once

#include "dataflow.hpp"

namespace mpiwse {
constexpr uint32_t compile_args[] = {MPIWSE_COMPILE_ARGS 0};

template <uint32_t index>
constexpr uint32_t compile_arg() {
    static_assert(index + 1 < sizeof compile_args / 4, "the program's compile_args have too few words for this kernel");
    return compile_args[index];
}
}  // namespace mpiwse

#define get_compile_time_arg_val(index) mpiwse::compile_arg<(index)>()

// The two words of `tensor.tensor_args()`.
template <uint32_t offset, uint32_t = 0>
struct TensorAccessorArgs {
    static constexpr bool is_dram = mpiwse::compile_arg<offset>();
    static constexpr uint32_t page_size = mpiwse::compile_arg<offset + 1>();
    static constexpr uint32_t get_aligned_page_size() { return mpiwse::aligned_page(page_size); }
    static constexpr uint32_t num_compile_time_args() { return 2; }
    static constexpr uint32_t next_compile_time_args_offset() { return offset + 2; }
};

template <class Args>
struct TensorAccessor : mpiwse::Pages {
    TensorAccessor(const Args&, uint32_t address, uint32_t page_size = Args::page_size)
        : Pages{address, page_size, Args::is_dram} {}
};

template <bool in_dram>
struct InterleavedAddrGen {
    uint32_t bank_base_address, page_size;
    operator mpiwse::Pages() const { return {bank_base_address, page_size, in_dram}; }
    uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0) const { return ::get_noc_addr(page, *this, offset); }
};

namespace km {

template <uint32_t offset>
struct Tensor : TensorAccessor<TensorAccessorArgs<offset>> {
    explicit Tensor(uint32_t address) : TensorAccessor<TensorAccessorArgs<offset>>({}, address) {}
    static constexpr uint32_t next_compile_time_args_offset() { return offset + 2; }
};

inline bool read_pages(
    const Core&, const km_command_t&, const mpiwse::Pages& tensor, uint32_t first, uint32_t pages, uint32_t to
) {
    return mpiwse::read_pages(tensor, first, pages, to), true;
}

inline bool write_pages(
    const Core&, const km_command_t&, const mpiwse::Pages& tensor, uint32_t first, uint32_t pages, uint32_t from
) {
    return mpiwse::write_pages(tensor, first, pages, from), true;
}

template <uint32_t offset>
bool read_pages(
    const Core& core, const km_command_t& command, TensorAccessorArgs<offset>, uint32_t address, uint32_t first,
    uint32_t pages, uint32_t to
) {
    return read_pages(core, command, Tensor<offset>(address), first, pages, to);
}

template <uint32_t offset>
bool write_pages(
    const Core& core, const km_command_t& command, TensorAccessorArgs<offset>, uint32_t address, uint32_t first,
    uint32_t pages, uint32_t from
) {
    return write_pages(core, command, Tensor<offset>(address), first, pages, from);
}

}  // namespace km
