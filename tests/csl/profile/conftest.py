from tests.csl.machine.conftest import own_link

__all__ = ["own_link"]
