"""NPUGraph: our ops are captured once, and replayed on new data."""

import pytest
import torch
import torch_npu
from support.catalog import DETERMINED, first_sample
from torch.testing import assert_close

import unified_ops as uo
from unified_ops.core.schema.binding import items_of

ours = uo.torch


def captured(function):
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        return graph, function()


def sample(name, device):
    def tensor(x):
        return torch.tensor(x.array).to(getattr(torch, str(x.dtype))).to(device)

    return first_sample(name, tensor, "float16", rows=4, width=16)


@pytest.mark.parametrize("name", DETERMINED)
def test_a_replay_reads_new_data_and_plans_nothing(simulator, name):
    given, function = sample(name, "npu"), getattr(ours, name)
    tensors = list(filter(torch.is_tensor, given))
    graph, returned = captured(lambda: function(*given))
    for scale in (1, 0.5 if name == "adamw_" else -0.5):  # Its second moment cannot be negative.
        for tensor in filter(torch.is_floating_point, tensors):
            tensor *= scale
        copies = [each.clone() if torch.is_tensor(each) else each for each in given]
        expected = [*items_of(function(*copies)), *filter(torch.is_tensor, copies)]
        simulator.synchronize()
        descriptors = simulator.count("aclCreateTensor")
        graph.replay()
        simulator.synchronize()
        assert simulator.count("aclCreateTensor") == descriptors
        found = [*items_of(returned), *tensors]
        assert_close([x.cpu() for x in found], [x.cpu() for x in expected], atol=0, rtol=0)


def test_a_replays_workspace_stays_its_own():
    x, gamma = torch.randn(4, 16), torch.ones(16).npu()
    given = x.npu()
    graph, (y, _) = captured(lambda: ours.rms_norm(given, gamma))
    bystanders = [torch.ones(4 << 20).npu() for _ in range(3)]
    graph.replay()
    assert_close(y.cpu(), torch.rms_norm(x, (16,), eps=1e-6))
    assert all(bool((each.cpu() == 1).all()) for each in bystanders)


def test_a_backward_and_a_side_stream_are_captured_too():
    x, side = torch.ones(2).npu().requires_grad_(), torch.npu.Stream()

    def step():
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            factor = ours.abs(x.detach())
        torch.npu.current_stream().wait_stream(side)
        return torch.autograd.grad(ours.mul(x, factor).sum(), x)[0]

    graph, gradient = captured(step)
    x.detach().copy_(torch.tensor([-3.0, 4.0]))
    graph.replay()
    assert gradient.tolist() == [3, 4]


@pytest.fixture
def tiled():
    """A matrix on the CPU, and the same in FRACTAL_NZ."""
    x = torch.randn(20, 40).half()
    torch.npu.config.allow_internal_format = True
    yield x, torch_npu.npu_format_cast(x.npu(), 29)
    torch.npu.config.allow_internal_format = False


def test_a_private_format_is_converted_outside_a_capture(tiled):
    x, given = tiled
    assert torch_npu.get_npu_format(given) == 29
    assert torch.equal(ours.abs(given).cpu(), x.abs())


def test_a_private_format_is_refused_by_name_inside_one(tiled):
    def attempt():
        with pytest.raises(
            ValueError, match=r"abs: 'x' has the private format 29.*npu_format_cast"
        ):
            ours.abs(tiled[1])
        return ours.abs(plain)

    plain = tiled[0].npu()
    graph, y = captured(attempt)
    graph.replay()
    assert torch.equal(y.cpu(), tiled[0].abs())


def test_a_declared_private_format_is_passed_on(simulator, tiled):
    @simulator.operator("aclnnUntile", "const aclTensor* x, aclTensor* out", formats={"x": 29})
    def _(x, out):
        out[...] = x

    kernel = uo.Aclnn("aclnnUntile", formats={"x": "FRACTAL_NZ"})
    uo.register(uo.op("capture::untile(Tensor x) -> Tensor", ascend=kernel)(lambda x: x))
    graph, y = captured(lambda: ours.capture.untile(tiled[1]))
    graph.replay()
    assert torch.equal(y.cpu(), tiled[0])
