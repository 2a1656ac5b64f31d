// The three kernels' code: its loading, each core's statics, and the calls that lead to a place in it.
#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>
#include <unwind.h>

#include "machine.hpp"

namespace mpiwse {

namespace {

constexpr size_t kMostStatics = 64 << 10;

// A role's code is loaded once, so each fiber's statics are swapped in.
struct Library {
    void (*main)() = nullptr;
    std::string error;
    uintptr_t base = 0, end = 0;
    uint8_t* statics = nullptr;
    Bytes first_statics;
    Fiber* owner = nullptr;
} libraries[kRoles];

int find_statics(dl_phdr_info* loaded, size_t, void* wanted) {
    Library& library = *static_cast<Library*>(wanted);
    if (loaded->dlpi_addr != library.base) return 0;
    uintptr_t start = UINTPTR_MAX, constant_until = 0;
    for (int index = 0; index < loaded->dlpi_phnum; index++) {
        const auto& segment = loaded->dlpi_phdr[index];
        const uintptr_t from = library.base + segment.p_vaddr, to = from + segment.p_memsz;
        if (segment.p_type == PT_GNU_RELRO) constant_until = to;
        if (segment.p_type == PT_LOAD) library.end = std::max(library.end, to);
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_W) start = std::min(start, from);
    }
    start = std::min(std::max(start, constant_until), library.end);
    library.statics = reinterpret_cast<uint8_t*>(start);
    library.first_statics.assign(library.statics, library.statics + (library.end - start));
    return 1;
}

}  // namespace

void load_kernel(Role role, const char* path) {
    Library& library = libraries[role];
    void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        const char *why = dlerror() + strlen(path), *symbol = strrchr(why, ' ') + 1;
        const char* name = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
        library.error = "it cannot be loaded" + std::string(why, symbol) + (name ? name : symbol);
        return;
    }
    link_map* map;
    dlinfo(handle, RTLD_DI_LINKMAP, &map);
    library.main = reinterpret_cast<void (*)()>(dlsym(handle, "mpiwse_main"));
    library.base = map->l_addr;
    dl_iterate_phdr(find_statics, &library);
    if (library.first_statics.size() > kMostStatics) {
        library.error = format(
            "its static variables take %zu bytes, and a kernel may have %zu", library.first_statics.size(), kMostStatics
        );
    }
}

void swap_statics(Fiber& next) {
    Library& library = libraries[next.role];
    if (library.owner != &next) {
        if (library.owner)
            library.owner->statics.assign(library.statics, library.statics + library.first_statics.size());
        const Bytes& statics = next.stack ? next.statics : library.first_statics;
        std::copy(statics.begin(), statics.end(), library.statics);
        library.owner = &next;
    }
}

void call_kernel() {
    const Library& library = libraries[fiber->role];
    if (!library.error.empty()) fault(library.error);
    auto nothing = [](const km_command_t&) { return true; };
    library.main ? library.main() : run_commands(Callback<bool, const km_command_t&>(nothing));
}

// A pointer to one, cut to 32 bits.
bool is_a_variable(uint32_t address) {
    const Library& library = libraries[fiber->role];
    return address - uint32_t(uintptr_t(fiber->stack)) < kStackBytes ||
           address - uint32_t(library.base) < library.end - library.base;
}

bool trace_calls(Trouble& trouble) {
    struct Walk {
        uint32_t *next, *end;
        bool is_interrupted;
    } walk = {std::begin(trouble.calls), std::end(trouble.calls), false};
    _Unwind_Backtrace(
        [](_Unwind_Context* frame, void* given) {
            Walk& walk = *static_cast<Walk*>(given);
            const Library& library = libraries[fiber->role];
            int is_interrupted = 0;
            const uintptr_t address = _Unwind_GetIPInfo(frame, &is_interrupted);
            if (address > library.base && address < library.end) {
                *walk.next++ = address - library.base - !is_interrupted;
                walk.is_interrupted |= is_interrupted;
            }
            return walk.next == walk.end ? _URC_END_OF_STACK : _URC_NO_REASON;
        },
        &walk
    );
    return walk.is_interrupted;
}

}  // namespace mpiwse
