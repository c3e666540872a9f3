"""Expressions in `xp`, and the answers that array-api-strict gives for them."""

import re
import types
import warnings
from typing import NamedTuple

import array_api_strict
import numpy as np
from scipy import special

from unified_ops.core.xp import subset

nan, inf = np.nan, np.inf
FLOATS = [0, -0.0, 1e-30, -1e-8, 1e-5, 0.1, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, 7, 20, -20, 88.5]
FLOATS += [-80, 1e10, -1e30, inf, -inf, nan]
DIVISORS = [0, -0.0, 0.1, -0.3, 1, -1, 2.5, 7, -20, 1e10, inf, -inf, nan]
INTEGERS = [0, 1, -1, 2, -2, 3, 7, -7, 31, 100]


def _scatter(x, indices, values, *, axis=0, accumulate=False):
    result = np.array(np.from_dlpack(x))
    place = (*[slice(None)] * (axis % x.ndim), np.from_dlpack(indices))
    if accumulate:
        np.add.at(result, place, np.from_dlpack(values))
    else:
        result[place] = np.from_dlpack(values)
    return array_api_strict.asarray(result)


def _strict_xp():
    array_api_strict.set_array_api_strict_flags(api_version="2024.12")
    ours = {
        "erf": lambda x: array_api_strict.asarray(special.erf(as_numpy(x))),
        "scatter": _scatter,
        "random_uniform": None,
        "float16": None,
        "bfloat16": None,
    }
    names = {*subset.DTYPES, *subset.CONSTANTS, *subset.function_names()} - set(ours)
    return types.SimpleNamespace(**{n: getattr(array_api_strict, n) for n in names}, **ours)


# Only the promised names of the standard, and our additions.
STRICT = _strict_xp()


def as_numpy(x):
    if x.dtype == array_api_strict.bool:
        return as_numpy(array_api_strict.astype(x, array_api_strict.uint8)).astype(bool)
    return np.array(np.from_dlpack(array_api_strict.asarray(x, copy=True)))


class Group(NamedTuple):
    """Expressions of the same arrays, which one graph computes together."""

    arrays: dict
    expressions: list
    is_standard: bool = True

    def evaluate(self, xp, arrays):
        names = {
            "xp": xp,
            "half": 0.5 if xp is STRICT else np.float64(0.5),
            **dict(zip(self.arrays, arrays, strict=True)),
        }
        return [eval(each, names) for each in self.expressions]

    def with_constant_integers(self):
        """The same expressions, in which `i` is made by `xp`."""
        made = f"xp.asarray({_I.tolist()})"
        floats = {name: x for name, x in self.arrays.items() if name != "i"}
        expressions = [re.sub(r"\bi\b", made, each) for each in self.expressions]
        return self._replace(arrays=floats, expressions=expressions)

    def expected(self, arrays=None):
        if not self.is_standard:
            return self.evaluate(np, arrays or self.arrays.values())
        given = [array_api_strict.asarray(x) for x in arrays or self.arrays.values()]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            return [as_numpy(y) for y in self.evaluate(STRICT, given)]


def group(text, **arrays):
    lines = (line.split(";") for line in text.strip().splitlines())
    return Group(arrays, [each.strip() for line in lines for each in line])


def _calls(names, arguments):
    return "; ".join(f"xp.{name}({arguments})" for name in names.split())


def _operators(signs, left, right):
    return "; ".join(f"{left} {sign} {right}" for sign in signs.split())


SMOOTH = "cos sin erf exp expm1 log log1p sqrt square tanh"


