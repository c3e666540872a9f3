"""Every op at random sizes, dtypes and strides against its reference, for each instruction set."""

import os
import sys

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import ROOT, run
from support.catalog import BUILT_INS
from support.frameworks import Framework

import unified_ops as uo
from unified_ops.core.op import definition_of
from unified_ops.core.samples import Sampler
from unified_ops.kernels import isa
from unified_ops.testing.conformance.cases import Cases
from unified_ops.testing.conformance.checks import Checks


@pytest.mark.parametrize("name", BUILT_INS)
@settings(max_examples=25)
@given(data=st.data())
def test_a_random_call_agrees_with_the_reference(name, data):
    op, numpy = definition_of(name), Framework("numpy")
    dtype = data.draw(st.sampled_from(Cases(op).dtypes()))
    sampler = Sampler(dtype, {}, 0)
    list(sampler.cases(op))
    sizes = {key: data.draw(st.integers(0, 70), key) for key in sampler.defaults}
    cases = op.cases(dtype, sizes, seed=data.draw(st.integers(0, 99)))
    case = data.draw(st.sampled_from([each for each in cases if each.culprit is None]))
    assume(Cases(op).is_valid(case))

    def scattered(sample):
        """The same values, with dimensions in any order and steps of either sign."""
        order = data.draw(st.permutations(range(sample.array.ndim)))
        steps = [data.draw(st.sampled_from([1, 1, 2, -1])) for _ in order]
        whole = numpy.tensor(
            np.zeros([sample.shape[d] * abs(steps[d]) for d in order]), sample.dtype
        )
        view = whole.transpose(np.argsort(order))[(..., *(slice(None, None, s) for s in steps))]
        view[...] = sample.array
        return view

    values = op.map_tensors(case.values, scattered)
    Checks(op, numpy.harness, "cpu")._verify(case, values, numpy.harness.call(op, values))


def test_data_at_an_odd_address():
    x = np.zeros(4 * 100 + 1, np.uint8)[1:].view(np.float32)
    x[:] = np.arange(-50, 50)
    assert uo.numpy.abs(x).tolist() == list(map(abs, range(-50, 50)))


def test_the_kernels_in_use_are_of_the_chosen_instruction_set():
    flags = set(run(["cat", "/proc/cpuinfo"]).stdout.split())
    best = (
        "avx512" if {"avx512vl", "avx512bw"} <= flags else "avx2" if "avx2" in flags else "baseline"
    )
    op = definition_of("abs")
    assert op.kernels["cpu"][0].function(op).isa == os.environ.get("UNIFIED_OPS_ISA", best)


@pytest.mark.parametrize("name", isa.supported()[:-1])
def test_every_lower_instruction_set(name):
    files = [ROOT / "tests/kernels" / f"test_{each}.py" for each in ("properties", "against_torch")]
    command = [sys.executable, "-m", "pytest", "-qx", *files, "-k", "not every_lower"]
    assert " passed" in run(command, env={"UNIFIED_OPS_ISA": name}).stdout
