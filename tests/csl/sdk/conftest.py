import pytest

from tests.csl.sdk.sample import FLAGS, PROGRAM


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """The output folder of the sample, for WSE-3."""
    from mpiwse.cli.cslc import cslc

    out = tmp_path_factory.mktemp("sample") / "out"
    cslc([str(PROGRAM / "layout.csl"), "--arch=wse3", *FLAGS, "-o", str(out)])
    return out


@pytest.fixture
def runner(compiled, folder):
    """The sample, running in this process."""
    from mpiwse.csl.sdk.runtime import SdkRuntime

    runner = SdkRuntime(compiled)
    runner.load()
    runner.run()
    return runner
