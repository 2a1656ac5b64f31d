"""Task IDs and queues, and what is bound to them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mpiwse.csl import registers
from mpiwse.csl.architecture import COLORS, CONTROL_TASK_IDS, LAST_LOCAL_TASK, MICROTHREADS, QUEUES, TASK_IDS
from mpiwse.csl.compiler import types
from mpiwse.csl.compiler.builtins.registry import ConfigStruct, Where, bounded, builtin, one_of
from mpiwse.csl.compiler.builtins.routes import routable
from mpiwse.csl.compiler.context import Context
from mpiwse.csl.compiler.conversion import mismatch
from mpiwse.csl.compiler.memory import offset_by
from mpiwse.csl.compiler.reserved import warn_if_reserved
from mpiwse.csl.compiler.types import FunctionType, Type
from mpiwse.csl.compiler.values import Closure, Value
from mpiwse.csl.compiler.variant import Binding, Variant
from mpiwse.csl.errors import CompileError, Span
from mpiwse.csl.isa import FIRST_MICROTHREAD, Op, Priority

_PRIORITIES = (Priority.HIGH, Priority.MEDIUM, Priority.LOW)


def _machine(cx: Context) -> str:
    return f"a {cx.unit.pe.generation}"


def priority_of(given: ConfigStruct) -> int:
    """One more than the priority that `.priority` gives, or 0."""
    chosen = given.choice("priority", *(priority.name.lower() for priority in _PRIORITIES))
    return 0 if chosen is None else _PRIORITIES[chosen] + 1


def _handle(cx: Context, kind: Type, number: Value, allowed: range, what: str) -> Value:
    return Value(kind, bounded(cx, number, allowed, f"on {_machine(cx)}, {what}"))


@builtin("get_local_task_id")
def _get_local_task_id(cx: Context, number: Value) -> Value:
    return _handle(
        cx, types.LOCAL_TASK, number, range(cx.unit.pe.first_local_task, LAST_LOCAL_TASK + 1), "a local task ID"
    )


@builtin("get_control_task_id")
def _get_control_task_id(cx: Context, number: Value) -> Value:
    return _handle(cx, types.CONTROL_TASK, number, range(CONTROL_TASK_IDS), "a control task ID")


@builtin("get_input_queue")
def _get_input_queue(cx: Context, number: Value) -> Value:
    return _handle(cx, types.INPUT_QUEUE, number, range(QUEUES), "an input queue")


@builtin("get_output_queue")
def _get_output_queue(cx: Context, number: Value) -> Value:
    return _handle(cx, types.OUTPUT_QUEUE, number, range(len(cx.unit.pe.output_queue_depths)), "an output queue")


@builtin("get_ut_id")
def _get_ut_id(cx: Context, number: Value) -> Value:
    cx.unit.require("microthread_ids", "@get_ut_id")
    return _handle(cx, types.MICROTHREAD, number, range(MICROTHREADS), "a microthread ID")


def _data_task_source(cx: Context) -> Type:
    return types.INPUT_QUEUE if cx.unit.pe.data_tasks_by_queue else types.COLOR


@builtin("get_data_task_id")
def _get_data_task_id(cx: Context, source: Value) -> Value:
    wanted = _data_task_source(cx)
    # Programs that still call `@rpc` give it the launch colour on either machine.
    if source.type is not wanted and not (source.type is types.COLOR and cx.unit.is_old):
        raise mismatch(f"'{wanted}', from which {_machine(cx)} makes a data task ID", source.type)
    return Value(types.DATA_TASK, source.data)


def _closure(value: Value, wants_task: bool) -> Closure:
    if not isinstance(value.type, FunctionType) or (wants_task and not value.data.node.is_task):
        raise mismatch("the name of a task" if wants_task else "the name of a function", value.type)
    closure: Closure = value.data
    return closure


def _record(table: dict[int, Binding], key: int, binding: Binding, what: str) -> None:
    if key in table:
        error = CompileError(f"{what} is bound twice: to '{table[key].task.name}', and to '{binding.task.name}'")
        error.within("it was first bound", table[key].span)
        raise error
    table[key] = binding


def _bind(cx: Context, task: Value, number: Any, kind: str) -> None:
    closure, number = _closure(task, wants_task=True), cx.uniform(number, "the task ID")
    if kind == "local" and closure.node.parameters:
        raise CompileError(f"'{closure.name}' has parameters, which a local task cannot have")
    if kind == "data" and not closure.node.parameters:
        raise CompileError(f"'{closure.name}' has no parameter for the wavelet, which a data task needs")
    if kind == "data" and cx.unit.pe.data_tasks_by_queue and number >= QUEUES:
        raise CompileError(f"on {_machine(cx)}, a data task ID is made from an input queue, not from a colour")
    if kind == "data" and number >= COLORS:
        raise CompileError(f"colour {number} carries no wavelets, so it has no data task: only 0 to {COLORS - 1} do")
    warn_if_reserved(cx, "task ID", number)
    table = cx.variant.control_tasks if kind == "control" else cx.variant.tasks
    _record(table, number, Binding(closure, kind, cx.span), f"task ID {number}")


@builtin("bind_local_task", where=Where.SETUP)
def _bind_local_task(cx: Context, task: Value, number: Value) -> None:
    _bind(cx, task, one_of(number, types.LOCAL_TASK), "local")


@builtin("bind_data_task", where=Where.SETUP)
def _bind_data_task(cx: Context, task: Value, number: Value) -> None:
    _bind(cx, task, one_of(number, types.DATA_TASK), "data")


@builtin("bind_control_task", where=Where.SETUP)
def _bind_control_task(cx: Context, task: Value, number: Value) -> None:
    _bind(cx, task, one_of(number, types.CONTROL_TASK), "control")


@builtin("bind_task", where=Where.SETUP)
def _bind_task(cx: Context, task: Value, name: Value) -> None:
    """Before task IDs had types, a colour of up to 63 stood for any of them."""
    number = cx.uniform(one_of(name, types.COLOR, types.LOCAL_TASK, types.DATA_TASK, types.CONTROL_TASK))
    _bind(cx, task, number, "control" if name.type is types.CONTROL_TASK or number >= TASK_IDS - 1 else "any")


def _bound_id(variant: Variant, task: Closure, span: Span) -> int:
    found = [number for number, binding in variant.tasks.items() if binding.task is task]
    if len(found) != 1:
        problem = "is bound to several IDs, so name the ID" if found else "is not bound to a local or data task ID"
        raise CompileError(f"the task '{task.name}' {problem}", span)
    return found[0]


def task_id(cx: Context, value: Value, to_activate: bool) -> Any:
    """The number of what is to be activated, or to be blocked or unblocked."""
    if isinstance(value.type, FunctionType):
        find: Callable[[], int] = partial(_bound_id, cx.variant, _closure(value, wants_task=True), cx.span)
        # A comptime block may come before the one that binds the task.
        return cx.compute(Op.MOVE, find) if cx.comptime else find()
    if to_activate:
        return one_of(value, types.LOCAL_TASK, types.COLOR) if cx.unit.binds_colors else one_of(value, types.LOCAL_TASK)
    kinds = [types.LOCAL_TASK, types.DATA_TASK, _data_task_source(cx)]
    data = one_of(value, *kinds, types.MICROTHREAD) if cx.unit.pe.microthread_ids else one_of(value, *kinds)
    return offset_by(cx, data, FIRST_MICROTHREAD) if value.type is types.MICROTHREAD else data


@builtin("activate", where=Where.MACHINE)
def _activate(cx: Context, task: Value) -> None:
    cx.emit(Op.ACTIVATE, task_id(cx, task, to_activate=True))


@builtin("block", where=Where.MACHINE)
def _block(cx: Context, task: Value) -> None:
    cx.emit(Op.BLOCK, task_id(cx, task, to_activate=False))


@builtin("unblock", where=Where.MACHINE)
def _unblock(cx: Context, task: Value) -> None:
    cx.emit(Op.UNBLOCK, task_id(cx, task, to_activate=False))


@builtin("initialize_queue", where=Where.SETUP)
def _initialize_queue(cx: Context, queue: Value, config: Value | None = None) -> None:
    number = cx.uniform(one_of(queue, types.INPUT_QUEUE, types.OUTPUT_QUEUE), "the queue")
    is_input, pe = queue.type is types.INPUT_QUEUE, cx.unit.pe
    settings = {
        "color": True,
        "priority": pe.queue_priorities,
        "dense_mode": pe.dense_queues,
        "ctrl_table_id": pe.control_task_tables and is_input,
    }
    names = [name for name, is_there in settings.items() if is_there]
    given = ConfigStruct(cx, config, f"this queue, on {_machine(cx)},", names)
    if first := cx.variant.initialised_queues.get((queue.type, number)):
        error = CompileError(f"{queue.type.name.replace('_', ' ')} {number} is initialised twice")
        error.within("it was first initialised", first)
        raise error
    cx.variant.initialised_queues[queue.type, number] = cx.span
    if is_input:
        warn_if_reserved(cx, "input queue", number)
    if priority := priority_of(given):
        if not is_input:
            raise CompileError("an output queue has no '.priority'. Give one to the operation")
        cx.emit(Op.SET_CONFIG, registers.QUEUE_RANK + number, priority)
    if given.flag("dense_mode"):
        cx.emit(Op.SET_CONFIG, registers.DENSE_QUEUE, number if is_input else QUEUES + number)
    if "ctrl_table_id" in given:
        cx.variant.control_tables[number] = cx.uniform(given.number("ctrl_table_id", range(CONTROL_TASK_IDS)))
    if is_input or pe.queues_own_colors or "color" in given:
        color = bounded(cx, Value(types.U16, one_of(given["color"], types.COLOR)), range(COLORS), "a queue's colour")
        cx.emit(
            Op.SET_CONFIG, (registers.INPUT_QUEUE_COLOR if is_input else registers.OUTPUT_QUEUE_COLOR) + number, color
        )


def _flush_bit(cx: Context, queue: Value) -> Any:
    return offset_by(
        cx, one_of(queue, types.INPUT_QUEUE, types.OUTPUT_QUEUE), QUEUES if queue.type is types.OUTPUT_QUEUE else 0
    )


def _handler(cx: Context, function: Value) -> Binding:
    closure = _closure(function, wants_task=False)
    if closure.node.parameters:
        raise CompileError(f"'{closure.name}' has parameters, which a handler cannot have")
    return Binding(closure, "local", cx.span)


@builtin("queue_flush", where=Where.RUN)
def _queue_flush(cx: Context, queue: Value) -> None:
    cx.unit.require("queue_flush", "@queue_flush")
    cx.emit(Op.FLUSH, _flush_bit(cx, queue))


@builtin("set_empty_queue_handler", where=Where.SETUP)
def _set_empty_queue_handler(cx: Context, function: Value, queue: Value) -> None:
    cx.unit.require("queue_flush", "@set_empty_queue_handler")
    _record(
        cx.variant.flush_handlers, cx.uniform(_flush_bit(cx, queue)), _handler(cx, function), "this queue's handler"
    )


@builtin("set_teardown_handler", where=Where.SETUP)
def _set_teardown_handler(cx: Context, function: Value, color: Value) -> None:
    _record(cx.variant.teardown_handlers, routable(cx, color), _handler(cx, function), "this colour's handler")


@builtin("set_control_task_table", where=Where.SETUP)
def _set_control_task_table(cx: Context, config: Value | None = None) -> None:
    cx.unit.require("control_task_tables", "@set_control_task_table")
    given = ConfigStruct(cx, config, "the control task table", ("instructions", "stride"))
    if cx.variant.control_stride or cx.uniform(given.number("instructions", range(2, 9), 4)) not in (2, 4, 8):
        raise CompileError("the control task table is set once, with '.instructions' of 2, 4 or 8")
    cx.variant.control_stride = cx.uniform(given.number("stride", range(1, 8), 1))


@builtin("bind_rotating_tasks", where=Where.SETUP)
def _bind_rotating_tasks(cx: Context, main: Value, other: Value, number: Value, config: Value) -> None:
    cx.unit.require("rotating_task_pairs", "@bind_rotating_tasks")
    if len(cx.variant.rotations) == cx.unit.pe.rotating_task_pairs:
        raise CompileError(f"a PE has at most {cx.unit.pe.rotating_task_pairs} pairs of rotating tasks")
    _bind_data_task(cx, main, number)
    given, queue = ConfigStruct(cx, config, "a rotation", ("init", "limit")), cx.uniform(number.data)
    limit = cx.uniform(bounded(cx, given["limit"], range(0xFFFF), "'.limit'"))
    cx.variant.bindings["rotation_limit"][queue] = limit + 1
    cx.variant.bindings["rotation_start"][queue] = cx.uniform(given.number("init", range(limit + 1)))
    cx.variant.rotations[queue] = Binding(_closure(other, wants_task=True), "control", cx.span)
