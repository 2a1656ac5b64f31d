// Tensors in DRAM, and the transfers of a reader or a writer.
#pragma once

#include "kernel.hpp"

namespace mpiwse {

constexpr uint32_t aligned_page(uint32_t bytes) { return (bytes + 63) / 64 * 64; }

// A tensor, as a kernel addresses it.
struct Pages {
    uint32_t bank_base_address, page_size;
    bool is_dram;
    uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0, uint8_t noc = 0) const;
    uint32_t get_aligned_page_size() const { return aligned_page(page_size); }
};

void read_pages(const Pages& tensor, uint32_t first, uint32_t count, uint32_t to, uint32_t offset = 0);
void write_pages(const Pages& tensor, uint32_t first, uint32_t count, uint32_t from);

}  // namespace mpiwse

void noc_async_read(uint64_t from, uint32_t to, uint32_t bytes, uint8_t noc = 0);
void noc_async_write(uint32_t from, uint64_t to, uint32_t bytes, uint8_t noc = 0);
void noc_async_read_barrier(uint8_t noc = 0);
void noc_async_writes_flushed(uint8_t noc = 0);
void noc_async_write_barrier(uint8_t noc = 0);
inline void noc_async_atomic_barrier(uint8_t = 0) { noc_async_write_barrier(); }
inline void noc_async_full_barrier(uint8_t = 0) { noc_async_read_barrier(), noc_async_write_barrier(); }
bool ncrisc_noc_reads_flushed(uint32_t noc);
bool ncrisc_noc_nonposted_writes_sent(uint32_t noc);
bool ncrisc_noc_nonposted_writes_flushed(uint32_t noc);

void noc_semaphore_inc(uint64_t address, uint32_t by, uint8_t noc = 0);
void noc_semaphore_wait(volatile uint32_t* word, uint32_t value);
void noc_semaphore_wait_min(volatile uint32_t* word, uint32_t value);
inline void noc_semaphore_set(volatile uint32_t* word, uint32_t value) { *word = value; }

uint64_t get_noc_addr(uint32_t address);
inline uint64_t get_noc_addr(uint32_t page, const mpiwse::Pages& tensor, uint32_t offset = 0, uint8_t = 0) {
    return tensor.get_noc_addr(page, offset);
}
inline void noc_async_read_page(
    uint32_t page, const mpiwse::Pages& tensor, uint32_t to, uint32_t offset = 0, uint8_t = 0
) {
    mpiwse::read_pages(tensor, page, 1, to, offset);
}
inline void noc_async_write_page(
    uint32_t page, const mpiwse::Pages& tensor, uint32_t from, uint32_t bytes = 0, uint32_t offset = 0, uint8_t = 0
) {
    noc_async_write(from, tensor.get_noc_addr(page, offset), bytes ? bytes : tensor.page_size);
}
#define noc_async_read_tile noc_async_read_page
#define noc_async_write_tile noc_async_write_page
