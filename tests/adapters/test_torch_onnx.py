"""`torch.onnx.export` takes our ops, and ONNX Runtime gives the same values."""

import io

import numpy as np
import onnxruntime
import pytest
import torch
from support import forms
from support.catalog import BUILT_INS, first_sample
from support.xp_cases import GROUPS
from torch.testing import assert_close

import unified_ops as uo
import unified_ops.torch as ops
from unified_ops.adapters.common import call_values
from unified_ops.core.plugins.registry import definition_of


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *inputs):
        return self.function(*inputs)


both_ways = pytest.mark.parametrize("as_program", [False, True], ids=["model", "exported program"])
IS_OLD = torch.__version__ < "2.7"
needs_a_current_torch = pytest.mark.skipif(IS_OLD, reason="torch 2.6 fails with its own error")


def exported(model, inputs, as_program=False, **options):
    """A function that runs the exported model in ONNX Runtime."""
    if as_program:
        model, options = torch.export.export(model, tuple(inputs), **options), {}
    names = [f"input_{index}" for index in range(len(inputs))]
    program = torch.onnx.export(
        model, tuple(inputs), dynamo=True, verbose=False, input_names=names, **options
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(*tensors):
        fed = {each.name: tensors[names.index(each.name)].numpy() for each in session.get_inputs()}
        return [torch.from_numpy(y) for y in session.run(None, fed)]

    return run


def as_tensor(sample):
    return torch.tensor(np.array(sample.array)).to(getattr(torch, sample.dtype))


@pytest.mark.slow
@both_ways
def test_every_built_in_op_gives_what_its_kernel_gives(as_program):
    """They share one model, since each export takes a second to start."""
    can_write = not (as_program or IS_OLD)
    names = [n for n in BUILT_INS if n != "dropout" and (can_write or not definition_of(n).mutated)]
    calls = {name: first_sample(name, as_tensor) for name in names}
    inputs = [x for n, v in calls.items() for x in call_values.inputs_of(definition_of(n), v)]

    def by_name(*tensors):
        supply, found = (x.clone() for x in tensors), {}
        for name, sample in calls.items():
            op = definition_of(name)
            values = call_values.with_inputs(op, sample, supply)
            returned = call_values.call_with(getattr(ops, name), op, values)
            outputs = call_values.flatten(call_values.as_outputs(op, values, returned))
            found.update({f"{name} {place}": y for place, y in enumerate(outputs)})
        return found

    expected = by_name(*inputs)
    found = exported(Model(lambda *xs: list(by_name(*xs).values())), inputs, as_program)(*inputs)
    assert_close(dict(zip(expected, found, strict=True)), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["float32", "int64", "uint8", "empty", "moves"])
def test_a_plugins_reference_may_use_all_of_xp(name):
    # The exporter takes the constant -0.0 for 0.0, also in a model of torch's own ops.
    texts = [text for text in GROUPS[name].expressions if "-0.0" not in text]
    group = GROUPS[name]._replace(expressions=texts)
    expected = [torch.from_numpy(np.array(y))[None] for y in group.expected()]
    specs = [uo.TensorSpec(y.shape[1:], y.numpy().dtype.name) for y in expected]
    op = uo.op(f"onnx_xp::of_{name}(Tensor[] arrays) -> Tensor[]")(lambda: specs)
    op.reference(lambda xp, arrays: group.evaluate(xp, arrays))
    uo.register(op)
    function = getattr(ops.onnx_xp, f"of_{name}")
    inputs = [torch.tensor(x) for x in group.arrays.values()]
    found = exported(Model(lambda *xs: [y[None] for y in function(list(xs))]), inputs)(*inputs)
    found, expected = (dict(zip(texts, each, strict=True)) for each in (found, expected))
    assert_close(found, expected, rtol=1e-5, atol=1e-7, equal_nan=True)


def attend(x, gamma):
    normed = ops.rms_norm(x, gamma)[0]
    return ops.attention(normed, normed, x, causal=True)[0]


def with_a_table(name, table):
    op = uo.op(f"onnx_tables::{name}(Tensor x) -> Tensor")(lambda x: x)
    op.reference(lambda xp, x: x + xp.asarray(table, dtype=x.dtype))
    uo.register(op)
    return Model(getattr(ops.onnx_tables, name)), [torch.ones_like(torch.tensor(table))]


def test_an_exported_program_keeps_the_constants_of_a_reference():
    model, inputs = with_a_table("small", np.float32([[0.1, np.inf], [-3, 7]]))
    found = exported(model, inputs, as_program=True)(*inputs)
    assert_close(found, [torch.tensor([[1.1, np.inf], [-2, 8]])])


@pytest.mark.parametrize(
    ("name", "table"), [("precise", np.float64([0.1, 2])), ("large", np.ones(1025, np.float32))]
)
def test_an_exported_program_refuses_a_constant_that_it_cannot_hold(name, table):
    model, inputs = with_a_table(name, table)
    with pytest.raises(torch.onnx.OnnxExporterError, match=f"onnx_tables::{name}: .*model itself"):
        exported(model, inputs, as_program=True)


@both_ways
def test_a_dimension_may_be_dynamic(as_program):
    inputs, model = (torch.randn(1, 2, 5, 8), torch.rand(8)), Model(attend)
    shapes = {"inputs": ({2: torch.export.Dim.DYNAMIC}, None)}
    run = exported(model, inputs, as_program, dynamic_shapes=shapes)
    x, gamma = torch.randn(1, 2, 9, 8), inputs[1]
    normed = torch.nn.functional.rms_norm(x, (8,), gamma, 1e-6)
    expected = torch.nn.functional.scaled_dot_product_attention(normed, normed, x, is_causal=True)
    assert_close(run(x, gamma), [expected])


@pytest.mark.slow
@needs_a_current_torch
def test_a_random_op_draws_afresh_on_each_run():
    x = torch.ones(4000)
    run = exported(Model(lambda x: ops.dropout(x, 0.75)[0]), [x])
    (first,), (second,) = run(x), run(x)
    assert set(first.tolist()) == {0, 4} and not torch.equal(first, second)
    assert first.mean().item() == pytest.approx(1, abs=0.15)


@needs_a_current_torch
def test_an_op_with_an_effect_is_refused_by_name():
    forms.register()
    model = Model(lambda x: ops.forms.logged(x, "log.txt", 1))
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"forms::logged: .*has an effect"):
        exported(model, [torch.ones(2)])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_torchscript_exporter_is_refused_with_the_remedy():
    with pytest.raises(NotImplementedError, match=r"silu: .*dynamo=True"):
        torch.onnx.export(Model(ops.silu), (torch.ones(2),), io.BytesIO(), dynamo=False)
