"""Gives a job's fields their starting values."""

from collections.abc import Mapping
from contextlib import nullcontext

from mpiwse.api.job import Job
from mpiwse.fabric.memory import TileArray
from mpiwse.stencil.initial import fill_default, fill_from
from mpiwse.stencil.python.definition import blaming_the_source


def fill_fields(job: Job, arrays: Mapping[str, TileArray]) -> None:
    """From `fields=`, or else the input file, or else the stencil's `init=`, or else the default noise."""
    given = job.settings.fields
    from_input = {name: arrays[name] for name in job.from_input if name not in given}
    if job.settings.input is not None:
        from mpiwse.store.inputs import read_fields

        read_fields(job.settings.input, from_input)
    for field in job.program.named_fields:
        if field.name in from_input:
            continue
        source = given.get(field.name, field.initial)
        if source is None and field.name not in given:
            fill_default(arrays[field.name], field.name)
            continue
        with blaming_the_source(job.program.name) if callable(source) else nullcontext():
            fill_from(arrays[field.name], field.name, source)
