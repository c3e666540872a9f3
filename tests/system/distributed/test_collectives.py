"""The example of collectives on two simulated ranks, under each framework's own launcher."""

import socket
import sys
from pathlib import Path

import pytest
from support import FRAMEWORKS, ROOT, run, run_python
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


def test_simulated_ranks_that_are_out_of_step_fail_and_leave_no_files(tmp_path):
    source = """
        import ctypes, os
        import numpy as np, pytest
        import unified_ops as uo

        simulator = uo.testing.simulate_ascend()
        hccl, root, handle = simulator.runtime, ctypes.create_string_buffer(4108), ctypes.c_void_p()
        assert hccl.HcclGetRootInfo(root) == 0
        rank = int(os.fork() == 0)
        assert hccl.HcclCommInitRootInfo(2, root, rank, ctypes.byref(handle)) == 0
        name = ctypes.create_string_buffer(128)
        hccl.HcclGetCommName(handle, name)
        ranks = simulator.communicator(name.value.decode())

        assert ranks.all_gather("sum", np.array(rank + 5)) == [(5,), (6,)]
        with pytest.raises(Exception, match=f"rank {1 - rank} of .* called step {1 - rank}, not"):
            ranks.all_gather(f"step {rank}")
        if rank == 0:
            with pytest.raises(Exception, match="rank 1 of .* ended without calling last"):
                ranks.all_gather("last")
            assert os.wait()[1] == 0
    """
    (tmp_path / "scratch").mkdir()
    run_python(source, env={"TMPDIR": tmp_path / "scratch"})
    assert list((tmp_path / "scratch").glob("simulated-hccl-*")) == []
