"""Real plugin packages, installed with pip."""

import json
import shutil
import sys

import pytest
from support import FRAMEWORKS, ROOT, run, run_cli, run_python


def copy_of(example, folder):
    return shutil.copytree(ROOT / "examples" / example, folder / example)


def outcomes(finished):
    report = json.loads(finished.stdout)
    assert report["passed"]
    return {(each["op"], each["framework"]) for each in report["outcomes"] if each["calls"]}


@pytest.mark.slow
def test_a_new_package_installs_and_passes_in_every_framework(install, tmp_path):
    run_cli("new", "my-ops")
    assert "dependencies" not in (tmp_path / "my-ops/pyproject.toml").read_text()
    checked = outcomes(run_cli("check", "--json", env=install(tmp_path / "my-ops")))
    assert checked == {("my_ops::softplus", name) for name in ("numpy", *FRAMEWORKS)}


@pytest.mark.slow
def test_the_example_with_ops(install, tmp_path):
    package = copy_of("acme_ops", tmp_path)
    env = install(package)
    checked = outcomes(run_cli("check", "--json", env=env))
    assert checked >= {
        (f"acme::{op}", name) for op in ("softplus", "softcap") for name in FRAMEWORKS
    }
    assert "1 passed" in run([sys.executable, "-m", "pytest", "-q"], env=env, cwd=package).stdout
    options = "acme::softcap --device npu --simulate --framework torch --no-graphs --json"
    (outcome,) = json.loads(run_cli("check", *options.split(), env=env).stdout)["outcomes"]
    assert outcome["kernel_calls"] > 0


def test_a_hook_for_doubles_that_fails_is_named_and_the_others_run(plugin):
    hook = "import unified_ops as uo\n@uo.hookimpl\ndef unified_ops_doubles(simulator):\n    "
    plugin("broken", f"{hook}simulator.operator('aclnnOdd', 'wchar_t x')")
    env = plugin("sound", f"{hook}print('the other hook ran')")
    finished = run_python("import unified_ops.testing as t; t.simulate_ascend()", env=env)
    assert "the other hook ran" in finished.stdout
    assert "'broken': unified_ops_doubles failed: ValueError: aclnnOdd" in finished.stderr


CALL = """
import numpy as np, unified_ops.numpy as ours
np.testing.assert_allclose(ours.acme.softplus(np.float32([0])), np.log(2), rtol=1e-6)
"""


@pytest.mark.slow
def test_kernels_built_ahead_run_with_no_compiler(install, tmp_path):
    package = copy_of("acme_ops", tmp_path)
    env = {**install(package), "UNIFIED_OPS_CACHE_DIR": tmp_path / "cache"}
    frozen = {**env, "UNIFIED_OPS_NO_JIT": 1, "CXX": "/nowhere"}
    assert "Run `unified-ops build`" in run_python(CALL, env=frozen, check=False).stderr

    run_cli("build", "acme", env=env)
    run_python(CALL, env=frozen)

    run_cli("build", "acme", "--in-place", env=env)
    shutil.move(tmp_path / "site/acme_ops/_built", package / "src/acme_ops")
    for folder in ("site", "cache"):
        shutil.rmtree(tmp_path / folder)
    install(package)
    run_python(CALL, env=frozen)


SCALE = """
import unified_ops as uo

scale = uo.op("demo::scale(Tensor x) -> Tensor", cpu=uo.Cpp("scale.cpp"))(lambda x: x)

@uo.hookimpl
def unified_ops_operators():
    return [scale]
"""


@pytest.fixture
def scaling(plugin, tmp_path):
    """Makes a plugin whose kernel gives the C++ expression `factor`, which `top` may declare."""

    def write(top, factor):
        env = {**plugin("demo", SCALE), "UNIFIED_OPS_CACHE_DIR": tmp_path / "cache"}
        (tmp_path / "site/scale.cpp").write_text(
            f"#include <unified_ops/kernel.h>\n{top}\n"
            f"void scale(uo::Tensor, uo::Tensor out) {{ *out.data<float>() = {factor}; }}\n"
            "UO_KERNEL(scale);\n"
        )
        return env

    return write


