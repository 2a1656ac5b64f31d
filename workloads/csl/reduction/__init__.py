"""Sums a vector over all PEs, and gives each the total."""
