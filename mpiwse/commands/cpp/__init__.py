"""C++ kernels: our headers for them, the runtime that runs them, and their compilation."""
