"""Machine code, by way of LLVM and a cache on disk."""
