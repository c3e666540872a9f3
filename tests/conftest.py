import inspect
import linecache
import sys

import pytest
from hypothesis import HealthCheck, settings
from support import FRAMEWORKS

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    """MindSpore leaves files where it runs, and a subprocess must import the installed package."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_gradient_left_open():
    """After any exception inside `mindspore.grad`, MindSpore goes on recording."""
    yield
    if primitive := sys.modules.get("mindspore.ops.primitive"):
        executor = primitive._pynative_executor
        if executor.grad_flag():
            executor.clear_res()


@pytest.fixture
def slow_path(monkeypatch):
    """MindSpore runs as in a release that has no fast path."""
    from unified_ops.adapters.mindspore import internals
    from unified_ops.testing.simulator.mindspore_device import forget_device

    monkeypatch.setattr(internals, "HAS_FAST_PATH", False)
    forget_device()
    yield
    forget_device()


@pytest.fixture
def source_for_every_frame(monkeypatch):
    """MindSpore's trace mode reads the line of each caller, and xdist's outer frames have none."""
    for each in inspect.stack():
        if each.code_context is None:
            lines = ["pass\n"] * 100_000
            monkeypatch.setitem(linecache.cache, each.filename, (0, None, lines, each.filename))


@pytest.fixture(params=["numpy", *FRAMEWORKS])
def framework_or_numpy(request):
    from support.frameworks import Framework

    return Framework(request.param)


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    from support.frameworks import Framework

    return Framework(request.param)
