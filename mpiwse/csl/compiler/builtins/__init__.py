"""The builtins, a file for each subject. Importing the package registers them all."""

from mpiwse.csl.compiler.builtins import descriptors, exports, general, operations, private, routes, tasks

__all__ = ["descriptors", "exports", "general", "operations", "private", "routes", "tasks"]
