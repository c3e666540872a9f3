"""Tensors that hold a sample's data, but are not laid out densely."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.samples import SampleTensor
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.schema.binding import Values, map_items

Layout = Callable[[Harness, SampleTensor], Any]


def dense(harness: Harness, sample: SampleTensor) -> Any:
    return harness.tensor(sample.array, sample.dtype)


def on_host(harness: Harness, sample: SampleTensor) -> Any:
    return harness.host_tensor(sample.array, sample.dtype)


def tensors(harness: Harness, op: Definition, samples: Values, layout: Layout = dense) -> list[Any]:
    """A call's values, with a tensor for each sample."""
    return [
        map_items(value, functools.partial(on_host if index in op.host else layout, harness))
        if index in op.tensor_arguments
        else value
        for index, value in enumerate(samples)
    ]


def transposed(harness: Harness, sample: SampleTensor) -> Any:
    if len(sample.shape) < 2:
        return dense(harness, sample)
    return harness.transposed(harness.tensor(sample.array.swapaxes(0, -1).copy(), sample.dtype))


def _sliced(step: int) -> Layout:
    def layout(harness: Harness, sample: SampleTensor) -> Any:
        if not sample.shape or not sample.array.size:
            return dense(harness, sample)
        width = sample.shape[-1]
        wide = np.ones((*sample.shape[:-1], step * width + 3), sample.array.dtype)
        part = (..., slice(1, 1 + step * width, step))
        wide[part] = sample.array
        return harness.tensor(wide, sample.dtype)[part]

    return layout


def broadcast(harness: Harness, sample: SampleTensor) -> Any:
    """A broadcast view of the first row. `sample` must come from `repeating`."""
    if not _can_repeat(sample):
        return dense(harness, sample)
    return harness.expanded(harness.tensor(sample.array[:1], sample.dtype), sample.shape)


def repeating(sample: SampleTensor) -> SampleTensor:
    """The sample with its first row in place of every row."""
    if not _can_repeat(sample):
        return sample
    return SampleTensor(np.repeat(sample.array[:1], sample.shape[0], 0), sample.dtype)


def _can_repeat(sample: SampleTensor) -> bool:
    return sample.dtype.is_floating and len(sample.shape) > 1 and sample.array.size > 0


LAYOUTS: dict[str, Layout] = {"transposed": transposed, "sliced": _sliced(2), "offset": _sliced(1)}
