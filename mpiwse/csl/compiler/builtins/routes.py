"""Colours, and their routes, switches and filters."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.architecture import COLORS, SIDES
from mpiwse.csl.compiler import types
from mpiwse.csl.compiler.builtins.registry import ConfigStruct, Where, bounded, builtin, one_of
from mpiwse.csl.compiler.context import Context
from mpiwse.csl.compiler.conversion import color_value, fields_of
from mpiwse.csl.compiler.expressions import integer_data
from mpiwse.csl.compiler.lanes import of_table, spread
from mpiwse.csl.compiler.reserved import warn_if_reserved
from mpiwse.csl.compiler.route_table import FIELDS, Configuration, has_filter
from mpiwse.csl.compiler.values import Value, is_known
from mpiwse.csl.errors import CompileError
from mpiwse.csl.isa import (
    COUNTS_CONTROL,
    COUNTS_DATA,
    ONLY_CONTROL,
    POP_MODE,
    SETS_RX,
    SETS_TX,
    SWAPS_X,
    SWAPS_Y,
    TORN_DOWN,
    Filter,
    put,
)

_WORD = range(1 << 16)
_POP_MODES = ("no_pop", "always_pop", "pop_on_advance", "pop_on_advance_nop")
_SWITCH = ("pos1", "pos2", "pos3", "current_switch_pos", "ring_mode", "pop_mode")
_COUNTER = ("kind", "count_data", "count_control", "init_counter", "limit1", "max_counter")
_FILTERS = {
    # Only the vendor's FFT example has `fast_mode`, and its checks show that it changes nothing that passes.
    Filter.COUNTER: (*_COUNTER, "filter_control", "fast_mode"),
    Filter.SPARSE_COUNTER: (*_COUNTER, "limit2"),
    Filter.RANGE: ("kind", "min_idx", "max_idx"),
}


@builtin("get_color")
def _get_color(cx: Context, number: Value) -> Value:
    return color_value(cx, integer_data(number))


def routable(cx: Context, color: Value) -> int:
    number: int = cx.uniform(one_of(color, types.COLOR), "the colour")
    if number >= COLORS:
        raise CompileError(f"colour {number} cannot be routed: only 0 to {COLORS - 1} can")
    return number


def config_word(rx: int, tx: int) -> int:
    return rx << len(SIDES) | tx


def _sides(cx: Context, value: Value) -> Any:
    """A bit for each direction, of one or of several."""
    if isinstance(value.type, types.ArrayType):
        items = [Value(value.type.element, item) for item in value.data]
    else:
        items = [value] if value.type is types.DIRECTION else list(fields_of(cx, value, "directions").values())
    return cx.lanewise(
        lambda *sides: sum({1 << side for side in sides}), *(one_of(item, types.DIRECTION) for item in items)
    )


def _position(cx: Context, value: Value | None, name: str) -> Any:
    if value and types.is_integer(value.type):
        word = bounded(cx, value, range(1 << 10), f"'.{name}'")
        return cx.lanewise(lambda w: w | (SETS_RX if w & 0x1F else 0) | (SETS_TX if w >> 5 else 0), word)
    given = ConfigStruct(cx, value, f"'.{name}'", ("rx", "tx", "invalid"))
    if given.flag("invalid"):
        return 0
    if "rx" in given and "tx" in given and not cx.unit.pe.switches_set_both_sides:
        raise CompileError(f"on a {cx.unit.pe.generation}, '.{name}' sets rx or tx, not both")
    rx, tx = (_sides(cx, given[side]) if side in given else 0 for side in ("rx", "tx"))
    sets = (SETS_RX if "rx" in given else 0) | (SETS_TX if "tx" in given else 0)
    return cx.lanewise(lambda r, t: r | t << 5 | sets, rx, tx)


def _filter(cx: Context, value: Value | None) -> dict[str, Any]:
    everything = ConfigStruct(cx, value, "a filter", {name: None for names in _FILTERS.values() for name in names})
    chosen = everything.choice("kind", "counter", "sparse_counter", "range")
    if chosen is None:
        if everything.fields:
            raise CompileError("a filter needs '.kind'")
        return {}
    kind = Filter(chosen + 1)
    given = ConfigStruct(cx, value, f"a {kind.name.lower()} filter", _FILTERS[kind])
    if kind == Filter.RANGE:
        return {"filter": kind, "lowest": given.number("min_idx", _WORD), "highest": given.number("max_idx", _WORD)}
    if kind == Filter.SPARSE_COUNTER and "limit1" not in given:
        return {}
    flags = [given.truth(name) for name in ("count_data", "count_control", "filter_control")]
    return {
        "filter": kind,
        "filter_flags": cx.lanewise(
            lambda d, c, only: d * COUNTS_DATA | c * COUNTS_CONTROL | only * ONLY_CONTROL, *flags
        ),
        "counter": given.number("init_counter", _WORD),
        "limit": given.number("limit1", _WORD),
        "next_limit": cx.lanewise(lambda limit: limit + 1, given.number("limit2", _WORD[:-1], -1)),
        "highest": given.number("max_counter", _WORD),
    }


def _setup(cx: Context, color: int, value: Value) -> Any:
    """A tuple of `route_table.FIELDS`, or lanes of them."""
    warn_if_reserved(cx, "colour", color)
    swaps = ("color_swap_x", "color_swap_y")
    if not is_known(value.data):
        raise CompileError("a colour's configuration must be known at compile time")
    if {"rx", "tx"} & fields_of(cx, value).keys():
        raise CompileError("'.rx' and '.tx' belong inside '.routes'")
    whole = ConfigStruct(cx, value, "a colour's configuration", ("routes", "switches", "filter", "teardown"))
    is_number = types.is_integer(whole["routes"].type)
    # Older programs have the switch's settings among the routes.
    routes = ConfigStruct(cx, None if is_number else whole["routes"], "'.routes'", ("rx", "tx", *swaps, *_SWITCH))
    switch = ConfigStruct(cx, whole.fields.get("switches"), "'.switches'", _SWITCH)
    switch.fields = {name: item for name, item in routes.fields.items() if name in _SWITCH} | switch.fields
    if is_number:
        word = whole.number("routes", range(1 << 10))
        rx, tx = cx.lanewise(lambda w: w & 0x1F, word), cx.lanewise(lambda w: w >> 5, word)
    else:
        rx, tx = (_sides(cx, routes[side]) if side in routes else 0 for side in ("rx", "tx"))
    pop_mode = switch.choice("pop_mode", *_POP_MODES) or 0

    def config(rx: int, tx: int, in_x: int, in_y: int, down: int) -> int:
        return put(config_word(rx, tx) | in_x * SWAPS_X | in_y * SWAPS_Y | down * TORN_DOWN, POP_MODE, pop_mode)

    def positions(*words: int) -> tuple[int, ...]:
        if any(words) and color not in cx.unit.pe.switched_colors:
            switched = ", ".join(map(str, sorted(cx.unit.pe.switched_colors)))
            raise CompileError(f"colour {color} has no switch on a {cx.unit.pe.generation}. These have: {switched}")
        return (0, *words)

    fields = _filter(cx, whole.fields.get("filter")) | {
        "config": cx.lanewise(config, rx, tx, *map(routes.truth, swaps), whole.truth("teardown")),
        "positions": cx.lanewise(positions, *(_position(cx, switch.fields.get(name), name) for name in _SWITCH[:3])),
        "current": switch.number("current_switch_pos", range(4)),
        "ring": switch.truth("ring_mode"),
    }
    return cx.lanewise(lambda *parts: parts, *(fields.get(name, 0) for name in FIELDS))


def pes_at(cx: Context, x: Value, y: Value) -> NDArray[np.int64]:
    """The PE's number for each lane of a layout."""
    if not cx.unit.size:
        raise CompileError("@set_rectangle must come first")
    width, height = cx.unit.size
    what = f"in a rectangle of {width}x{height}, "
    column, row = bounded(cx, x, range(width), what + "x"), bounded(cx, y, range(height), what + "y")
    return spread(row, cx.space) * width + spread(column, cx.space)


