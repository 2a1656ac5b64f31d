"""Devito's `Operator`, with an `apply` that runs on the emulator. Devito still checks and completes the arguments."""

import time
from functools import cache
from pathlib import Path
from typing import Any

from devito.logger import info
from devito.operator.operator import Operator as DevitoOperator
from sympy import sympify

from mpiwse.common.errors import InputError
from mpiwse.common.settings import current_settings
from mpiwse.csl.sdk.messages import notice
from mpiwse.devito import running
from mpiwse.devito.arguments import Arguments, disputed_scalars
from mpiwse.devito.equations import Equation, phases_of
from mpiwse.devito.job import Job
from mpiwse.devito.records import RECORDS, Record
from mpiwse.devito.refusal import Unmappable
from mpiwse.devito.summary import summarise
from mpiwse.devito.translation import translate
from mpiwse.stencil.plan.model import Modelled

# Each is said once, though a script may build the same operator for every shot.
_said: set[str] = set()


class Operator(DevitoOperator):  # type: ignore[misc]
    """Takes what `devito.Operator` takes. `apply` raises `mpiwse.InputError` for what the emulator cannot run."""

    _falls_back = False
    _phases: list[list[Equation]] | str | None

    def __new__(cls, expressions: Any, **options: Any) -> Any:
        # Devito chooses the class by the platform and the options.
        built = DevitoOperator.__new__(DevitoOperator, expressions, **options)
        classes: tuple[Any, Any] = cls, type(built)
        built.__class__ = _joined(*classes)
        subs = {symbol: sympify(value) for symbol, value in (options.get("subs") or {}).items()}
        built._source = built._sanitize_exprs(expressions), subs
        built._phases, built._records, built._is_in_devito = None, {}, False
        return built

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # An equation that is not yet lowered loses its shifts in a pickle: u.forward comes back as u.
        state: Any = self.__getstate__()
        return _blank, type(self).__bases__, state | {"_source": None, "_phases": self._lowered(), "_records": {}}

    def apply(self, **given: Any) -> Any:
        began = time.perf_counter()
        arguments, machine = self.arguments(**given), running.current_machine()
        for name, values in disputed_scalars(self, given).items():
            _say(
                f"the operator {self.name}: its grids give {name} as {' and '.join(f'{v:.9g}' for v in values)}. "
                f"Devito takes one by chance, here {arguments[name]:.9g}. Pass {name}= to apply, or make them agree."
            )
        try:
            jobs = self._jobs(arguments)
        except InputError as error:
            return self._refuse(str(error).removeprefix(f"{self.name}: ").removesuffix("."), given)
        record = self._record(None)
        if (folder := current_settings().emit) and record.calls == 1 and any(job.has_time_loop for job, _ in jobs):
            from mpiwse.devito.emitting import emit

            emit([job for job, _ in jobs], record, machine, Path(folder))
        runs = [(job.program, running.run(job, modelled)) for job, modelled in jobs]
        for (job, _), (_, result) in zip(jobs, runs, strict=True):
            if job.has_time_loop:
                record.add(result)
                for text in result.notices:
                    _say(f"the operator {self.name}: {text}")
        self._postprocess_arguments(arguments, **given)
        seconds = time.perf_counter() - began
        info(f"Operator `{self.name}` ran in {seconds:.2f} s on mpiwse")
        return summarise(runs, seconds)

    def _jobs(self, arguments: Any) -> list[tuple[Job, Modelled | None]]:
        if arguments.grid is not None and arguments.grid.distributor.is_parallel:
            raise Unmappable("Devito's own MPI has spread its Grid over ranks. Unset DEVITO_MPI, and use --ranks")
        if isinstance(phases := self._lowered(), str):
            raise Unmappable(phases)
        jobs = translate(self.name, phases, Arguments(self, arguments))
        return [(job, running.forecast(job.program)) for job in jobs]

    def _lowered(self) -> list[list[Equation]] | str:
        """Its phases, or why it has none."""
        if self._phases is None:
            try:
                self._phases = phases_of(self, *self._source)
            except Unmappable as refusal:
                self._phases = str(refusal)
        return self._phases

    def _refuse(self, reason: str, given: dict[str, Any]) -> Any:
        if not self._falls_back:
            raise Unmappable(f"the operator {self.name} cannot run on the emulator: {reason}.") from None
        self._record(reason)
        _say(f"the operator {self.name} runs in Devito: {reason}.")
        self._is_in_devito = True
        try:
            return super().apply(**given)
        finally:
            self._is_in_devito = False

    def _record(self, reason: str | None) -> Record:
        if reason not in self._records:
            self._records[reason] = Record(self.name, reason, any(each.is_Time for each in self.dimensions))
            RECORDS.append(self._records[reason])
        record: Record = self._records[reason]
        record.calls += 1
        return record

    def _autotune(self, arguments: Any, setup: Any) -> Any:
        """Tuning runs Devito's own kernel."""
        return super()._autotune(arguments, setup) if self._is_in_devito else arguments


class LenientOperator(Operator):
    """What `mpiwse exec --devito` puts in the place of Devito's."""

    _falls_back = True


@cache
def _joined(ours: type, theirs: type) -> type:
    return type(theirs.__name__, (ours, theirs), {})


def _blank(ours: type, theirs: type) -> Any:
    return object.__new__(_joined(ours, theirs))


def _say(text: str) -> None:
    if text not in _said:
        _said.add(text)
        notice(text)
