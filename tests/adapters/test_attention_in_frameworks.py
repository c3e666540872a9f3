"""The options of attention that `delegates=` serves, and lengths as inputs of a graph."""

import importlib

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import attention as oracle
from support.cells import needs_draws_in_graphs
from support.frameworks import Framework, normal

import unified_ops as uo
from unified_ops.adapters.common import graph_call
from unified_ops.core.plugins.registry import definition_of

QKV = [normal(1, 2, 6, 4, seed=seed) for seed in range(3)]
EXPECTED = oracle.attention(*map(torch.tensor, QKV))[0].numpy()


def compiled(name, function):
    if name == "mindspore":
        import mindspore

        return mindspore.jit(function)
    if name == "paddle":
        import paddle

        return paddle.jit.to_static(function, full_graph=True)
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def test_only_dropout_advances_the_generator(framework):
    f, tensors = framework, [framework.tensor(each) for each in QKV]

    def next_draw(**options):
        f.harness.seed(7)
        f.ops.attention(*tensors, **options)
        return f.array(f.ops.attention(*tensors, dropout=0.5)[0]).tolist()

    f.harness.seed(7)
    first = f.array(f.ops.attention(*tensors, dropout=0.5)[0]).tolist()
    assert next_draw() == next_draw(lse_gradient=True) == first != next_draw(dropout=0.5)


def test_a_graph_drops_other_weights_on_each_run(framework):
    needs_draws_in_graphs(framework.name == "mindspore")
    attention = framework.ops.attention

    def step(q, k, v):
        return attention(q, k, v, dropout=0.5)[0], attention(q, k, v, lse_gradient=True)[0]

    run, tensors = compiled(framework.name, step), [framework.tensor(each) for each in QKV]
    (first, whole), (second, _) = (map(framework.array, run(*tensors)) for _ in range(2))
    assert_allclose(whole, EXPECTED, atol=1e-5)
    assert not np.allclose(first, second)


def test_lse_has_a_gradient_only_on_request():
    q, k, v = (torch.tensor(each, requires_grad=True) for each in QKV)
    for dropout in (0.0, 0.5):
        for wanted in (False, True):
            lse = uo.torch.attention(q, k, v, dropout=dropout, lse_gradient=wanted)[1]
            assert lse.requires_grad is wanted


def test_a_generator_is_left_alone_without_dropout():
    generator = torch.Generator().manual_seed(0)
    state = generator.get_state()
    out, _ = uo.torch.attention(*map(torch.tensor, QKV), generator=generator)
    assert torch.equal(generator.get_state(), state)
    assert_allclose(out, EXPECTED, atol=1e-5)


def test_torch_ops_takes_a_plain_call_and_refuses_a_delegated_option():
    Framework("torch")  # This registers the ops.
    native, tensors = torch.ops.unified_ops.attention, list(map(torch.tensor, QKV))
    assert_allclose(native(*tensors)[0], EXPECTED, atol=1e-5)
    for name, value in (("dropout", 0.5), ("lse_gradient", True), ("generator", torch.Generator())):
        with pytest.raises((RuntimeError, TypeError, ValueError), match=f"attention: '{name}'"):
            native(*tensors, **{name: value})


@pytest.mark.parametrize("others", [{}, {"dropout": 0.5}], ids=["plain", "with dropout"])
@pytest.mark.parametrize(("name", "value"), [("generator", 42), ("lse_gradient", "no")])
def test_an_option_of_a_wrong_type_is_refused(framework_or_numpy, others, name, value):
    f = framework_or_numpy
    with pytest.raises(TypeError, match=f"attention.*: '{name}' must be .*{value}"):
        f.ops.attention(*map(f.tensor, QKV), **others, **{name: value})


@pytest.mark.parametrize(
    ("name", "message"),
    [("lse_gradient", "'lse_gradient' must be bool"), ("generator", ".*own Generator argument")],
)
def test_a_reference_cannot_pass_an_option_of_a_wrong_type(name, message):
    op = uo.op(f"delegating::bad_{name}(Tensor x) -> Tensor")(lambda x: x)
    op.reference(lambda xp, x: xp.ops.attention(x, x, x, **{name: "no"})[0])
    uo.register(op)
    with pytest.raises(TypeError, match=f"attention: {message}.*'no'"):
        getattr(uo.numpy.delegating, f"bad_{name}")(QKV[0])


def test_a_reference_may_pass_its_generator_to_a_call_that_draws_nothing(framework_or_numpy):
    f = framework_or_numpy
    if "delegating::careful" not in uo.list_ops():
        op = uo.op("delegating::careful(Tensor[] qkv, Generator? source=None) -> Tensor")
        op = op(lambda qkv: qkv[0])
        op.reference(lambda xp, qkv, source: xp.ops.attention(*qkv, generator=source)[0])
        uo.register(op)
    found = f.ops.delegating.careful([f.tensor(each) for each in QKV])
    assert_allclose(f.array(found), EXPECTED, atol=1e-5)


