"""The emulated cores and routers of one tile. All of it is compiled to machine code: see `mpiwse.native`."""
