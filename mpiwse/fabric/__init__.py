"""Tiles of PEs on MPI ranks: who holds what, and how it moves between them."""
