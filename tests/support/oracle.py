"""Run an op of ours and torch_npu's own on one input, and list how what reaches ACLNN differs."""

import re
from typing import NamedTuple

import torch

from unified_ops.testing import simulate_ascend
from unified_ops.testing.simulator.descriptor import Descriptor


class Step(NamedTuple):
    """A forward or a backward pass. `roles` names the tensors that it was given, by address."""

    launches: list
    roles: dict
    results: dict


def differences(ours, theirs, inputs, differentiable, composed_backward=False):
    """Each difference as a line of text, with our side first.

    Both functions take `inputs` by name, and give their results in one order. Of a
    `composed_backward`, only the gradients are compared.
    """
    mine, native = (_run(function, inputs, differentiable) for function in (ours, theirs))
    found = _compare(mine[0], native[0])
    if mine[1] and native[1] and composed_backward:
        found += _compare_results(mine[1], native[1])
    elif mine[1] and native[1]:
        found += _compare(mine[1], native[1])
    elif mine[1] or native[1]:
        found.append(f"only {'ours' if mine[1] else 'theirs'} has a gradient")
    return found


def _recorded(action, given):
    simulator = simulate_ascend()
    simulator.synchronize()
    simulator.launches.clear()
    results = action()
    simulator.synchronize()
    # These tensors outlive the action, so nothing else in it has their addresses.
    roles = {tensor.data_ptr(): name for name, tensor in reversed(given.items())}
    return Step(list(simulator.launches), roles, results)


def _run(function, inputs, differentiable):
    given = {name: x.npu().requires_grad_(name in differentiable) for name, x in inputs.items()}

    def call():
        results = function(**given)
        results = [results] if isinstance(results, torch.Tensor) else results
        return {f"result {index}": y for index, y in enumerate(results)}

    forward = _recorded(call, given)
    outputs = {name: y for name, y in forward.results.items() if y.requires_grad}
    # torch gives this node to the result of an op that has no backward.
    if not outputs or any("NotImplemented" in y.grad_fn.name() for y in outputs.values()):
        return forward, None
    seeded = torch.Generator().manual_seed(1)
    cotangents = {
        f"the gradient of {name}": torch.randn(y.shape, generator=seeded).to(y.dtype).npu()
        for name, y in outputs.items()
    }

    def differentiate():
        wanted = [given[name] for name in differentiable]
        found = torch.autograd.grad([*outputs.values()], wanted, [*cotangents.values()])
        return {f"the gradient of {n}": x for n, x in zip(differentiable, found, strict=True)}

    return forward, _recorded(differentiate, {**given, **forward.results, **cotangents})


def _compare(mine, native):
    found, unmatched = [], list(native.launches)
    for launch in mine.launches:
        twins = [each for each in unmatched if _family(each.name) == _family(launch.name)]
        if not twins:
            found.append(f"only ours calls {launch.name}")
            continue
        # Calls that do not depend on each other may come in either order.
        lines = [_compare_launches(launch, twin, mine.roles, native.roles) for twin in twins]
        closest = min(lines, key=len)
        unmatched.remove(twins[lines.index(closest)])
        found += closest
    found += [f"only theirs calls {each.name}" for each in unmatched]
    return found + _compare_results(mine, native)


def _compare_results(mine, native):
    found = []
    for (name, x), y in zip(mine.results.items(), native.results.values(), strict=True):
        try:
            torch.testing.assert_close(x.cpu(), y.cpu())
        except AssertionError:
            found.append(f"{name} differs")
    return found


def _family(function):
    return re.sub(r"V\d+$", "", function)


def _compare_launches(mine, native, my_roles, native_roles):
    """Two versions of a function are compared in the parameters that both have."""
    found = [] if mine.name == native.name else [f"{mine.name}, not {native.name}"]
    for name in (name for name in mine.arguments if name in native.arguments):
        for x, y in _paired(mine.arguments[name], native.arguments[name]):
            if isinstance(x, Descriptor) and isinstance(y, Descriptor):
                x, y = _traits(x, my_roles), _traits(y, native_roles)
                found += [f"{mine.name}.{name}: {x[n]}, not {y[n]}" for n in x if x[n] != y[n]]
            elif x != y:
                found.append(f"{mine.name}.{name}: {_shown(x)}, not {_shown(y)}")
    return found


def _paired(x, y):
    """Lists of as many tensors are compared item by item."""
    is_alike = isinstance(x, list) and isinstance(y, list) and len(x) == len(y) > 0
    return zip(x, y, strict=True) if is_alike and isinstance(x[0], Descriptor) else [(x, y)]


def _traits(tensor, roles):
    return {
        "role": roles.get(tensor.address, "new memory"),
        "dtype": tensor.dtype,
        "shape": str(list(tensor.shape)),
        "strides": "dense" if tensor.dense else f"strides {tensor.strides}",
        "offset": f"offset {tensor.offset}",
        "format": f"format {tensor.format}",
    }


def _shown(value):
    if isinstance(value, Descriptor):
        return f"{value.dtype}{list(value.shape)}"
    return "null" if value is None else repr(value)
