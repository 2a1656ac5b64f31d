"""CSL programs: compiled by `compiler`, run by `core` on each rank, and driven from the host through `sdk`."""
