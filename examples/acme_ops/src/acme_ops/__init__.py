"""The ops of the example vendor Acme."""

import unified_ops as uo

from .softcap import softcap
from .softplus import softplus, softplus_backward


@uo.hookimpl
def unified_ops_operators() -> list[uo.Op]:
    return [softcap, softplus, softplus_backward]


@uo.hookimpl
def unified_ops_doubles(simulator) -> None:
    from . import doubles

    doubles.add_to(simulator)
