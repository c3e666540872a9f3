"""Our ops under `jit(capture_mode="trace")`. test_mindspore_programs.py runs this."""

import mindspore as ms
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import forms

import unified_ops.mindspore as ours

X = np.array([-1.0, 0.5], "float32")
trace = ms.jit(capture_mode="trace")


@trace
def mixed(x):
    return ours.RmsNorm(0.0)(ours.abs(x * 1), ms.ops.ones(2))[0] * ours.silu(x)


@trace
def loss(x):
    return ours.silu(x * 1).sum()


@trace
def write(x):
    return ours.add_(x * 1, x)


@trace
def mistake(x):
    return ours.abs(x * 1) + [][0]


@trace
def read(x):
    return ours.abs(x * 1)


for x in (X, X[::-1] * 3):
    sigmoid = 1 / (1 + np.exp(-x))
    expected = abs(x) / np.sqrt(np.mean(x * x)) * x * sigmoid
    assert_allclose(mixed(ms.Tensor(x)).asnumpy(), expected, rtol=1e-5)
    slope = sigmoid * (1 + x * (1 - sigmoid))
    assert_allclose(ms.grad(loss)(ms.Tensor(x)).asnumpy(), slope, rtol=1e-5)

refusal = NotImplementedError, "add_: .*'trace' does not record a write"
for failing, (kind, message) in [(write, refusal), (mistake, (IndexError, "range"))] * 2:
    with pytest.raises(kind, match=message):
        failing(ms.Tensor(X))
    assert ours.add_(ms.Tensor(X), ms.Tensor(X)).tolist() == [-2, 1]
    assert read(ms.Tensor(X)).tolist() == [1, 0.5]

forms.register()
for name, call in {
    "dropout": lambda x: ours.dropout(x)[0],
    "summary": lambda x: ours.forms.summary(x)[0],
    "logged": lambda x: ours.forms.logged(x, "log", 1),
    "masked_select": lambda x: ours.masked_select(x, x > 0),
    "keep_first": lambda x: ours.forms.keep_first(x, [1], x.sum()),
}.items():
    with pytest.raises(NotImplementedError, match=f"{name}: .*capture_mode='trace'"):
        trace(call)(ms.Tensor(X[None]))
