"""The forms of definition in torch, on the stand-in npu."""

import pytest
from support.torch_on_device import *  # noqa: F403
from support.torch_on_npu import *  # noqa: F403


@pytest.fixture
def device():
    return "npu"
