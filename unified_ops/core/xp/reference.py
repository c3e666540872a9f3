"""Run an op's reference in any framework's `xp`."""

from __future__ import annotations

from typing import Any

from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.inference import checked_number, one_for_each
from unified_ops.core.definition.signature import Output
from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.errors import OpNotImplementedError, OpRuntimeError, describe
from unified_ops.core.schema.binding import Values
from unified_ops.core.shapes.dims import AtMost, is_known
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.xp.array import Array, DataType
from unified_ops.core.xp.functions import Namespace
from unified_ops.core.xp.scope import scoped


def run_reference(op: Definition, xp: Any, values: Values, specs: Values) -> tuple[Any, ...]:
    """Run an op's reference with a framework's array functions.

    Args:
        op: The op's definition.
        xp: The framework's array namespace.
        values: The call's arguments in the schema's order. Nothing is written in place.
        specs: What `op.infer` returned for the call.

    Returns:
        One value for each of `op.outputs`, in the dtype of its spec. A value may be an input or a
        view of one, so copy it if that matters.
    """
    with naming(op.name):
        outputs = evaluate(op, xp, op.map_tensors(values, lambda x: _widen(xp, x)))
        return tuple(_narrow(xp, *each) for each in zip(op.outputs, outputs, specs, strict=True))


def evaluate(op: Definition, xp: Any, values: Values) -> list[Any]:
    """Run the reference without converting the dtypes of its inputs or its outputs."""
    if op.reference is None:
        raise OpNotImplementedError(f"{op.name}: has no reference")
    returned = op.reference(op.by_name(with_native_dtypes(op, xp, values)), scoped(xp, op))
    return one_for_each(returned, op.outputs, "the reference")


def with_native_dtypes(op: Definition, xp: Namespace, values: Values) -> list[Any]:
    """`values` with each ScalarType as the framework's own dtype."""

    def native(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(native, value))
        return native_dtype(xp, value) if isinstance(value, DType) else value

    pairs = zip(op.schema.arguments, values, strict=True)
    return [native(value) if each.type.base == "ScalarType" else value for each, value in pairs]


def dtype_names(xp: Any) -> dict[Any, DType]:
    """Our name for each of the dtypes of `xp`."""
    return {
        found: ours for ours in DTYPES.values() if (found := getattr(xp, ours, None)) is not None
    }


def native_dtype(xp: Namespace, dtype: DType) -> DataType:
    found = getattr(xp, dtype, None)
    if found is None:
        raise OpNotImplementedError(f"this framework's xp has no dtype {dtype}")
    return found


def _widen(xp: Namespace, x: Array) -> Array:
    is_half = x.dtype == xp.float16 or (xp.bfloat16 is not None and x.dtype == xp.bfloat16)
    return xp.astype(x, xp.float32) if is_half else x


def _narrow(xp: Namespace, output: Output, value: Any, spec: Any) -> Any:
    if not output.type.is_tensor:
        return checked_number(output, value, "the reference") if spec is None else spec
    if spec is None:
        return None
    if output.holds_number and value is not None:
        value = xp.asarray(value, dtype=native_dtype(xp, spec.dtype))
    if isinstance(spec, list):
        if not isinstance(value, list | tuple) or len(value) != len(spec):
            raise _mismatch(output, describe(value), f"a list of {len(spec)} tensors")
        return [_narrow(xp, output, *pair) for pair in zip(value, spec, strict=True)]
    if not hasattr(value, "shape"):
        raise _mismatch(output, describe(value), str(spec))
    if differs(shape := tuple(value.shape), spec):
        raise _mismatch(output, f"the shape {shape}", str(spec))
    dtype = native_dtype(xp, spec.dtype)
    return value if value.dtype == dtype else xp.astype(value, dtype)


def differs(shape: tuple[int, ...], spec: TensorSpec) -> bool:
    """Whether a result of this shape is known not to be what inference gave."""
    return len(shape) != spec.ndim or any(map(_differ, shape, spec.shape))


def _differ(actual: int, inferred: int) -> bool:
    if isinstance(inferred, AtMost):
        return is_known(actual) and is_known(inferred.bound) and actual > inferred.bound
    # Static graphs give -1 for a dimension that they do not know.
    return is_known(actual) and is_known(inferred) and actual >= 0 and actual != inferred


def _mismatch(output: Output, actual: str, inferred: str) -> OpRuntimeError:
    return OpRuntimeError(
        f"the reference gave {actual} for '{output.name}', but inference gave {inferred}"
    )
