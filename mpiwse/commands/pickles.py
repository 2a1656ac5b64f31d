"""Copies a program's kernels for the ranks. Rank 0 runs a copy too, so that none can see what another cannot."""

import io
import marshal
import sys
from types import CodeType
from typing import Any

import cloudpickle

from mpiwse.commands.errors import ProgramError
from mpiwse.commands.fingerprint import is_installed
from mpiwse.commands.loader import Loaded


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        """Code keeps its file's name, which a traceback needs and cloudpickle may drop."""
        return (marshal.loads, (marshal.dumps(obj),)) if isinstance(obj, CodeType) else super().reducer_override(obj)


def _is_helper(name: str, module: object) -> bool:
    held = getattr(module, "__dict__", {})
    is_source = held.get("__name__") == name != "__main__" and str(held.get("__file__")).endswith(".py")
    return is_source and not is_installed(name.partition(".")[0])


def pack(loaded: Loaded, with_helpers: bool = False) -> bytes:
    """By value, with the globals that the kernels use: a rank that imported their module would see its first ones.

    The user's other modules are imported by each rank, unless it is `with_helpers`.
    """
    functions = [getattr(kernel.function, "func", kernel.function) for kernel in loaded.kernels.values()]
    names = {getattr(function, "__module__", None) for function in functions}
    if with_helpers:
        names |= {name for name, module in list(sys.modules.items()) if _is_helper(name, module)}
    names -= cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in names if name in sys.modules]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(packed := io.BytesIO()).dump(loaded)
        return packed.getvalue()
    except Exception as error:
        raise ProgramError(
            f"the kernels of {loaded.name!r} cannot be copied to the ranks: {error}. A kernel may use arrays, "
            "numbers, functions and tensors' addresses of the script, but not its session, its run or its open files."
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
