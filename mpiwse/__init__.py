"""An emulator of wafer-scale machines. Only the names in `__all__` are public."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mpiwse.common.errors import Error, InputError, RunError
from mpiwse.common.version import __version__

if TYPE_CHECKING:
    from mpiwse.stencil.frontends.python.definition import stencil
    from mpiwse.stencil.frontends.python.helpers import coordinates, laplacian, step_number
    from mpiwse.stencil.run.api import compile, run
    from mpiwse.stencil.run.result import Result
    from mpiwse.study.api import compare, study

__all__ = [
    "Error",
    "InputError",
    "Result",
    "RunError",
    "__version__",
    "compare",
    "compile",
    "coordinates",
    "laplacian",
    "run",
    "stencil",
    "step_number",
    "study",
]

# Imported on first use, so that the command line can limit threads before numpy starts any.
_HOMES = {
    "Result": "mpiwse.stencil.run.result",
    **dict.fromkeys(("compile", "run"), "mpiwse.stencil.run.api"),
    "stencil": "mpiwse.stencil.frontends.python.definition",
    **dict.fromkeys(("coordinates", "laplacian", "step_number"), "mpiwse.stencil.frontends.python.helpers"),
    **dict.fromkeys(("compare", "study"), "mpiwse.study.api"),
}


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'mpiwse' has no attribute {name!r}", name=name, obj=self)
        return getattr(import_module(_HOMES[name]), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the subpackage `stencil` or `study` would otherwise hide the function of that name.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package
