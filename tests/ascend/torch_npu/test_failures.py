"""What happens when something is missing or fails, on our side or on torch_npu's."""

import ctypes
import os
import subprocess

import pytest
import torch
import torch_npu
from support import run_python
from support.simulated import TORCH_NPU

import unified_ops as uo
from unified_ops.adapters.torch import build
from unified_ops.core.plugins import extensions

ours = uo.torch


def test_a_function_that_is_not_simulated_fails_by_name_and_the_next_call_works():
    x = torch.tensor([-2.0]).npu()
    with pytest.raises(RuntimeError, match="aclnnAcosh is not simulated"):
        torch.acosh(x)
    assert ours.abs(x).tolist() == [2]


def test_our_plan_is_not_filed_under_the_key_of_a_native_call_that_failed(simulator):
    x = torch.tensor([-2.0]).npu()
    simulator.fail("aclnnNegGetWorkspaceSize")
    with pytest.raises(RuntimeError, match="aclnnNeg"):
        torch.neg(x)
    assert ours.abs(x).tolist() == [2]


def test_a_failed_launch_names_the_op_when_the_queue_reports_it():
    script = """
        import unified_ops as uo
        simulator = uo.testing.simulate_ascend(real=True)
        import torch
        simulator.fail("aclnnAbs", message="EZ9999 it broke")
        uo.torch.abs(torch.ones(2).npu()).cpu()
    """
    printed = run_python(script, check=False).stderr
    assert "aclnnAbs, launched for 'abs', failed with status" in printed
    assert "EZ9999 it broke" in printed


FROM_BLOB = """
#include <c10/core/TensorImpl.h>

// An ordinary storage, as from_blob makes. What follows it would read as the format FRACTAL_NZ.
extern "C" void borrow(c10::TensorImpl* tensor) {
  void* room = ::operator new(1024);
  std::fill_n(static_cast<int*>(room), 256, 29);
  const c10::Storage& old = tensor->storage();
  c10::DataPtr data(old.mutable_data(), old.device());
  auto* made = new (room) c10::StorageImpl({}, old.nbytes(), std::move(data), nullptr, false);
  tensor->set_storage_keep_dtype(c10::intrusive_ptr<c10::StorageImpl>::unsafe_steal_from_new(made));
}
"""


def test_a_tensor_over_an_ordinary_storage_is_taken_as_plain(tmp_path):
    (tmp_path / "borrow.cpp").write_text(FROM_BLOB)
    library = ctypes.PyDLL(str(build.builder("borrow", [tmp_path / "borrow.cpp"]).build()))
    owner = torch.tensor([-1.0, 2.0]).npu()
    borrowed = owner.detach()
    library.borrow(ctypes.c_void_p(borrowed._cdata))
    assert ours.abs(borrowed).tolist() == [1, 2]


def test_without_torch_npu_the_error_says_what_to_install():
    path = os.environ["PYTHONPATH"].replace(str(TORCH_NPU), "")
    script = "import unified_ops.testing as t; t.simulate_ascend(real=True); import torch"
    printed = run_python(script, check=False, env={"PYTHONPATH": path}).stderr
    series = ".".join(torch.__version__.split(".")[:2])
    assert f"it is not installed. Run `pip install 'torch_npu=={series}.*'`" in printed


def test_without_the_flag_an_installed_torch_npu_is_left_alone():
    run_python("""
        import sys, unified_ops as uo
        uo.testing.simulate_ascend()
        import torch
        assert uo.torch.abs(torch.tensor([-1.0]).npu()).item() == 1
        assert "torch_npu" not in sys.modules
    """)


def test_doctor_says_whether_torch_npu_is_proven_and_runs_no_program(monkeypatch, tmp_path):
    monkeypatch.delattr(subprocess, "Popen")
    adapter = extensions.load_adapter("torch")
    assert adapter.describe()["npu"] == f"torch_npu {torch_npu.__version__}, proven: yes"
    (tmp_path / "version.py").write_text("__version__ = '2.13.0.post1'\n")
    monkeypatch.setattr(build, "find_torch_npu", lambda: tmp_path)
    assert adapter.describe()["npu"].startswith("torch_npu 2.13.0.post1, proven: no (tested: 2.")
