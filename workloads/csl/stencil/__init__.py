"""The Jacobi iteration of `jacobian`, with a halo exchange."""
