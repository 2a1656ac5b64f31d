"""Input, output, timers and the like. They are not carried out, but what they do to the variables is followed."""

from collections.abc import Callable, Iterator
from typing import Any

from mpiwse.stencil import expr
from mpiwse.stencil.expr import Expr
from mpiwse.stencil.frontends.fortran.evaluator import TIMER, Evaluator
from mpiwse.stencil.frontends.fortran.intrinsics import is_intrinsic
from mpiwse.stencil.frontends.fortran.memory import TEXT
from mpiwse.stencil.frontends.fortran.scopes import Scopes, type_of
from mpiwse.stencil.frontends.fortran.state import Cell, View, skipped, unknown
from mpiwse.stencil.frontends.fortran.syntax import (
    Action,
    Apply,
    Assignment,
    Call,
    Do,
    ImpliedDo,
    InputOutput,
    Literal,
    Name,
    Node,
    Stop,
    Unit,
    parts,
)
from mpiwse.stencil.frontends.fortran.terms import TRUE, Array, Element, Refusal, affine, found
from mpiwse.stencil.frontends.fortran.trace import Phase

_SKIPPED = {"mpi_init", "mpi_finalize", "mpi_barrier", "flush", "get_environment_variable", "get_command_argument"}
_LIBRARIES = ("mpi_", "omp_", "acc_")


