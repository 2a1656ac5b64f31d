"""`mpiwse sdk`, `mpiwse exec` and `cs_python`."""

import os
import platform
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mpiwse.cli.flags import Command, Flag
from mpiwse.common import hosted, stopping
from mpiwse.common.errors import InputError, unknown
from mpiwse.common.values import parse_duration, whole_number
from mpiwse.csl.profile.filters import parse_colors, parse_cycles, parse_pes
from mpiwse.runtime.options import Options, current_options, device_options
from mpiwse.runtime.script import Script, command_programs

_QUEUES = ("auto", "real", "elastic")
_SETTINGS = [
    Flag("--ranks", "N", "Run host scripts on this many MPI ranks."),
    Flag("--queues", "|".join(_QUEUES), "Hardware depths, or unbounded ones. Default: by the program's size."),
    Flag("--appliance", "", "Also provide cerebras.sdk.client and cerebras.appliance."),
    Flag("--machine", "NAME|FILE.toml", "The costs of operations. Default: cslc's --arch, or else blackhole."),
    Flag("--max-cycles", "N", "Fail a program that runs for longer than this."),
    Flag("--seed", "N", "Vary every order that the hardware leaves undefined, to expose races."),
    Flag("--report", "FILE.json", "Write the figures of each program or operator that is run."),
    Flag("--profile", "DIR", "Write a trace, heat maps, cycles by source line and routes. Open DIR/index.html."),
    Flag("--profile-pes", "X,Y,W,H", "Profile only this rectangle of PEs."),
    Flag("--profile-colors", "C,C,...", "Profile only the traffic of these colours."),
    Flag("--profile-cycles", "A:B", "Profile only from cycle A up to cycle B."),
    Flag("--checkpoint", "DIR", "Save the fabric here at stop(), and on SIGTERM or SIGUSR1."),
    Flag("--every", "10m", "Also save this often."),
    Flag("--max-time", "1h30m", "Save and stop after this long, with status 75."),
    Flag("--resume", "", "Continue from the newest whole checkpoint, if DIR has ever held one."),
]
_DEVITO = [
    Flag("--devito", "", "Run Devito's operators on the emulator, in the script and in its libraries."),
    Flag("--emit", "DIR", "Write the Devito operators that step in time as CSL programs."),
]
_PYTHON = [
    Flag("-m", "MODULE", "Run a module in place of SCRIPT.", is_last=True),
    Flag("-c", "CODE", "Run this code in place of SCRIPT.", is_last=True),
    Flag("-u", "", "Do not buffer the output."),
]
SDK = Command(
    "mpiwse sdk",
    "[OPTIONS] -- COMMAND...",
    "Run a CSL program's commands, with cslc and cs_python.",
    _SETTINGS,
)
EXEC = Command(
    "mpiwse exec",
    "[OPTIONS] SCRIPT [ARG...]",
    "Run a host script on rank 0, while the other ranks serve.",
    [*_SETTINGS, *_DEVITO, *_PYTHON],
)
_CS_PYTHON = replace(EXEC, name="cs_python", flags=[*EXEC.flags, Flag("--version", "", "Print Python's version.")])


def sdk(words: Sequence[str]) -> int:
    from mpiwse.csl.sdk.toolchain import become_command

    given, command = SDK.read(words)
    if not command:
        raise SDK.misuse("The command is missing, as in `mpiwse sdk -- bash commands.sh`")
    settings = _settings(given)
    if "--report" in given:
        settings = settings._replace(report=str(_path(given["--report"][-1], "--report")))
    become_command(command, settings)


def execute(words: Sequence[str], command: Command = EXEC) -> int:
    from mpiwse.devito.import_hook import install, require_emitted
    from mpiwse.devito.records import report_sections
    from mpiwse.runtime.host import host

    hosted.is_hosted = True
    given, rest = command.read(words)
    if "--version" in given:
        print(f"Python {platform.python_version()}")
        return 0
    report = _path(given["--report"][-1], "--report") if "--report" in given else None
    script, settings = _script(command, given, rest), _settings(given)
    if settings.devito:
        hosted.require_honoured("A Devito script", hosted.DEVITO_OPTIONS, device_options(settings))
        hosted.honoured.update(device_options(settings))
    if script.kind == "file" and Path(script.text) in command_programs().values():
        hosted.require_honoured("A command program", hosted.COMMAND_OPTIONS, device_options(settings))
    install(settings)
    if settings.emit:
        hosted.check_at_end(require_emitted)
    last = {name: values[-1] for name, values in given.items()}
    return host(script, settings, last, report, lambda: report_sections() | hosted.results)


