"""Two processes on loopback, under each framework's own launcher."""

import socket
import sys
from pathlib import Path

import pytest
from support import ROOT, run

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ENV = {"PYTHONPATH": f"{ROOT}/tests:{ROOT}/examples/moe_training", "OMP_NUM_THREADS": 1}
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(script, **env):
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    return run([*TORCHRUN, *address, script], env={**ENV, "GLOO_SOCKET_IFNAME": "lo", **env})


def finished_ranks(folder):
    return sorted(each.name for each in folder.glob("passed_*"))


@pytest.mark.parametrize(
    "script", ["torch_dtensor.py", "torch_dtensor_writes.py", "torch_training.py"]
)
def test_torch(script, tmp_path):
    torchrun(HERE / script)
    assert finished_ranks(tmp_path) == ["passed_0", "passed_1"]


def test_the_expert_parallel_example_with_all_ranks_on_a_cold_cache(tmp_path):
    script = ROOT / "examples/expert_parallel/expert_parallel.py"
    finished = torchrun(script, UNIFIED_OPS_CACHE_DIR=tmp_path / "cold")
    assert finished.stdout.count("matches one process") == 8
    assert finished.stderr.count("compiling the PyTorch bridge") == 1


def test_paddle(tmp_path):
    launcher = [sys.executable, "-m", "paddle.distributed.launch", "--nproc_per_node", 2]
    address = ["--host", "127.0.0.1", "--master", f"127.0.0.1:{free_port()}"]
    env = {**ENV, "PADDLE_DISTRI_BACKEND": "gloo", "GLOO_SOCKET_IFNAME": "lo"}
    run([*launcher, *address, HERE / "paddle_parallel.py"], env=env)
    assert finished_ranks(tmp_path) == ["passed_0", "passed_1"]


def test_mindspore(tmp_path):
    launcher = [Path(sys.executable).with_name("msrun"), "--worker_num=2", "--local_worker_num=2"]
    address = ["--master_addr=127.0.0.1", f"--master_port={free_port()}", "--join=True"]
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"  # It starts `python`.
    run([*launcher, *address, HERE / "mindspore_parallel.py"], env={**ENV, "PATH": path})
    assert finished_ranks(tmp_path) == ["passed_0", "passed_1"]
