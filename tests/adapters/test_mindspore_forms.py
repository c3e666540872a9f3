"""Effects, random ops, sizes from data, numbers and factories, in MindSpore's own programs."""

from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops
from numpy.testing import assert_allclose, assert_array_equal
from support import forms
from support.cells import needs_draws_in_graphs

import unified_ops as uo
import unified_ops.testing
from unified_ops.adapters.common import graph_call
from unified_ops.adapters.mindspore import internals
from unified_ops.adapters.mindspore.graph import fronts

forms.register()
ours = uo.mindspore
log, logged = ours.forms.log, ours.forms.logged
X = np.float32([[1, -2, 3], [-4, 5, 6]])


class Calling(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *values):
        return self.function(*values)


@pytest.fixture(params=["PyNative", "jit", "GRAPH_MODE"])
def mode(request):
    if request.param == "GRAPH_MODE":
        ms.set_context(mode=ms.GRAPH_MODE)
        request.addfinalizer(lambda: ms.set_context(mode=ms.PYNATIVE_MODE))
        return Calling
    return ms.jit if request.param == "jit" else lambda function: function


NESTINGS = pytest.mark.parametrize(
    "nest",
    [
        ms.value_and_grad,
        lambda f: ms.jit(ms.value_and_grad(f)),
        lambda f: ms.value_and_grad(ms.jit(f)),
    ],
    ids=["PyNative", "jit of grad", "grad of jit"],
)


@pytest.fixture
def compiled(monkeypatch):
    """The names of the ops that graphs are compiled for from now on."""
    names, values_of = [], fronts.descriptions.values_of

    def noting(op, described):
        names.append(op.name)
        return values_of(op, described)

    monkeypatch.setattr(fronts.descriptions, "values_of", noting)
    return names


def lines():
    ms.Tensor(0.0).neg().asnumpy()  # It waits for the calls before it.
    return [tuple(map(float, line.split())) for line in Path("log").read_text().splitlines()]


def saved(function, *inputs):
    ms.export(Calling(function), *inputs, file_name="saved", file_format="MINDIR")
    return nn.GraphCell(ms.load("saved.mindir"))


def test_effects_are_kept_apart_and_in_order_among_writes(mode):
    def step(x):
        y = x * 2
        log(y, "log", 3)
        log(y, "log", 3)
        logged(x, "log", 2)
        ours.add_(y, x)
        log(y, "log", 1)
        return x + 1

    run = mode(step)
    for value in (1, 10):
        assert run(ms.Tensor([value * 1.0])).item() == value + 1
    assert lines() == [(tag, k * x) for x in (1, 10) for tag, k in ((3, 2), (3, 2), (2, 1), (1, 3))]


def test_effects_follow_branches_and_loops():
    @ms.jit
    def count_down(x):
        while x.sum() > 0:
            if x.sum() != 2:
                log(x, "log", 7)
            x = x - 1
        return x

    count_down(ms.Tensor([3.0])).asnumpy()
    assert lines() == [(7, 3), (7, 1)]


@NESTINGS
def test_an_effect_happens_once_under_a_gradient(nest):
    def loss(x):
        log(x, "log", 1)
        y = logged(x * 2, "log", 2)
        return (y * y).sum()

    assert [each.item() for each in nest(loss)(ms.Tensor([3.0]))] == [36, 24]
    assert lines() == [(1, 3), (2, 6)]


@uo.op("in_mindspore::watched(Tensor x) -> Tensor")
def watched(x):
    return x


watched.reference(lambda xp, x: x * x)


@watched.backward
def _(xp, grad_out, x):
    xp.ops.forms.log(grad_out, "log", 1)
    return xp.ops.forms.logged(2 * x * grad_out, "log", 2)


uo.register(watched)


@NESTINGS
def test_a_backward_may_have_effects(nest):
    def loss(x):
        return (ours.in_mindspore.watched(x) * 5).sum()

    assert nest(loss)(ms.Tensor([3.0]))[1].item() == 30
    assert lines() == [(1, 5), (2, 30)]


