#include "api/compute/eltwise_binary.h"
#include "komorebi/device/km_worker.hpp"
#include "handlers.h"

static void operate(uint32_t operation) {
    switch (operation) {
        case kAdd: return add_init(kIn, kIn), add_tiles(kIn, kIn, 0, 1, 0);
        case kSubtract: return sub_tiles_init(kIn, kIn), sub_tiles(kIn, kIn, 0, 1, 0);
        case kMultiply: return mul_init(kIn, kIn), mul_tiles(kIn, kIn, 0, 1, 0);
        case kRows: return add_tiles_bcast_rows(kIn, kIn, 0, 1, 0);
        case kColumns: return mul_tiles_bcast<BroadcastType::COL>(kIn, kIn, 0, 1, 0);
        case kTranspose: return transpose_wh_tile(kIn, 1, 0);
        case kRowSums: return reduce_tile<PoolType::SUM, ReduceDim::REDUCE_ROW>(kIn, kIn, 0, 1, 0);
        case kColumnMaxima: return reduce_tile<PoolType::MAX, ReduceDim::REDUCE_COL>(kIn, kIn, 0, 1, 0);
        case kReciprocalSums:
            reduce_init<PoolType::SUM, ReduceDim::REDUCE_ROW>(kIn, kIn, kOut);
            return reduce_tile<PoolType::SUM, ReduceDim::REDUCE_ROW>(kIn, kIn, 0, 1, 0), recip_tile(0);
    }
    copy_init(kIn, operation == kFacesSwapped, operation == kFacesTransposed);
    copy_tile(kIn, 0, 0);
    if (operation == kMoved) copy_tile(kIn, 1, 1), copy_dest_values<DataFormat::Float16_b>(1, 0);
    if (operation == kGate) silu_tile(0), mul_reuse_dest_tiles<EltwiseBinaryReuseDestType::DEST_TO_SRCA>(kIn, 1, 0);
    if (operation == kScaledRoot) abs_tile(0), sqrt_tile(0), mul_unary_tile(0, 0x40400000);
}

// Threads may each have a variable of one name, and write to one array.
void mark(uint32_t* words, uint32_t count) {
    UNPACK(({ for (uint32_t word = 0; word < count; word++) words[word] = count == 1; }));
    PACK(({ for (uint32_t word : {1, 2}) words[word]++; }));
    MATH(({ uint32_t word = 3; words[word] += count >= 2; }));
}

void kernel_main() {
    km::Compute compute;
    compute_kernel_hw_startup<SrcOrder::Reverse>(kIn, kIn, kOut);
    compute.run([&](const km_command_t& command) {
        const uint32_t handler = km::handler(command), each = handler == kHandlerSum ? 1 : 2;
        if (handler > kHandlerOperation) return;
        tile_regs_acquire();
        for (uint32_t tile = 0; tile < command.a1 && compute.wait_front(kIn, each); tile += each) {
            if (handler == kHandlerSum) copy_init(kIn), copy_tile(kIn, 0, 1), add_binary_tile(0, 1, 0);
            if (handler == kHandlerProduct) matmul_init(kIn, kIn), matmul_tiles(kIn, kIn, 0, 1, 0);
            if (handler == kHandlerOperation) operate(command.a3);
            cb_pop_front(kIn, each);
        }
        tile_regs_commit();
        tile_regs_wait();
        cb_reserve_back(kOut, 1);
        pack_tile(0, kOut);
        if (handler == kHandlerOperation && command.a3 == kPackedOnto) {
            pack_reconfig_l1_acc(1), pack_tile<true>(0, kOut, 0), pack_reconfig_l1_acc(0);
        }
        reduce_uninit();
        cb_push_back(kOut, 1);
        tile_regs_release();
    });
}
