"""The helpers in OpPlugin's entries of torch_npu's own ops, against answers worked out by hand."""

import pytest
from support.importing import define, inferred_shapes, spec

import unified_ops as uo

TYPES = {uo.TensorSpec: "Tensor", int: "int", float: "float", bool: "bool", str: "str"}


def applied(helper, values):
    """An op with arguments of these values' types, whose size is the helper's of them all."""
    kinds = [TYPES.get(type(each), "int[]?") for each in values]
    names = [f"a{index}" for index in range(len(values))]
    arguments = ", ".join(map(" ".join, zip(kinds, names, strict=True)))
    return define(f"f({arguments}) -> Tensor", [f"{helper}({', '.join(names)})"])


TOKENS, ROUTES, PERMUTED, ORDER = spec(5, 16), spec(5, 2), spec(10, 16), spec(10)
LOGITS, PAGES = spec(5, 100), spec(9, 128, 2 * 64)
LOSS, NSA, MOE = "npu_cross_entropy_loss", "npu_nsa", "npu_moe_token"


@pytest.mark.parametrize(
    ("helper", "values", "expected"),
    [
        ("swiglu_backward_infershape", [spec(4, 6), 0], (2, 6)),
        ("npu_gelu_mul_output_size", [spec(4, 6)], (4, 3)),
        ("npu_gather_sparse_index_out_size", [spec(9, 4, 5), spec(2, 3)], (2, 3, 4, 5)),
        ("npu_gather_sparse_index_out_size", [spec(), spec(2)], ()),
        ("npu_group_quant_out_size", [spec(3, 16), None], (3, 16)),
        ("npu_group_quant_out_size", [spec(3, 16), "int4"], (3, 2)),
        (f"{LOSS}_loss_output_size", [LOGITS, "mean"], (1,)),
        (f"{LOSS}_loss_output_size", [LOGITS, "none"], (5,)),
        (f"{LOSS}_zloss_output_size", [LOGITS, "none", True], (5,)),
        (f"{LOSS}_zloss_output_size", [LOGITS, "sum", False], (0,)),
        (f"{LOSS}_lse_for_zloss_output_size", [LOGITS, 0.1], (5,)),
        (f"{LOSS}_lse_for_zloss_output_size", [LOGITS, 0.0], (0,)),
        *(
            (f"{MOE}_permute_out_size", [TOKENS, ROUTES, limit], (rows, 16))
            for limit, rows in [(None, 10), (0, 10), (7, 7), (99, 10), (-2, 8)]
        ),
        (f"{MOE}_permute_grad_out_size", [TOKENS, PERMUTED, ROUTES, ORDER], (5, 16)),
        (f"{MOE}_permute_grad_v2_out_size", [5, PERMUTED, ORDER], (5, 16)),
        (
            f"{MOE}_unpermute_grad_permuted_tokens_out_size",
            [PERMUTED, TOKENS, ORDER, None],
            (10, 16),
        ),
        (f"{MOE}_unpermute_grad_probs_out_size", [PERMUTED, TOKENS, ORDER, ROUTES], (5, 2)),
        (f"{MOE}_unpermute_grad_v2_permuted_tokens_out_size", [10, TOKENS, ORDER, None], (10, 16)),
        (f"{MOE}_unpermute_grad_v2_probs_out_size", [TOKENS, ORDER, ROUTES], (5, 2)),
        (f"{MOE}_unpermute_grad_v2_probs_out_size", [TOKENS, ORDER, None], ()),
        # Blocks of 32 start at 0, 16 and 32 in 70 tokens, nowhere in 10, and at 0 in 32.
        (f"{NSA}_compress_out_size", [spec(112, 4, 8), 0, [70, 80, 112], 32, 16], (4, 4, 8)),
        (f"{NSA}_compress_attention_infer_out_size", [spec(3, 8, 96), PAGES, 2, "TND"], (3, 8, 64)),
        (
            f"{NSA}_compress_attention_infer_out_size",
            [spec(3, 1, 8, 96), PAGES, 2, "BSND"],
            (3, 1, 8, 64),
        ),
        (f"{NSA}_compress_attention_infer_topk_out_size", [spec(3, 8, 96), 2, 7, "TND"], (3, 2, 7)),
        (
            f"{NSA}_compress_attention_infer_topk_out_size",
            [spec(3, 1, 8, 96), 2, 7, "BSND"],
            (3, 1, 2, 7),
        ),
        *(
            (f"{NSA}_select_attention_infer_out_size", [query, value, 8, 2, layout], expected)
            for query, value, layout, expected in [
                (spec(3, 1, 8 * 96), PAGES, "BSH", (3, 1, 512)),
                (spec(3, 8, 96), PAGES, "TND", (3, 8, 64)),
                (spec(3, 1, 8, 96), spec(9, 128, 2, 64), "BSND", (3, 1, 8, 64)),
            ]
        ),
    ],
)
def test_a_size(helper, values, expected):
    assert inferred_shapes(applied(helper, values), *values) == [expected]


