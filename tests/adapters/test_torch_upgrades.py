"""What happens on a release of torch that is newer than any that we know."""

import textwrap

import pytest
from support import ROOT, run_python

from unified_ops.adapters.torch import build
from unified_ops.core.errors import BuildError

PREAMBLE = """
    import sys, warnings
    import pytest, torch, torch.nn.functional as F
    from torch.testing import assert_close
    import unified_ops as uo
    from unified_ops.core.errors import UnifiedOpsWarning
    from unified_ops.core.plugins import extensions

    torch.__version__ = type(torch.__version__)("2.99.0")
    warnings.simplefilter("error", UnifiedOpsWarning)

    def warnings_of(action):
        "Our warnings from `action`, in order."
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            action()
        return [str(each.message) for each in seen if each.category is UnifiedOpsWarning]

    def block(x, gamma):
        y = uo.torch.silu(uo.torch.rms_norm(x, gamma)[0])
        return uo.torch.add_(y, uo.torch.demo.cube(x), alpha=2)

    def native_block(x, gamma):
        return F.silu(F.rms_norm(x, gamma.shape, gamma, 1e-6)) + 2 * x**3

    def orders(function, count):
        leaves = [each.clone().requires_grad_() for each in (x, gamma)]
        found = [[function(*leaves)]]
        for order in range(1, count + 1):
            loss = sum(each.sin().sum() for each in found[-1])
            found.append(torch.autograd.grad(loss, leaves, create_graph=order < count))
        return found

    torch.manual_seed(0)
    x, gamma = torch.randn(3, 8, dtype=torch.float64), torch.randn(8, dtype=torch.float64)
    from support import ops
"""


def on_a_newer_release(script, **env):
    code = textwrap.dedent(PREAMBLE) + textwrap.dedent(script)
    run_python(code, env={"PYTHONPATH": ROOT / "tests", **env})


@pytest.fixture
def changed_headers(tmp_path):
    """An environment in which the bridge fails to compile, at its first header of torch's."""
    for name in "ATen/core/dispatch/Dispatcher.h", "torch/csrc/autograd/variable.h":
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("#include <moved_in_this_release.h>\n")
    return {"CPATH": tmp_path, "UNIFIED_OPS_CACHE_DIR": tmp_path / "cache"}


def test_if_the_bridge_does_not_compile_ops_run_their_references(changed_headers):
    script = """
        steep = uo.op("newer::steep(Tensor x) -> Tensor")(lambda x: x)
        steep.reference(lambda xp, x: x * x)
        steep.backward(lambda xp, grad_out: grad_out * 7)
        uo.register(steep)

        (warning,) = (each for each in warnings_of(lambda: uo.torch) if "kernels" in each)
        for part in "kernels on torch 2.99.0", "2.6.0, 2.10.0, 2.13.0", "moved_in_this_release.h":
            assert part in warning
        ours = uo.torch
        import torch.distributed.tensor

        assert_close(orders(block, 2), orders(native_block, 2))
        compiled = torch.compile(block, backend="aot_eager", fullgraph=True)
        assert_close(orders(compiled, 1), orders(native_block, 1))
        assert_close(torch.vmap(block, (0, None))(x, gamma), native_block(x, gamma))
        with torch.inference_mode():
            assert_close(block(x, gamma), native_block(x, gamma))
        assert_close(torch.func.jvp(ours.demo.cube, (x,), (x,)), (x**3, 3 * x**3))

        leaf = torch.ones(2, requires_grad=True)
        assert torch.autograd.grad(ours.newer.steep(leaf).sum(), leaf)[0].tolist() == [7, 7]
        assert not ours.rms_norm(leaf, leaf)[1].requires_grad
        ys, total = ours.demo.everything([leaf, leaf[:1]], None, [2.0, 3.0], total=True)
        assert torch.autograd.grad(total, leaf)[0].tolist() == [5, 2]
        first, second = torch.zeros(1), torch.ones(1)
        ours.demo.swap(first, second)
        assert (first.item(), second.item()) == (1, 0)

        with uo.trace() as calls:
            ours.silu(x)
        assert [(each.op, each.kernel) for each in calls] == [("silu", None)]
        assert "the bridge to torch cannot run it" in calls[0].reason
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("UNIFIED_OPS_STRICT", "1")
            with pytest.raises(NotImplementedError, match="silu: .*bridge.*UNIFIED_OPS_STRICT"):
                ours.silu(x)

        with pytest.raises(NotImplementedError, match="cube_opaque: has no reference"):
            ours.demo.cube_opaque(x)
        refusal = r"silu: on torch 2.99.0, with no kernels"
        with pytest.raises(NotImplementedError, match=refusal):
            torch.func.jvp(ours.silu, (x,), (x,))
        with pytest.raises(NotImplementedError, match=refusal):
            torch.func.grad(lambda x: ours.silu(x).sum())(x)
        forward_ad = torch.autograd.forward_ad
        with forward_ad.dual_level(), pytest.raises(NotImplementedError, match=refusal):
            ours.silu(forward_ad.make_dual(x, x))
    """
    on_a_newer_release(script, **changed_headers)