def _floats(dtype):
    x, d = np.array(FLOATS, dtype), np.array(DIVISORS, dtype)
    pairs = np.stack(np.meshgrid(x, x), axis=-1).reshape(-1, 2)
    text = f"""
        {_calls(SMOOTH + " abs ceil floor round sign isfinite isinf isnan", "x")}; -x; +x; abs(x)
        {_operators("+ - * / < <= > >= == !=", "x[:, None]", "x")}; xp.pow(d[:, None], d)
        {_operators("+ - * / ** == <", "x", "0.1")}; {_operators("- / **", "0.1", "x")}
        x ** 0; x ** 1; x ** 2; x ** 3; x ** -1; x * 0; x * 1; x + 0; x / 0; x / -0.0; 0 - x
        x * 1e-9; x + 1e-9; x * (1 + 1e-7); x == 1e-30; x * xp.pi + xp.e; x < xp.inf; x + xp.nan
        x * xp.nan; x ** xp.nan; x / xp.nan; x - xp.nan; x ** (1 + 1e-12); x * (1 + 1e-12)
        d[:, None] // d; d[:, None] % d; d // 0.1; d % 0.1; 1 // d; 1 % d
        xp.maximum(x[:, None], x[2:]); xp.minimum(x[2:], x[:, None]); xp.maximum(x[2:], 0.0)
        xp.clip(x, -1, 2.5); xp.clip(x[2:], min=0.1); xp.clip(x[2:], max=d[2:, None]); xp.clip(x)
        xp.where(x > 1, x, 0.1); xp.where(d[:, None] > 0, -xp.inf, x); xp.where(x < 1, -x, x)
        xp.max(p, axis=1) + 0.5; xp.min(p, axis=1) + 0.5; xp.argmax(p, axis=1); xp.argmax(x)
        xp.sum(p, axis=1) + 0.5; xp.mean(p, axis=1) + 0.5; xp.cumulative_sum(p, axis=1) + 0.5
        xp.any(p, axis=1); xp.all(p, axis=1); xp.astype(x, xp.bool); xp.astype(x[:19], xp.int32)
        xp.argsort(p[:, 0]); xp.argsort(p[:, 0], descending=True); xp.sort(x)
        xp.tril(xp.broadcast_to(x, (3, 24)), k=21); xp.broadcast_to(x, (2, 24))
        xp.full_like(x, 0.1); xp.full((2,), -0.0, dtype=x.dtype); xp.zeros_like(x); xp.ones_like(x)
        xp.asarray([0.1, 1e-30], dtype=x.dtype); xp.arange(0, 1, 0.25, dtype=x.dtype)
        xp.full((), xp.finfo(x.dtype).eps, dtype=x.dtype); x < xp.finfo(x).max
        x < xp.finfo(x.dtype).smallest_normal; x > xp.finfo(x.dtype).min
    """
    return group(text, x=x, d=d, p=pairs)


