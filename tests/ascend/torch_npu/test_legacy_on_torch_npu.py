"""`uo.AclOp` beside torch_npu's own legacy operators."""

import dataclasses

import pytest
import torch
import torch_npu
from support import ROOT, run_python
from support.frameworks import Framework, normal
from support.legacy import OnEveryStack, define, host, simulator

import unified_ops as uo
from unified_ops.testing.simulator import Descriptor

ours = uo.torch.legacy


class TestOnTorchNpu(OnEveryStack):
    @pytest.fixture
    def npu(self):
        return Framework("torch", "npu")


def nms_node(boxes, scores, most, iou, least, pad, kept, count):
    inputs = {"boxes": boxes, "scores": scores, "max_output_size": host(most, "int32")}
    inputs |= {"iou_threshold": iou, "score_threshold": least}
    outputs = {"selected_indices": kept, "valid_outputs": count}
    return inputs, {"pad_to_max_output_size": pad}, outputs


define(
    "nms_v4(Tensor boxes, Tensor scores, int most, Tensor iou, Tensor least, bool pad) "
    "-> (Tensor kept, Tensor count)",
    uo.AclOp("NonMaxSuppressionV4", nms_node),
    lambda most: (uo.TensorSpec((most,), "int32"), uo.TensorSpec((), "int32")),
)


@simulator.aclop(
    "NonMaxSuppressionV4",
    "const aclTensor* boxes, const aclTensor* scores, const aclTensor* max_output_size, "
    "const aclTensor* iou_threshold, const aclTensor* score_threshold, "
    "aclTensor* selected_indices, aclTensor* valid_outputs, bool pad_to_max_output_size",
)
def _(boxes, scores, most, iou, least, kept, count, pad):
    """As for boxes that do not overlap."""
    kept[...], count[...] = (-scores).argsort()[:most], most


def sent(launch):
    """All of a call but its addresses, and the names of its tensors, which torch_npu leaves out."""
    return launch.name, {
        name: dataclasses.replace(value, address=0) if isinstance(value, Descriptor) else value
        for name, value in launch.arguments.items()
    }


NMS = (torch.tensor([0.1, 0.9, 0.5]), 2, torch.tensor(0.5), torch.tensor(0.0), True)
CASES = {
    **{
        f"mish of rank {rank}": ("mish", normal(*range(2, 2 + rank)), ())
        for rank in (0, 1, 3, 4, 5)
    },
    "slice": ("slice", normal(4, 6), ([1, 2], [2, 3])),
    "nms_v4": ("nms_v4", normal(3, 4), NMS),
}


@pytest.mark.parametrize(("name", "x", "rest"), CASES.values(), ids=CASES)
def test_it_sends_what_torch_npu_sends(launched, name, x, rest):
    x, rest = torch.tensor(x).npu(), [r.npu() if torch.is_tensor(r) else r for r in rest]
    mine, native = getattr(ours, name)(x, *rest), getattr(torch_npu, f"npu_{name}")(x, *rest)
    first, second = launched()[-2:]
    assert sent(first) == sent(second)
    assert next(iter(first.arguments.values())).address == x.data_ptr()
    torch.testing.assert_close(mine, native, rtol=0, atol=0)


def test_a_capture_is_refused_by_name_and_the_queue_goes_on():
    x = torch.tensor([0.0]).npu()
    with torch.npu.graph(torch.npu.NPUGraph()):
        uo.torch.abs(x)
        with pytest.raises(RuntimeError, match=r"legacy::mish: aclop Mish .*cannot be captured"):
            ours.mish(x)
    assert ours.mish(x).tolist() == [0]


@pytest.mark.slow
def test_the_first_legacy_operator_of_a_process_starts_torch_npus_compiler():
    """Otherwise the precision mode is not set, and the wait for the queue never ends."""
    run_python(
        f"""
        import ctypes, sys
        import unified_ops as uo

        simulator = uo.testing.simulate_ascend(real=True, soc="Ascend910_9391")
        sys.path.append("{ROOT}/tests")
        import torch, support.legacy

        def precision_mode():
            text = ctypes.create_string_buffer(64)
            simulator.runtime.aclGetCompileopt(0, text, ctypes.c_size_t(64))
            return text.value

        x = torch.zeros(1).npu()
        assert precision_mode() == b""
        assert uo.torch.legacy.mish(x).tolist() == [0]
        assert precision_mode() == b"must_keep_origin_dtype"
        """
    )
