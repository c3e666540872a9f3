"""What a CUDA kernel borrows from torch, and how it fails."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import ROOT, gpu, run, run_cli, run_python
from support.manual import code_blocks

import unified_ops as uo


def test_a_kernel_waits_its_turn_on_the_current_stream(ops):
    x, one = torch.zeros(1000, device="cuda"), torch.ones((), device="cuda")
    busy = torch.ones(8192, 8192, device="cuda")
    ops.flipped(ops.difference(x, one))
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        busy @ busy
        x.fill_(5)
        result = ops.flipped(ops.difference(x, one))
        assert result.eq(4).all()


def test_a_graph_holds_kernels_and_their_workspace(ops):
    x, y = torch.zeros(2**20 + 3, device="cuda"), torch.ones((), device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = ops.flipped(ops.difference(x, y))
    for _ in range(3):
        x.normal_()
        bystander = torch.full_like(x, 7)
        graph.replay()
        assert torch.equal(result, (x - y).flip(0)) and bystander.eq(7).all()


def test_the_very_first_call_may_be_captured():
    script = """
        import torch
        from support import gpu

        ops, x, graph = gpu.in_torch(), torch.arange(4.0, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = ops.flipped(x)
        graph.replay()
        print(result.tolist())
    """
    assert run_python(script, cwd=ROOT / "tests").stdout == "[3.0, 2.0, 1.0, 0.0]\n"


def test_a_training_step_is_compiled_into_cuda_graphs(acme):
    step = torch.compile(
        lambda x: acme.softplus(x * 2).sum(), mode="reduce-overhead", fullgraph=True
    )
    for _ in range(4):
        x = torch.randn(64, 65, device="cuda", requires_grad=True)
        step(x).backward()
        torch.testing.assert_close(x.grad, 2 * torch.sigmoid(2 * x))


def test_the_workspace_comes_from_torch_and_goes_back(ops):
    x = torch.ones(2**18, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    result = ops.flipped(x)
    assert torch.cuda.max_memory_allocated() - before == 2 * x.nbytes
    assert torch.cuda.memory_allocated() - before == result.nbytes


def test_a_dense_kernel_gets_a_copy_of_a_view(ops):
    x = torch.arange(20.0, device="cuda")[::3]
    assert torch.equal(ops.flipped(x), x.flip(0))


def test_calls_from_new_threads(ops):
    x = torch.arange(999.0, device="cuda")
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(y, x.flip(0)) for y in pool.map(ops.flipped, [x] * 32))


def test_a_refused_launch_names_the_op_and_spoils_nothing(ops):
    x = torch.arange(3.0, device="cuda")
    with pytest.raises(RuntimeError, match=r"gpu::flipped: the CUDA launch failed: invalid"):
        ops.flipped(x, 4096)
    assert (ops.flipped(x) + 1).tolist() == [3, 2, 1]


def test_a_refused_workspace_names_the_op(ops):
    with pytest.raises((MemoryError, RuntimeError), match=r"gpu::greedy: .*no memory"):
        ops.greedy(torch.ones(1, device="cuda"))


def test_a_tensor_as_a_dltensor(ops):
    gpu.check_dltensor(ops, "cuda")


def difference_by(name, kernel):
    op = uo.op(f"gpu::{name}(Tensor x, Tensor y) -> Tensor", cuda=kernel)(lambda x: x)
    uo.register([op])
    return getattr(uo.torch.gpu, name)


SOURCE = ROOT / "tests/support/gpu/elements.cpp"


def test_a_refused_architecture_names_the_op():
    other = "sm_80" if torch.cuda.get_device_capability()[0] != 8 else "sm_90"
    flag = f"-gencode=arch={other.replace('sm', 'compute')},code={other}"
    call = difference_by("foreign", uo.Cpp(SOURCE, symbol="difference", cflags=[flag]))
    with pytest.raises(RuntimeError, match=r"gpu::foreign: .*no kernel image"):
        call(*torch.ones(2, 3, device="cuda"))


def test_the_loop_for_the_cpu_refuses_the_memory_of_a_gpu():
    call = difference_by("on_host", uo.Cpp(uo.OpBuilder("on_host", SOURCE), symbol="difference"))
    with pytest.raises(ValueError, match=r"gpu::on_host: .*compiled for the CPU"):
        call(*torch.ones(2, 3, device="cuda"))


def test_when_sees_the_gpu():
    seen = []
    kernel = uo.Cpp(SOURCE, symbol="difference", when=lambda device: not seen.append(device))
    difference_by("choosy", kernel)(*torch.ones(2, 3, device="cuda"))
    theirs = torch.cuda.get_device_properties(0)
    assert (seen[0].name, seen[0].capability) == (theirs.name, (theirs.major, theirs.minor))
    assert seen[0].multiprocessors == theirs.multi_processor_count


SOFTPLUS = """
import math, torch, acme_ops, unified_ops as uo
uo.register(acme_ops.unified_ops_operators())
for device in "cpu", "cuda":
    assert abs(uo.torch.acme.softplus(torch.zeros(1, device=device)) - math.log(2)) < 1e-6
    print(device)
"""


BUILD_IN_PLACE = """
import acme_ops
from unified_ops.core.plugins.registry import definition_of
op = definition_of(acme_ops.softplus)
op.kernels["cuda"][0].build_in_place(op)
"""


def test_with_no_nvcc_only_a_carried_kernel_runs(tmp_path):
    site = shutil.copytree(ROOT / "examples/acme_ops/src", tmp_path / "site")
    bare = {"cwd": site, "env": {"CUDACXX": "/nowhere"}}
    failed = run_python(SOFTPLUS, check=False, **bare)
    assert failed.stdout == "cpu\n"
    assert "acme::softplus: " in failed.stderr and "Install the CUDA Toolkit" in failed.stderr
    run_python(BUILD_IN_PLACE, cwd=site)
    assert run_python(SOFTPLUS, **bare).stdout == "cpu\ncuda\n"


def test_the_manual_runs_its_kernels(tmp_path):
    page = ROOT / "docs/cuda.md"
    for block in code_blocks(page, "cpp"):
        (tmp_path / block.split()[1]).write_text(block)
    (tmp_path / "page.py").write_text("\n".join(code_blocks(page, "python")))
    messages = run([sys.executable, "page.py"]).stderr
    assert "compiling leaky (sm_" in messages and "compiling reversed (sm_" in messages


def test_doctor_names_the_gpu():
    assert torch.cuda.get_device_name(0) in run_cli("doctor", "--json").stdout
