"""Results that are written past the cache, and whose memory is reused."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from support import run_python
from support.catalog import BUILT_INS, DIFFERENTIABLE, first_sample
from support.frameworks import Framework

import unified_ops as uo
from unified_ops.kernels.runtime.native import native

LARGE = 2**23  # Elements of float32.


@pytest.mark.parametrize("width", [64, 70, 8200])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
@pytest.mark.parametrize("name", [each for each in BUILT_INS if each != "attention"])
def test_streaming_changes_no_bit(name, dtype, width):
    ours = Framework("torch")  # Its tensors begin on a cache line, as streaming needs.

    def run():
        torch.manual_seed(0)
        given = first_sample(name, lambda x: ours.tensor(x.array, x.dtype), dtype, width=width)
        if name in DIFFERENTIABLE and not name.endswith("_"):
            given[0].requires_grad_()
        found = ours.call(name, *given)
        if given[0].requires_grad:
            found = [*found, *torch.autograd.grad(found[0], given[0], found[0].detach())]
        return [ours.array(y).tobytes() for y in found]

    stored = run()
    usual = native.exchange_streaming_bytes(0)
    try:
        assert run() == stored
    finally:
        native.exchange_streaming_bytes(usual)


@pytest.mark.parametrize("width", [2047, 2048, 4111])
def test_megabytes_of_rows_are_copied_whole(width):
    random = torch.manual_seed(0)
    tokens = torch.randn(300, width, generator=random).half()
    experts = torch.randint(8, (300, 2), generator=random)
    expected = tokens[experts.flatten().argsort(stable=True) // 2]
    assert torch.equal(uo.torch.moe_permute(tokens, experts)[0], expected)

    slots = torch.randperm(320, generator=random)[:300]
    caches = [torch.ones(20, 16, 1, width).half() for _ in range(2)]
    uo.torch.scatter_kv_cache(tokens[:, None], -tokens[:, None], *caches, slots)
    for cache, rows in zip(caches, (tokens, -tokens), strict=True):
        expected = torch.ones(320, width).half().index_copy(0, slots, rows)
        assert torch.equal(cache.view(320, width), expected)


@pytest.mark.parametrize("size", [LARGE // 8, LARGE])
def test_a_large_result_is_right_while_others_come_and_go(framework, size):
    data = np.arange(size + 5, dtype="float32")
    x = framework.tensor(-data)
    kept = framework.ops.abs(x)
    for factor in (2, 3):
        assert_array_equal(framework.array(framework.ops.add(x, x, -1 - factor)), factor * data)
    assert_array_equal(framework.array(kept), data)


@pytest.mark.parametrize("size", [LARGE // 8, LARGE])
def test_a_large_result_is_a_tensor_like_any_other(size):
    y = uo.torch.abs(torch.full((size,), -2.0))
    assert y.data_ptr() % 4096 == 0
    lazy = y._lazy_clone()
    lazy[0] = 0
    y[0] = 2
    y.resize_(size + 1)[-1] = 3
    y.share_memory_()
    assert [each.double().sum() - 2 * size for each in (y, lazy)] == [3, -2]


def test_torchs_profiler_sees_a_large_result():
    x = torch.ones(LARGE)
    with torch.profiler.profile(profile_memory=True) as profile:
        uo.torch.abs(x)
    assert max(each.cpu_memory_usage for each in profile.events()) == 4 * LARGE


@pytest.mark.parametrize("name", ["torch", "paddle"])
def test_a_freed_result_is_reused_and_then_unmapped(name):
    run_python(f"""
        import os, resource, time, {name}, unified_ops.{name} as ours

        def megabytes(field):
            lines = open("/proc/self/smaps_rollup").read().splitlines()
            return next(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024

        def faults():
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

        x, longer = {name}.ones([4 * {LARGE}]), {name}.ones([5 * {LARGE}])
        ours.abs(x[:9999])
        before = megabytes("Rss")
        y = ours.abs(x)
        start = faults()
        del y
        y = ours.abs(x)
        assert faults() - start < 32  # Afresh, it would take 64 huge pages.
        del y
        assert megabytes("Rss") - megabytes("LazyFree") < before + 16
        y = ours.abs(longer)
        assert megabytes("Rss") < before + 160 + 16
        del y
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        else:
            ours.abs(x)
        for _ in range(600):
            if megabytes("Rss") < before + 16:
                os._exit(0)
            time.sleep(0.1)
        os._exit(1)
    """)


def test_under_a_limit_on_mappings_a_freed_result_leaves_room_for_the_framework():
    run_python(f"""
        import resource, torch, unified_ops.torch as ours

        def used(field):
            lines = open("/proc/self/status").read().splitlines()
            return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024

        x = torch.ones(4 * {LARGE})
        for limit, field in [(resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")]:
            y = ours.abs(x)
            usual = resource.getrlimit(limit)
            # There is room for another such tensor only once y is gone.
            resource.setrlimit(limit, (used(field) + x.nbytes // 2, usual[1]))
            for _ in range(2):
                del y
                torch.empty_like(x)
                y = ours.abs(x)
            del y
            resource.setrlimit(limit, usual)
    """)


def test_the_switch_leaves_a_large_result_to_the_framework():
    script = f"""
        import torch, unified_ops.torch as ours

        x = torch.ones(4 * {LARGE})
        y = ours.abs(x)
        # Our allocator starts on a page. torch's puts malloc's header there.
        assert y.data_ptr() % 4096 == x.data_ptr() % 4096 != 0 and bool((y == 1).all())
        assert " hg" not in open("/proc/self/smaps").read()  # The mark of MADV_HUGEPAGE.
    """
    run_python(script, env={"UNIFIED_OPS_NO_ALLOCATOR": 1})


@pytest.mark.parametrize("size", [2**19, 2**19 + 511, 3 * 2**18 + 1])
def test_an_interleaved_pass_reaches_every_element_once(size):
    x, y = np.arange(size, dtype="float32"), np.full(size, 2, "float32")
    assert_array_equal(uo.numpy.mul(x, y), 2 * np.arange(size))
    assert_array_equal(uo.numpy.add_(x, y), 2 + np.arange(size))


@pytest.mark.parametrize("start", [1, 7, 15, 31])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
def test_an_in_place_pass_that_starts_inside_a_line_reaches_every_element_once(dtype, start):
    x = (torch.arange(3 * 5000) % 100).to(dtype).view(3, 5000)
    expected = x.clone()
    for part in (np.s_[0, start:-3], np.s_[:, start:-3]):
        expected[part] += 1
        uo.torch.add_(x[part], torch.ones_like(x[part]))
        assert torch.equal(x, expected)


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_that_help_each_other_reach_every_element_once(threads):
    x, usual = torch.zeros(2**21 + 77), torch.get_num_threads()
    ones = torch.ones_like(x)
    torch.set_num_threads(threads)
    try:
        for _ in range(20):
            uo.torch.add_(x, ones)
    finally:
        torch.set_num_threads(usual)
    assert (x == 20).all()
