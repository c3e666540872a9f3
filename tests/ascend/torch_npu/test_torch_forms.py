"""The forms of definition in torch, on torch_npu: its generator, and its captured graphs."""

import pytest
import torch
from support.torch_on_device import *  # noqa: F403
from support.torch_on_npu import *  # noqa: F403

import unified_ops as uo

ours = uo.torch


@pytest.fixture
def device():
    return "npu"


def draws(launched):
    calls = (each.arguments for each in launched() if each.name == "aclnnDropoutGenMaskV2")
    return [(each["seed"], each["offset"]) for each in calls]


def test_a_draw_takes_the_seed_and_offset_of_the_devices_generator(launched):
    x, before = torch.ones(8).npu(), torch.get_rng_state()
    torch.npu.manual_seed(2**63 + 5)
    ours.dropout(x)
    ours.dropout(x, 0.5, torch.Generator("npu").manual_seed(7))
    ours.dropout(x)
    assert draws(launched) == [(5 - 2**63, 0), (7, 0), (5 - 2**63, 12)]
    assert torch.equal(torch.get_rng_state(), before)


def test_what_a_replay_could_not_repeat_is_refused_in_a_capture():
    x, mask, graph = torch.ones(8).npu(), torch.ones(8).bool().npu(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        with pytest.raises(NotImplementedError, match="dropout: it draws random numbers"):
            ours.dropout(x)
        with pytest.raises(NotImplementedError, match="masked_select: the size of 'out'"):
            ours.masked_select(x, mask)
        with pytest.raises(NotImplementedError, match="counted: the value of 'out1'"):
            ours.placed.counted(x)
        with pytest.raises(NotImplementedError, match="rms_norm: 'eps' is a tensor"):
            ours.rms_norm(x, x, torch.tensor(0.1))
        y = ours.mul(x, 3)
    x *= 2
    graph.replay()
    assert y.tolist() == [6] * 8