class Outside:
    def __init__(self, evaluator: Evaluator, assign: Callable[[Cell, Expr], None]) -> None:
        self._evaluator, self._memory, self._trace, self._assign = evaluator, evaluator.memory, evaluator.trace, assign
        # Where output is skipped.
        self.prints: dict[str, None] = {}
        # The first READ of each variable: the calls that lead to it, the statement, and its condition.
        self._reads: dict[Cell | Array, tuple[tuple[Any, InputOutput], Expr]] = {}

    def call(self, call: Apply) -> None:
        """Of a subroutine that the file lacks."""
        given = [*call.arguments, *(node for _, node in call.keywords)]
        is_timer = bool(TIMER.search(call.name))
        things = [self._evaluator.named(e.name) for e in given if isinstance(e, Name) and e.name[:4] != "mpi_"]
        has_arrays = any(not isinstance(e, Cell) or e.declaration.shape for e in things) or any(
            isinstance(e, Apply) for e in given
        )
        if not (is_timer or call.name in _SKIPPED) or (has_arrays and call.name != "date_and_time"):
            raise Refusal(f"the subroutine {call.name} is not in this file. Put it there, or #include it.")
        self._memory.notify(f"the {'timer' if is_timer else 'call of'} {call.name} is skipped.")
        what = f"{call.name} ({self._trace.origin})"
        for thing in things:
            held = self._memory.get(thing) if isinstance(thing, Cell) and thing.declaration.shape else thing
            if isinstance(held, View):
                # The date is no field, and is refused only if a result depends on it.
                held.array.role = "local"
                self._trace.write(held.array, held.subscripts, skipped(what, held.array.dtype), held.axes)
            elif isinstance(held, Cell) and "parameter" not in held.declaration.attributes:
                is_status = call.name.startswith("mpi_") and held is things[-1]
                self._memory.values[held] = skipped(what, held.dtype, is_status=is_status)

    def transfer(self, statement: InputOutput, *, in_loop: bool) -> None:
        options, what = dict(statement.options), f"the {statement.kind.upper()} at {statement.origin}"
        self._call_functions((*options.values(), *statement.items))
        if statement.kind == "read":
            self._read(statement, in_loop)
        else:
            self.prints[statement.origin] = None
        changed = [options.get(key) for key in ("newunit", "size", "id")]
        changed += _counters(statement.items)
        if statement.kind == "write" and self._is_text(options.get("unit")):
            changed.append(options["unit"])
        for node in changed:
            if isinstance(node, Name | Apply) and isinstance(cell := self._evaluator.named(node.name), Cell):
                self._memory.values[cell] = unknown(f"{cell.name} as {what} leaves it, which is skipped.", cell.dtype)
        self._succeed(statement, options, what)

    def _succeed(self, statement: InputOutput, options: dict[str, Node], what: str) -> None:
        """Only an OPEN that asks whether a file exists can have another outcome in a run that is meant to work."""
        state = options.get("status", Literal("character", "unknown"))
        asks = statement.kind == "open" and (not isinstance(state, Literal) or state.text.lower() in ("old", "new"))
        if statement.kind in ("open", "read") and options.keys() & {"iostat", "err", "end"}:
            self._memory.notify(f"no file is opened, and this {statement.kind.upper()} is taken to succeed.")
        if "iostat" in options:
            if not isinstance(status := self._evaluator.place(options["iostat"]), Cell):
                raise Refusal("IOSTAT= takes a scalar variable.")
            if asks:
                self._memory.values[status] = skipped(what, status.dtype, is_status=True)
            else:
                self._assign(status, expr.const(0, status.dtype))

    def _is_text(self, node: Node | None) -> bool:
        if not isinstance(node, Name | Apply):
            return False
        owner, name = self._memory.scopes.find(self._evaluator.unit, node.name) or (self._evaluator.unit, "")
        declaration = owner.declarations.get(name)
        # An array of strings is refused wherever it is read.
        return bool(declaration and not declaration.shape and type_of(owner, declaration).base == "character")

    def _call_functions(self, nodes: tuple[Node, ...]) -> None:
        """Those in a statement that is skipped, if they do more than give a value."""
        scopes, unit = self._memory.scopes, self._evaluator.unit
        for node in nodes:
            if isinstance(node, Apply) and _has_effects(scopes, unit, node, ()):
                self._evaluator.value(node)
            elif isinstance(node, ImpliedDo):
                if any(isinstance(part, Apply) and _has_effects(scopes, unit, part, ()) for part in parts(node)):
                    raise Refusal("a function in this implied DO changes variables or stops. Call it in a loop.")
            else:
                keywords = (each for _, each in getattr(node, "keywords", ()))
                self._call_functions((*getattr(node, "operands", ()), *getattr(node, "arguments", ()), *keywords))

    def _read(self, statement: InputOutput, in_loop: bool) -> None:
        memory = self._memory
        # The parser cannot tell a NAMELIST's name from a format's.
        for key, node in statement.options if not statement.items else ():
            if key in ("fmt", "nml") and isinstance(node, Name):
                self._read_namelist(statement, node.name, in_loop)
        for item in statement.items:
            place = self._evaluator.place(item)
            if isinstance(place, Cell) and not in_loop:
                memory.values[place] = self._given(statement, place) or memory.unset(place)
            elif isinstance(place, View) and _is_whole(place) and not in_loop and self._trace.phase != Phase.FINISH:
                self._read_array(statement, place.array)
            else:
                raise _unsupported_read(item)

    def _read_array(self, statement: InputOutput, array: Array) -> None:
        """What it would read are the array's starting values."""
        trace, here = self._trace, (self._evaluator.path, statement)
        if (first := self._reads.setdefault(array, (here, trace.guard))[0]) != here:
            raise Refusal(f"{array.name} is also READ at {first[1].origin}, and one array cannot stand for both.")
        terms = [store.value for store in trace.stores] + [v for v in self._memory.values.values() if type(v) is Expr]
        if any(read.array is array for term in terms for read in found(Element, term)):
            raise Refusal(f"{array.name} is used before this READ. Move the READ ahead of that.")
        array.role, array.initial, array.is_undefined, array.is_required = "result", None, False, True
        trace.prologue = [store for store in trace.prologue if store.array is not array]
        if trace.phase == Phase.STEP or any(store.array is array for store in trace.stores):
            view = View.whole(array)
            trace.write(array, view.subscripts, Element(array, view.subscripts, 0, (), trace.origin).term, view.axes)

    def _given(self, statement: InputOutput, cell: Cell) -> Expr | None:
        value, here, guard = self._memory.given(cell), (self._evaluator.path, statement), self._trace.guard
        first, first_guard = self._reads.setdefault(cell, (here, guard))
        # The two sides of an IF may each read it.
        if value and first != here and (first_guard in (TRUE, guard) or guard is TRUE):
            raise Refusal(f"{cell.name} is also READ at {first[1].origin}, and one --set cannot stand for both.")
        return value

    def _read_namelist(self, statement: InputOutput, group: str, in_loop: bool) -> None:
        memory = self._memory
        owner, name = memory.scopes.find(self._evaluator.unit, group) or (None, "")
        if not owner or name not in owner.declarations or not (members := owner.declarations[name].members):
            return
        if in_loop:
            raise Refusal(f"a namelist cannot be READ in a loop. Move the READ of {name} out of it.")
        memory.notify(f"the namelist {name} is not read. Its variables come from --set.")
        cells = [memory.cell(owner, member) for member in members]
        given = {cell: memory.given(cell) for cell in cells if not cell.declaration.shape}
        unset = [cell.name for cell, value in given.items() if not value]
        for cell, value in given.items():
            others = ", ".join(each for each in unset if each != cell.name)
            reason = f"{cell.name}, which the namelist {name} would give. Give it with --set {cell.name}=VALUE."
            reason += f" These are not set either: {others}." if others else ""
            memory.values[cell] = value or unknown(reason, cell.dtype, cell.declaration)
        for cell in cells:
            if cell not in given and cell.dtype != TEXT and isinstance(view := memory.get(cell), View):
                is_set = any(store.array is view.array for store in self._trace.stores)
                if is_set or cell.name not in memory.request.shapes:
                    reason = f"the array {cell.name} of the namelist {name}, which is not read."
                    self._trace.write(view.array, view.subscripts, unknown(reason, cell.dtype), view.axes)


