"""Paddle 3.2, the last release for AArch64, passes the tests that reach into Paddle's insides."""

import sys
import tempfile
from pathlib import Path

import pytest
from support import ROOT, run, run_python

VERSION = "3.2.2"
HOME = Path(sys.prefix, "paddle-3.2")

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("oldest-paddle"), pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def env():
    """The variables that reveal it. It is installed once, beside the environment's own Paddle."""
    if not HOME.exists():
        with tempfile.TemporaryDirectory(dir=HOME.parent) as folder:
            target = Path(folder, "site")
            options = "--no-deps", "--no-compile", "--target", target
            run([sys.executable, "-m", "pip", "install", *options, f"paddlepaddle=={VERSION}"])
            target.rename(HOME)
    found = {"PYTHONPATH": HOME}
    printed = run_python("import paddle; print(paddle.__version__)", env=found).stdout
    assert printed.split()[-1] == VERSION
    return found


@pytest.mark.parametrize(
    ("pattern", "choice"),
    [
        ("adapters/test_paddle*.py", "not thousands and not upgrades"),
        ("ascend/stand_in/test_paddle_training.py", "not bfloat16"),
        ("ascend/stand_in/test_paddle_amp.py", "custom_list or plugin or saved_model"),
    ],
    ids=["cpu", "npu", "amp"],
)
def test_paddles_tests(env, pattern, choice):
    files = sorted((ROOT / "tests").glob(pattern))
    assert files
    options = "-q", "-p", "no:cacheprovider", "-m", "not slow", "-k", choice
    run([sys.executable, "-m", "pytest", *options, *files], env=env, timeout=900)
