"""The code of the GPU's element driver, compiled for the host, so that it runs with no GPU."""

import re

import pytest
from support import ROOT, gpu
from support.gpu.element_tests import *  # noqa: F403

import unified_ops as uo
from unified_ops.kernels.build.builder import INCLUDE_DIR

_DRIVER = "unified_ops/kernel/cuda/element_driver.h"
_SOURCES = ROOT / "tests/support/gpu"
# A GPU faults on a load that is not aligned.
_FLAGS = ["-O1", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]


@pytest.fixture
def device():
    return "cpu"


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    folder = tmp_path_factory.mktemp("on_host")
    (folder / "cuda_runtime_api.h").touch()
    (folder / _DRIVER).parent.mkdir(parents=True)
    text = (INCLUDE_DIR / _DRIVER).read_text()
    (folder / _DRIVER).write_text(re.sub(r"(\w+<.*>)\s*<<<(.*)>>>", r"(Grid{\2} * \1)", text))
    flags = [*_FLAGS, "-Wno-unknown-pragmas", "-include", str(_SOURCES / "on_host.h")]
    builder = uo.OpBuilder("on_host", _SOURCES / "elements.cpp", folder, flags, build_dir=folder)
    uo.register(gpu.element_ops("on_host", cpu=uo.Cpp(builder)))
    return uo.torch.on_host
