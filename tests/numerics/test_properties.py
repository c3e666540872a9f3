"""Every op at random sizes, dtypes and strides against its reference, for each instruction set."""

import itertools
import os
import sys

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import FRAMEWORKS, ROOT, run
from support.catalog import BUILT_INS, OF_EACH_FORM
from support.frameworks import Framework

from unified_ops.core import lowering
from unified_ops.core.definition.samples import Sampler, cases_of
from unified_ops.core.plugins.registry import definition_of
from unified_ops.kernels.runtime import isa
from unified_ops.testing.conformance.cases import Cases, plain_case
from unified_ops.testing.conformance.checks import Checks

# One library serves every framework, so each kernel is tried once, in NumPy.
CALLS = [("numpy", name) for name in BUILT_INS]
CALLS += itertools.product(FRAMEWORKS, OF_EACH_FORM)


@pytest.mark.parametrize(("caller", "name"), CALLS)
@settings(max_examples=25)
@given(data=st.data())
def test_a_random_call_agrees_with_the_reference(caller, name, data):
    op, ours = lowering.plain(definition_of(name)), Framework(caller)
    dtype = data.draw(st.sampled_from(Cases(op).dtypes()))
    sampler = Sampler(dtype, {}, 0)
    list(sampler.cases(op.declared))
    sizes = {key: data.draw(st.integers(0, 70), label=key) for key in sampler.defaults}
    cases = cases_of(op.declared, dtype, sizes, seed=data.draw(st.integers(0, 99)))
    case = data.draw(st.sampled_from([each for each in cases if each.culprit is None]))
    case = plain_case(op, case)
    assume(Cases(op).is_valid(case))

    def scattered(sample):
        """The same values, with dimensions in any order, gaps, and NumPy's negative steps."""
        if not sample.array.size or not sample.shape:
            return ours.tensor(sample.array, sample.dtype)
        order = data.draw(st.permutations(range(sample.array.ndim)))
        choices = [1, 1, 2, -1 if ours.name == "numpy" else 3]
        steps = [data.draw(st.sampled_from(choices)) for _ in order]
        part = tuple(slice(None, None, step) for step in steps)
        whole = np.zeros([sample.shape[d] * abs(steps[d]) for d in order], sample.array.dtype)
        whole.transpose(np.argsort(order))[part] = sample.array
        return ours.permuted(ours.tensor(whole, sample.dtype), np.argsort(order))[part]

    values = op.map_tensors(case.values, scattered)
    Checks(op, ours.harness, "cpu")._verify(case, values, ours.harness.call(op, values))


def test_data_at_an_odd_address(framework_or_numpy):
    ours, data = framework_or_numpy, np.zeros(4 * 100 + 1, np.uint8)[1:].view(np.float32)
    x = ours.sharing(data)
    data[:] = np.arange(-50, 50)
    assert ours.array(ours.ops.abs(x)).tolist() == list(map(abs, range(-50, 50)))


def test_the_kernels_in_use_are_of_the_chosen_instruction_set():
    flags = set(run(["cat", "/proc/cpuinfo"]).stdout.split())
    best = (
        "avx512" if {"avx512vl", "avx512bw"} <= flags else "avx2" if "avx2" in flags else "baseline"
    )
    op = definition_of("abs")
    assert op.kernels["cpu"][0].function(op).isa == os.environ.get("UNIFIED_OPS_ISA", best)


@pytest.mark.slow
@pytest.mark.parametrize("name", isa.supported()[:-1])
def test_every_lower_instruction_set(name):
    files = [
        ROOT / "tests/numerics" / f"test_{each}.py"
        for each in ("properties", "against_torch", "shortcuts")
    ]
    chosen = "not (every_lower or mindspore or paddle or torch-)"  # One library serves them all.
    command = [sys.executable, "-m", "pytest", "-qx", *files, "-k", chosen]
    assert " passed" in run(command, env={"UNIFIED_OPS_ISA": name}).stdout
