"""torch's compile caches on disk never serve the graph of a definition that has been edited."""

import json
import os

import pytest
import torch
from support import run_python

import unified_ops as uo
from unified_ops.adapters.common import fingerprint
from unified_ops.core.plugins.registry import definition_of

needs_tag = pytest.mark.skipif(torch.__version__ < "2.7", reason="it has no cache_key_tag")

DEFINITION = """
import unified_ops as uo
from .formulas import slope

op = uo.op("edited::same(Tensor x) -> Tensor")(lambda x: x)
op.reference(lambda xp, x: x)
op.backward(lambda xp, grad_out, x: slope(xp, grad_out, x))
"""
# Each run is a fork of a process that has only torch, since importing that takes most of the time.
PROGRAM = """
    import multiprocessing, pathlib, torch, torch._inductor.compile_fx
    from torch._dynamo.utils import counters

    def run():
        import unified_ops as uo, edited.definition

        uo.register(edited.definition.op)
        x, same = torch.tensor([3.0], requires_grad=True), uo.torch.edited.same
        torch.compile(lambda x: same(x), fullgraph=True)(x).backward(torch.tensor([2.0]))
        print([x.grad.item(), counters["aot_autograd"]["autograd_cache_hit"]], flush=True)

    for name in "mul", "mul", "add":
        formula = f"def slope(xp, g, x): return xp.ops.{name}(g, x)"
        pathlib.Path("edited/formulas.py").write_text(formula)
        process = multiprocessing.get_context("fork").Process(target=run)
        process.start()
        process.join()
        assert process.exitcode == 0
"""


@needs_tag
@pytest.mark.slow
def test_an_edited_backward_is_traced_again_and_an_unchanged_one_is_not(tmp_path):
    """The edit is to a helper, in another file of the op's package."""
    (tmp_path / "edited").mkdir()
    (tmp_path / "edited/__init__.py").touch()
    (tmp_path / "edited/definition.py").write_text(DEFINITION)
    env = {"TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache", "PYTHONDONTWRITEBYTECODE": "1"}
    lines = run_python(PROGRAM, env=env).stdout.splitlines()
    assert list(map(json.loads, lines)) == [[2 * 3, 0], [2 * 3, 1], [2 + 3, 0]]


@needs_tag
def test_the_users_own_tag_is_kept():
    with torch.compiler.config.patch(cache_key_tag="mine"):
        for _ in range(2):
            uo.torch.abs(torch.ones(1, device="meta"))
        ours = fingerprint.definitions_fingerprint()
        assert torch.compiler.config.cache_key_tag == f"mine+unified_ops-{ours}"


def test_source_that_may_not_be_what_runs_gives_a_key_for_this_process_alone(tmp_path, monkeypatch):
    def key(folder, age):
        """As if the only op came from a script that was last written `age` seconds before us."""
        script = tmp_path / folder / "script.py"
        script.parent.mkdir()
        if age is not None:
            script.write_text("def infer(x): return x")
            os.utime(script, (fingerprint._STARTED - age,) * 2)
        scope = {"__file__": str(script)}
        exec(compile("def infer(x): return x", script, "exec"), scope)
        op = definition_of(uo.op("a::f(Tensor x) -> Tensor")(scope["infer"]))
        monkeypatch.setattr(fingerprint.registry, "definitions", lambda: [op])
        monkeypatch.setattr(fingerprint, "_UNKNOWN", folder)  # Each stands for another process.
        return fingerprint.definitions_fingerprint()

    assert key("here", 5) == key("there", 50)
    assert key("edited", -5) != key("edited too", -5)
    assert key("notebook", None) != key("notebook too", None)