@builtin("set_color_config", where=Where.LAYOUT)
def _set_color_config(cx: Context, x: Value, y: Value, color: Value, config: Value) -> None:
    number = routable(cx, color)
    cx.layout.record(cx, Configuration(number, pes_at(cx, x, y), _setup(cx, number, config), cx.span))


def configure_here(cx: Context, color: Value, setup: Any) -> None:
    cx.variant.configurations.append(Configuration(routable(cx, color), cx.variant.pes, setup, cx.span))


@builtin("set_local_color_config", where=Where.SETUP)
def _set_local_color_config(cx: Context, color: Value, config: Value) -> None:
    configure_here(cx, color, _setup(cx, routable(cx, color), config))


@builtin("get_filter_id")
def _get_filter_id(cx: Context, color: Value) -> Value:
    """Filters are numbered in the order of their colours."""
    cx.only_once("@get_filter_id")
    wanted, pes = routable(cx, color), cx.variant.pes
    filtered = np.array([cx.unit.routing.has_filter(each, pes) for each in range(wanted + 1)])
    for local in cx.variant.configurations:
        if local.color <= wanted:
            filtered[local.color] |= spread(cx.lanewise(has_filter, local.setup), cx.space) > 0
    if not filtered[wanted].all():
        raise CompileError(f"colour {wanted} has no filter on this PE")
    ids, codes = np.unique(filtered[:wanted].sum(axis=0), return_inverse=True)
    return Value(types.U16, of_table(cx.space, codes, ids.tolist()))