@pytest.mark.parametrize(
    ("helper", "values", "problem"),
    [
        ("npu_gelu_mul_output_size", [spec(4, 5)], r"-1 of \(4, 5\) must be even"),
        ("npu_group_quant_out_size", [spec(3, 12), "int4"], "a multiple of 8"),
        (f"{MOE}_permute_out_size", [spec(5), ROUTES, 0], r"\(5,\) must have 2 dimensions"),
        (f"{NSA}_compress_out_size", [spec(9, 4, 8), 0, None, 32, 16], "lengths must be given"),
        (f"{NSA}_compress_out_size", [spec(9, 4, 8), 0, [9], 32, 0], "stride 0 must be positive"),
        (f"{NSA}_compress_attention_infer_out_size", [PAGES, PAGES, 2, "BSH"], "layout 'BSH'"),
        (f"{NSA}_compress_attention_infer_out_size", [PAGES, PAGES, 0, "TND"], "heads, 0, must"),
    ],
)
def test_a_refusal_names_the_op_the_value_and_the_arguments(helper, values, problem):
    with pytest.raises(ValueError, match=f"^ns::f: .*{problem}.*, in '{helper}.a0"):
        applied(helper, values).infer(values)


def test_the_approximation_of_gelu():
    sizes = ['{npu_gelu_approximate_mode(how), npu_gelu_approximate_str(how) == "none" ? 5 : 6}']
    op = define("f(Tensor x, str how) -> Tensor", sizes)
    assert [op.infer([spec(), how]) for how in ("none", "tanh")] == [(spec(0, 5),), (spec(1, 6),)]
    with pytest.raises(ValueError, match="must be 'none' or 'tanh', not 'erf'"):
        op.infer([spec(), "erf"])


def test_the_dtype_of_group_quant():
    op = define("f(Tensor x, ScalarType? to) -> Tensor", ["x"], "npu_group_quant_dst_type(to)")
    found = [op.infer([spec(), to])[0].dtype for to in (None, "int8", "int4")]
    assert found == ["int8", "int8", "int32"]
    with pytest.raises(TypeError, match="must be int8 or int4, not float16"):
        op.infer([spec(), "float16"])


@pytest.mark.parametrize(("p", "size"), [(2.0, 1), (1.0, 0), (3.0, 0)])
def test_a_distance_between_numbers(p, size):
    op = define("f(Tensor x, float p) -> Tensor", ["{std::abs(p - 2.0) < 0.5 ? 1 : 0}"])
    assert op.infer([spec(), p]) == (spec(size),)


@pytest.mark.parametrize(("cann", "dtype"), [("8.1.RC1", "int32"), ("8.2.RC1", "int64")])
def test_a_dtype_that_follows_the_installed_cann(cann, dtype, tmp_path, monkeypatch):
    (tmp_path / "opp").mkdir()
    (tmp_path / "opp/version.info").write_text(f"version_dir={cann}\n")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    op = define("f(Tensor x) -> Tensor", ["x"], "is_gte_cann_version_820rc1()?at::kLong:at::kInt")
    assert op.infer([spec()]) == (spec(dtype=dtype),)
