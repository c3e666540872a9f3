"""The README's example in a fresh environment, outside the checkout, with one framework."""

import shutil
import sys
import sysconfig
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import pytest
from support import ROOT, run
from support.manual import code_blocks

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install"), pytest.mark.timeout(1200)]
# Where ccache is in use, these builds then share the checkout's objects. A base of "/" would make
# the paths of the system's headers depend on a folder's depth.
ENV = {"PYTHONPATH": "", "CCACHE_BASEDIR": tempfile.gettempdir()}
DISTRIBUTIONS = {"torch": "torch", "mindspore": "mindspore", "paddle": "paddlepaddle"}
TENSORS = {"torch": "torch.tensor", "mindspore": "mindspore.Tensor", "paddle": "paddle.to_tensor"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree."""
    folder = tmp_path_factory.mktemp("source")
    listed = run(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT).stdout.split("\0")
    for name in filter(lambda name: (ROOT / name).is_file(), listed):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "all"]):
        run(["git", *command], cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run([sys.executable, "-m", "build", "--outdir", folder, source], env=ENV, timeout=900)
    return next(folder.glob("*.whl"))


def example_for(framework):
    """The README's example, which asserts its own results, without the other frameworks' lines."""
    others = set(DISTRIBUTIONS) - {framework}
    lines = "".join(code_blocks(ROOT / "README.md", "python")).splitlines()
    kept = [line for line in lines if not any(name in line for name in others)]
    assert any(line.startswith(f"assert uo.{framework}.") for line in kept)
    return "\n".join([*kept, "assert '/venv/' in uo.__file__"])


def check_install(folder, framework, requirement):
    """Two ranks start on a cold cache, whose path is awkward."""
    python, example = folder / "venv/bin/python", folder / "example.py"
    run([sys.executable, "-m", "venv", folder / "venv"])
    name = DISTRIBUTIONS[framework]
    pinned = f"{name}=={metadata.version(name).partition('+')[0]}"
    run([python, "-m", "pip", "install", "--no-compile", pinned, requirement], env=ENV, timeout=900)
    # The README's op has no CPU kernel, so call a built-in op too.
    built_in = f"assert uo.{framework}.abs({TENSORS[framework]}([-2.0])).tolist() == [2]"
    example.write_text(f"{example_for(framework)}\n{built_in}")
    env = {**ENV, "UNIFIED_OPS_CACHE_DIR": folder / "缓存 $HOME: here"}
    with ThreadPoolExecutor(2) as pool:
        ranks = list(pool.map(lambda _: run([python, example], env=env), range(2)))
    said = [line for each in ranks for line in each.stderr.splitlines() if ": compiling" in line]
    assert len(said) == len(set(said)) > 0
    report = run([folder / "venv/bin/unified-ops", "doctor"], env=env).stdout
    assert report.count("not installed") == 2
    shutil.rmtree(folder / "venv")


def test_the_wheel_has_what_compilers_and_editors_need(wheel):
    wanted = ["py.typed", "torch.pyi", "kernels/libunified_ops.so", "cli/templates/hooks.py.in"]
    wanted += ["kernels/csrc/include/unified_ops/kernel.h", "adapters/paddle/csrc/eager.cpp"]
    assert {f"unified_ops/{name}" for name in wanted} <= set(zipfile.ZipFile(wheel).namelist())


def test_python_that_starts_in_a_clone_borrows_the_installed_library(wheel, source, tmp_path):
    clone = shutil.copytree(source / "unified_ops", tmp_path / "clone/unified_ops").parent
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    # With -S the editable install is not seen, but the dependencies are.
    env = {"PYTHONPATH": f"{tmp_path / 'site'}:{sysconfig.get_path('purelib')}"}
    call = "import numpy, unified_ops.numpy as o; print(o.abs(numpy.float32([-1])))"
    finished = run([sys.executable, "-S", "-c", call], env=env, cwd=clone)
    assert (finished.stdout, finished.stderr) == ("[1.]\n", "")
    (clone / "unified_ops/kernels/csrc/cpu/arithmetic/abs.cpp").write_text("// Edited.")
    said = run([sys.executable, "-S", "-c", call], env=env, cwd=clone).stderr
    assert "was built from other sources: cpu/arithmetic/abs.cpp differs" in said


def test_from_the_wheel(wheel, tmp_path):
    check_install(tmp_path, "mindspore", f"{wheel}[mindspore]")


def test_from_the_sdist(wheel, tmp_path):
    (sdist,) = wheel.parent.glob("*.tar.gz")
    check_install(tmp_path, "paddle", f"{sdist}[paddle]")


def test_from_a_git_url(source, tmp_path):
    check_install(tmp_path, "torch", f"unified_ops[torch] @ git+file://localhost{source}")
