"""The README's example in a fresh environment, outside the checkout, with one framework."""

import shutil
import sys
import zipfile

import pytest
from support import ROOT, run
from support.manual import code_blocks

pytestmark = [pytest.mark.xdist_group("install"), pytest.mark.timeout(1200)]
ENV = {"PYTHONPATH": ""}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has `source`, a repository of the working tree, and `venv`, which has only torch."""
    import torch

    folder = tmp_path_factory.mktemp("install")
    listed = run(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT).stdout.split("\0")
    for name in filter(lambda name: (ROOT / name).is_file(), listed):
        (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / "source" / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "all"]):
        run(["git", *command], cwd=folder / "source")
    run([sys.executable, "-m", "venv", folder / "venv"])
    pip(folder, "install", "--no-compile", f"torch=={torch.__version__.partition('+')[0]}")
    return folder


def pip(folder, *arguments):
    run([folder / "venv/bin/pip", *arguments], env=ENV, timeout=900)


def check_installed(folder):
    # Other frameworks are absent, and the example asserts its own results.
    example = code_blocks(ROOT / "README.md", "python")[0]
    script = f"{example}\nassert '/venv/' in unified_ops.__file__"
    run([folder / "venv/bin/python", "-c", script], env=ENV)
    assert "not installed" in run([folder / "venv/bin/unified-ops", "doctor"], env=ENV).stdout
    pip(folder, "uninstall", "--yes", "unified_ops")


def test_from_the_sdist_by_way_of_a_wheel(folder, tmp_path):
    run([sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path, folder / "source"])
    pip(folder, "wheel", "--no-deps", next(tmp_path.glob("*.tar.gz")))
    wheel = next(tmp_path.glob("*.whl"))
    wanted = ["py.typed", "torch.pyi", "kernels/libunified_ops.so", "cli/templates/hooks.py.in"]
    wanted += ["kernels/csrc/include/unified_ops/kernel.h", "adapters/paddle/csrc/eager.cpp"]
    assert {f"unified_ops/{name}" for name in wanted} <= set(zipfile.ZipFile(wheel).namelist())
    pip(folder, "install", wheel)
    check_installed(folder)


def test_from_a_git_url(folder):
    pip(folder, "install", f"git+file://{folder}/source")
    check_installed(folder)
