"""Load OpPlugin's YAML from a test's own text."""

import json
from pathlib import Path

import unified_ops as uo
from unified_ops.core.plugins.registry import definition_of
from unified_ops.core.shapes.dims import UNKNOWN

FULL = (
    "acme::pad.circular(Tensor self, Tensor? bias, Tensor(a!) state, Tensor(b!)[] more, "
    "SymInt[] sizes, int[2] pads=1, float[]? gains=None, *, Scalar value=-0.5, "
    'str mode="a b", ScalarType? dtype=None, bool flag=True) '
    "-> (Tensor y, Tensor? mask, Tensor[] rest)"
)


def load(text, **options):
    Path("ops.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    ops = uo.load_yaml("ops.yaml", namespace="ns", **options)
    return {each.name[4:]: definition_of(each) for each in ops}


def spec(*shape, dtype="float32"):
    return uo.TensorSpec(shape, dtype)


def define(schema, sizes, dtype="at::kFloat"):
    """The op of one entry, whose results have these expressions as their sizes."""
    recipe = {f"y{index}": {"size": size, "dtype": dtype} for index, size in enumerate(sizes)}
    entry = {"func": schema, "gen_opapi": {**recipe, "exec": "aclnnF"}}
    (op,) = load(json.dumps({"custom": [entry]})).values()
    return op


def inferred_shapes(op, *args, **kwargs):
    """The results' shapes. With no dimension known, inference must not contradict them."""
    values = op.normalize(op.bind(args, kwargs))
    shapes = [each.shape for each in op.infer(values)]
    blind = op.map_tensors(values, lambda x: uo.TensorSpec([UNKNOWN] * x.ndim, x.dtype))
    for shape, vague in zip(shapes, op.infer(blind), strict=True):
        assert all(type(a) is not int or a == b for a, b in zip(vague.shape, shape, strict=True))
    return shapes
