"""On PYTHONPATH inside `mpiwse sdk`: the way from `import cerebras` to mpiwse, for any Python."""

import importlib
import sys

if sys.version_info < (3, 9):  # noqa: UP036
    raise ModuleNotFoundError("This Python is too old for mpiwse's cerebras modules. Use cs_python.", name="cerebras")

importlib.import_module("_mpiwse_loader")
_aliases = importlib.import_module("mpiwse.csl.sdk.aliases")
_aliases.install()
sys.modules["cerebras"] = _aliases.make_module("cerebras")
