"""Makes mpiwse importable in any Python, for the modules beside this one."""

import os
import sys
from importlib.util import module_from_spec, spec_from_file_location

if "mpiwse" not in sys.modules:
    # By its path, because the folder above it holds packages that this Python must not find before its own.
    _start = os.path.normpath(os.path.join(__file__, "../../../../__init__.py"))
    _spec = spec_from_file_location("mpiwse", _start)
    assert _spec is not None
    assert _spec.loader is not None
    sys.modules["mpiwse"] = module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules["mpiwse"])
