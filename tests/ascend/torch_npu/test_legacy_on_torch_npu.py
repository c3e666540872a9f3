"""`uo.AclOp` beside torch_npu's own legacy operators."""

import dataclasses

import pytest
import torch
import torch_npu
from support import ROOT, run_python
from support.frameworks import Framework, normal
from support.legacy import OnEveryStack, define, host, simulator
from support.simulated import of_torch_npu_2_13

import unified_ops as uo
from unified_ops.testing.simulator import Descriptor

ours = uo.torch.legacy


class TestOnTorchNpu(OnEveryStack):
    @pytest.fixture
    def npu(self):
        return Framework("torch", "npu")


def adam_node(var, m, v, grad, numbers):
    names = ["lr", "beta1", "beta2", "epsilon", "max_grad_norm", "global_grad_norm", "weight_decay"]
    given = [(name, host(each, var.dtype)) for name, each in zip(names, numbers, strict=True)]
    state = {"var": var, "m": m, "v": v}
    return state | dict([*given[:4], ("grad", grad), *given[4:]]), {"adam_mode": "adam"}, state


define(
    "adam_(Tensor(a!) var, Tensor(b!) m, Tensor(c!) v, Tensor grad, float[] numbers) -> ()",
    uo.AclOp("ApplyAdamV2", adam_node),
    lambda: None,
)
INPUTS = "lr beta1 beta2 epsilon grad max_grad_norm global_grad_norm weight_decay step_sizeOptional"


@simulator.aclop(
    "ApplyAdamV2",
    "aclTensor* var, aclTensor* m, aclTensor* v, "
    + "".join(f"const aclTensor* {name}, " for name in INPUTS.split())
    + "char* adam_mode",
    inplace=("var", "m", "v"),
)
def _(var, m, v, *rest):
    """Not Adam's step: it writes down the inputs, in their order."""
    var[...] = [each.sum() for each in rest[:8]]


def sent(launch):
    """All of a call but its addresses, and the names of its tensors, which torch_npu leaves out."""
    return launch.name, {
        name: dataclasses.replace(value, address=0) if isinstance(value, Descriptor) else value
        for name, value in launch.arguments.items()
    }


CASES = {
    **{
        f"mish of rank {rank}": ("mish", normal(*range(2, 2 + rank)), ())
        for rank in (0, 1, 3, 4, 5)
    },
    "slice": ("slice", normal(4, 6), ([1, 2], [2, 3])),
}


@pytest.mark.parametrize(("name", "x", "rest"), CASES.values(), ids=CASES)
def test_it_sends_what_torch_npu_sends(launched, name, x, rest):
    x = torch.tensor(x).npu()
    mine, native = getattr(ours, name)(x, *rest), getattr(torch_npu, f"npu_{name}")(x, *rest)
    first, second = launched()[-2:]
    assert sent(first) == sent(second)
    assert first.arguments["x"].address == x.data_ptr()
    torch.testing.assert_close(mine, native, rtol=0, atol=0)


def test_it_sends_numbers_and_written_tensors_as_torch_npu_does(launched):
    mine, native = ([torch.zeros(8).npu() for _ in range(3)] for _ in range(2))
    grad = torch.full((8,), 0.625).npu()
    ours.adam_(*mine, grad, [1, 2, 3, 4, 6, 7, 8])
    torch_npu.npu_bert_apply_adam(1, 2, 3, 4, grad, 6, 7, 8, out=tuple(native))
    first, second = (each for each in launched() if each.name == "ApplyAdamV2")
    assert sent(first) == sent(second)
    assert mine[0].tolist() == native[0].tolist() == [1, 2, 3, 4, 5, 6, 7, 8]


def test_a_capture_is_refused_by_name_and_the_queue_goes_on():
    x = torch.tensor([0.0]).npu()
    with torch.npu.graph(torch.npu.NPUGraph()):
        uo.torch.abs(x)
        with pytest.raises(RuntimeError, match=r"legacy::mish: aclop Mish .*cannot be captured"):
            ours.mish(x)
    assert ours.mish(x).tolist() == [0]


@pytest.mark.slow
@of_torch_npu_2_13
def test_the_first_legacy_operator_of_a_process_starts_torch_npus_compiler():
    """Otherwise its options are not set, and the wait for the queue never ends."""
    run_python(
        f"""
        import ctypes, sys
        import unified_ops as uo

        simulator = uo.testing.simulate_ascend(real=True, soc="Ascend910_9391")
        sys.path.append("{ROOT}/tests")
        import torch, torch_npu, support.legacy

        def options():
            texts = [ctypes.create_string_buffer(64) for _ in range(16)]
            for option, text in enumerate(texts):
                simulator.runtime.aclGetCompileopt(option, text, ctypes.c_size_t(64))
            return [each.value for each in texts]

        x = torch.zeros(1).npu()
        at_first = options()
        assert uo.torch.legacy.mish(x).tolist() == [0]
        after_ours = options()
        assert torch_npu.npu_mish(x).tolist() == [0]
        assert at_first != after_ours == options()
        """
    )
