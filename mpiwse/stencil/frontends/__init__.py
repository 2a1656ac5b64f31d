"""Each turns one language into the IR."""
