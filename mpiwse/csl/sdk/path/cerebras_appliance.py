"""The way from `import cerebras_appliance` to mpiwse, as the module beside it is for `cerebras`."""

import importlib
import sys

importlib.import_module("cerebras")
sys.modules["cerebras_appliance"] = importlib.import_module("mpiwse.csl.sdk.aliases").make_module("cerebras_appliance")