def _is_whole(view: View) -> bool:
    whole = View.whole(view.array)
    return view.shape == whole.shape and list(map(affine, view.subscripts)) == list(map(affine, whole.subscripts))


def _unsupported_read(item: Node) -> Refusal:
    while isinstance(item, ImpliedDo):
        item = item.items[0]
    name = getattr(item, "name", "its variable")
    return Refusal(
        "READ is supported for scalars outside loops, and for whole arrays before the time loop. "
        f"Read all of {name} there, as in READ (unit) {name}, or delete this statement. "
        "An array's values then come from --input, and a scalar's from --set."
    )


def _counters(items: tuple[Node, ...]) -> Iterator[Name]:
    """The variables of the implied DOs of an input or output list. Those of array constructors are their own."""
    for item in items:
        if isinstance(item, ImpliedDo):
            yield Name(item.variable)
            yield from _counters(item.items)


def _has_effects(scopes: Scopes, unit: Unit, call: Apply, callers: tuple[Unit, ...]) -> bool:
    """Whether this reference to a function, made in `unit`, may stop or change anything that outlasts it."""
    if procedures := scopes.procedures(unit, call.name):
        return any(each not in callers and any(_effects(scopes, each, (*callers, each))) for each in procedures)
    owner, name = scopes.find(unit, call.name) or (unit, "")
    declared = owner.declarations.get(name)
    if not declared or declared.shape or "intrinsic" in declared.attributes or name.startswith(_LIBRARIES):
        return False
    is_text = declared.type and declared.type.base == "character"
    # What the file lacks may do anything to a variable that it is given.
    is_missing = not (is_text or is_intrinsic(name) or TIMER.search(name))
    return is_missing and any(isinstance(each, Name | Apply) for each in call.arguments)


def _effects(scopes: Scopes, unit: Unit, callers: tuple[Unit, ...]) -> Iterator[bool]:
    def outlasts(node: Node) -> bool:
        name = getattr(node, "name", "")
        owner, name = scopes.find(unit, name) or (unit.host or unit, name)
        if owner is not unit:
            return True
        declared = unit.declarations.get(name)
        is_saved = declared and (declared.initial or {"save", "pointer"} & declared.attributes)
        is_common = any(name in names for names in unit.commons.values())
        return bool(is_saved or is_common or name in unit.arguments or (unit.saves_all and name != unit.result))

    for part in parts(unit.body):
        if isinstance(part, Assignment):
            yield outlasts(part.target)
        elif isinstance(part, Do) and part.variable:
            yield outlasts(Name(part.variable))
        elif isinstance(part, Action) or (isinstance(part, InputOutput) and part.kind == "read"):
            yield any(map(outlasts, part.items))
        elif isinstance(part, Call) and not scopes.procedures(unit, part.call.name):
            yield not (TIMER.search(part.call.name) or part.call.name in _SKIPPED)
        elif isinstance(part, Apply):
            yield _has_effects(scopes, unit, part, callers)
        else:
            yield isinstance(part, Stop)
