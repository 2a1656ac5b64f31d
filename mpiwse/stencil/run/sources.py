"""Decides where each field's starting values come from, and refuses to make up any that were expected from a file."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from mpiwse.common.errors import InputError, concerning, unknown
from mpiwse.stencil.expr import walk
from mpiwse.stencil.initial import shape_of
from mpiwse.stencil.ir import LOCAL, StencilProgram
from mpiwse.stencil.plan.reads import uses_of_starting_values
from mpiwse.store.components import array_shapes, split_name

if TYPE_CHECKING:
    from mpiwse.store.inputs import Input

NOISE = "noise"


@dataclass(frozen=True)
class Fill:
    """`--fill`."""

    # None is noise.
    values: Mapping[str, float | None] = field(default_factory=dict)
    rest_with_noise: bool = False

    @staticmethod
    def parse(given: Mapping[str, Any] | Sequence[str] | str | None) -> Fill:
        if isinstance(given, Mapping):
            return Fill({str(name): _value(str(name), value) for name, value in given.items()})
        words = (
            [str(word) for word in given] if isinstance(given, list | tuple) else [] if given is None else [str(given)]
        )
        values = {}
        for word in words:
            name, equals, value = (part.strip() for part in word.partition("="))
            if name and equals:
                values[name] = _value(name, value)
            elif name.lower() != NOISE:
                raise InputError(f"--fill takes NAME=VALUE, NAME=noise or noise, like c=1.5, not {word!r}.")
        return Fill(values, any("=" not in word for word in words))


def _value(name: str, value: Any) -> float | None:
    if isinstance(value, str) and value.lower() == NOISE:
        return None
    try:
        number = float(value) if isinstance(value, str | Real) else math.nan
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise InputError(f"--fill {name} must be a number, like 0.25 or 1e-3, or noise, not {value!r:.60}.")
    return number


class Sources(NamedTuple):
    # With what `--fill` gives as its fields' own starting values.
    program: StencilProgram
    from_input: list[str]
    # The arrays that are read, and have noise that nobody asked for.
    unset: list[str]
    notices: list[str]


def arrays_of(program: StencilProgram) -> dict[str, tuple[int, ...]]:
    return array_shapes({each.name: each.shape for each in program.named_fields})


def given_shapes(file: Input | None, fields: Mapping[str, Any], fill: Fill) -> dict[str, tuple[int, ...]]:
    """A number has none."""
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(fill.values, ())
    return {**shapes, **(file.shapes if file else {}), **{name: shape_of(each, name) for name, each in fields.items()}}


def only_field_for(file: Input | None, program: StencilProgram) -> str | None:
    """The field that an .npy is for, if it is not named after one."""
    arrays = arrays_of(program)
    candidates = [name for name, shape in arrays.items() if shape and LOCAL not in name]
    is_unnamed = file is not None and file.is_one_array and not file.shapes.keys() & arrays.keys()
    return candidates[0] if is_unnamed and len(candidates) == 1 else None


def settle_sources(program: StencilProgram, file: Input | None, fields: Collection[str], fill: Fill) -> Sources:
    """`fields=` comes first, then `--fill`, then the file, and then the source's own values."""
    arrays, notices = arrays_of(program), []
    for option, names in (("fields", fields), ("--fill", fill.values)):
        for name in names:
            if name not in arrays:
                raise unknown("field", str(name), arrays, option).about(option, str(name))
    in_file = [name for name in (file.shapes if file else ()) if name in arrays and name not in fill.values]
    given = {*fields, *fill.values, *in_file}
    whole = {each.name: split_name(each.name)[0] for each in program.named_fields}
    left_out = [name for name in whole if whole[name] not in given]
    bare = [name for name in left_out if program.fields[name].initial is None and not fill.rest_with_noise]
    uses = uses_of_starting_values(program, left_out)
    unset = list(dict.fromkeys(whole[name] for name in bare if name in uses.read))
    if file:
        with concerning("--input"):
            notices += _check_file(program, file, {whole[name] for name in uses.read}, unset)
            file.require_fit({name: arrays[name] for name in in_file})
    noisy = dict.fromkeys(whole[name] for name in bare if name in uses.read | uses.kept)
    # A run with no values at all is a benchmark, for which noise is what is meant.
    if noisy and (given or any(f.initial is not None and LOCAL not in f.name for f in program.named_fields)):
        they = "it starts" if len(noisy) == 1 else "they start"
        notices.append(f"no values are given for {', '.join(noisy)}, so {they} from noise in [1, 2). See --fill.")
    filled = {n: replace(program.fields[n], initial=fill.values[whole[n]]) for n in whole if whole[n] in fill.values}
    program = replace(program, fields={**program.fields, **filled}) if filled else program
    return Sources(program, [name for name in whole if whole[name] in in_file], unset, notices)


def _check_file(program: StencilProgram, file: Input, lacking: Collection[str], unset: Sequence[str]) -> list[str]:
    """`lacking` are the arrays that are read, and that no option names. Gives notices."""
    arrays, notices = arrays_of(program), []
    for name in lacking:
        if name in file.others and name in unset:
            raise InputError(f"{file.label}: {file.group}{name} {file.others[name]}, so it gives no field.")
    extra = [name for name in file.shapes if name not in arrays]
    for name in extra:
        if name in program.parameters:
            raise InputError(f"{file.label}: {name} is a parameter, and no field. Leave it out, and use --set {name}=.")
    # Other people's files hold more than a stencil needs. But none of that may be a field under the wrong name.
    if extra and (lacking or file.group == "/fields/" or len(extra) == len(file.shapes)):
        error = unknown("field", extra[0], arrays, file.label)
        if lacking:
            raise InputError(f"{error} It has no {', '.join(sorted(lacking))}: rename one, or give them with --fill.")
        raise error
    if unset:
        fills = " ".join(f"--fill {name}=VALUE" for name in unset)
        raise InputError(
            f"{file.label}: has no {', '.join(unset)}, which {program.name} reads. Add "
            f"{'it' if len(unset) == 1 else 'them'} to the file, or use {fills}, where VALUE is a number or noise."
        ).about("--fill")
    if extra:
        notices.append(f"{file.path} also has {', '.join(extra)}, which {program.name} does not use.")
    if any(node.op == "step" for node in walk(*(statement.value for statement in program.step))):
        notices.append("the step number starts from 0 with --input. To continue a run, use --checkpoint and --resume.")
    return notices