def test_with_no_bridge_the_other_forms_still_work_or_say_why_not(changed_headers):
    script = """
        from support import forms

        forms.register()
        seen = []
        note = uo.Python(lambda tag: seen.append(tag))
        define = uo.op("newer::note(Tensor x, int tag) -> ()", cpu=note, effect=True)
        uo.register(define(lambda: None))
        warnings_of(lambda: uo.torch)
        ours = uo.torch

        def function(x, scale):
            ours.newer.note(x.exp(), 1)
            y = ours.forms.keep_first(ours.forms.tripled(ours.mul(x, 2)), [8] * 3, scale)
            ours.newer.note(x, 2)
            return ours.masked_select(y, y > 0), ours.dropout(x)[0], ours.forms.ramp(2)

        leaf = x.clone().requires_grad_()
        for run in function, torch.compile(function, backend="aot_eager", fullgraph=True):
            with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
                chosen, dropped, ramp = run(leaf, torch.tensor(0.5))
            assert_close(chosen, 3 * x[x > 0])
            gradient = torch.autograd.grad(chosen.sum() + dropped.sum(), leaf)[0]
            assert_close(gradient, 3 * (x > 0) + dropped / x)
            assert ramp.tolist() == [0, 1]
        assert seen == [1, 2, 1, 2]
        assert len(forms.PYTHON_CALLS) == 4  # Forward and backward, and never while tracing.
        with pytest.raises(NotImplementedError, match="log: its kernels cannot run on torch 2.99"):
            ours.forms.log(x, "log", 0)
    """
    on_a_newer_release(script, **changed_headers)


def test_on_a_proven_release_it_is_an_error(changed_headers, monkeypatch):
    for variable, value in changed_headers.items():
        monkeypatch.setenv(variable, str(value))
    monkeypatch.setattr(build.RELEASE, "version", "2.13.0+cpu")
    with pytest.raises(BuildError, match="the PyTorch bridge failed to compile"):
        build.bridge.__wrapped__()


def test_a_private_name_that_is_gone_costs_only_its_own_feature():
    on_a_newer_release("""
        from unified_ops.adapters.common.imports import when_imported

        def break_dtensor():
            del sys.modules["torch.distributed.tensor"].DTensor._op_dispatcher

        when_imported("torch.distributed.tensor", break_dtensor)
        gone = {
            "from Dynamo": ("torch._C._dynamo.eval_frame", "set_code_exec_strategy"),
            "under functionalize": ("torch", "_functionalize_replace"),
            "create_graph": ("torch.autograd.forward_ad", "_current_level"),
            "saved-tensor hooks": ("torch._C._functorch", "is_functorch_wrapped_tensor"),
            "exporting": ("torch.compiler", "is_exporting"),
        }
        # torch's own code still wants its names, so they are away only while ours looks for them.
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "torch.compiler.config", None)
            for module, name in gone.values():
                patch.delattr(sys.modules[module], name, raising=False)
            warned = warnings_of(lambda: uo.torch)
        for feature, warning in zip(["compile caches", *gone], warned, strict=True):
            assert feature in warning
        (warning,) = warnings_of(lambda: __import__("torch.distributed.tensor"))
        assert "goes without DTensor on torch 2.99.0" in warning

        facts = extensions.load_adapter("torch").describe()
        assert (facts["version"], facts["proven"][:2]) == ("2.99.0", "no")
        assert uo.torch.demo.cube_opaque(torch.tensor(2.0)).item() == 8  # It has only a kernel.
        assert_close(orders(block, 2), orders(native_block, 2))
        assert_close(torch.func.functionalize(block)(x, gamma), native_block(x, gamma))
        sums = (lambda x, f=f: f(x, gamma).sum() for f in (block, native_block))
        assert_close(*(torch.func.hessian(each)(x) for each in sums))
        with pytest.raises(RuntimeError, match="derivative for aten::copy"):
            torch.func.grad(torch.func.functionalize(lambda x: block(x, gamma).sum()))(x)
        hooks = torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach)
        with hooks, pytest.raises(RuntimeError, match="saved tensor hooks"):
            orders(block, 1)
    """)
