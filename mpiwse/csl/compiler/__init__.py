"""From syntax trees to a `Program`: comptime evaluation and lowering, in one pass."""
