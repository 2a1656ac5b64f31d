import pytest


@pytest.fixture
def runner(compiled, folder):
    """The sample, running in this process."""
    from mpiwse.csl.sdk.runtime import SdkRuntime

    runner = SdkRuntime(compiled)
    runner.load()
    runner.run()
    return runner
