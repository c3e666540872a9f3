"""These tests need a GPU, and a torch that is built for it. `scripts/test-cuda` runs them."""

import sys

import pytest
from support import ROOT

import unified_ops as uo


@pytest.fixture(autouse=True)
def needs_a_gpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("torch has no GPU here")


@pytest.fixture
def ops():
    from support import gpu

    return gpu.in_torch()


@pytest.fixture
def acme(monkeypatch):
    """The example plugin's namespace, whether or not it is installed."""
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT / "examples/acme_ops/src")])
    import acme_ops

    uo.register(acme_ops.unified_ops_operators())
    return uo.torch.acme
