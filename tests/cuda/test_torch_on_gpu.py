"""The tests of torch that hold on any device."""

import pytest
from support.torch_on_device import *  # noqa: F403


@pytest.fixture
def device():
    return "cuda"