class Recomputed(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.inner = Calling(function)
        self.inner.recompute()

    def construct(self, x):
        return self.inner(x).sum()


def test_a_graph_does_not_recompute_an_effect():
    def square(x):
        y = logged(x * 2, "log", 1)
        return y * y

    assert ms.jit(ms.grad(Recomputed(square)))(ms.Tensor([3.0])).item() == 24
    assert lines() == [(1, 6)]


def two_masks(x):
    return ours.dropout(x)[0], ours.dropout(x)[0]


def test_a_seed_gives_the_same_fresh_draws_in_every_mode(mode):
    needs_draws_in_graphs(mode in (ms.jit, Calling))
    x, run = ops.ones(64), mode(two_masks)

    def draws(function, seed):
        ms.manual_seed(seed)
        found = [*function(x), *function(x), ours.dropout(x)[0]]
        return [tuple(each.tolist()) for each in found]

    first = draws(run, 5)
    assert len(set(first)) == 5
    assert first == draws(run, 5) == draws(two_masks, 5)
    assert set(first).isdisjoint(draws(run, 6))


def test_a_draw_advances_the_generator_as_a_native_one_does():
    def after(draw):
        ms.manual_seed(1)
        draw(ops.ones(4))
        return ms.get_rng_state().tolist()

    assert (
        after(ours.dropout)
        == after(lambda x: ms.default_generator._step(ms.Tensor(12)))
        != after(ours.abs)
    )


def test_a_release_whose_graphs_would_draw_again_refuses_a_random_op(monkeypatch):
    monkeypatch.setattr(internals, "DRAWS_IN_GRAPHS", False)

    def drop(x):
        return ours.dropout(x)[0]

    with pytest.raises(NotImplementedError, match=r"dropout: a graph of .* may draw again"):
        ms.jit(drop)(ops.ones(4))
    assert set(drop(ops.ones(64)).tolist()) == {0, 2}
    uo.testing.check_op("forms::jitter", frameworks=["mindspore"])


def test_each_generator_of_a_call_is_its_own(mode):
    needs_draws_in_graphs(mode in (ms.jit, Calling))
    first, second = ms.Generator(), ms.Generator()

    def draw(x):
        return ours.dropout(x, 0.5, first)[0], ours.dropout(x, 0.5, generator=second)[0]

    first.manual_seed(3), second.manual_seed(3)
    before = ms.get_rng_state().tolist()
    a, b = mode(draw)(ops.ones(64))
    assert a.tolist() == b.tolist()
    assert ms.get_rng_state().tolist() == before
    with pytest.raises(TypeError, match=r"dropout: .*mindspore\.Generator"):
        ours.dropout(ops.ones(4), 0.5, 3)


def dropped(x):
    return ours.dropout(x)[0]


@NESTINGS
@pytest.mark.parametrize("op", [dropped, ours.forms.jitter], ids=["written", "derived"])
def test_recomputation_repeats_the_draw(nest, op):
    needs_draws_in_graphs(nest is not ms.value_and_grad)

    def linear(x):
        return op(x) - op(x * 0) * 0

    cell, x = Recomputed(linear), ops.ones(64)

    def loss(x):
        return cell(x)

    def plain(x):
        return linear(x).sum()

    ms.manual_seed(2)
    expected = [each.asnumpy() for _ in range(2) for each in ms.value_and_grad(plain)(x)]
    ms.manual_seed(2)
    run = nest(loss)
    for found, wanted in zip([*run(x), *run(x)], expected, strict=True):
        assert_allclose(found.asnumpy(), wanted, rtol=1e-5)


def test_one_graph_gives_every_size_and_number(mode, compiled):
    def select(x):
        chosen = ours.masked_select(x, x > 0)
        _, rank, count, total, any_negative = ours.forms.summary(x)
        return (
            ours.mul(chosen, chosen),
            ours.forms.positives(x)[1],
            rank,
            count + 1,
            total,
            any_negative,
        )

    run = mode(select)
    for x in (X, -abs(X), abs(X) / 10):
        squares, places, *numbers = run(ms.Tensor(x))
        assert_array_equal(squares.asnumpy(), x[x > 0] ** 2)
        assert_array_equal(places.asnumpy(), np.nonzero(x > 0))
        assert numbers == [2, (x > 0).sum() + 1, pytest.approx(x.sum()), (x < 0).any()]
        assert list(map(type, numbers)) == [int, int, float, bool]
        if x is X:
            compiled.clear()
    assert not compiled


@NESTINGS
@pytest.mark.parametrize("dtype", ["float32", "float64"], ids=["kernel", "reference"])
def test_a_gradient_passes_through_a_size_from_data(nest, dtype):
    def loss(x):
        chosen = ours.masked_select(x, x > 0)
        return (chosen * chosen).sum() + ours.forms.positives(x)[0].sum()

    run = nest(loss)
    for x in (X, -X, -abs(X)):
        assert_allclose(run(ms.Tensor(x.astype(dtype)))[1].asnumpy(), (2 * x + 1) * (x > 0), 1e-6)


def test_sizes_from_data_beside_a_dynamic_dimension():
    @ms.enable_dynamic(x=ms.Tensor(shape=[None, 3], dtype=ms.float32))
    @ms.jit
    def positives(x):
        return ours.forms.positives(x)

    for x in (X, X[:1]):
        values, places = positives(ms.Tensor(x))
        assert_array_equal(values.asnumpy(), x[x > 0])
        assert_array_equal(places.asnumpy(), np.nonzero(x > 0))


def test_a_random_op_takes_a_dynamic_dimension():
    needs_draws_in_graphs()

    @ms.enable_dynamic(x=ms.Tensor(shape=[None, 3], dtype=ms.float32))
    @ms.jit
    def keep_all(x):
        return ours.dropout(x, 0.0)[0]

    for x in (X, X[:1]):
        assert_array_equal(keep_all(ms.Tensor(x)).asnumpy(), x)


@pytest.mark.parametrize("given", [ms.Tensor, ms.mutable], ids=["tensors", "mutable numbers"])
def test_new_lengths_and_rates_compile_nothing(given, compiled):
    def loss(x, lengths, scale):
        return (ours.forms.keep_first(x, lengths, scale) * x).sum()

    run = ms.jit(ms.grad(loss))
    for step, (lengths, scale) in enumerate([((1, 2), 2.0), ((3, 0), 0.5), ((2, 2), -1.0)]):
        found = run(ms.Tensor(X), given(lengths), given(scale))
        kept = np.arange(3) < np.array(lengths)[:, None]
        assert_array_equal(found.asnumpy(), 2 * scale * X * kept)
        assert bool(compiled) == (step == 0)
        compiled.clear()


def test_a_number_that_inference_names_must_be_a_constant():
    def ramp(size):
        return ours.forms.ramp(size)

    assert ramp(ms.Tensor(3)).tolist() == [0, 1, 2]
    for size in (ms.Tensor(3), ms.mutable(3)):
        with pytest.raises((TypeError, NotImplementedError), match=r"ramp: .*'size' .*a constant"):
            ms.jit(ramp)(size)


@NESTINGS
def test_a_rate_that_a_backward_gives_no_gradient_has_nan(nest):
    def loss(scale):
        return ours.forms.keep_first(ms.Tensor(X), [3, 3], scale).sum()

    value, gradient = nest(loss)(ms.Tensor(2.0))
    assert value.item() == 18 and np.isnan(gradient.item())


def test_a_dimension_or_a_number_result_stands_for_an_operand():
    @ms.enable_dynamic(x=ms.Tensor(shape=[None, 3], dtype=ms.float32))
    @ms.jit
    def scaled(x):
        return ours.mul(x, x.shape[0]), ours.add(x, ours.forms.summary(x)[3])

    for x in (X, X[:1]):
        by_rows, plus_total = scaled(ms.Tensor(x))
        assert_array_equal(by_rows.asnumpy(), x * len(x))
        assert_array_equal(plus_total.asnumpy(), x + x.sum())


@pytest.mark.slow
def test_a_step_over_a_hundred_parameters(mode, compiled):
    params, first, second = (
        ms.ParameterTuple(ms.Parameter(ops.ones(2) * i, f"{name}{i}") for i in range(100))
        for name in "pmv"
    )

    def step(grads, rate):
        ours.forms.step_(params, first, second, grads, rate)
        return params[99] * 1

    run, grads = mode(step), ms.mutable(tuple(ops.ones(2) for _ in range(100)))
    assert run(grads, ms.Tensor(1.0)).tolist() == [-1, -1]
    compiled.clear()
    run(grads, ms.Tensor(2.0)).asnumpy()
    assert not compiled
    found = [[each[0].item() for each in group] for group in (params, first, second)]
    assert found == [[-5 - 2 * i for i in range(100)], *[[i + 2 for i in range(100)]] * 2]


def test_the_forms_need_no_fast_path(slow_path):
    x = ms.Tensor(X)
    log(x, "log", 4)
    assert ours.masked_select(x, x > 0).tolist() == [1, 3, 5, 6]
    assert ours.forms.summary(x)[1:] == (2, 4, 9.0, True)
    assert set(ours.dropout(ops.ones(64))[0].tolist()) == {0, 2}
    assert ours.forms.keep_first(x, ms.Tensor([1, 0])).sum().item() == 1
    assert lines() == [(4, 1)]


def test_a_cell_in_half_precision_keeps_numbers_whole():
    def scaled(x):
        return ours.mul(x, 2.0**20), ours.mul(x.astype(ms.int32) + 1, 0.5), ours.dropout(x, 0.0)[0]

    large, half, same = Calling(scaled).to_float(ms.float16)(ms.Tensor([2.0**-10], ms.float16))
    assert (large.tolist(), half.tolist(), same.tolist()) == ([1024], [0.5], [2.0**-10])
    assert large.dtype == same.dtype == ms.float16


def test_a_factory_makes_a_new_tensor_on_the_one_device(mode):
    def ramps(x):
        first, second = ours.forms.ramp(3), ours.forms.ramp(3, device="CPU")
        ours.add_(first, x)
        return first, second, ours.forms.ramp(2, 2.0, dtype=ms.float64)

    run = mode(ramps)
    for _ in range(2):
        first, second, wide = run(ops.ones(3))
        assert (first.tolist(), second.tolist()) == ([1, 2, 3], [0, 1, 2])
        assert (wide.dtype, wide.tolist()) == (ms.float64, [0, 2])
    with pytest.raises(ValueError, match="ramp: the device is 'Ascend'"):
        ours.forms.ramp(3, device="Ascend")


def test_a_kernel_in_python_runs_on_every_call():
    def loss(x):
        return (ours.forms.tripled(x) * x).sum()

    for run in (ms.grad(loss), ms.jit(ms.grad(loss))):
        for x in (X, 2 * X):
            forms.PYTHON_CALLS.clear()
            assert_array_equal(run(ms.Tensor(x)).asnumpy(), 6 * x)
            assert [("mindspore", ms.float32)] * 2 == forms.PYTHON_CALLS
    with pytest.raises(NotImplementedError, match=r"tripled: .*Use jit\(grad\(f\)\)"):
        ms.grad(ms.jit(loss))(ms.Tensor(X))


def _accumulate(total, x):
    total.copy_(total + x)
    return x[x > 0]


@uo.op(
    "in_mindspore::accumulate(Tensor(a!) total, Tensor x) -> Tensor positives",
    cpu=uo.Python(_accumulate, framework="mindspore"),
    nondifferentiable=("total", "positives"),
)
def accumulate(x):
    return uo.TensorSpec((uo.at_most(x.numel),), x.dtype)


uo.register(accumulate)


def test_a_kernel_in_python_may_write_and_choose_a_size(mode, request):
    total = ms.Parameter(ops.zeros(3), "total")

    def step(x):
        return ours.in_mindspore.accumulate(total, x) * 2, total * 1

    run = mode(step)
    if not ms.__version__.startswith("2.1") and "PyNative" not in request.node.name:
        with pytest.raises(Exception, match=r"accumulate: .*would lose its write"):
            run(ms.Tensor(X[0]))
        return
    assert [each.tolist() for each in run(ms.Tensor(X[0]))] == [[2, 6], [1, -2, 3]]
    assert [each.tolist() for each in run(ms.Tensor(X[1]))] == [[10, 12], [-3, 3, 9]]


def _note(x):
    NOTED.append(x.item())


NOTED = []
noting = uo.Python(_note, framework="mindspore")
uo.register(uo.op("in_mindspore::note(Tensor x) -> ()", cpu=noting, effect=True)(lambda: None))


def test_a_kernel_in_python_has_its_effect_only_in_pynative_mode():
    def step(x):
        ours.in_mindspore.note(x * 3)
        ours.in_mindspore.note(x)
        ours.in_mindspore.note(x)
        return x + 1

    NOTED.clear()
    assert step(ms.Tensor([1.0])).item() == 2
    assert NOTED == [3, 1, 1]
    with pytest.raises(NotImplementedError, match=r"note: .*would drop its effect"):
        ms.jit(step)(ms.Tensor([1.0]))


def test_a_saved_graph_keeps_effects_sizes_and_run_time_numbers():
    def model(x, lengths, scale):
        log(x, "log", 1)
        y = ours.forms.keep_first(ours.mul(x, 2), lengths, scale)
        return ours.masked_select(y, y > 0) + ours.forms.summary(y)[2]

    loaded = saved(model, ms.Tensor(X), ms.Tensor([1, 1]), ms.Tensor(1.0))
    assert loaded(ms.Tensor(X), ms.Tensor([3, 2]), ms.Tensor(10.0)).tolist() == [23, 63, 103]
    assert loaded(ms.Tensor(-X), ms.Tensor([2, 0]), ms.Tensor(1.0)).tolist() == [5]
    assert lines() == [(1, 1), (1, -1)]


def test_a_graph_that_was_saved_before_a_schema_grew_still_runs(monkeypatch):
    encode = graph_call.encode
    monkeypatch.setattr(graph_call, "encode", lambda op, specs, ys: encode(op, specs[:2], ys))

    def model(x):
        return ours.forms.grown(x, 3.0)

    # The kernel adds 1000, to show that it ran.
    assert saved(model, ms.Tensor(X))(ms.Tensor(X)).tolist() == (3 * X + 1000).tolist()


def test_vmap_refuses_an_effect():
    def row(x):
        return logged(x, "log", 1)

    with pytest.raises(NotImplementedError, match=r"logged: .*vmap"):
        ms.vmap(row)(ms.Tensor(X))


def test_a_group_has_no_hccl_name_on_the_cpu():
    with pytest.raises(
        ValueError, match="group 'hccl_world_group' has an HCCL name only on Ascend"
    ):
        uo.communicator_name("hccl_world_group")


def dropped(x):
    return ours.dropout(x)[0]


@pytest.mark.parametrize(
    ("function", "file_format", "message"),
    [
        (dropped, "MINDIR", "dropout: mindspore.export cannot save a call that draws"),
        (ours.forms.tripled, "MINDIR", "forms::tripled: its kernel is in Python"),
        (ours.silu, "ONNX", "silu: MindSpore cannot export this op's kernel to ONNX"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(function, file_format, message):
    with pytest.raises(NotImplementedError, match=message):
        ms.export(Calling(function), ms.Tensor(X), file_name="refused", file_format=file_format)
