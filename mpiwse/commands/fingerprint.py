"""A digest of a loaded program: its settings, its kernels' bytecode, and every value and function that they use.

A pickle will not do. Its bytes depend on the order of sets, on which strings are shared, and on files' names and line
numbers. Installed libraries count by name only.
"""

import dis
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import xxhash

from mpiwse.commands.loader import Loaded

_ATOMS = (type(None), type(...), type(NotImplemented), bool, float, complex, str, range)
_CODE = ("code", "consts", "names", "argcount", "posonlyargcount", "kwonlyargcount", "varnames", "exceptiontable")
# The members of libraries through which a kernel gets the user's input.
_INPUTS = {"sys": {"argv"}, "os": {"environ", "getenv"}}
# With these, any member of a module may be read.
_REFLECTION = {"getattr", "vars", "__dict__"}
# What says of a value that it is this, and the values that it holds.
_Parts = tuple[str, Sequence[Any]]


def fingerprint(loaded: Loaded) -> str:
    """Of a rank's copy of the program."""
    functions = (getattr(kernel.function, "func", kernel.function) for kernel in loaded.kernels.values())
    packages = {str(getattr(function, "__module__", "")).partition(".")[0] for function in functions}
    return _Walk(packages | {"__main__"}).digest(loaded)


@cache
def is_installed(package: str) -> bool:
    if package == "mpiwse" or package in sys.builtin_module_names:
        return True
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return False
    if spec is None:
        return False
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    is_standard = spec.origin == "frozen" or place.is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or not {"site-packages", "dist-packages"}.isdisjoint(place.parts)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@cache
def _uses(code: CodeType) -> tuple[list[str], set[str], list[tuple[Any, ...]]]:
    """The globals that it reads, whatever may name an attribute, and each import's level, members and module."""
    read, names, imports = set(), set[str](), []
    for each in _nested(code):
        names.update(each.co_names, (constant for constant in each.co_consts if isinstance(constant, str)))
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                read.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                imports.append(tuple(operand.argval for operand in steps[index - 2 : index + 1]))
    return sorted(read), names, imports


