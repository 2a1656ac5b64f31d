// The process that runs one rank's kernels, so that nothing which they do can harm the rank. cpp_worker.py is its other
// end.
//
// Each message is a count of parts, their lengths, and their bytes. The first part of an order starts with its kind.
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "machine.hpp"

using namespace mpiwse;

namespace {

enum Order { kLayout, kTensors, kBegin, kGo, kEndMessages, kExpire, kSettle, kCounts };

FILE *orders, *replies;
std::vector<Core> cores;
std::vector<uint32_t> arguments;
// Those of the command that is running.
std::vector<Core*> group;

template <class T>
std::vector<T> table(const Bytes& part) {
    std::vector<T> rows(part.size() / sizeof(T));
    memcpy(rows.data(), part.data(), rows.size() * sizeof(T));
    return rows;
}

void read_exactly(void* into, size_t bytes) {
    if (fread(into, 1, bytes, orders) != bytes) _exit(0);
}

std::vector<Bytes> read_order() {
    int64_t count;
    read_exactly(&count, sizeof count);
    std::vector<int64_t> lengths(count);
    read_exactly(lengths.data(), count * sizeof count);
    std::vector<Bytes> parts;
    for (const int64_t length : lengths) read_exactly(parts.emplace_back(length).data(), length);
    return parts;
}

struct Reply {
    std::vector<int64_t> lengths;
    std::vector<const void*> parts;

    template <class T>
    void add(const std::vector<T>& rows) {
        lengths.push_back(rows.size() * sizeof(T)), parts.push_back(rows.data());
    }

