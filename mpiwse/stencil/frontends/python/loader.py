"""Loads the stencil that a `.py` file defines."""

import sys
from pathlib import Path
from types import ModuleType

from mpiwse.common.errors import InputError, unknown
from mpiwse.common.text import read_text
from mpiwse.stencil.frontends.python.definition import Stencil, blaming_the_source

_MODULE_NAME = "__mpiwse_stencil__"


def load_python(path: Path, entry: str | None) -> Stencil:
    """Runs the file as an import would, and picks its stencil."""
    try:
        code = compile(read_text(path), str(path), "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno or 1}: not valid Python: {error.msg}.") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{path}: an expression is nested more deeply than Python can compile.") from None
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    # As for a script, the modules beside it can be imported, also later from within its function.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    with blaming_the_source(str(path)):
        exec(code, vars(module))

    stencils = {name: value for name, value in vars(module).items() if isinstance(value, Stencil)}
    if entry is not None:
        if entry not in stencils:
            raise unknown("stencil", entry, stencils, f"--entry: {path}").about("--entry")
        return stencils[entry]
    own = {name: s for name, s in stencils.items() if s.function.__module__ == _MODULE_NAME} or stencils
    if not own:
        raise InputError(f"{path}: defines no stencil. Put @mpiwse.stencil(grid=...) on a function.")
    if len(set(map(id, own.values()))) > 1:
        raise InputError(f"{path}: defines several stencils ({', '.join(own)}). Choose one with --entry.").about(
            "--entry"
        )
    return next(iter(own.values()))
