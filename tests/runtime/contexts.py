import atexit

from mpiwse.runtime.context import context


def forget_context():
    """The tests are not one host script, so the programs that they left loaded are not judged when Python ends."""
    atexit.unregister(context()._end_with_python)
    context.cache_clear()
