"""Paddle's three ways to run a function."""

import paddle
import pytest


def eager(function):
    return function


def whole(function):
    return paddle.jit.to_static(function, full_graph=True, backend=None)


def sot(function):
    return paddle.jit.to_static(function, full_graph=False, backend=None)


modes = pytest.mark.parametrize("mode", [eager, whole, sot])
