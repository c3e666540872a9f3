"""The losses on the simulator: chunks, targets that ACLNN would misread, and what is declined."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import unified_ops as uo

ours = uo.torch
ROWS, WIDTH, CLASSES = 300, 8, 270  # Three chunks each way, and the last is short.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def head(dtype=torch.float32):
    target = torch.arange(ROWS) % CLASSES
    target[5::7] = -100
    return torch.randn(ROWS, WIDTH).to(dtype), (torch.randn(CLASSES, WIDTH) / 2).to(dtype), target


def with_gradients(function, *inputs):
    """The loss, `lse`, and the gradients of the losses times a ramp, as float32 on the CPU."""
    learned = [each.requires_grad_() for each in inputs if each.is_floating_point()]
    loss, lse = function(*inputs)
    ramp = torch.linspace(-1, 1, len(loss)).to(loss.device)
    results = loss, lse, *torch.autograd.grad(loss, learned, ramp)
    return [each.detach().cpu().float() for each in results]


def native(x, weight, target, softcap=0.0):
    logits = x @ weight.T
    logits = softcap * torch.tanh(logits / softcap) if softcap else logits
    lse = logits.logsumexp(1).masked_fill(target == -100, 0)
    return F.cross_entropy(logits, target, reduction="none"), lse


@pytest.mark.parametrize("softcap", [0.0, 2.0])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float16, 1e-2)])
def test_the_chunks_add_up_and_none_has_all_logits(launched, dtype, tolerance, transposed, softcap):
    x, weight, target = head(dtype)
    stored = weight.T.contiguous().npu().T if transposed else weight.npu()
    found = with_gradients(
        lambda *given: ours.linear_cross_entropy(*given, softcap=softcap),
        *(x.npu(), stored, target.npu()),
    )
    expected = with_gradients(lambda *x: native(*x, softcap), x.float(), weight.float(), target)
    assert_close(found, expected, rtol=tolerance, atol=tolerance)
    products = [each.arguments for each in launched() if each.name == "aclnnMatmul"]
    assert len(products) == 3 + 3 * 3
    assert max(each["out"].numel for each in products) == ROWS * 128
    assert products[0]["mat2"].address == stored.data_ptr()


def test_a_frozen_weight_saves_its_products(launched):
    x, weight, target = (each.npu() for each in head())
    ours.linear_cross_entropy(x.requires_grad_(), weight, target)[0].sum().backward()
    assert [each.name for each in launched()].count("aclnnMatmul") == 3 + 3 * 2


def by_identity(logits, target):
    return ours.linear_cross_entropy(logits, torch.eye(3, dtype=logits.dtype).npu(), target)


# There is no kernel for float64, so the reference runs.
@pytest.mark.filterwarnings("ignore:.*reference runs there")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("function", [ours.cross_entropy, by_identity])
def test_a_target_out_of_range_gives_nan_in_its_row(function, dtype):
    logits, target = torch.zeros(5, 3, dtype=dtype), torch.tensor([1, 3, -1, 2**32, -100])
    logits[4] = torch.nan
    loss, lse, gradient = with_gradients(function, logits.npu(), target.npu())
    expected = torch.tensor([3, torch.nan, torch.nan, torch.nan, 1]).log()
    assert_close((loss, lse), (expected, expected), equal_nan=True)
    assert_close(gradient[0], torch.tensor([-1, 2, -1]) / 3)
    assert gradient[1:4].isnan().all() and gradient[4].tolist() == [0, 0, 0]


def test_lse_is_finite_when_the_target_is_masked():
    logits = torch.tensor([[-torch.inf, 0, 0]]).npu()
    loss, lse = ours.cross_entropy(logits, torch.tensor([0]).npu())
    assert (loss.tolist(), lse.tolist()) == ([torch.inf], [pytest.approx(0.693147)])


def test_a_weight_that_aclnn_would_copy_is_declined():
    x, weight, target = head()
    with pytest.warns(match="'weight' has the strides .8, 1., so ACLNN would copy it whole"):
        loss, _ = ours.linear_cross_entropy(x[:, :4].npu(), weight.npu()[:, :4], target.npu())
    assert_close(loss.cpu(), native(x[:, :4], weight[:, :4], target)[0])


def test_more_rows_than_aclnn_takes_are_declined():
    with pytest.warns(match="at most 200000 rows, and 'logits' has 200001"):
        loss, _ = ours.cross_entropy(
            torch.ones(200_001, 1).npu(), torch.zeros(200_001).long().npu()
        )
    assert not loss.cpu().any()


def test_a_view_with_an_offset_must_stay_inside_its_tensor():
    matrix = uo.Aclnn.scratch((4, 8), "float32")
    lower = uo.Aclnn.view(matrix, (2, 8), offset=16)
    assert uo.Aclnn.view(lower, (8,), offset=8).offset == 24
    with pytest.raises(ValueError, match=r"does not fit a tensor of \(4, 8\) at the offset 17"):
        uo.Aclnn.view(matrix, (2, 8), offset=17)
    with pytest.raises(ValueError, match="negative number in the offset"):
        uo.Aclnn.view(matrix, (2, 8), offset=-1)
    with pytest.raises(ValueError, match="a view with an offset cannot become int8"):
        uo.Aclnn.relabel(lower, "int8")
