"""On a release of MindSpore that we have never seen, each feature is right, warns or refuses."""

import sys
import textwrap
from pathlib import Path

import pytest
from support import run

START = r"""
import os, re, sys, types, warnings
import mindspore as ms, pytest

warned = []
warnings.showwarning = lambda message, *_: warned.append(str(message))

def lost():
    return set(re.findall(f"goes without (.*?) on MindSpore {ms.__version__}: ", "\n".join(warned)))

def hide(module, *names):
    '''The module's own code still sees them among its globals.'''
    class Renamed(type(module)):
        def __getattribute__(self, name):
            if name in names and not sys._getframe(1).f_globals["__name__"].startswith("mindspore"):
                raise AttributeError(name)
            return super().__getattribute__(name)

    module.__class__ = Renamed

def refused(op, name):
    lack = f"{op}: .* needs .*{name}, which MindSpore {ms.__version__} lacks"
    return pytest.raises(Exception, match=lack)

def tensor():
    return ms.Tensor([-1.0, 2.0])

def cube(x):
    return ours.mul(x, ours.mul(x, x))

def slope(x):
    return ms.grad(cube)(x)

def write(x):
    return ours.add_(x * 2, x)

def check_graphs():
    assert ms.jit(slope)(tensor()).tolist() == [3, 12]
"""


def upgraded(change, checks):
    """Run `checks` in a process that made `change` to MindSpore, and then imported us."""
    parts = START, change, "import unified_ops.mindspore as ours", checks
    Path("upgraded.py").write_text("\n".join(map(textwrap.dedent, parts)))
    run([sys.executable, "upgraded.py"])


@pytest.mark.slow
def test_a_newer_release_takes_the_public_route():
    change = """
        ms.__version__ = "2.99.0"
        # Only we read this from Python, so MindSpore's own gradients are as they were.
        ms.Tensor._requires_grad = property(lambda _: False)
        forks = []
        ms._c_expression.fork_utils.prepare_before_fork = lambda: forks.append("prepared")
    """
    checks = """
        from unified_ops.adapters.mindspore.adapter import ADAPTER

        assert cube(tensor()).tolist() == [-1, 8]
        assert write(tensor()).tolist() == [-3, 6]
        assert slope(tensor()).tolist() == [3, 12]
        assert ms.grad(slope)(tensor()).tolist() == [-6, 12]
        check_graphs()
        assert not any("unified_ops" in each or "2.99" in each for each in warned)
        assert ms.jit(write)(tensor()).tolist() == [-3, 6]
        assert any(each.startswith("add_: on MindSpore 2.99.0, if a graph") for each in warned)

        os.wait() if os.fork() else os._exit(0)
        assert forks == []
        (bridge,) = ADAPTER.build()
        loaded = set(re.findall(r"/\\S*MindSpore\\S*\\.so", open("/proc/self/maps").read()))
        assert loaded == {str(bridge)}
        assert ADAPTER.describe()["proven"].startswith("no")
    """
    upgraded(change, checks)


def test_headers_that_no_longer_compile_fail_only_the_calls_that_need_them():
    change = """
        ms.__version__ = "2.10.99"
        import unified_ops as uo
        from unified_ops.adapters.mindspore import build

        for each in (build.TRAMPOLINE, build.RUNNER, build.PASS_HOOK):
            each.cflags += ["-include", "renamed.h"]
        twice = uo.op("upgraded::twice(Tensor x) -> Tensor")(lambda x: x)
        twice.reference(lambda xp, x: x * 2)
        uo.register(twice)
    """
    checks = """
        assert ms.grad(ours.upgraded.twice)(tensor()).tolist() == [2, 2]
        assert lost() >= {
            "saved graphs", "the fast path", "the pass that guards gradients from writes"
        }
        with pytest.raises(RuntimeError, match="renamed.h"):
            ours.abs(tensor())
    """
    upgraded(change, checks)


def test_each_name_that_is_gone_takes_only_its_own_feature():
    change = """
        from mindspore.ops import _vmap, auto_generate, primitive

        hide(ms, "_Function", "_no_grad")
        hide(ms._c_expression, "MixedPrecisionType", "fork_utils", "_unsafe_set_version_counter")
        hide(_vmap.vmap_base, "vmap_rules_getters")
        hide(auto_generate, "InplaceCopy")
        hide(primitive, "jit_context", "Primitive_")
        hide(sys.modules[ms.jit.__module__], "_get_compile_cache_dep_files")
        for name in [each for each in sys.modules if each.endswith("parse.resources")]:
            hide(sys.modules[name], "convert_object_map")
        os.dup2(0, 997)
    """
    checks = """
        assert cube(tensor()).tolist() == [-1, 8]
        check_graphs()
        expected = {"mixed precision", "vmap", "trace mode", "bytecode mode"}
        expected |= {"a safe compile cache", "portable MindIR files"}
        if ms.__version__ == "2.10.0":
            expected |= {"its fork handlers", "the fast path"}
        assert lost() == expected
        assert sum("goes without" in each for each in warned) == len(expected)

        with refused("Abs", "Primitive_.__init__"):
            ours.Abs()
        with refused("add_", "_no_grad"):
            write(tensor())
        with refused("add_", "InplaceCopy"):
            ms.jit(write)(tensor())
        with refused("mul", "_Function"):
            slope(tensor())
    """
    upgraded(change, checks)


def test_a_release_that_does_not_say_which_tensors_need_a_gradient_runs_only_graphs():
    change = """
        class Gone:
            def __get__(self, tensor, cls, real=ms.Tensor._requires_grad):
                if not sys._getframe(1).f_globals["__name__"].startswith("mindspore"):
                    raise AttributeError("_requires_grad")
                return real.__get__(tensor, cls)

        ms.Tensor._requires_grad = Gone()
    """
    checks = """
        check_graphs()
        with refused("mul", "_requires_grad"):
            slope(tensor())
    """
    upgraded(change, checks)
