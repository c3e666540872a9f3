"""Finding plugins, and surviving the bad ones."""

import json
from pathlib import Path

import pytest
from support import run_cli, run_python

OFFERS = """
import unified_ops as uo

op = uo.op("{name}(Tensor x) -> Tensor")(lambda x: x)
op.reference(lambda xp, x: x * {factor})

@uo.hookimpl
def unified_ops_operators():
    return [op]
"""


def test_importing_the_package_imports_no_framework_and_writes_nothing(tmp_path):
    script = """
        import sys, unified_ops
        assert "numpy" not in sys.modules
        assert "abs" in unified_ops.list_ops()
        print(*{"torch", "mindspore", "paddle"}.intersection(sys.modules))
        assert "libunified_ops" not in open("/proc/self/maps").read()
    """
    assert run_python(script, env={"UNIFIED_OPS_CACHE_DIR": tmp_path / "cache"}).stdout == "\n"
    assert list(tmp_path.iterdir()) == []


def test_broken_and_clashing_plugins_are_named_and_the_rest_works(plugin):
    plugin("broken", "raise RuntimeError('no licence')")
    plugin("quitter", "raise SystemExit(3)")
    plugin("squatter", OFFERS.format(name="abs", factor=0))
    plugin("first", OFFERS.format(name="shared::scale", factor=2))
    plugin("second", OFFERS.format(name="shared::scale", factor=3))
    env = plugin("good", OFFERS.format(name="good::scale", factor=5))
    script = """
        import numpy as np, unified_ops, unified_ops.numpy as ours
        print(ours.good.scale(ours.abs(np.float32([-2]))))
        try:
            unified_ops.get_op("shared::scale")
        except RuntimeError as error:
            print(error)
    """
    finished = run_python(script, env=env)
    assert finished.stdout.splitlines() == [
        "[10.]",
        "both 'first' and 'second' define shared::scale. Uninstall one of them",
    ]
    for warning in ("'broken'", "no licence", "'quitter'", "'squatter': abs: an op needs a names"):
        assert warning in finished.stderr


def test_doctor_fails_for_a_broken_plugin(plugin):
    env = plugin("broken", "import a_missing_module")
    finished = run_cli("doctor", "--json", env=env, check=False)
    assert finished.returncode == 1
    assert "a_missing_module" in json.loads(finished.stdout)["problems"][0]


@pytest.mark.parametrize("first", ["good", "unified_ops.numpy"])
def test_a_plugin_may_be_imported_before_or_after_a_facade(plugin, first):
    env = plugin("good", "import unified_ops.numpy\n" + OFFERS.format(name="good::scale", factor=5))
    script = (
        f"import {first}, good, numpy, unified_ops.numpy as n; print(n.good.scale(numpy.ones(1)))"
    )
    assert run_python(script, env=env).stdout == "[5.]\n"


def test_one_thread_may_import_a_plugin_while_another_discovers_it(plugin):
    slow = "import time, __main__, unified_ops\n__main__.started.set()\ntime.sleep(1)\n"
    env = plugin("slow", f"{slow}unified_ops.list_ops()\n{OFFERS.format(name='slow::f', factor=2)}")
    script = """
        import threading, unified_ops
        started = threading.Event()
        threading.Thread(target=__import__, args=["slow"]).start()
        started.wait()
        assert "slow::f" in unified_ops.list_ops()
    """
    run_python(script, env=env, timeout=60)


TOY = f"""
import unified_ops as uo
from unified_ops.extend import Backend

@uo.hookimpl
def unified_ops_backends():
    return [Backend("toy", describe=lambda index: {{"soc": "Toy1"}})]

@uo.hookimpl
def unified_ops_kernels():
    source = {str(Path(__file__).with_name("toy_abs.cpp"))!r}
    kernel = uo.Cpp(source, when=lambda device: device.soc == "Toy1")
    return [("abs", "toy", kernel)]
"""


def test_a_second_device_takes_over_an_existing_op(plugin, tmp_path):
    from unified_ops.adapters.paddle import build

    device = build.builder("a toy device", [Path(__file__).with_name("toy_device.cpp")]).build()
    (tmp_path / "devices").mkdir()
    (tmp_path / "devices/libtoy.so").symlink_to(device)
    script = """
        import paddle, unified_ops.paddle as ours
        for place in paddle.CustomPlace("toy", 0), paddle.CPUPlace():
            x = paddle.to_tensor([-1.0, 2.0], place=paddle.CPUPlace())._copy_to(place, True)
            y = ours.abs(x)
            print(y.place, y.cpu().tolist())
    """
    env = {**plugin("toy", TOY), "CUSTOM_DEVICE_ROOT": tmp_path / "devices"}
    printed = run_python(script, env=env).stdout
    assert printed.splitlines()[-3:] == [
        "toy kernel",
        "Place(toy:0) [1.0, 2.0]",
        "Place(cpu) [1.0, 2.0]",
    ]