class _Walk:
    """`own` are the packages that count by their contents wherever they lie. A walk that is shallow only sorts."""

    def __init__(self, own: set[str], is_shallow: bool = False) -> None:
        self._own, self._is_shallow = own, is_shallow
        # Each is held, so that no other gets its id.
        self._seen: dict[tuple[int, int], tuple[int, Any]] = {}
        self._names: set[str] = set()
        # What counts only by the names in use, each with how many of those were known when it was last looked at.
        self._by_name: dict[int, tuple[Any, int]] = {}

    def digest(self, root: Any) -> str:
        total, stack = xxhash.xxh3_64(), [root]
        while stack:
            label, parts = self._parts(stack.pop())
            total.update(f"{len(label)} {label} {len(parts)} ".encode(errors="backslashreplace"))
            stack += reversed(parts)
            if not stack:
                # A module may have been passed to a function that was found after it.
                stack = [value for value, known in self._by_name.values() if known < len(self._names)]
        return total.hexdigest()

    def _is_library(self, module: Any) -> bool:
        package = str(module).partition(".")[0]
        return package not in self._own and is_installed(package)

    def _sorted(self, values: Iterable[Any]) -> list[Any]:
        return sorted(values, key=lambda v: repr(v) if type(v) in (int, str) else _Walk(self._own, True).digest(v))

    def _parts(self, value: Any) -> _Parts:
        kind = type(value)
        if kind in _ATOMS:
            return repr(value), ()
        if kind is int:
            return hex(value), ()
        if kind is bytes:
            return f"bytes {xxhash.xxh3_64_hexdigest(value)}", ()
        if kind is tuple:
            return "tuple", value
        if kind is CodeType:
            return "code", [getattr(value, f"co_{name}") for name in _CODE]
        if isinstance(value, np.dtype):
            return f"dtype {value}", ()
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            return _of_array(np.asarray(value))
        if isinstance(value, set | frozenset) and self._is_shallow:
            return f"set of {len(value)}", ()
        if kind is frozenset:
            return "frozenset", self._sorted(value)
        key = id(value), 0
        if isinstance(value, ModuleType) or value is os.environ:
            key = id(value), len(self._names)
            self._by_name[id(value)] = value, len(self._names)
        if key in self._seen:
            return f"again {self._seen[key][0]}", ()
        self._seen[key] = len(self._seen), value
        return self._of_mutable(value)

    def _of_mutable(self, value: Any) -> _Parts:
        kind = type(value)
        if kind is list:
            return "list", value
        if kind in (dict, MappingProxyType):
            return "dict", [(key, value[key]) for key in self._sorted(value)]
        if isinstance(value, set | frozenset):
            return "set", [kind, getattr(value, "__dict__", None), *self._sorted(value)]
        if kind is FunctionType:
            return self._of_function(value)
        if kind is CellType:
            with suppress(ValueError):
                return "cell", [value.cell_contents]
            return "cell", ()
        if isinstance(value, ModuleType):
            return f"module {value.__name__}", [_among(vars(value), self._members_used(value))]
        if value is os.environ:
            return "environment", [_among(os.environ, filter(str.isidentifier, self._names))]
        if isinstance(value, type):
            return self._of_class(value)
        return self._of_object(value)

    def _members_used(self, module: ModuleType) -> Iterable[str]:
        if self._is_library(module.__name__):
            return self._names & _INPUTS.get(module.__name__, set())
        names = self._names if self._names.isdisjoint(_REFLECTION) else vars(module)
        return [name for name in names if name[:2] != "__"]

    def _of_function(self, function: FunctionType) -> _Parts:
        module = function.__globals__.get("__name__")
        is_imported = function.__globals__ is getattr(sys.modules.get(str(module)), "__dict__", None)
        if function is os.getenv:
            return "getenv", [os.environ]
        if is_imported and self._is_library(module):
            # A library may have made it around a function or values of the user's.
            closure = function.__closure__ if "<locals>" in function.__qualname__ else None
            return f"function {module}.{function.__qualname__}", [getattr(function, "__wrapped__", None), closure]
        read, names, imports = _uses(function.__code__)
        self._names |= names
        modules = []
        for level, members, name in imports:
            if level or not self._is_library(name):
                # If it fails, that is for the kernel to report.
                with suppress(Exception):
                    modules.append(__import__(name, function.__globals__, None, members, level))
        held = function.__defaults__, function.__kwdefaults__, function.__closure__, vars(function)
        return "function", [function.__code__, *held, _among(function.__globals__, read), modules]

    def _of_class(self, kind: type) -> _Parts:
        if self._is_library(kind.__module__) and "<locals>" not in kind.__qualname__:
            return f"class {kind.__module__}.{kind.__qualname__}", ()
        # Python keeps its own notes, some of them made on demand, under such names.
        members = {
            name: member
            for name, member in vars(kind).items()
            if isinstance(member, FunctionType | staticmethod | classmethod)
            or not (name == "_abc_impl" or (name.startswith("_") and name.endswith("_")))
        }
        return f"class {kind.__name__}", [kind.__bases__, members]

    def _of_object(self, value: Any) -> _Parts:
        kind = type(value)
        if isinstance(value, Enum):
            return "member", [kind, value.name, value.value]
        if isinstance(value, property):
            return "property", [value.fget, value.fset]
        if isinstance(value, cached_property):
            return "property", [value.func]
        if self._is_library(kind.__module__) and hasattr(kind, "__get__") and hasattr(value, "__wrapped__"):
            # Such as a static method, or a function with a cache.
            return "wrapper", [kind, value.__wrapped__]
        if isinstance(value, np.vectorize):
            return "vectorize", [value.pyfunc, value.otypes, value.excluded, value.signature]
        if kind is defaultdict:
            return "defaultdict", [value.default_factory, dict(value)]
        if isinstance(value, np.ufunc):
            return f"ufunc {value.__name__}", ()
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            # Such as a lock or a file, in a module that the ranks import.
            return "opaque", [kind]
        if isinstance(reduced, str):
            return f"global {getattr(value, '__module__', '')}.{reduced}", [kind]
        return "object", [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _among(values: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: values[name] for name in names if name in values}


def _of_array(array: np.ndarray[Any, Any]) -> _Parts:
    label = f"array {array.dtype} {array.shape}"
    if array.dtype.names:
        # The bytes between fields may be anything.
        return label, [array[name] for name in array.dtype.names]
    if array.dtype.hasobject:
        return label, array.ravel().tolist()
    return f"{label} {xxhash.xxh3_64_hexdigest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)}", ()
