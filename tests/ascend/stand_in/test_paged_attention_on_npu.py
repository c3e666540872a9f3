"""How paged_attention calls ACLNN, and what it declines. The CPU gives the expected values."""

import itertools
import math

import pytest
import torch
from support import ROOT, run_python

import unified_ops as uo
from unified_ops.core.plugins import registry
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.kernels.runtime import choice

FUSED = "aclnnFusedInferAttentionScoreV3"


def batch(queries, keys, block_size=128, width=128, dtype=torch.float16):
    """Slots past a length hold NaN."""
    torch.manual_seed(0)
    table = torch.randperm(len(keys) * (max(keys) // block_size + 1)).reshape(len(keys), -1)
    caches = torch.randn(2, table.numel(), block_size, 2, width, dtype=dtype)
    for row, length in zip(table, keys, strict=True):
        unused = torch.arange(length, len(row) * block_size)
        caches[:, row[unused // block_size], unused % block_size] = math.nan
    q = torch.randn(sum(queries), 4, width, dtype=dtype)
    return q, *caches, table.int(), [0, *itertools.accumulate(queries)], keys


def on_npu(arguments):
    return [each.to("npu") if isinstance(each, torch.Tensor) else each for each in arguments]


def assert_like_the_cpu(arguments, **options):
    found = [each.cpu() for each in uo.torch.paged_attention(*on_npu(arguments), **options)]
    expected = uo.torch.paged_attention(*arguments, **options)
    torch.testing.assert_close(found, list(expected), atol=2e-3, rtol=2e-3)


def fused(launches):
    return [each.arguments for each in launches if each.name == FUSED]


@pytest.mark.parametrize("options", [{}, {"causal": False}, {"window_left": 40}], ids=str)
@pytest.mark.parametrize(
    ("queries", "sizes", "layouts"),
    [
        ([1, 1, 1], (16, 24), ["BSH"]),
        ([5, 5, 5], (256, 32), ["BSH"]),
        ([70, 1, 2], (128, 128), ["TND"]),
        ([1, 1, 9], (128, 64), ["BSH", "BSH"]),
        ([4, 0, 4], (128, 128), ["BSH", "BSH"]),
    ],
)
def test_each_form_gives_what_the_cpu_does(launched, queries, sizes, layouts, options):
    assert_like_the_cpu(batch(queries, [300, 30, 129], *sizes), **options)
    assert [call["inputLayout"] for call in fused(launched())] == layouts


def test_a_window_that_is_not_causal_keeps_later_keys(launched):
    assert_like_the_cpu(batch([9, 4], [50, 30]), causal=False, window_left=3)
    assert len(fused(launched())) == 1


@pytest.mark.parametrize(("queries", "keys"), [([1, 1], [0, 7]), ([5, 5], [3, 7])])
def test_a_query_with_no_keys_gives_zeros_and_minus_infinity(launched, queries, keys):
    out, lse = uo.torch.paged_attention(*on_npu(batch(queries, keys)))
    assert not out.cpu()[0].any()
    assert lse.cpu()[0].tolist() == [-math.inf] * 4
    assert fused(launched())


# Once a plan has read an argument, all later plans of that op depend on it. So this starts afresh.
NEW_LENGTHS = """
    import runpy, sys, unified_ops as uo
    uo.testing.simulate_ascend()
    sys.path.append(sys.argv[2])
    tests = runpy.run_path(sys.argv[1])
    calls = [tests["batch"](queries, [100, 100])[:-1] for queries in ([9, 1], [3, 3], [1, 1])]
    for lengths in ([30, 50], [31, 99]):
        for arguments in calls:
            tests["assert_like_the_cpu"]([*arguments, lengths])
        uo.Aclnn.prepare = None
"""


def test_new_lengths_of_keys_make_no_new_plan():
    run_python(NEW_LENGTHS, __file__, ROOT / "tests")


@pytest.mark.parametrize(
    ("arguments", "options", "reason"),
    [
        (([1], [9], 16, 8, torch.float32), {}, "float32"),
        (([1], [9], 16, 8), {"softcap": 3.0}, "no softcap"),
        (([1], [9], 8, 8), {}, "a multiple of 16 keys"),
        (([2], [9], 16, 16), {}, "a multiple of 128 keys"),
        (([1], [9], 1024, 8), {}, "at most 512 keys"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*reference runs there")
def test_what_aclnn_lacks_is_left_to_the_reference(launched, arguments, options, reason):
    given = batch(*arguments)
    assert_like_the_cpu(given, **options)
    assert not fused(launched())
    op = registry.get("paged_attention")
    specs = [TensorSpec(x.shape, str(x.dtype).removeprefix("torch.")) for x in given[:4]]
    values = [*specs, *given[4:], True, -1, None, options.get("softcap", 0.0)]
    assert reason in choice.why_declined(op, op.kernels["ascend"][0], values, "npu")


@pytest.mark.filterwarnings("ignore:.*reference runs there")
def test_a_strided_cache_is_not_copied_for_aclnn(launched):
    q, keys, values, *rest = batch([1, 1], [20, 40], 16, 48)
    both = torch.stack([keys, values], 1).to("npu")
    out, _ = uo.torch.paged_attention(*on_npu([q, both[:, 0], both[:, 1], *rest]))
    expected, _ = uo.torch.paged_attention(q, keys, values, *rest)
    torch.testing.assert_close(out.cpu(), expected, atol=2e-3, rtol=2e-3)
    assert not fused(launched())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=["kernel", "reference"])
@pytest.mark.filterwarnings("ignore:.*reference runs there")
def test_wrong_lengths_are_named(dtype):
    arguments = on_npu(batch([2, 3], [9, 9], dtype=dtype))[:4]
    with pytest.raises(ValueError, match=r"paged_attention: .*'cu_seqlens_q' is \[0, 6, 5\]"):
        uo.torch.paged_attention(*arguments, [0, 6, 5], [9, 9])
    with pytest.raises(uo.UnifiedOpsError, match=r"paged_attention: .*(holds 129|for 129 keys)"):
        uo.torch.paged_attention(*arguments, [0, 2, 5], [9, 129])


ON_AN_OLDER_CANN = """
    import runpy, sys, unified_ops as uo
    simulator = uo.testing.simulate_ascend(cann="8.1.RC1")
    sys.path.append(sys.argv[2])
    tests = runpy.run_path(sys.argv[1])
    tests["assert_like_the_cpu"](tests["batch"]([7, 1, 1], [30, 200, 9]))
    print(*(call["inputLayout"] for call in tests["fused"](simulator.launches)))
"""


def test_an_older_cann_gets_a_ragged_batch_in_runs_of_equal_lengths():
    assert run_python(ON_AN_OLDER_CANN, __file__, ROOT / "tests").stdout.split() == ["BSH", "BSH"]
