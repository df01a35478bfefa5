import modelrun
import pytest


@pytest.fixture
def growth():
    """How much each counter has grown since the last look."""

    def read():
        return {**modelrun.counters(), **modelrun.gpu_usage()}

    last = read()

    def look():
        now = read()
        grown = {name: now[name] - last[name] for name in now}
        last.update(now)
        return grown

    return look
