// Comes after a kernel's source, which defines `kernel_main`, or else `km_program` for the runtime's loop to call.
namespace mpiwse {

template <class ItsRole>
auto enter(ItsRole* kernel) -> decltype(km_program(*kernel, km_command_t{}), void()) {
    kernel->run([&](const km_command_t& command) { return km_program(*kernel, command); });
}

// The empty pack puts off the search for the name until this is the one that is chosen.
template <class... NoTypes>
void enter(const void*, NoTypes... none) {
    kernel_main(none...);
}

}  // namespace mpiwse

// compiler.py moves the constructors of statics to this section, so that each core runs them for itself.
extern "C" void (*const __start_mpiwse_init[])(), (*const __stop_mpiwse_init[])();
asm(".pushsection mpiwse_init, \"aw\"\n.balign 8\n.quad 0\n.popsection");

extern "C" void mpiwse_main() {
    for (auto construct = __start_mpiwse_init; construct != __stop_mpiwse_init; construct++) {
        if (*construct) (*construct)();
    }
    km::MPIWSE_KERNEL kernel;
    mpiwse::enter(&kernel);
}
