"""examples/moe_training follows the same model in native ops."""

import functools
import sys

import pytest
from numpy.testing import assert_allclose
from support import FRAMEWORKS, ROOT

sys.path.append(str(ROOT / "examples/moe_training"))

from train import train

native_losses = functools.cache(functools.partial(train, native=True))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_fifty_steps(name, compiled):
    losses, native = train(name, compiled=compiled), native_losses(name)
    assert len(losses) == 50 and losses[-1] < losses[0] / 2
    assert_allclose(losses[:10], native[:10], atol=1e-3)
    # Later, a rounding may send a token to another expert, and the runs drift a little.
    assert_allclose(losses, native, atol=0.05)
