"""What one call of an operator gives its symbols, and the values that the host works out from them."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from devito.types.dimension import Thickness
from numpy.typing import NDArray

from mpiwse.common.errors import InputError
from mpiwse.devito.equations import Loop
from mpiwse.devito.refusal import Unmappable
from mpiwse.devito.values import DTYPES, Values
from mpiwse.stencil import expr
from mpiwse.stencil.engines.native import map_library_function
from mpiwse.stencil.expr import FLOAT32, FLOAT64, INT64, DType, Expr, Index
from mpiwse.stencil.plan.arithmetic import evaluate

# How far apart two float32 grids may put the same spacing.
_ROUNDING = 1e-6


class Arguments:
    """`given` is what Devito would pass to its own kernel, by name."""

    def __init__(self, operator: Any, given: Mapping[str, Any]) -> None:
        self._given = given
        self._arrays: dict[str, NDArray[Any]] = {}
        self._parameters = {parameter.name: parameter for parameter in operator.parameters}
        self.real: DType = FLOAT64 if operator._dtype is np.float64 else FLOAT32
        # The scalars that have been asked for.
        self.used: dict[str, int | float] = {}

    def array(self, function: Any) -> NDArray[Any]:
        """With its halo and padding, which is what the equations index."""
        name, dtype = function.name, np.dtype(function.dtype)
        array = getattr(getattr(self._given.get(name), "_obj", None), "underlying_array", None)
        if array is None:
            raise Unmappable(f"{name} has no data that Devito passes to the operator")
        if dtype not in DTYPES:
            raise Unmappable(f"{name} is {dtype}, and the emulator has only {', '.join(map(str, DTYPES))}")
        if array.dtype != dtype or array.ndim != len(function.dimensions):
            raise Unmappable(f"what is given for {name} is not {dtype} with {len(function.dimensions)} dimensions")
        return self._arrays.setdefault(name, np.asarray(array))

    def sharing_memory(self, functions: Iterable[Any], names: set[str]) -> set[str]:
        """These names, and those of the functions that an override has given the same data."""
        arrays = {function.name: self.array(function) for function in functions}
        named = [array for name, array in arrays.items() if name in names]
        return names | {name for name, array in arrays.items() if any(np.may_share_memory(array, a) for a in named)}

    def scalar(self, symbol: Any) -> Expr:
        value = self._given.get(symbol.name)
        if isinstance(symbol, Thickness):
            # Devito numbers them afresh in each lowering, so the name alone does not tell.
            if getattr(self._parameters.get(symbol.name), "value", -1) != symbol.value:
                value = symbol.value or 0
        elif getattr(symbol, "is_Dimension", False):
            raise Unmappable(f"it uses the dimension {symbol} where there is no loop over that")
        elif value is None and getattr(symbol, "is_Constant", False):
            value = symbol.data
        if not isinstance(value, int | float | np.integer | np.floating | np.bool_):
            raise Unmappable(f"the symbol {symbol} has no real value that the emulator can use there")
        dtype = np.dtype(getattr(symbol, "dtype", None) or self.real)
        constant = expr.const(value, INT64 if dtype.kind in "biu" else dtype if dtype in DTYPES else self.real)
        if dtype.kind == "f":
            self.used[symbol.name] = constant.detail.item()
        return constant

    def span(self, dimension: Any) -> range:
        bounds = dimension.symbolic_min, dimension.symbolic_max
        first, last = (int(self.on_host(bound, lambda _: None)) for bound in bounds)
        return range(first, last + 1)

    def on_host(self, node: Any, lookup: Callable[[Any], Any], real: DType | None = None) -> NDArray[Any]:
        """An expression over arrays. `lookup` gives that of a symbol or an access, or None for a scalar argument."""
        arrays: dict[Expr, Any] = {}

        def leaf(source: Any) -> Expr:
            if (array := lookup(source)) is None:
                if source.is_Indexed:
                    raise Unmappable(f"an index or a bound depends on the values of {source.name}")
                return self.scalar(source)
            stand_in = expr.read(str(len(arrays)), [Index(0, 0)] * 3, array.dtype)
            arrays[stand_in] = array
            return stand_in

        root = Values(real or self.real, leaf)(node)
        with np.errstate(all="ignore"):
            for each in expr.walk(root):
                if each.args:
                    operands = [arrays[arg] for arg in each.args]
                    arrays[each] = evaluate(each.op, each.dtype, operands, map_library_function)
                elif each.op == "const":
                    arrays[each] = each.detail
        return np.asarray(arrays[root])


def settle_grids(operator: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Values for the spacings and origins that the operator's grids disagree on, and that the call does not give.

    Devito takes them from a set of the grids, so which one wins changes from run to run. A subsampled grid has every
    nth point of its parent, so the parent is right. Any other dispute, beyond rounding, raises an `InputError`.
    """
    grids = [getattr(given.get(each.name, each), "grid", None) for each in operator.input]
    claims: dict[str, set[tuple[bool, Any]]] = {p.name: set() for p in operator.parameters if p.name not in given}
    for grid in {each.root for each in grids if each is not None}:
        subsampled = {dimension.root.spacing for dimension in grid.dimensions if dimension.is_Conditional}
        for symbol, value in (grid.spacing_map | grid.origin_map).items():
            if symbol.name in claims:
                claims[symbol.name].add((symbol in subsampled, value))
    settled = {}
    for name, found in claims.items():
        if len({value for _, value in found}) < 2:
            continue
        values = sorted(value for is_subsampled, value in found if is_subsampled == min(found)[0])
        if not math.isclose(values[0], values[-1], rel_tol=_ROUNDING):
            raise InputError(
                f"the operator {operator.name}: its grids give {name} as {' and '.join(f'{v:.9g}' for v in values)}, "
                f"and Devito would take one by chance. Pass {name}= to apply, or make the grids agree."
            )
        settled[name] = values[0]
    return settled


class Clock:
    """The values of `time`, by step. With no time loop there is one step."""

    def __init__(self, loop: Loop | None, arguments: Arguments, times: range | None = None) -> None:
        """`times` may be a part of the loop's."""
        self._arguments = arguments
        self.dimension = loop.dimension if loop else None
        self.times = times or (arguments.span(loop.dimension)[:: -1 if loop.backward else 1] if loop else range(1))
        self.direction = self.times.step

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def all_times(self) -> NDArray[np.int64]:
        return np.arange(self.times.start, self.times.stop, self.direction)

    def is_time(self, symbol: Any) -> bool:
        return self.dimension is not None and symbol == self.dimension

    @property
    def now(self) -> Expr:
        first = expr.const(self.times.start, INT64)
        return expr.apply("add" if self.direction > 0 else "sub", first, expr.step_number())

    def by_step(self, node: Any) -> NDArray[Any]:
        values = self._arguments.on_host(node, lambda symbol: self.all_times if self.is_time(symbol) else None)
        return np.broadcast_to(values, len(self))

    def passing(self, guards: Iterable[Any]) -> NDArray[np.bool_]:
        """The steps at which those of the guards hold that depend on nothing but time."""
        active = np.ones(len(self), bool)
        for guard in filter(self.decides, guards):
            active &= self.by_step(guard).astype(bool)
        return active

    def decides(self, guard: Any) -> bool:
        varying = (s for s in guard.free_symbols if not getattr(s, "is_const", False) or s.is_Dimension)
        return all(map(self.is_time, varying))
