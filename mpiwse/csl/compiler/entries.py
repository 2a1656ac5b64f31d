"""The functions that the core starts: each unpacks a wavelet or the host's arguments, and calls the program's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mpiwse.csl import isa, registers
from mpiwse.csl.architecture import COLORS, CONTROL_TASK_IDS, QUEUES, TEARDOWN_TASK
from mpiwse.csl.compiler import types
from mpiwse.csl.compiler.builtins.descriptors import word_of
from mpiwse.csl.compiler.builtins.operations import read_element
from mpiwse.csl.compiler.code import Label
from mpiwse.csl.compiler.context import Context
from mpiwse.csl.compiler.instances import emit_call, plain_instance
from mpiwse.csl.compiler.modules import global_place
from mpiwse.csl.compiler.types import FunctionType, Type
from mpiwse.csl.compiler.values import Closure, Register, Trail, Value
from mpiwse.csl.compiler.variant import Binding
from mpiwse.csl.errors import CompileError, Span
from mpiwse.csl.isa import Op


def _entry(cx: Context, span: Span, body: Callable[[Context], None], arguments: int = 1) -> int:
    code = cx.variant.new_function("(entry)")
    code.top = code.most_registers = 1 + max(arguments, 1)
    inner = cx.but(code=code, comptime=False, span=span)
    try:
        body(inner)
    except CompileError as error:
        inner.blame(error, span)
        raise
    inner.emit(Op.HALT)
    cx.variant.entries.append(code.number)
    return code.number


def _type_of(cx: Context, function: Closure) -> FunctionType:
    kind = global_place(cx, function.module, function.node.name).type
    assert isinstance(kind, FunctionType)
    return kind


def _call(cx: Context, function: Closure, words: Callable[[int], Any]) -> None:
    """`words` gives the bits of each argument."""
    kind, trail = _type_of(cx, function), function.module.trail
    arguments = [Value(t, cx.compute(Op.WRAP, words(i), d=t.bits, e=t.signed)) for i, t in enumerate(kind.parameters)]
    code = plain_instance(cx.but(trail=trail and Trail(trail.what, trail.span, trail.outer, 0)), function, kind)
    emit_call(cx, code.number, None, arguments, kind.result)


def _task(cx: Context, binding: Binding) -> int:
    def body(cx: Context) -> None:
        parameters: tuple[Type, ...] = _type_of(cx, binding.task).parameters
        share = 32 // max(len(parameters), 1)
        if not all(0 < parameter.bits <= share for parameter in parameters):
            raise CompileError(
                f"the parameters of '{binding.task.name}' must be scalars that share a wavelet's 32 bits"
            )
        _call(
            cx,
            binding.task,
            lambda place: cx.compute(Op.SHIFT_RIGHT, Register(1), place * share, d=64) if place else Register(1),
        )

    return _entry(cx, binding.span, body)


def launch_entry(cx: Context, function: Closure) -> int:
    count = len(function.node.parameters)
    return _entry(cx, function.node.span, lambda cx: _call(cx, function, lambda place: Register(1 + place)), count)


def _when(cx: Context, test: Register, action: Callable[[], None]) -> None:
    skip = Label()
    cx.jump(skip, unless=test)
    action()
    cx.running.place(skip)


def _run_handlers(cx: Context) -> None:
    variant = cx.variant
    pending = [cx.compute(Op.GET_CONFIG, registers.TEARDOWN_PENDING + word) for word in range(2)]
    flushed = cx.compute(Op.GET_CONFIG, registers.FLUSHED)
    tests = [(pending[color >> 4], color & 15, handler) for color, handler in variant.teardown_handlers.items()]
    for word, bit, handler in tests + [(flushed, bit, handler) for bit, handler in variant.flush_handlers.items()]:
        _when(cx, cx.compute(Op.AND, word, 1 << bit), partial(_call, cx, handler.task, int))


def _serve_calls(cx: Context, task: int) -> None:
    """`@rpc` with no memcpy: a wavelet with a function's ID, then one for each argument."""
    source = word_of(
        cx, isa.Kind.FABRIC_IN, (isa.QUEUE if cx.unit.pe.data_tasks_by_queue else isa.COLOR, task + 1), (isa.EXTENT, 1)
    )
    for number, name in enumerate(cx.unit.exports):
        if isinstance(function := cx.variant.exported.get(name), Closure):

            def call(function: Closure = function) -> None:
                _call(cx, function, lambda _: read_element(cx, types.U32, source, 0).data)

            _when(cx, cx.compute(Op.EQUAL, Register(1), number), call)


def _clash(number: int, first: Binding, second: Binding, advice: str = "") -> CompileError:
    error = CompileError(
        f"task ID {number} is bound twice: to '{first.task.name}', and to '{second.task.name}'{advice}", second.span
    )
    error.within("it was first bound", first.span)
    return error


def bind_tasks(cx: Context) -> None:
    """Fills the variant's tables, and blocks the IDs that wavelets could start but that have no task."""
    variant, tables = cx.variant, cx.variant.bindings
    for queue, table in variant.control_tables.items():
        tables["control_base"][queue] = table * (variant.control_stride or 0)
    for queue, binding in variant.rotations.items():
        number = int(tables["control_base"][queue]) % CONTROL_TASK_IDS
        if variant.control_tasks.setdefault(number, binding) is not binding:
            raise _clash(number, variant.control_tasks[number], binding, ". Give each queue its own '.ctrl_table_id'")
    for number, binding in variant.control_tasks.items():
        if number in variant.tasks and not variant.control_stride:
            raise _clash(number, variant.tasks[number], binding)
        tables["control_tasks"][number] = _task(cx, binding)
    for number, binding in variant.tasks.items():
        tables["tasks"][number] = _task(cx, binding)
        if not variant.control_stride:
            # With one table for all kinds, a control wavelet starts whichever task has the ID that it names.
            tables["control_tasks"][number] = tables["tasks"][number]
        tables["is_local"] |= (binding.kind != "data") << number
        tables["takes_data"] |= (binding.kind != "local") << number
    if handlers := [*variant.teardown_handlers.values(), *variant.flush_handlers.values()]:
        if TEARDOWN_TASK in variant.tasks:
            raise _clash(TEARDOWN_TASK, handlers[0], variant.tasks[TEARDOWN_TASK], ". Handlers need that ID")
        tables["tasks"][TEARDOWN_TASK] = _entry(cx, handlers[0].span, _run_handlers)
        tables["is_local"] |= 1 << TEARDOWN_TASK
    if variant.rpc_task and not variant.takes_commands:
        task, span = variant.rpc_task
        if task in variant.tasks:
            raise CompileError(
                f"task ID {task} is bound to '{variant.tasks[task].task.name}', so @rpc cannot have it", span
            )
        tables["tasks"][task] = _entry(cx, span, lambda cx: _serve_calls(cx, task))
        tables["takes_data"] |= 1 << task
    data_tasks = range(QUEUES if cx.unit.pe.data_tasks_by_queue else COLORS)
    tables["first_blocked"] = sum((not tables["tasks"][number]) << number for number in data_tasks)
