"""On a release of Paddle that we have never seen, each feature is right or is refused by name."""

import sys
import textwrap
from pathlib import Path

from support import run

START = r"""
import re, warnings
import paddle, pytest

paddle.__version__ = VERSION = f"{paddle.version.major}.{paddle.version.minor}.99"
warned = []
warnings.showwarning = lambda message, *_: warned.append(str(message))

def lost():
    return re.findall(f"goes without (.*) on PaddlePaddle {VERSION}: ", "\n".join(warned))

def leaf():
    return paddle.to_tensor([-1.0, 2.0], stop_gradient=False)

def refused(op, reason):
    return pytest.raises(NotImplementedError, match=f"(?s){op}: .*PaddlePaddle {VERSION}.*{reason}")

def check_forward():
    assert ours.abs(leaf().detach()).tolist() == [1, 2]

def check_gradients():
    x = leaf()
    (slope,) = paddle.grad(ours.mul(x, ours.mul(x, x)), x, create_graph=True)
    assert (slope.tolist(), paddle.grad(slope, x)[0].tolist()) == ([3, 12], [-6, 12])

def check_graphs():
    def body(x, cache):
        h = x * 2
        square = ours.mul(h, h)
        ours.add_(h, x)
        ours.add_(cache, cache * 1)
        return square + h

    x, cache = leaf(), paddle.ones([2])
    y = paddle.jit.to_static(body, full_graph=True, backend=None)(x, cache)
    y.backward()
    assert (y.tolist(), x.grad.tolist(), cache.tolist()) == ([1, 22], [-5, 19], [2, 2])

def check_graphs_are_refused(reason):
    paddle.enable_static()
    for _ in range(2):
        with refused("abs", reason):
            ours.abs(paddle.static.data("x", [2]))
    paddle.disable_static()
"""


def upgraded(change, checks, **options):
    """Run `checks` in a process whose Paddle has a newer version, and has had `change` made."""
    parts = START, change, "import unified_ops.paddle as ours", checks
    Path("upgraded.py").write_text("\n".join(map(textwrap.dedent, parts)))
    run([sys.executable, "upgraded.py"], **options)


def test_a_release_that_passes_the_probes_has_every_feature():
    checks = """
        from unified_ops.adapters.paddle.adapter import ADAPTER

        packed = []  # The probe of gradients runs inside this first call, and must not show.
        with paddle.autograd.saved_tensors_hooks(lambda x: packed.append(x.tolist()), print):
            ours.abs(leaf())
        assert packed == [[-1, 2]]
        check_forward(), check_gradients(), check_graphs()
        assert lost() == []
        assert ADAPTER.describe()["proven"].startswith("no")
    """
    upgraded("", checks)


def test_the_probes_refuse_what_has_changed_silently():
    change = """
        run = paddle._C_ops._run_custom_op

        def unlinked(name, *values):
            results = run(name, *values)
            return [y.detach() for y in results] if name.endswith("results") else results

        paddle._C_ops._run_custom_op = unlinked
        paddle.pir.Value.detach = lambda x: x * 1
    """
    checks = """
        check_forward()
        for _ in range(2):
            with refused("abs", ""):
                ours.abs(leaf())
        check_graphs_are_refused("an unexpected node for detach")
        assert lost() == ["gradients in eager mode", "static graphs"]
    """
    upgraded(change, checks)


def test_eager_mode_outlives_the_private_names_of_graphs_and_sot():
    change = """
        import sys

        del paddle.base.core.set_eval_frame, paddle.base.core.eval_frame_skip_file_prefix
        del paddle.base.framework.stride_ops, paddle.jit.marker.unified
        for package in "dy2static", "pir_dy2static":
            sys.modules[f"paddle.jit.{package}.parameter_recorder"] = None
    """
    checks = """
        check_forward(), check_gradients(), check_graphs_are_refused("marker.unified")
        assert lost() == ["hiding its own code from SOT", "static graphs"]
    """
    upgraded(change, checks)


def test_graphs_refuse_an_effect_that_a_saved_model_might_lose():
    change = """
        import unified_ops as uo

        noted = uo.op("upgraded::noted(Tensor x) -> Tensor", effect=True)(lambda x: x)
        noted.reference(lambda xp, x: x)
        uo.register(noted)
        del paddle.static.pir_io.pir_prune_with_input
    """
    checks = """
        check_graphs()
        assert ours.upgraded.noted(leaf()).tolist() == [-1, 2]
        paddle.enable_static()
        with refused("upgraded::noted", "pir_prune_with_input"):
            ours.upgraded.noted(paddle.static.data("x", [2]))
        assert lost() == ["effects in static graphs"]
    """
    upgraded(change, checks)


def test_graphs_outlive_the_names_that_the_guard_of_the_tracer_wraps():
    checks = """
        check_graphs()
        assert lost() == ["its guard against a crash in Paddle's tracer"]
    """
    upgraded("del paddle.base.core.pir.WhileOp.block_arguments", checks)


def test_kernels_and_graphs_outlive_the_private_names_of_gradients_and_references():
    change = """
        import unified_ops as uo

        sine = uo.op("upgraded::sine(Tensor x) -> Tensor")(lambda x: x)
        sine.reference(lambda xp, x: xp.sin(x))
        uo.register(sine)
        del paddle.base.core.load_op_meta_info_and_register_op, paddle._C_ops.sin
    """
    checks = """
        check_forward(), check_graphs()
        with refused("abs", "load_op_meta_info_and_register_op"):
            ours.abs(leaf())
        with refused("upgraded::sine", "_C_ops.sin"):
            ours.upgraded.sine(leaf().detach())
        assert lost() == ["gradients in eager mode"]
    """
    upgraded(change, checks)


def test_eager_mode_outlives_a_bridge_for_graphs_that_does_not_load():
    change = """
        from unified_ops.adapters.paddle import build

        # The library that is already built serves both tries, which saves a compile.
        whole, load = build.builder, build.load_extension
        both = sorted(build._SOURCES.glob("*.cpp"))
        build.builder = lambda name, _: whole(name, both)
        build.load_extension = lambda path, name: load(path, name.replace("graph", "renamed"))
    """
    checks = """
        check_forward(), check_gradients(), check_graphs_are_refused("renamed")
        assert lost() == ["static graphs"]
    """
    upgraded(change, checks)


def test_references_run_where_the_bridge_does_not_compile(tmp_path):
    header = tmp_path / "include/paddle/utils/pybind.h"
    header.parent.mkdir(parents=True)
    header.write_text("#include <renamed_upstream.h>\n")
    checks = """
        check_forward(), check_graphs_are_refused("renamed_upstream")
        with refused("abs", "renamed_upstream"):
            ours.abs(leaf())
        assert lost() == ["static graphs", "gradients in eager mode", "kernels"]
    """
    env = {"CPATH": tmp_path / "include", "UNIFIED_OPS_CACHE_DIR": tmp_path / "cache"}
    upgraded("", checks, env=env)