@pytest.mark.parametrize("name", ["torch", "mindspore"])
def test_a_graph_takes_a_generator_that_it_does_not_need(name):
    f = Framework(name)
    attention, generator = f.ops.attention, importlib.import_module(name).Generator()

    def step(q, k, v):
        return attention(q, k, v, generator=generator)[0]

    assert_allclose(f.array(compiled(name, step)(*map(f.tensor, QKV))), EXPECTED, atol=1e-5)


@pytest.mark.parametrize("options", [{"dropout": 0.5}, {"lse_gradient": True}], ids=str)
def test_the_class_of_mindspore_gives_its_settings_to_a_delegate(options):
    needs_draws_in_graphs("dropout" in options)
    f = Framework("mindspore")
    sharded = f.ops.Attention(**options).shard(((1, 2, 1, 1),) * 3)

    def step(q, k, v):
        return sharded(q, k, v)[0]

    with pytest.raises(NotImplementedError, match="cannot shard a custom op by a strategy"):
        compiled("mindspore", step)(*map(f.tensor, QKV))


def test_the_class_of_mindspore_takes_dropout():
    needs_draws_in_graphs()
    f = Framework("mindspore")
    plain, dropping = f.ops.Attention(), f.ops.Attention(dropout=1.0)

    def step(q, k, v):
        return plain(q, k, v)[0], dropping(q, k, v)[0]

    for run in (step, compiled("mindspore", step)):
        whole, dropped = map(f.array, run(*map(f.tensor, QKV)))
        assert_allclose(whole, EXPECTED, atol=1e-5)
        assert not dropped.any()


@pytest.mark.parametrize("name", ["mindspore", "paddle"])
def test_a_graph_of_the_first_release_has_only_six_arguments(name, monkeypatch):
    f, encode, texts = Framework(name), graph_call.encode, []
    attention = f.ops.attention

    def as_released(op, specs, outputs):
        texts.append(encode(op, specs[:6], outputs))
        return texts[-1]

    def step(q, k, v):
        return attention(q, k, v, scale=0.5)[0]

    monkeypatch.setattr(graph_call, "encode", as_released)
    assert_allclose(f.array(compiled(name, step)(*map(f.tensor, QKV))), EXPECTED, atol=1e-5)
    assert texts[0].startswith("1 attention T320 T320 T320 _ b0 f3fe0000000000000 ->")


@uo.op("delegating::noisy(Tensor x, float noise, Generator? generator=None) -> Tensor")
def noisy(x):
    return x


@uo.op(
    "delegating::halve(Tensor x, float noise=0.0, Generator? generator=None) -> Tensor",
    delegates={"noise": noisy},
)
def halve(x, noise):
    return x


@uo.op("delegating::outer(Tensor x, float noise, Generator? generator=None) -> Tensor")
def outer(x):
    return x


noisy.reference(lambda xp, x, noise, generator: x + noise * xp.random_uniform(generator, x.shape))
halve.reference(lambda xp, x: x / 2)
outer.reference(lambda xp, x, noise, generator: xp.ops.halve(x, noise, generator))
uo.register([halve, noisy, outer])


def test_a_plugin_delegates_both_directly_and_through_xp(framework_or_numpy):
    f = framework_or_numpy
    x = f.tensor([4.0] * 8)
    for call in (f.ops.delegating.halve, f.ops.delegating.outer):
        assert f.array(call(x, 0.0)).tolist() == [2] * 8
        moved = f.array(call(x, 0.5))
        assert 4 <= moved.min() < moved.max() <= 4.5


def test_a_delegate_that_does_not_fit_is_refused():
    def define(schema, infer):
        return uo.op(schema, delegates={"noise": noisy})(infer)

    with pytest.raises(ValueError, match="only the attributes that inference names"):
        define("bad::a(Tensor x, float noise) -> Tensor", lambda x: x)
    with pytest.raises(ValueError, match=r"has no \['generator'\] to pass"):
        define("bad::b(Tensor x, float noise) -> Tensor", lambda x, noise: x)


@pytest.mark.parametrize("name", ["mindspore", "paddle"])
@pytest.mark.parametrize("has_kernel", [True, False])
def test_the_lengths_of_varlen_attention_may_be_inputs_of_a_graph(name, has_kernel):
    f = Framework(name)
    attend = f.ops.varlen_attention
    if not has_kernel:
        built_in = definition_of("varlen_attention")
        op = uo.op(f"packed_in_{name}::{built_in.schema}")(built_in.inference.function)
        op.reference(built_in.reference.function)
        uo.register(op)
        attend = getattr(f.ops, f"packed_in_{name}").varlen_attention

    def step(q, k, v, cu_seqlens_q, cu_seqlens_k):
        return attend(q, k, v, cu_seqlens_q, cu_seqlens_k, causal=True, window=(1, -1))[0]

    run = compiled(name, step)
    for queries, keys in (([2, 0, 3], [3, 0, 4]), ([4, 1, 0], [2, 4, 1])):
        arguments = oracle.packed(queries, keys)
        expected = oracle.varlen_attention(**arguments, causal=True, window=(1, -1))[0]
        given = [
            f.tensor(x.contiguous().numpy()) if torch.is_tensor(x) else f.tensor(x, "int64")
            for x in arguments.values()
        ]
        assert_allclose(f.array(run(*given)), expected, atol=1e-5)
