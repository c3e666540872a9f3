"""The losses send ACLNN what torch_npu's cross-entropy does, or say why not."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support.frameworks import normal
from support.oracle import differences
from support.simulated import of_torch_npu_2_13

import unified_ops as uo

ours = uo.torch
pytestmark = of_torch_npu_2_13
CROSS_ENTROPY = torch_npu.npu_cross_entropy_loss
TARGET = torch.tensor([2, -100, 0, 7])


def only_ours(*functions):
    return [f"only ours calls aclnn{name}" for name in functions]


def theirs(logits, target):
    return CROSS_ENTROPY(logits, target, reduction="none")[0]


EXPLAINED = {
    "ACLNN misreads a target that is out of range, so each direction clamps the targets": [
        *only_ours("Clamp", "NeTensor", "EqScalar") * 2,
        "aclnnCrossEntropyLoss.target: new memory, not target",
        "aclnnCrossEntropyLossGrad.target: new memory, not target",
    ],
    "The results of such a row become NaN, and those of an ignored row become 0": [
        *only_ours("InplaceMaskedFillScalar") * 7,
        *only_ours("InplaceCopy"),
        "aclnnCrossEntropyLossGrad.gradLoss: new memory, not the gradient of result 0",
    ],
    "We save lse in place of the log-probabilities, and the backward computes those again": (
        only_ours("Amax", "Amax", "InplaceSub", "Sub")
    ),
}


def test_cross_entropy_differs_only_as_explained():
    found = differences(
        lambda logits, target: ours.cross_entropy(logits, target)[0],
        theirs,
        {"logits": torch.tensor(normal(4, 8)), "target": TARGET},
        ["logits"],
    )
    assert sorted(found) == sorted(line for lines in EXPLAINED.values() for line in lines)


def test_linear_cross_entropy_gives_what_a_linear_layer_and_that_loss_give():
    """torch_npu has no fused op. With 300 rows and 270 classes, ours takes three chunks."""
    found = differences(
        lambda x, weight, target: ours.linear_cross_entropy(x, weight, target)[0],
        lambda x, weight, target: theirs(F.linear(x, weight), target),
        {
            "x": torch.tensor(normal(300, 8)),
            "weight": torch.tensor(normal(270, 8)) / 4,
            "target": TARGET.repeat(75) * torch.tensor([100, 1, 1, 38]).repeat(75),
        },
        ["x", "weight"],
        composed_backward=True,
    )
    assert found.count("only ours calls aclnnCrossEntropyLoss") == 2
    assert not [line for line in found if line.endswith("differs")]


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_the_doubles_give_what_torch_gives_on_the_cpu(reduction):
    def results(function, device):
        logits = torch.tensor(normal(4, 8)).to(device).requires_grad_()
        given = logits, TARGET.abs().clamp(max=5).to(device), torch.linspace(0.1, 1, 8).to(device)
        loss = function(*given, reduction=reduction, ignore_index=2)
        smoothed = function(*given, reduction=reduction, ignore_index=2, label_smoothing=0.25)
        (gradient,) = torch.autograd.grad(loss.sum(), logits)
        return [each.detach().cpu().flatten() for each in (loss, smoothed, gradient)]

    found = results(lambda *given, **options: CROSS_ENTROPY(*given, **options)[0], "npu")
    torch.testing.assert_close(found, results(F.cross_entropy, "cpu"))
