"""adamw_ under a schedule, and on bad input."""

import math

import pytest
from support.schedules import check_schedule


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_a_new_learning_rate_makes_no_new_plan_and_no_new_graph(framework, graph):
    check_schedule(framework, graph)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step": 0}, "'step' is 0, but"),
        ({"step": math.nan}, "'step' is nan, but"),
        ({"step": [1, 2]}, r"'step' has shape \(2,\)"),
        ({"grad": [1, 2, 3]}, r"'grad' has shape \(3,\)"),
        ({"lr": -0.5}, "'lr' is -0.5, but"),
        ({"lr": math.inf}, "'lr' is inf, but"),
        ({"beta1": 1.0}, "'beta1' is 1.0, but"),
        ({"beta2": math.nan}, "'beta2' is nan, but"),
        ({"weight_decay": -1.0}, "'weight_decay' is -1.0, but"),
        ({"same moments": True}, "share memory"),
    ],
    ids=str,
)
def test_bad_input_leaves_every_tensor_as_it_was(framework_or_numpy, change, message):
    f, given = framework_or_numpy, {"grad": [3, -5], "step": 1, "lr": 0.5, **change}
    state = [f.tensor([value, value]) for value in (1, 2, 3)]
    passed = [*state[:2], state[1]] if given.pop("same moments", False) else state
    tensors = f.tensor(given.pop("grad")), f.tensor(given.pop("step"))
    # MindSpore runs a kernel later. Its error comes with the next read, in MindSpore's own class.
    with pytest.raises((ValueError, RuntimeError), match=f"adamw_: .*{message}"):
        f.ops.adamw_(*passed, *tensors, **given)
        f.array(state[0])
    assert [f.array(each).tolist() for each in state] == [[1, 1], [2, 2], [3, 3]]
