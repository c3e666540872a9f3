"""A patched model trains on the real torch_npu with the losses of the stock one on the CPU."""

import pytest
import torch
from support.tiny_models import train, twins


@pytest.mark.parametrize(
    ("fused", "autocast", "tolerance"),
    [(False, None, 1e-3), (True, torch.bfloat16, 0.02)],
    ids=["float32", "bfloat16 with the fused loss"],
)
def test_llama(launched, fused, autocast, tolerance):
    stock, ours = twins("llama", fused)
    expected = train(stock, 6, learning_rate=0.01)
    assert expected[-1] < 0.9 * expected[0]
    actual = train(ours.to("npu"), 6, autocast, learning_rate=0.01)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=0)
    names = {each.name for each in launched()}
    assert {"aclnnRmsNormGrad", "aclnnFlashAttentionScoreGrad"} <= names
    assert {"aclnnRotaryPositionEmbeddingGrad", "aclnnCrossEntropyLoss"} <= names
