"""The example plugin with torch_npu's ops. Its own tests need a process for each framework."""

import re
import shutil
import sys

import pytest
from support import FRAMEWORKS, ROOT, run, run_python
from support.simulated import TORCH_NPU, of_torch_npu_2_13

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("npu_ops")]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A copy of the example, which pip has installed in its folder `site`."""
    folder = tmp_path_factory.mktemp("example") / "npu_ops"
    shutil.copytree(ROOT / "examples/npu_ops", folder)
    run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder / "site", folder])
    return folder


@of_torch_npu_2_13
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("chip", ["a2", "950"])
def test_its_own_tests_pass(package, framework, chip):
    path = f"{package / 'site'}:{TORCH_NPU}" if framework == "torch" else package / "site"
    command = [sys.executable, "-m", "pytest", "-q", "--framework", framework, "--chip", chip]
    assert " passed" in run(command, env={"PYTHONPATH": path}, cwd=package).stdout


def test_the_program_in_its_readme(package):
    (program,) = re.findall(r"```python\n(.*?)```", (package / "README.md").read_text(), re.S)
    run_python(program, env={"PYTHONPATH": package / "site"})
