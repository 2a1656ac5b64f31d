import pytest

from mpiwse.csl.device import device
from mpiwse.fabric.hostlink import HostLink
from mpiwse.fabric.world import World


@pytest.fixture(autouse=True)
def own_link(monkeypatch):
    """So that a test's devices are freed when it ends."""
    link = HostLink(World())
    monkeypatch.setattr(device, "current_link", lambda: link)
