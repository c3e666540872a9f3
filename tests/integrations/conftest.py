import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """On these tiny models, a second thread only waits, and slows the tests that run beside."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)
