"""Komorebi's errors that `mpiwse.commands` lacks, and the refusal of what is not emulated."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn

from mpiwse.commands import errors
from mpiwse.commands.errors import KomorebiError, L1BudgetError, ProgramError

OVERLAYS = "overlays"
THREADS = "X280 threads"
CARDS = "several cards or islands"
PROGRAMS = "several programs in a run"
CHAINS = "chains"
CLASSES = "programs in the class notation"
DEVICES = "tt-metal's devices"
BYTES = "uploads as bytes"


class EngineTimeout(errors.EngineTimeout, errors.WaitTimeout):
    def __init__(self, text: str, handle: Any) -> None:
        KomorebiError.__init__(self, text)
        self.handle, self.pending = handle, []


# The faults of hardware, which never happen here. Scripts name them in `except`.
class CardBusy(KomorebiError): ...


class ChannelError(KomorebiError): ...


class GridTimeout(KomorebiError): ...


class ThreadFailed(KomorebiError): ...


class KernelInstructionError(ProgramError): ...


class KernelSizeError(ProgramError): ...


class SlowCodeError(ProgramError): ...


class OverlayError(ProgramError): ...


class L1LayoutError(L1BudgetError): ...


def refusal(what: str, feature: str) -> ProgramError:
    return ProgramError(f"{what}: {feature} are not emulated.")


def refusing(what: str, feature: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise refusal(what, feature)

    return refuse


def require_unused(call: str, feature: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise refusal(f"{call}({name}={value!r:.60})", feature)


def absent(name: str) -> str:
    return f"{name} is not emulated by mpiwse. docs/komorebi.md lists what is."


class Partial:
    """An object that has only some of the members of Komorebi's, and says so of the others."""

    # Methods, with the feature that each belongs to.
    _refused: ClassVar[Mapping[str, str]] = {}

    def __getattr__(self, name: str) -> Any:
        what = f"komorebi's {type(self).__name__}.{name}"
        if name in self._refused:
            return refusing(what, self._refused[name])
        raise AttributeError(absent(what), name=name, obj=self)


class _AbsentKey(ProgramError, KeyError):
    __str__ = ProgramError.__str__


class Figures(dict[str, Any]):
    """The same for a dict. Komorebi's other keys are words of the hardware, for which no value is made up."""

    def __missing__(self, key: str) -> NoReturn:
        raise _AbsentKey(f"the figure {key!r} is not emulated. These are: {', '.join(self):.400}.")
