"""A loaded program, spread over the ranks, and what the host can ask of it."""
