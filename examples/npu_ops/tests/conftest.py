"""One run drives one framework on one simulated chip, since both are fixed for a process."""

import pytest
from npu_ops.doubles import attention

from unified_ops.testing import simulate_ascend

CHIPS = {"a2": ("Ascend910B4", "8.5.0"), "950": ("Ascend950PR_9599", "9.0.0")}


def pytest_addoption(parser):
    parser.addoption("--framework", choices=["torch", "mindspore", "paddle"], default="torch")
    parser.addoption("--chip", choices=list(CHIPS), default="a2")


def pytest_configure(config):
    soc, cann = CHIPS[config.getoption("chip")]
    simulator = simulate_ascend(real=True, soc=soc, cann=cann)
    if config.getoption("chip") == "950":
        attention.add_packed_on_950(simulator)


def pytest_ignore_collect(collection_path, config):
    if collection_path.name == "test_torch_npu.py" and config.getoption("framework") != "torch":
        return True
    return None


def pytest_generate_tests(metafunc):
    from cases import CASES

    chip = metafunc.config.getoption("chip")
    every = {name: case for name, case in CASES.items() if chip in case.chips}
    # Graphs take longer, so they get each op's first form with tiles, and its first without.
    names = {(case.op, case.has_tiles): name for name, case in reversed(every.items())}.values()
    first = {name: case for name, case in every.items() if name in names}
    for fixture, chosen in {"case": every, "graph_case": first}.items():
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, chosen.values(), ids=list(chosen))


@pytest.fixture(scope="session")
def framework(request):
    from frameworks import FRAMEWORKS

    return FRAMEWORKS[request.config.getoption("framework")]()


@pytest.fixture(autouse=True)
def simulator():
    yield simulate_ascend()
    simulate_ascend().verify()
