"""The benchmark runs, and needs nothing written for a new op."""

import importlib
import sys

import pytest
import torch
from support import ROOT, run

import unified_ops as uo
from unified_ops.core.plugins import registry


@pytest.mark.slow
def test_the_benchmark_runs():
    options = "--suites kernels launch npu_call --ops abs --rows 1 --threads 1 --peers torch Paddle"
    printed = run([sys.executable, ROOT / "benchmarks/run.py", *options.split()]).stdout
    assert "| `abs` |" in printed and "| aclnnAbs |" in printed
    assert "| abs, against torch_npu's" in printed


def test_a_workload_and_a_peer_follow_from_a_definition(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    workloads, peers = map(importlib.import_module, ("workloads", "peers"))
    op = uo.op("timed::leaky(Tensor x, float slope=0.01) -> Tensor")(lambda x: x)
    op.reference(lambda xp, x, slope: xp.where(x > 0, x, x * slope))
    op.samples(lambda s: [s.call(s.tensor(*s.sizes(rows=3, width=8)), slope=0.25)])
    uo.register(op)

    (array,), learned, attributes = workloads.from_samples(registry.get(op.name), rows=2)
    assert (array.shape, learned, attributes) == ((2, 4096), 1, {"slope": 0.25})
    peer = peers.traced_reference(op.name, [torch.zeros(2, 4096)], attributes)
    x = torch.from_numpy(array)
    torch.testing.assert_close(peer(x, **attributes), (torch.nn.functional.leaky_relu(x, 0.25),))
