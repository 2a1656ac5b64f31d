#include <climits>
#include <cstdlib>

#include "api/dataflow/dataflow_api.h"
#include "komorebi/device/km_worker.hpp"
#include "handlers.h"

struct Tally {
    uint32_t value;
    Tally() : value(km::wall() ? FIRST_COUNT : 0) {}
} tally;

void kernel_main() {
    km::Writer writer;
    uint32_t commands = 0;
    volatile uint32_t* log = km::l1(writer.arg(0));
    log[0] = writer.arg(1) + get_compile_time_arg_val(0);
    writer.run([&](const km_command_t& command) {
        const km::Group group = km::group_of(command, writer.me());
        commands++;
        switch (km::handler(command)) {
            case 0: writer.result(command.a0 + command.a9); break;
            case kHandlerShare: {
                const km::Partition part = km::partition(command.a1, group.rank, group.size);
                ((volatile tt_l1_ptr uint32_t*)command.a0)[0] = part.start;
                reinterpret_cast<volatile tt_l1_ptr uint32_t*>(command.a0)[1] = part.len;
                km::l1(command.a0)[2] = (uint32_t)km::l1(command.a0 + 8) - command.a0;
                break;
            }
            case kHandlerCount: {
                static uint32_t calls;
                km::l1(command.a0)[0] = ++calls;
                km::l1(command.a0)[1] = ++tally.value;
                writer.result(command.sequence);
                break;
            }
            case kHandlerSpin:
                for (volatile uint32_t turn = 0; turn < command.a0;) turn = turn + 1;
                break;
            case kHandlerBlock: {
                const km::Block block = writer.block(command);
                uint32_t sum = 0;
                for (uint32_t word = 0; word < block.bytes / 4; word++) sum += (word + 1) * block.words[word];
                writer.result(sum);
                break;
            }
            case kHandlerHash: {
                const unsigned long mixed = command.a0 * 2654435761UL >> 8;
                writer.result(mixed + (UINT64_C(1) << 40 >> 40) + sizeof(long int) + (char(command.a0) < 0) + sizeof "1L long");
                break;
            }
            case kHandlerFlag:
                for (volatile uint32_t turn = 0; turn < 1000;) turn = turn + 1;
                km::l1(command.a0)[0] = km::wall();
                break;
            case kHandlerSleep: {
                const uint32_t start = km::wall();
                writer.result(writer.poll([&] { return km::wall() - start >= command.a0; }, command.a1));
                break;
            }
            // A token goes once round the group, and each core adds its number.
            case kHandlerRing: {
                volatile uint32_t* words = km::l1(command.a0);
                const uint32_t next = group.core((group.rank + 1) % group.size);
                if (group.rank) noc_semaphore_wait(words + 1, 1);
                words[0] = words[0] + writer.me();
                noc_async_write(command.a0, writer.core_noc(next, command.a0), 4);
                noc_semaphore_inc(writer.core_noc(next, command.a0 + 4), 1);
                if (!group.rank && !writer.wait([&] { return words[1] == 1; })) return false;
                writer.result(words[0]);
                break;
            }
            // Each core waits for the one before it, in the way a2, works for a1 cycles, and tells the next.
            case kHandlerRelay: {
                volatile uint32_t* words = km::l1(command.a0);
                auto is_told = [&] { return words[0] != 0; };
                if (group.rank && command.a2 == 0) noc_semaphore_wait(words, 1);
                while (group.rank && command.a2 == 1 && writer.poll(is_told, 4) == km::kGaveLimit) words[1] = words[1] + 1;
                while (group.rank && command.a2 == 2 && !is_told()) invalidate_l1_cache();
                writer.poll([] { return false; }, command.a1 / 1024);
                noc_semaphore_inc(writer.core_noc(writer.me() + 1, command.a0), 1);
                break;
            }
            case kHandlerOwn: {
                unsigned long all = ULONG_MAX;
                uint_fast32_t wraps = all;
                km::l1(command.a0)[1] = next_number();
                km::l1(command.a0)[2] = rand();
                km::l1(command.a0)[3] = (all == ULONG_MAX) + (++wraps == 0) + (long(LONG_MAX) > 0) + __builtin_clzl(command.a1);
                break;
            }
            case kHandlerPoke: noc_semaphore_inc(writer.core_noc(command.a1, command.a0), command.a2); break;
        }
        return true;
    });
    log[1] = commands;
}
