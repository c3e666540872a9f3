"""The function of an op in `unified_ops.torch`. Dynamo reads its source."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from unified_ops.adapters.common.functions import as_tuple, facade_function
from unified_ops.adapters.torch import front, internals
from unified_ops.adapters.torch.eager import Binding
from unified_ops.adapters.torch.graph import onnx
from unified_ops.adapters.torch.internals import Overload
from unified_ops.adapters.torch.tensors import native_dtypes
from unified_ops.core.definition.definition import Definition
from unified_ops.core.schema.model import Argument

_USUAL_TYPES = frozenset((float, int, tuple, list, type(None)))


def of_plain(binding: Binding) -> Callable[..., Any]:
    """Make a plain op's function. Python examines an eager call only if the dispatcher raises."""
    op = binding.op
    arguments, values = ", ".join(map(_passed, op.schema.arguments)), as_tuple(op.argument_names)
    body = f"""
        if _uo_is_dynamo():
            if {_is_unusual(op) if op.declared is op else False}:
                return _uo_traced({op.name!r}, None, *{values})[0]
            return _uo_overload({arguments})
        if {_has_tensors_for_numbers(op)} or (
            _uo_has_onnx and (_uo_may_export() or _uo_is_tracing()) and _uo_exports_onnx()
        ):
            return _uo_call({values})
        try:
            return _uo_dispatch({arguments})
        except Exception as _uo_error:
            if not _uo_is_unusual({values}):
                raise _uo_explain(_uo_error, {values}) from None
        return _uo_call({values})
    """
    # Calling an overload only calls its `op`, so skip that step.
    return _function(op, body, binding.public, dispatch=binding.public.op, explain=binding.explain)


def of_front(op: Definition, overload: Overload) -> Callable[..., Any]:
    """Make the function of an op that is not plain. Graphs hold the declared op where possible.

    That is not possible if the op returns a number, which would become a constant. Nor is it if the
    op may need torch's default device, which it would not see.
    """
    arguments, values = ", ".join(map(_passed, op.schema.arguments)), as_tuple(op.argument_names)
    may_be_factory = bool(op.placements) or set(op.tensor_arguments) == set(op.host)
    is_whole = not may_be_factory and all(each.type.is_tensor for each in op.outputs)
    default = "_uo_empty(0).device" if may_be_factory else None
    body = f"""
        if {is_whole} and (_uo_is_compiling() or _uo_is_overridden({values})):
            if not ({_is_unusual(op)} or (not _uo_is_dynamo() and _uo_exports_onnx())):
                return _uo_overload({arguments})
        if _uo_is_dynamo():
            return _uo_traced({op.name!r}, {default}, *{values})[0]
        return _uo_call({values})
    """
    return _function(
        op,
        body,
        overload,
        is_compiling=torch.compiler.is_compiling,
        is_overridden=torch.overrides.has_torch_function,
        empty=torch.empty,
    )


def _function(op: Definition, body: str, overload: Overload, **more: Any) -> Callable[..., Any]:
    return facade_function(
        "torch",
        op,
        body,
        overload=overload,
        is_dynamo=torch.compiler.is_dynamo_compiling,
        is_unusual=functools.partial(front.is_unusual, op),
        call=functools.partial(front.call, op),
        traced=front.traced,
        has_onnx=onnx.IS_LOADED,
        may_export=internals.may_be_exporting,
        is_tracing=internals.is_tracing,
        exports_onnx=onnx.is_exporting,
        dtype=native_dtypes,
        holds_dtype=front.holds_dtype,
        isinstance=isinstance,
        type=type,
        usual=_USUAL_TYPES,
        Number=(int, float),
        Tensor=torch.Tensor,
        **more,
    )


def _is_unusual(op: Definition) -> str:
    """`front.is_unusual` as source code that Dynamo can evaluate while it traces."""
    tests = []
    for each in op.schema.arguments:
        if each.type.may_be_a_tensor:
            tests.append(f"_uo_isinstance({each.python_name}, _uo_Tensor)")
        elif each.type.base == "int" and each.type.is_list:
            tests.append(f"_uo_holds_dtype({each.python_name})")
        elif op.elementwise and each.type.is_tensor:
            tests.append(f"_uo_isinstance({each.python_name}, _uo_Number)")
    return " or ".join(tests) or "False"


def _has_tensors_for_numbers(op: Definition) -> str:
    """Source that tests for a tensor passed as a number, which the dispatcher would read unchecked.

    It tests for the usual types first, because that is faster.
    """
    names = [each.python_name for each in op.schema.arguments if each.type.may_be_a_tensor]
    test = "(_uo_type({0}) not in _uo_usual and _uo_isinstance({0}, _uo_Tensor))"
    return " or ".join(map(test.format, names)) or "False"


def _passed(argument: Argument) -> str:
    value = argument.python_name
    if argument.type.base == "ScalarType":
        value = f"_uo_dtype({value})"
    return f"**{{{argument.name!r}: {value}}}" if argument.keyword_only else value
