"""Patched models on two processes, over loopback."""

import socket
import sys
from pathlib import Path

import pytest
from support import ROOT, run


@pytest.mark.slow
def test_fsdp2_and_ddp(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr", "127.0.0.1", "--master-port", probe.getsockname()[1]]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, *address]
    env = {"PYTHONPATH": ROOT / "tests", "OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo"}
    run([*launcher, Path(__file__).with_name("sharded_models.py")], env=env)
    assert sorted(each.name for each in tmp_path.glob("passed_*")) == ["passed_0", "passed_1"]
