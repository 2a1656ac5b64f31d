"""Expands the study of a CSL program into its points, each with its command and a key."""

import os
import re
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from mpiwse.common.errors import InputError, unknown
from mpiwse.common.tomlfile import TomlFile
from mpiwse.common.units import counted
from mpiwse.common.version import __version__
from mpiwse.machine import Machine, machine_names
from mpiwse.study.csl import sources
from mpiwse.study.csl.figures import label_of
from mpiwse.study.csl.formula import count_points
from mpiwse.study.csl.reports import run_of_report
from mpiwse.study.fields import Fields
from mpiwse.study.measurement import Order, stamp_of
from mpiwse.study.points import check_point_count, key_of, machine_of, path_from, resolve, weak_tiles
from mpiwse.study.runs import CslFigures, Run, origin_of
from mpiwse.study.studyfile import ARCH, Program, Study, place_of

# ${NAME} is left to a shell.
_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z][A-Za-z0-9_]*)\}")


@dataclass(frozen=True)
class CslPoint:
    """One value of each parameter, with a machine, a queue mode and a rank count."""

    # All that is known before it runs.
    planned: Run
    instructions: Order
    profile: Machine
    notices: list[str]

    @property
    def key(self) -> str:
        return self.instructions.key

    @property
    def ranks(self) -> int:
        return self.planned.ranks

    def order(self, study: Study) -> Order:
        return self.instructions

    def run(self, study: Study, record: dict[str, Any], where: str) -> Run:
        """`record` is empty if the run is still to come."""
        run = replace(self.planned, origin=origin_of(Fields(record, where)), error=record.get("error"))
        plan = run.csl
        if run.error or not record or not plan:
            return run
        done = run_of_report(record, where, plan.timed)
        assert done.csl
        if done.machine != self.profile.name:
            return replace(run, error=f"it ran on {done.machine}. Take --machine out of the command's scripts.")
        launched = [launch.name for launch in done.csl.launches]
        if plan.timed and plan.timed not in launched:
            error = f"launch is {plan.timed!r}, but the script launched {', '.join(launched) or 'nothing'}."
            return replace(run, error=f"{place_of(study.file, 'csl.launch')}: {error}")
        giga_points, cycles = (plan.points or 0) / 1e9, done.csl.cycles
        return replace(
            run,
            grid=done.grid,
            seconds=done.seconds,
            gpts_per_s=giga_points / done.seconds if giga_points and done.seconds else None,
            modelled_gpts_per_s=giga_points * self.profile.clock_hz / cycles if giga_points and cycles else None,
            csl=replace(done.csl, asked_queues=plan.asked_queues, points=plan.points, swept=plan.swept),
        )

    def __str__(self) -> str:
        return f"{label_of(self.planned)}, {counted(self.ranks, 'rank')}"


def csl_points_of(study: Study, out: Path) -> list[CslPoint]:
    program = study.program
    assert program
    sweeps = (*program.sweep.values(), study.machines, program.queues, study.ranks)
    check_point_count(study, sweeps, "parameters, machines, queues and ranks")
    expander = _Expander(study, program, out)
    points: dict[str, CslPoint] = {}
    for values in product(*program.sweep.values()):
        for machine, queues, ranks in product(study.machines, program.queues, study.ranks):
            point = expander.point(dict(zip(program.sweep, values, strict=True)), machine, queues, ranks)
            if point.key in points:
                raise InputError(f"{study.file.path}: it names {point} twice. To run it again, set repeats.")
            points[point.key] = point
    return list(points.values())


class _Expander:
    def __init__(self, study: Study, program: Program, out: Path) -> None:
        self._study, self._program = study, program
        self._folder = Path(os.path.realpath(path_from(study, program.folder)))
        self._machines = {name: machine_of(study, name) for name in study.machines}
        for name in _PLACEHOLDER.findall(" ".join(program.command)):
            if name not in (*program.sweep, ARCH):
                raise unknown("parameter", name, [*program.sweep, ARCH], place_of(study.file, "csl.command"))
        try:
            if not os.path.isdir(self._folder):
                raise InputError(f"{self._folder} is not a folder.")
            # Editing the study file, or running it, must not look like a change to the program.
            self._files = sources.fingerprints(self._folder, [study.file.path, out])
        except InputError as error:
            key = "csl.folder" if "folder" in study.file.values["csl"] else "csl"
            raise InputError(f"{place_of(study.file, key)}: {error}") from None
        self._contents = key_of(study, [self._files])
        self._notices = self._doubts()
        self._hash_of = cache(sources.outside_hash)

    def point(self, swept: dict[str, str], machine: str, queues: str, ranks: int) -> CslPoint:
        study, program = self._study, self._program
        values, share = dict(swept), None
        if study.weak:
            share = tuple(int(swept[name]) for name in program.grow)
            tiles = weak_tiles(share, ranks, list(self._machines.values())) if len(share) > 1 else (ranks,)
            values |= {name: str(size * count) for name, size, count in zip(program.grow, share, tiles, strict=True)}
        try:
            points = None if program.points is None else count_points(program.points, values)
        except InputError as error:
            raise InputError(f"{place_of(study.file, 'csl.points')}: {error}") from None

        profile, choice = self._machines[machine], resolve(study, machine)
        if choice in machine_names():
            machine, arch, stamps = choice, choice, {}
        else:
            choice = os.path.abspath(choice)
            arch, stamps = TomlFile.read(Path(choice)).values["base"].lower(), {choice: stamp_of(choice)}
        variables = values | {ARCH: arch}
        # Word by word, so that a value is never split, or read as anything but text.
        command = [_PLACEHOLDER.sub(lambda found: variables[found[1]], word) for word in program.command]
        # The timed launch and the points only say how to read a report, so they are no part of the key.
        definition = [__version__, self._contents, command, variables, machine, asdict(profile), queues, ranks]
        for word in command:
            # The copy has only the folder. The shell's and the system's programs differ between nodes.
            if os.path.isabs(word) and os.path.isfile(word) and not word.startswith(("/bin/", "/usr/")):
                definition.append(self._hash_of(word))
                stamps[word] = stamp_of(word)
        arguments = [f"--ranks={ranks}", f"--machine={choice}", f"--queues={queues}", "--", *command]
        order = Order(
            key_of(study, definition), arguments, stamps, False, [], ranks, str(self._folder), self._files, variables
        )
        planned = Run(
            workload=self._folder.name,
            built_in=False,
            machine=machine,
            grid=(),
            steps=None,
            ranks=ranks,
            parameters=tuple(values.items()),
            share=share,
            csl=CslFigures(queues, timed=program.launch, points=points, swept=tuple(swept.items())),
        )
        return CslPoint(planned, order, profile, self._notices)

    def _doubts(self) -> list[str]:
        """What would make the points differ less than the study file says."""
        file, program = self._study.file, self._program
        unused = list(program.sweep)
        for text in (" ".join(program.command), *sources.texts(self._folder, self._files)):
            unused = [name for name in unused if not re.search(rf"\b{name}\b", text)]
        return [
            f"{place_of(file, f'csl.sweep.{name}')}: warning: neither the command nor a file of {self._folder} "
            f"mentions {name}, so it may have no effect."
            for name in unused
        ]
