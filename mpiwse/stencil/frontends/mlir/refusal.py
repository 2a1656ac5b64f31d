"""Lets code that knows what is wrong leave it to its caller to say where."""

from collections.abc import Iterator
from contextlib import contextmanager

from mpiwse.common.errors import InputError


class Refusal(Exception):
    """A sentence about the operation being read."""


@contextmanager
def located(origin: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise InputError(f"{origin}: {refusal}") from None


def shortened(thing: object, limit: int = 120) -> str:
    """Keeps a quotation from the file from swamping the message."""
    text = str(thing)
    return text if len(text) <= limit else text[:limit] + "..."
