"""The random stream is Philox, and `dropout` and `masked_select` give what they promise."""

import numpy as np
import pytest
import torch
from support.frameworks import normal

import unified_ops as uo
import unified_ops.numpy
from unified_ops.extend import operators

WORD = 0xFFFFFFFF


def philox(counter, key):
    """Philox4x32-10, as its paper gives it."""
    for _ in range(10):
        left, right = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = (
            right >> 32 ^ counter[1] ^ key[0],
            right & WORD,
            left >> 32 ^ counter[3] ^ key[1],
            left & WORD,
        )
        key = key[0] + 0x9E3779B9 & WORD, key[1] + 0xBB67AE85 & WORD
    return counter


def test_the_stream_is_philox():
    # Two of the known answers that its authors publish with Random123.
    assert philox((0,) * 4, (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    digits_of_pi = (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), (0xA4093822, 0x299F31D0)
    assert philox(*digits_of_pi) == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)
    seed, offset, stream = 0x1234567_89ABCDEF, (5 << 32 | 9) * 4, 3
    blocks = [philox((9, 5, block, stream << 16), (seed & WORD, seed >> 32)) for block in range(70)]
    found = operators("numpy").philox_uniform(np.zeros(280, "u1"), np.array([seed, offset]), stream)
    assert found.tolist() == [(bits >> 8) / 2**24 for block in blocks for bits in block]


@pytest.mark.parametrize("size", [1, 127, 128, 300_001])
def test_dropout_keeps_the_elements_that_its_mask_names(size):
    x = normal(size)
    x[::7] = np.inf
    y, mask = uo.numpy.dropout(x, 0.25, np.random.default_rng(0))
    assert mask.size == -(-size // 128) * 16
    kept = np.unpackbits(mask, bitorder="little")[:size].astype(bool)
    np.testing.assert_allclose(y, np.where(kept, x / np.float32(0.75), 0), rtol=2e-7)
    assert abs(kept.mean() - 0.75) < 2.5 / size**0.5


def test_dropout_does_not_depend_on_the_number_of_threads():
    x, threads, found = torch.ones(1 << 20), torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            found.append(uo.torch.dropout(x, 0.5, torch.Generator().manual_seed(4))[0])
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*found)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
@pytest.mark.parametrize("mask_shape", [(301, 700), (301, 1), (700,), (2, 1, 1)])
def test_masked_select_agrees_with_torch(share, mask_shape):
    x = torch.tensor(normal(700, 301)).T.requires_grad_()
    mask = torch.tensor(np.random.default_rng(0).random(mask_shape) < share)
    ours, native = uo.torch.masked_select(x, mask), torch.masked_select(x, mask)
    assert torch.equal(ours, native)
    gradients = [torch.autograd.grad(y, x, native.detach())[0] for y in (ours, native)]
    torch.testing.assert_close(*gradients)