    void send() {
        const int64_t count = parts.size();
        // What the kernels have printed comes before what the script prints next.
        fflush(stdout);
        fwrite(&count, sizeof count, 1, replies);
        fwrite(lengths.data(), sizeof count, count, replies);
        for (int64_t index = 0; index < count; index++) fwrite(parts[index], 1, lengths[index], replies);
        fflush(replies);
    }
};

void set_up(int count, char** words) {
    std::map<std::string, std::string> given;
    for (int index = 1; index < count; index++) {
        const char* value = strchr(words[index], '=');
        given[std::string(words[index], value - words[index])] = value + 1;
    }
#define X(name) settings.name = std::stod(given.at(#name));
    MPIWSE_SETTINGS(X)
    MPIWSE_RATES(X)
#undef X
    orders = fdopen(std::stoi(given.at("socket")), "r"), replies = fdopen(dup(fileno(orders)), "w");
    setvbuf(replies, nullptr, _IOFBF, 1 << 18);

    // The rank decides when to stop.
    for (int number : {SIGINT, SIGTERM, SIGUSR1}) signal(number, SIG_IGN);

    prepare_process();
    void* l1 =
        mmap(nullptr, settings.cores * settings.l1_stride, PROT_READ | PROT_WRITE, MAP_SHARED, settings.l1_file, 0);
    if (l1 == MAP_FAILED) perror("mpiwse: the cores' L1"), _exit(1);
    cores = std::vector<Core>(settings.cores);
    for (size_t index = 0; index < cores.size(); index++) {
        const uint32_t units = std::min<int64_t>((settings.wait_limit + 1023) / 1024, UINT32_MAX);
        cores[index].args = {
            uint32_t(settings.first_core + index),
            uint32_t(settings.all_cores),
            uint32_t(settings.depth),
            uint32_t(settings.width),
            units,
            0
        };
        cores[index].l1 = static_cast<uint8_t*>(l1) + index * settings.l1_stride;
        for (Role role : {kReader, kCompute, kWriter}) cores[index].fibers[role].role = role;
    }
    const char* names[kRoles] = {"reader", "compute", "writer"};
    for (Role role : {kReader, kCompute, kWriter}) {
        if (given.count(names[role])) load_kernel(role, given[names[role]].c_str());
    }
}

void take_layout(const Bytes& buffers, const Bytes& words) {
    memcpy(layouts, buffers.data(), sizeof layouts);
    arguments = table<uint32_t>(words);
    for (size_t index = 0; index < cores.size() && !arguments.empty(); index++) {
        cores[index].arguments = arguments.data() + index * (arguments.size() / cores.size());
    }
}

void end_last_command() {
    for (Core* each : group) end_command(*each);
    group.clear();
}

// A core whose clock is never has given up before it took the command.
void begin(int64_t first, const std::vector<Time>& clocks) {
    for (size_t index = 0; index < clocks.size(); index++) {
        if (clocks[index] >= kNever) continue;
        group.push_back(&cores[first - settings.first_core + index]);
        begin_command(*group.back(), clocks[index]);
    }
}

void take_pages(const Bytes* pages) {
    for (auto& [key, batch] : this_round.batches) {
        if (!key.first) continue;
        const uint8_t* from = pages++->data();
        for (size_t index = 0; index < batch.accesses.size(); from += batch.accesses[index++].bytes) {
            batch.landings[index]->data.assign(from, from + batch.accesses[index].bytes);
            batch.landings[index]->has_data = true;
        }
    }
}

void take_letters(const Bytes& bytes) {
    Letter letter;
    for (size_t at = 0; at < bytes.size(); at += sizeof letter + letter.bytes) {
        memcpy(&letter, &bytes[at], sizeof letter);
        receive(cores[letter.receiver - settings.first_core], letter, &bytes[at] + sizeof letter);
    }
}

// Nothing on any rank can go on by itself. The blocked fibers hear that no one will end their wait.
void expire() {
    for (Core* each : group) {
        for (Fiber& it : each->fibers) {
            if (it.state == Fiber::kBlocked) it.state = Fiber::kReady, it.has_expired = true;
        }
    }
}

void reply() {
    int64_t unfinished = 0, busy = 0, latest = 0, earliest = kNever, landing = kNever;
    for (const auto& [letter, data] : this_round.letters) landing = std::min(landing, letter.time);
    for (const Core* each : group) {
        for (const Fiber& it : each->fibers) {
            unfinished += it.state != Fiber::kDone;
            if (it.state == Fiber::kReady) earliest = std::min(earliest, it.clock);
        }
        if (!each->events.empty()) landing = std::min(landing, each->events.begin()->first);
        busy += !each->channels.mail.is_idle || each->is_stopping;
        latest = std::max(latest, each->fibers[kCompute].clock);
    }
    std::vector<int64_t> status = {unfinished,
                                   busy,
                                   latest,
                                   std::min(earliest, landing),
                                   landing,
                                   this_round.read_bytes,
                                   this_round.written_bytes};
    status.push_back(group.empty() ? 0 : group[0]->result);
    for (const auto& [key, batch] : this_round.batches) status.insert(status.end(), {key.first, key.second});

    std::vector<Time> ends;
    for (size_t index = 0; index < group.size() && !unfinished; index++) {
        const Fiber* fibers = group[index]->fibers;
        ends.push_back(std::max({fibers[kReader].clock, fibers[kCompute].clock, fibers[kWriter].clock}));
    }
    // By receiver, so that each rank's are one stretch. The index has each letter's receiver and first byte.
    auto& letters = this_round.letters;
    std::stable_sort(letters.begin(), letters.end(), [](const auto& one, const auto& other) {
        return one.first.receiver < other.first.receiver;
    });
    std::vector<int64_t> index;
    Bytes bytes;
    for (const auto& [letter, data] : letters) {
        index.insert(index.end(), {letter.receiver, int64_t(bytes.size())});
        bytes.insert(
            bytes.end(), reinterpret_cast<const uint8_t*>(&letter), reinterpret_cast<const uint8_t*>(&letter + 1)
        );
        bytes.insert(bytes.end(), data.begin(), data.end());
    }
    Reply message;
    message.add(status), message.add(this_round.troubles), message.add(ends), message.add(index), message.add(bytes);
    for (const auto& [key, batch] : this_round.batches) message.add(batch.accesses), message.add(batch.data);
    message.send();
}

void send_counts() {
    std::vector<Counts> counts;
    for (const Core& each : cores) counts.push_back(each.counts);
    Reply message;
    message.add(counts), message.send();
}

}  // namespace

int main(int count, char** words) {
    set_up(count, words);
    for (;;) {
        const std::vector<Bytes> parts = read_order();
        const std::vector<int64_t> head = table<int64_t>(parts[0]);
        switch (head[0]) {
            case kLayout: take_layout(parts[1], parts[2]); continue;
            case kTensors: tensors = table<DramTensor>(parts[1]); continue;
            case kBegin:
                end_last_command();
                deadline = head[2], is_dynamic = head[3], known_until = head[4], block = parts[4];
                memcpy(&command, parts[2].data(), sizeof command);
                begin(head[1], table<Time>(parts[3]));
                take_letters(parts[1]);
                break;
            case kGo: known_until = head[1], take_letters(parts[1]), take_pages(parts.data() + 2); break;
            case kSettle:
                end_last_command();
                take_letters(parts[1]);
                for (Core& each : cores) {
                    if (std::all_of(each.fibers, each.fibers + kRoles, [](Fiber& it) {
                            return it.state == Fiber::kDone;
                        }))
                        run_core(each);
                }
                break;
            case kCounts: send_counts(); continue;
            case kExpire: expire(); break;
            case kEndMessages:
                for (Core* each : group) each->channels.mail.end = head[1], wake(*each);
                break;
        }
        this_round = {};
        for (Core* each : group) run_core(*each);
        reply();
    }
}
