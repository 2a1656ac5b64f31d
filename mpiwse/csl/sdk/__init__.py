"""The host side of CSL: what a script knows as `cerebras.*`, and what `cslc` leaves for it."""