def cs_python(words: Sequence[str]) -> int:
    # As with python, a script may come through a pipe.
    return execute(words or ["-"] * (not os.isatty(0)), _CS_PYTHON)


def _script(command: Command, given: Mapping[str, list[str]], rest: list[str]) -> Script:
    unbuffered = "-u" in given
    if "-m" in given:
        return Script("-m", given["-m"][0], rest, unbuffered)
    if "-c" in given:
        return Script("-c", given["-c"][0], rest, unbuffered)
    if not rest:
        raise command.misuse(f"The script is missing, as in `{command.name} run.py`")
    path = rest[0] if os.path.isfile(rest[0]) else str(command_programs().get(rest[0], rest[0]))
    return Script("-" if path == "-" else "file", path, rest[1:], unbuffered)


def _settings(given: Mapping[str, list[str]]) -> Options:
    """Those of an enclosing `mpiwse sdk`, changed by these flags."""
    settings, last = current_options(), {name: values[-1] for name, values in given.items()}
    if "--ranks" in last:
        settings = settings._replace(ranks=_positive(last["--ranks"], "--ranks"))
    if "--max-cycles" in last:
        settings = settings._replace(max_cycles=_positive(last["--max-cycles"], "--max-cycles"))
    if "--seed" in last:
        settings = settings._replace(seed=whole_number(last["--seed"], "--seed"))
    if "--queues" in last:
        if last["--queues"] not in _QUEUES:
            raise unknown("choice", last["--queues"], _QUEUES, "--queues")
        settings = settings._replace(queues=last["--queues"])
    if "--machine" in last:
        settings = settings._replace(machine=_machine(os.path.expanduser(last["--machine"])))
    if "--emit" in last:
        settings = settings._replace(emit=str(_path(last["--emit"], "--emit")))
    settings = _with_checkpoints(_with_profile(settings, last), last)
    appliance, devito = settings.appliance or "--appliance" in last, settings.devito or "--devito" in last
    return settings._replace(appliance=appliance, devito=devito)


def _with_profile(settings: Options, last: Mapping[str, str]) -> Options:
    if "--profile" in last:
        settings = settings._replace(profile=str(_path(last["--profile"], "--profile")))
    if "--profile-pes" in last:
        settings = settings._replace(profile_pes=parse_pes(last["--profile-pes"]))
    if "--profile-colors" in last:
        settings = settings._replace(profile_colors=parse_colors(last["--profile-colors"]))
    if "--profile-cycles" in last:
        settings = settings._replace(profile_cycles=parse_cycles(last["--profile-cycles"]))
    if not settings.profile and (filters := [name for name in last if name.startswith("--profile-")]):
        raise InputError(f"{filters[0]} narrows a profile. Add --profile DIR.")
    return settings


def _with_checkpoints(settings: Options, last: Mapping[str, str]) -> Options:
    if "--checkpoint" in last:
        folder = str(_path(last["--checkpoint"], "--checkpoint"))
        is_shared = settings.shares_checkpoints and folder == settings.checkpoint
        settings = settings._replace(checkpoint=folder, shares_checkpoints=is_shared)
    if not settings.checkpoint:
        if given := [name for name in ("--every", "--max-time", "--resume") if name in last]:
            raise InputError(f"{given[0]} needs --checkpoint DIR, the folder for the checkpoints.")
        return settings
    # A signal that comes while the libraries load should lead to a checkpoint too.
    stopping.listen()
    if "--every" in last:
        if re.fullmatch(r"[\d.,_\s]+", last["--every"]):
            raise InputError("A CSL program has no steps, so --every takes a time with its unit, like 10m or 90s.")
        settings = settings._replace(every_seconds=parse_duration(last["--every"], "--every"))
    if "--max-time" in last:
        left = parse_duration(last["--max-time"], "--max-time") - stopping.seconds_since_start()
        settings = settings._replace(stop_time=time.time() + left)
    return settings._replace(resume=settings.resume or "--resume" in last)


def _path(text: str, flag: str) -> Path:
    if not text:
        raise InputError(f"{flag} needs a path, and is given an empty one.")
    return Path(os.path.expanduser(text)).absolute()


def _positive(text: str, flag: str) -> int:
    if (number := whole_number(text, flag)) < 1:
        raise InputError(f"{flag} must be at least 1.")
    return number


def _machine(choice: str) -> str:
    from mpiwse.machine import machine_names
    from mpiwse.machine.card import card_names, load_card

    load_card(choice, "--machine")
    return choice.lower() if choice.lower() in machine_names() + card_names() else os.path.abspath(choice)
