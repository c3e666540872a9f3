"""Reading OpPlugin's YAML."""

import contextlib
import warnings
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

import unified_ops as uo
from unified_ops.core.plugins.registry import definition_of

FOLDER = ROOT / "tests/fixtures/v0.1"
TEXT = (FOLDER / "functions.yaml").read_text()
ENTRY = """custom:
  - func: f(Tensor self, Tensor other, int n) -> Tensor
    gen_opapi:
      out:
        size: {size}
        dtype: {dtype}
      exec: aclnnF
"""


def load(text, **options):
    Path("ops.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return {
        each.name[4:]: definition_of(each)
        for each in uo.load_yaml("ops.yaml", namespace="ns", **options)
    }


def spec(*shape, dtype="float32"):
    return uo.TensorSpec(shape, dtype)


def test_sections_overloads_and_versions():
    names = ["add.Tensor", "add.out", "add_.Tensor", "silu", "silu_backward", "total", "count"]
    assert list(load(TEXT)) == names
    assert "retired" in load(TEXT, version="2.6")


def test_the_derivatives_file_binds_backwards():
    ops = load(TEXT, derivatives=FOLDER / "derivatives.yaml")
    assert ops["silu"].backward.parameters == ("grad_out", "self")
    assert [each.differentiable for each in ops["count"].outputs] == [False, True]


def test_an_inherited_size_checks_the_tensor_that_is_given():
    with pytest.raises(ValueError, match=r"ns::add.out: 'out' has shape \(3,\), not \(2, 3\)"):
        load(TEXT)["add.out"].infer([spec(2, 1), spec(3), 1, spec(3)])


@pytest.mark.parametrize(
    ("size", "dtype", "expected"),
    [
        ("other", "other", spec(3, dtype="int32")),
        ("'{4, 5}'", "at::kHalf", spec(4, 5, dtype="float16")),
        ("{n, n}", "at::ScalarType::Bool", spec(7, 7, dtype="bool")),
        ("'{}'", "self.scalar_type()", spec()),
        ("'{self.size(0) * n, other.numel() / 2}'", "self", spec(14, 1)),
        (
            "op_infer::broadcast_ops_npu_output_size(self, other)",
            "at::native::result_type(self, other)",
            spec(2, 3),
        ),
        (
            "reduce_ops_npu_output_size(self, {0}, true)",
            "'n > 3 ? at::kLong : at::kInt'",
            spec(1, 1, dtype="int64"),
        ),
    ],
)
def test_sizes_and_dtypes(size, dtype, expected):
    op = load(ENTRY.format(size=size, dtype=dtype))["f"]
    assert op.infer([spec(2, 1), spec(3, dtype="int32"), 7]) == (expected,)


@pytest.mark.parametrize(
    "size",
    ["my_own_size(self)", "__import__('pathlib').Path('evaluated').touch()", "self.__class__"],
)
def test_other_code_is_skipped_by_name_and_never_run(size):
    text = ENTRY.format(size=size, dtype="self")
    with pytest.warns(UserWarning, match="ops.yaml:2: f is skipped") as caught:
        assert load(text) == {}
    assert size in str(caught[0].message) and not Path("evaluated").exists()
    op = load(text, inference={"f": lambda n: spec(n)})["f"]
    assert op.infer([spec(2), spec(3), 7]) == (spec(7),)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        "# 算子\n---\n" + TEXT.replace("custom:", "symint:\nquant: []\ncustom:  # ours"),
    ],
    ids=["BOM", "UTF-16", "CRLF", "comments and empty sections"],
)
def test_files_as_editors_leave_them(data):
    assert len(load(data)) == 7


@pytest.mark.parametrize("text", ["", "# nothing\n", "official:\ncustom:\n"])
def test_a_file_with_no_entries(text):
    assert load(text) == {}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ("custom:\n  - func: a\n\t- b", ":3: this is not YAML"),
        ("custom:\n  - func: f(Tensor x -> Tensor\n", ":2: .*expected"),
        ("custom:\n\n  - exec: aclnnF\n", ":3: the entry has no 'func'"),
        (b"custom:\n  - func: \xff\n", ":2: the file is not UTF-8"),
        ("custom: 3", ":1: 'custom' must be a list"),
        ("a: " + "[" * 40 + "]" * 40, ":1: YAML may nest 32 deep"),
        (LAUGHS, ":.* 500000 values"),
        ("#" * (5 << 20), ": .* at most 4194304 bytes"),
    ],
    ids=range(8),
)
def test_a_malformed_file_gives_its_line(data, problem):
    with pytest.raises(uo.SchemaError, match=f"(?s)ops.yaml{problem}"):
        load(data)


@given(st.integers(0, len(TEXT)), st.integers(0, 30), st.text("-:{}[]&*!'\"\n ,.(<1a", max_size=5))
def test_a_damaged_file_loads_or_is_refused(start, length, insert):
    with contextlib.suppress(uo.SchemaError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert len(load(TEXT[:start] + insert + TEXT[start + length :])) <= 8
