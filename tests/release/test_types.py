"""mypy checks the calls of an op, and a definition that is annotated."""

import re
import sys

from support import ROOT, run

DEFINITION = """
import unified_ops as uo
from unified_ops.typing import Array, Gradients, Namespace, Sampler, Samples, TensorSpec

@uo.op("acme::f(Tensor x, Tensor y) -> Tensor")
def f(x: TensorSpec, y: TensorSpec) -> TensorSpec:
    x.size  # attr-defined
    x.shape[0].upper()  # attr-defined
    return TensorSpec(uo.broadcast_shapes(x=x.shape, y=y.shape), x.dtype)

@f.reference
def _(xp: Namespace, x: Array, y: Array) -> Array:
    xp.softmax(x)  # attr-defined
    xp.sum(x, dim=0)  # call-arg
    xp.maximum(x)  # call-arg
    xp.astype(x, "float32")  # arg-type
    xp.reshape(x, 2.5)  # arg-type
    x.contiguous()  # attr-defined
    x + "1"  # arg-type
    x[0] = 1  # index
    return xp.where(x > 0, xp.exp(-x[..., None]) @ y.mT, 1 / xp.astype(x, xp.float32))

@f.backward
def _(xp: Namespace, grad_out: Array) -> Gradients:
    return xp.max(grad_out, axis=(0, 1), keepdims=True), None

@f.samples(dtypes=["float32"])
def _(s: Sampler) -> Samples:
    yield s.tensor(3)  # misc
    yield s.call(s.tensor(3), s.tensor(4)).fails("y")
"""


def test_it_reports_each_mistake_and_nothing_else(tmp_path):
    (tmp_path / "definition.py").write_text(DEFINITION)
    command = [sys.executable, "-m", "mypy", "--config-file", ROOT / "pyproject.toml"]
    printed = run([*command, tmp_path / "definition.py"], cwd=ROOT, check=False).stdout
    found = re.findall(r"definition\.py:(\d+): error: .*\[(.*)\]$", printed, re.MULTILINE)
    lines = enumerate(DEFINITION.splitlines(), 1)
    assert found == [(str(n), line.partition("# ")[2]) for n, line in lines if "#" in line]


def test_a_type_checker_sees_an_ops_arguments(tmp_path):
    (tmp_path / "user.py").write_text(
        "import unified_ops\nreveal_type(unified_ops.torch.rms_norm)\n"
    )
    command = [sys.executable, "-m", "mypy", "--config-file", ROOT / "pyproject.toml", "user.py"]
    printed = run(command, env={"MYPYPATH": ROOT}).stdout
    assert re.search(r"def \(x: .*, gamma: .*, eps: .*float =\) -> tuple", printed)
