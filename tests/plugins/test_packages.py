"""Real plugin packages, installed with pip."""

import json
import shutil
import sys

from support import FRAMEWORKS, ROOT, run, run_cli, run_python


def copy_of(example, folder):
    return shutil.copytree(ROOT / "examples" / example, folder / example)


def outcomes(finished):
    report = json.loads(finished.stdout)
    assert report["passed"]
    return {(each["op"], each["framework"]) for each in report["outcomes"] if each["calls"]}


def test_a_new_package_installs_and_passes_in_every_framework(install, tmp_path):
    run_cli("new", "my-ops")
    assert "dependencies" not in (tmp_path / "my-ops/pyproject.toml").read_text()
    checked = outcomes(run_cli("check", "--json", env=install(tmp_path / "my-ops")))
    assert checked == {("my_ops::softplus", name) for name in ("numpy", *FRAMEWORKS)}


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
