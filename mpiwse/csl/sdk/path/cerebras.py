"""On PYTHONPATH inside `mpiwse sdk`: the way from `import cerebras` to mpiwse, for any Python."""

import importlib
import os
import sys

if sys.version_info < (3, 9):  # noqa: UP036
    raise ModuleNotFoundError("This Python is too old for mpiwse's cerebras modules. Use cs_python.", name="cerebras")

if "mpiwse" not in sys.modules:
    from importlib.util import module_from_spec, spec_from_file_location

    # By its path, because the folder above it holds packages that this Python must not find before its own.
    _start = os.path.normpath(os.path.join(__file__, "../../../../__init__.py"))
    _spec = spec_from_file_location("mpiwse", _start)
    assert _spec is not None
    assert _spec.loader is not None
    sys.modules["mpiwse"] = module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules["mpiwse"])

_aliases = importlib.import_module("mpiwse.csl.sdk.aliases")
_aliases.install()
sys.modules["cerebras"] = _aliases.make_module("cerebras")
