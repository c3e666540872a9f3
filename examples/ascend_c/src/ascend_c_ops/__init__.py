"""An op whose Ascend kernel is written in Ascend C, and launched with no ACLNN function."""

import unified_ops as uo

from .axpy import axpy


@uo.hookimpl
def unified_ops_operators() -> list[uo.Op]:
    return [axpy]
