"""How MindSpore's backend starts over the simulator, and what it says where it cannot."""

import mindspore
import pytest
from support import run_python

from unified_ops.core.dtypes import DTYPES
from unified_ops.testing.conformance.kit import harness_of


def test_a_process_ends_cleanly_with_work_queued_and_executors_cached():
    finished = run_python("""
        import unified_ops as uo
        uo.testing.simulate_ascend(real=True)
        import mindspore
        mindspore.set_device("Ascend", 1)
        x = mindspore.Tensor([-1.0])
        assert uo.mindspore.abs(-x).item() == 1
        queued = [uo.mindspore.abs(-x) for _ in range(100)]
    """)
    assert "Dynamically load symbol" not in finished.stderr


def test_another_release_is_refused_with_what_to_install():
    script = """
        import importlib.metadata, unified_ops as uo
        uo.testing.simulate_ascend(real=True)
        importlib.metadata.version = lambda name: "2.9.0"
        import mindspore
    """
    last_line = run_python(script, check=False).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError") and "MindSpore 2.9.0 is installed" in last_line
    assert "pip install 'mindspore==2.10.*'" in last_line


def test_an_older_release_on_ascend_is_refused_at_the_first_call_and_by_doctor():
    run_python("""
        import pytest, unified_ops as uo
        uo.testing.simulate_ascend(real=True)
        import mindspore
        from unified_ops.adapters.common.releases import Release
        from unified_ops.adapters.mindspore.internals import RELEASE
        from unified_ops.core.errors import PluginError
        from unified_ops.core.plugins.extensions import load_adapter

        for version in ("2.8.0", "2.9.1"):
            vars(RELEASE).update(vars(Release("MindSpore", version, oldest="2.8", proven=())))
            said = f"does not work on Ascend with MindSpore {version}. Install MindSpore 2.10"
            assert said in load_adapter("mindspore").describe()["on Ascend"]
            magnitude = uo.mindspore.abs  # This raises nothing, since the CPU may yet be chosen.
            with pytest.raises(PluginError, match=said):
                magnitude(mindspore.Tensor([-1.0]))
    """)


def test_a_function_with_no_double_fails_by_name():
    with pytest.raises(RuntimeError, match="aclnnAcosh"):
        mindspore.mint.acosh(mindspore.Tensor([2.0])).asnumpy()


def test_a_legacy_operator_with_no_double_fails_by_name_and_the_next_call_works():
    x = mindspore.Tensor([-2.0])
    with pytest.raises(RuntimeError, match="Softsign"):
        mindspore.ops.Softsign()(x).asnumpy()
    assert mindspore.ops.ZerosLike()(x).tolist() == [0]


def test_the_kit_leaves_out_the_dtypes_that_the_device_lacks():
    harness = harness_of("mindspore", "npu")
    assert not harness.has_dtype(DTYPES["float64"])
    for name in ("float32", "float16", "bfloat16", "int8", "int64", "bool"):
        assert harness.has_dtype(DTYPES[name])