def test_a_carried_kernel_is_stale_after_an_edit_to_any_file_of_its_own(scaling, tmp_path):
    def factor(**more):
        call = "import numpy, unified_ops.numpy as o; print(*o.demo.scale(numpy.ones(1, 'f')))"
        return float(run_python(call, env=env | more).stdout)

    env = scaling('#include "../a.h"\n#include "b.inl"', "kA + kB")
    outside, inside = tmp_path / "a.h", tmp_path / "site/b.inl"
    outside.write_text("constexpr float kA = 2;")
    inside.write_text("constexpr float kB = 3;")
    run_cli("build", "demo", "--in-place", env=env)
    inside.write_text("constexpr float kB = 30;")
    assert factor() == 32
    inside.write_text("constexpr float kB = 3;")
    outside.write_text("constexpr float kA = 20;")
    assert factor() == 23
    outside.unlink()  # As in a wheel, which has nothing outside the package.
    assert factor(UNIFIED_OPS_NO_JIT=1) == 5
    for library in (tmp_path / "site/_built").iterdir():  # As release 0.1 wrote it.
        library.write_bytes(library.read_bytes().rpartition(b"\nunified_ops was built")[0])
    assert factor(UNIFIED_OPS_NO_JIT=1) == 5


@pytest.mark.parametrize("options", [[], ["--in-place"]])
def test_build_fails_on_an_undefined_symbol(scaling, tmp_path, options):
    env = scaling("float missing_factor();", "missing_factor()")
    finished = run_cli("build", "demo", "--json", *options, env=env, check=False)
    assert finished.returncode == 1 and "missing_factor" in finished.stdout
    assert not (tmp_path / "site/_built").exists()


def test_a_module_of_a_plugin_may_be_imported_first_and_import_a_facade(plugin, tmp_path):
    env = plugin("demo", "")
    (tmp_path / "site/demo.py").unlink()
    (tmp_path / "site/demo").mkdir()
    (tmp_path / "site/demo/__init__.py").write_text(
        "import unified_ops as uo\n@uo.hookimpl\n"
        "def unified_ops_operators():\n    from .ops import twice\n    return [twice]"
    )
    (tmp_path / "site/demo/ops.py").write_text(
        "import unified_ops as uo, unified_ops.numpy\n"
        "twice = uo.op('demo::twice(Tensor x) -> Tensor')(lambda x: x)\n"
        "twice.reference(lambda xp, x: x * 2)"
    )
    call = "import demo.ops, numpy, unified_ops.numpy as o; print(o.demo.twice(numpy.ones(1)))"
    finished = run_python(call, env=env)
    assert (finished.stdout, finished.stderr) == ("[2.]\n", "")


@pytest.mark.slow
def test_the_example_that_adds_jax(install, tmp_path):
    env = {**install(copy_of("jax_adapter", tmp_path)), "JAX_ENABLE_X64": 1, "JAX_PLATFORMS": "cpu"}
    script = """
        import jax, jax.numpy as jnp, numpy as np, unified_ops as uo
        from unified_ops.jax import rms_norm

        def native(x, gamma):
            return (x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 0.25) * gamma).sum()

        x, gamma = jnp.arange(12.0).reshape(3, 4), jnp.arange(4.0)
        ours = jax.jit(jax.grad(lambda x, gamma: rms_norm(x, gamma, eps=0.25)[0].sum(), (0, 1)))
        assert "custom_call @unified_ops" in ours.lower(x, gamma).as_text()
        jax.tree.map(np.testing.assert_allclose, ours(x, gamma), jax.grad(native, (0, 1))(x, gamma))
        for name in "add_", "gelu", "scatter_kv_cache":
            uo.testing.check_op(name, frameworks=["jax"])
    """
    run_python(script, env=env)
