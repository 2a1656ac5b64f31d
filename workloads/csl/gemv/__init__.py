"""y = Ax + b on a rectangle of PEs, with a multicast and data tasks."""
