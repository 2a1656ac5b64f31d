"""Machine profiles: the size of a wafer, and what an operation costs on it."""

from mpiwse.machine.profile import Machine, load_machine, machine_names

__all__ = ["Machine", "load_machine", "machine_names"]