def _integers(dtype):
    info = np.iinfo(dtype)
    large = [2**53 + 1, -(2**62) - 1] if info.bits == 64 else [info.max // 2 + 2]
    x = np.array([n for n in (*INTEGERS, *large, info.max, info.min) if n >= info.min], dtype)
    text = f"""
        {_operators("+ - * // % & | ^ < <= == !=", "x[:, None]", "x")}; ~x; -x; abs(x)
        x[:, None] << n; x[:, None] >> n; x[:4, None] ** n[:3]; 2 ** n[:3]; x[:4] ** 3; x ** 1
        {_operators("+ - * // % & | ^ << >> >", "x", "3")}; {_operators("- // % &", "7", "x")}
        {_calls("abs sign square ceil floor round isnan isinf isfinite", "x")}
        xp.maximum(x[:, None], x); xp.minimum(x, 2); xp.clip(x, 1, 7); xp.where(x > 2, x, 5)
        xp.max(x); xp.min(x); xp.argmax(x); xp.argsort(x); xp.sort(x, descending=True)
        xp.sum(x[:-1], dtype=xp.int64); xp.cumulative_sum(x[:-3], dtype=xp.int64)
        xp.sum(xp.stack([x, x // 2]), axis=0, dtype=x.dtype); xp.astype(x, xp.float64)
        x[None, :-2] @ xp.ones_like(x[:-2, None]); xp.take(x, n[:3]); xp.astype(x, xp.int8)
        xp.full_like(x, xp.iinfo(x.dtype).max); x == xp.iinfo(x).min; xp.any(x); xp.all(x)
    """
    return group(text, x=x, n=np.array([0, 1, 5, info.bits - 2, info.bits - 1, 70], dtype))


_PROMOTION = group(
    """
    f + d; f * d[0]; d[0] * 0.1; f[0] * 0.1; f[0] + 1; f < d; xp.where(t, f, d[0]); f @ d
    xp.maximum(f, d[0]); xp.concat([f, d]); xp.stack([f, d]); xp.pow(f, d[0]); xp.clip(f, f[0], 2)
    b + u; b * i[0]; u + h; b[0] + 100; u - 5; b < u; b == i[0]; b & i; xp.where(t, b, u)
    xp.minimum(b, i[0]); xp.concat([b, u]); xp.sum(b); xp.cumulative_sum(h)
    ~t; t & t[0]; t | False; t ^ t[::-1]; t == t[1]; xp.logical_not(t); xp.logical_and(t, t[::-1])
    xp.logical_or(t[:, None], t); xp.any(t); xp.all(t); xp.where(t, t[::-1], True); xp.flip(t)
    xp.concat([t, t]); xp.astype(t, xp.float32); xp.zeros_like(t); xp.full((2,), True)
    xp.asarray(2**53 + 1); xp.asarray([[1, 2], [3, 4]]); xp.asarray(True); xp.full(2, 7)
    xp.asarray(f, dtype=d.dtype); xp.sum(f, dtype=d.dtype)
    xp.arange(5); xp.arange(7, 1, -2, dtype=xp.int32); xp.ones(2, dtype=xp.uint8)
    xp.zeros((1, 2), dtype=xp.int16); xp.asarray(xp.isdtype(u.dtype, ("bool", "unsigned integer")))
    """,
    f=np.float32([0.1, 2, 3]),
    d=np.float64([0.1, 1 / 3, -4]),
    b=np.int8([100, -100, 3]),
    u=np.uint8([200, 1, 3]),
    h=np.int16([30000, 30000, -5]),
    i=np.int64([356, 2**40, -1]),
    t=np.array([True, False, False]),
)

_SLICES = """
    x[2:0:-1, :]; x[::-1, ::-2]; x[:, 3:1]; x[:, 1:3:-1]; x[:, -2::-2]; x[1, :]; x[-1, -2]
    x[..., 0]; x[None, :, None, 1::2]; x[...]
    x[i, i]; x[i[:, None], i]; x[1, i]; x[: x.shape[0] - 1, x.shape[1] // 2 :]; x[x.shape[0] - 1, :]
"""
# The standard leaves these open, and we do as NumPy does.
_LOOSE_INDICES = """
    x[9:-9:-1]; x[-9:9, 1:99]; x[7:]; x[:, :-9:-3]; x[-9::-1]; x[1]; x[:, i]; x[[0, 2]]; c[1, :, i]
    c[:, i, i]; c[..., None, i[:, None]]; x[x.shape[0] - 9 : x.shape[1] + 9]
"""
_MOVES = """
    xp.reshape(x, (2, -1)); xp.reshape(x, (x.shape[1], x.shape[0])); x.T; x.mT
    xp.permute_dims(c, (2, 0, 1)); xp.moveaxis(c, (0, 1), (-1, 0)); xp.matrix_transpose(c)
    xp.expand_dims(x, axis=-1); xp.squeeze(x[:1, :], axis=0); xp.broadcast_to(x, (2, *x.shape))
    xp.concat([x, x[:1, :]]); xp.concat([x, c], axis=None); xp.stack([x, -x], axis=-1)
    xp.flip(c); xp.flip(c, axis=(0, -1)); xp.repeat(x, 2, axis=0); xp.repeat(x, 3)
    xp.tril(c); xp.triu(x, k=1); xp.tril(x, k=-1); xp.sort(x, axis=0); xp.sort(c, descending=True)
    xp.take(x, i, axis=1); xp.take(x[0, :], i); xp.take_along_axis(x, xp.argsort(-x), axis=-1)
    xp.take_along_axis(x, i[None, :], axis=1); xp.scatter(x, i[:2], x[1:, :] * 2)
    xp.scatter(x, i, x[:, 1:], axis=1, accumulate=True)
"""
_SUMS = """
    xp.sum(c); xp.sum(c, axis=(0, -1), keepdims=True); xp.sum(x, axis=()); xp.mean(c, axis=1)
    xp.mean(x); xp.max(c, axis=(0, 2)); xp.min(x, axis=0, keepdims=True); xp.max(x)
    xp.cumulative_sum(x, axis=0); xp.cumulative_sum(x, axis=-1, include_initial=True)
    x @ x.T; c @ x.T; x @ c.mT; x[0, :] @ x.T; xp.matmul(c, x[0, :]); x[0, :] @ x[1, :]
    x / x.shape[0]; x * x.shape[1] ** -0.5; x + xp.arange(x.shape[1], dtype=x.dtype)
"""
_CURVES = f"""
    {_calls(SMOOTH, "x")}; {_operators("+ - * / ** % //", "x", "c")}; 2 ** x; (-x) ** 3; 1 / x
    {_calls("abs sign floor ceil round", "x * 4 - 2")}; xp.maximum(x, c); xp.minimum(0.5, x)
    xp.clip(x, 0.4, 0.6); xp.clip(c, x, x + 0.2); xp.where(x > c, x, c * c); xp.zeros_like(x) + x
    xp.astype(x, xp.float64); xp.asarray(x); half * x
"""
_EMPTY = """
    xp.sum(e); xp.sum(e, axis=0); xp.sum(e, axis=1); xp.mean(e, axis=0); xp.max(e, axis=1)
    xp.min(e, axis=1, keepdims=True); xp.argmax(e, axis=-1); xp.all(e > 0, axis=0); xp.any(e > 0)
    xp.cumulative_sum(e, axis=0, include_initial=True); xp.sort(e, axis=0); xp.argsort(e)
    e.T @ e; e @ v; e + v; xp.exp(e); xp.where(e > 0, e, v); xp.reshape(e, (3, 0)); e[::-1, 1:]
    xp.concat([e, v[None, :]]); xp.stack([e, e]); xp.flip(e); xp.tril(e); xp.repeat(v, 0); v[3:]
    xp.take(v, n); xp.take(e, n, axis=0); xp.scatter(v, n, v[:0]); xp.sum(n); xp.arange(0)
    xp.broadcast_to(v, (0, 3)); xp.astype(e, xp.int32); xp.zeros_like(e); xp.sum(v[2:1])
    v @ e.T; e[:, None, :] @ e[:, :, None]; xp.cumulative_sum(e, axis=1); xp.sum(e + v, axis=0)
"""
_SCALARS = """
    s + s; s * 0.1; xp.exp(s); s > 0; xp.where(s > 0, s, -s); xp.sum(s); xp.mean(s); xp.max(s)
    xp.argmax(s); xp.any(s > 0); s[()]; s[None]; s[...]; xp.reshape(s, (1, 1)); xp.flip(s)
    xp.stack([s, s]); xp.broadcast_to(s, (2,)); xp.reshape(v[:1], ()); v[k]; xp.zeros_like(s)
    v if s > 0 else -v; v if xp.all(v > 9) else v * s
"""
_DEEP = """
    xp.concat([z[..., 1:], xp.repeat(z, 2, axis=-1)], axis=-1); z[0, ..., ::-1] * z[-1, ...]
    xp.argmax(z, axis=1)
"""


def _spread(*shape):
    """Distinct values from 0.2 to 0.9, none of them near a kink."""
    count = int(np.prod(shape))
    return (
        np.random.default_rng(count)
        .permutation(np.linspace(0.213, 0.907 - count / 999, count))
        .reshape(shape)
    )


_X, _C, _I = _spread(3, 4), _spread(2, 3, 4) + 0.0071, np.int64([2, -3, 2])
# Every result of these has a gradient, or is constant near the inputs.
DIFFERENTIABLE = {
    "slices": group(_SLICES, x=_X, i=_I),
    "loose": group(_LOOSE_INDICES, x=_X, c=_C, i=_I)._replace(is_standard=False),
    "moves": group(_MOVES, x=_X, c=_C, i=_I),
    "sums": group(_SUMS, x=_X, c=_C),
    "curves": group(_CURVES, x=_X, c=_C),
}
GROUPS = {
    **{dtype: _floats(dtype) for dtype in ("float32", "float64")},
    **{dtype: _integers(dtype) for dtype in ("int64", "int32", "int8", "uint8")},
    "promotion": _PROMOTION,
    "empty": group(_EMPTY, e=np.zeros((0, 3), "f4"), v=np.float32([1, 2, 3]), n=np.int64([])),
    "scalars": group(_SCALARS, s=np.array(0.3), v=np.float64([1, 2, 3]), k=np.array(-2)),
    "deep": group(_DEEP, z=_X.reshape(1, 3, 1, 2, 1, 1, 1, 2)),
    **DIFFERENTIABLE,
}


def disagreement(found, expected):
    """What is wrong with `found`, or None. The sign of a zero counts."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"
    right = found == expected
    if expected.dtype.kind == "f":
        info = np.finfo(expected.dtype)
        right = np.isclose(found, expected, rtol=8 * info.eps, atol=info.tiny, equal_nan=True)
        right &= (np.signbit(found) == np.signbit(expected)) | np.isnan(expected)
    wrong = [tuple(at) for at in np.argwhere(~right)[:4]]
    return ", ".join(f"{found[at]}, not {expected[at]} at {at}" for at in wrong) or None
