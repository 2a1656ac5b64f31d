"""The way from `import komorebi` to mpiwse for the processes that a script starts, as that beside it for `cerebras`."""

import importlib
import sys

importlib.import_module("cerebras")
sys.modules["komorebi"] = importlib.import_module("mpiwse.csl.sdk.aliases").make_module("komorebi")
