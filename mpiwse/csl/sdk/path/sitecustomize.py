"""Every Python under `mpiwse exec` starts with this, so that --devito reaches the processes that a script starts.

It loads nothing of mpiwse until Devito is imported, and Python 2 can read it.
"""

import importlib
import os
import sys


class _DevitoWatcher:
    def find_spec(self, name, path, target=None):  # type: ignore[no-untyped-def]
        if name != "devito":
            return None
        import json
        import runpy

        if not json.loads(os.environ.get("_MPIWSE_SDK", "{}")).get("devito"):
            return None
        # By its path, since the worker may have changed sys.path.
        runpy.run_path(os.path.join(os.path.dirname(__file__), "_mpiwse_loader.py"))
        importlib.import_module("mpiwse.csl.sdk.environment").borrow_packages("--devito")
        return importlib.import_module("mpiwse.devito.import_hook").find_for_worker()


def _run_the_hidden_one():  # type: ignore[no-untyped-def]
    """The system or the user may have a module of this name, later on the path."""
    here, ours, path = os.path.dirname(__file__), sys.modules.pop(__name__), sys.path[:]
    places = [place for place, entry in enumerate(path) if entry == here]
    sys.path[:] = [entry for entry in path if entry != here]
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        for place in places:
            sys.path.insert(place, here)
        sys.modules.setdefault("sitecustomize", ours)


if sys.version_info >= (3,):  # noqa: UP036
    sys.meta_path.insert(0, _DevitoWatcher())
_run_the_hidden_one()  # type: ignore[no-untyped-call]
