"""The example of collectives on two simulated ranks, under each framework's own launcher."""

import socket
import sys
from pathlib import Path

import pytest
from support import FRAMEWORKS, ROOT, run
from support.examples import as_installed
from support.simulated import TORCH_NPU

SCRIPT = Path(__file__).with_name("collectives_in_graphs.py")


def launcher(framework):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    if framework == "torch":
        address = ["--master-addr", "127.0.0.1", "--master-port", port]
        return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, *address]
    if framework == "paddle":
        address = ["--host", "127.0.0.1", "--master", f"127.0.0.1:{port}"]
        return [sys.executable, "-m", "paddle.distributed.launch", "--nproc_per_node", 2, *address]
    address = ["--master_addr=127.0.0.1", f"--master_port={port}", "--join=True"]
    msrun = Path(sys.executable).with_name("msrun")
    return [msrun, "--worker_num=2", "--local_worker_num=2", *address]


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_two_ranks_match_one_process(framework, tmp_path):
    paths = [as_installed("collectives", "collective_ops", tmp_path / "site")["PYTHONPATH"]]
    paths += [ROOT / "tests", ROOT / "examples/collectives", TORCH_NPU]
    env = {
        "PYTHONPATH": ":".join(map(str, paths)),
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",  # msrun starts `python`.
        "OMP_NUM_THREADS": 1,
        "TORCH_DEVICE_BACKEND_AUTOLOAD": 0,
    }
    finished = run([*launcher(framework), SCRIPT, framework], env=env, check=False)
    logs = [finished.stderr, *(each.read_text() for each in tmp_path.glob("**/worker*"))]
    passed = sorted(each.name for each in tmp_path.glob("passed_*"))
    assert passed == ["passed_0", "passed_1"], "\n".join(log[-4000:] for log in logs)
    assert finished.returncode == 0
