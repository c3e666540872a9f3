"""Reading OpPlugin's YAML."""

import contextlib
import re
import runpy
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT
from support.importing import load, spec

import unified_ops as uo
from unified_ops.core.plugins.registry import definition_of
from unified_ops.importers import documents

# The released file has an entry for older releases of torch, which is reported.
pytestmark = pytest.mark.filterwarnings("ignore:ops.yaml. loaded 7 of 8 entries")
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


def test_sections_overloads_and_versions():
    names = ["add.Tensor", "add.out", "add_.Tensor", "silu", "silu_backward", "total", "count"]
    assert list(load(TEXT)) == names
    assert "retired" in load(TEXT, version="2.6")


def test_the_derivatives_file_binds_backwards():
    ops = load(TEXT, derivatives=FOLDER / "derivatives.yaml")
    assert ops["silu"].backward.parameters == ("grad_out", "self")
    assert [each.differentiable for each in ops["count"].outputs] == [False, True]


def test_an_inherited_size_checks_the_tensor_that_is_given():
    with pytest.raises(
        ValueError, match=r"ns::add.out: 'out' has shape \(3,\), but must have \(2, 3\)"
    ):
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
    with pytest.warns(UserWarning, match="loaded 0 of 1 entries:\n  ops.yaml:2  f  ") as caught:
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


LIBRARY = """all_version: [v2.1, v2.7]
custom:
  - func: ready(Tensor x) -> Tensor
    gen_opapi: &like_x {out: {size: x, dtype: x}, exec: aclnnReady}
  - func: by_hand(Tensor x) -> Tensor
    op_api: all_version
  - func: legacy(Tensor x) -> Tensor
    acl_op: [v2.1, newest]
  - func: fill_.Scalar(Tensor(a!) x, Scalar value) -> Tensor(a!)
    acl_op: all_version
  - func: retired(Tensor x) -> Tensor
    op_api: [v2.1, v2.6]
  - {func: "noise(Tensor x, Generator? generator) -> Tensor", gen_opapi: *like_x}
  - func: send(Tensor x) -> ()
  - {func: "length(Tensor x) -> int", gen_opapi: *like_x}
  - func: damaged(Tensor x -> Tensor
    acl_op: all_version
  - func: ready(Tensor x, int old) -> Tensor
    op_api: v2.1
symint:
  - func: ready(Tensor x) -> Tensor
quant:
  - func: scales(Tensor x) -> Tensor
"""
SKIPPED = {
    "by_hand": (5, "it has no gen_opapi, so it needs kernels= and inference="),
    "legacy": (7, "it is only an acl_op, so it needs kernels= and inference="),
    "fill_.Scalar": (9, "it is only an acl_op, so it needs kernels="),
    "retired": (11, "it is for other releases of torch (op_api: [v2.1, v2.6])"),
    "noise": (13, "'generator' is a Generator, so it needs kernels="),
    "send": (14, "it has no gen_opapi, so it needs kernels="),
    "length": (15, "a result that is a number needs inference="),
    "damaged": (16, "expected ',' or ')', found '->'"),
    "scales": (23, "the section 'quant' is not read"),
}


def load_warned(text, **options):
    """The ops, and the lines of the one warning."""
    with pytest.warns(UserWarning) as caught:
        ops = load(text, **options)
    (warning,) = caught
    return ops, str(warning.message).splitlines()


def load_quietly(text, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return load(text, **options)


def test_one_warning_lists_every_skipped_entry_on_request():
    ops, (title, *rows) = load_warned(LIBRARY, verbose=True)
    assert (list(ops), title) == (["ready"], "ops.yaml: loaded 1 of 10 entries:")
    for row, (name, (line, reason)) in zip(rows, SKIPPED.items(), strict=True):
        assert row.startswith(f"  {f'ops.yaml:{line}':11}  {name:12}  {reason}")


def test_the_warning_is_short_by_default():
    _, (_, *rows, last) = load_warned(LIBRARY)
    assert [row.split()[1] for row in rows] == list(SKIPPED)[:5]
    assert last.startswith("  and 4 more. verbose=True lists them all")


def test_only_picks_entries_and_reports_on_those_alone():
    assert list(load_quietly(LIBRARY, only=["ready"])) == ["ready"]
    assert list(load_quietly(LIBRARY, only="ready")) == ["ready"]
    assert load_quietly(LIBRARY, only=[]) == {}
    assert list(load_quietly(TEXT, only=iter(["add.out"]))) == ["add.out"]
    _, (title, row) = load_warned(LIBRARY, only=["ready", "retired"])
    assert title.endswith("loaded 1 of 2 entries:") and "other releases" in row


def test_kernels_and_inference_complete_entries():
    names = ["ready", "by_hand", "legacy", "fill_.Scalar"]
    kernels = {name: uo.Aclnn("aclnnMine") for name in names}
    inference = dict.fromkeys(["by_hand", "legacy"], lambda x: spec(x.numel))
    ops = load_quietly(LIBRARY, only=names, kernels=kernels, inference=inference)
    assert {name: op.kernels for name, op in ops.items()} == {
        name: {"ascend": [kernel]} for name, kernel in kernels.items()
    }
    assert [ops[name].infer([spec(2, 3)]) for name in names[:3]] == [
        (spec(2, 3),),
        (spec(6),),
        (spec(6),),
    ]
    assert ops["fill_.Scalar"].infer([spec(2), 1]) == (spec(2),)


@pytest.mark.parametrize(
    ("name", "given", "reason"),
    [
        ("by_hand", ["kernels"], "so it needs inference="),
        ("legacy", ["inference"], "so it needs kernels="),
        ("noise", ["inference"], "so it needs kernels="),
        ("length", ["kernels"], "needs inference="),
        ("retired", ["kernels", "inference"], "other releases"),
    ],
)
def test_an_entry_that_is_still_incomplete_is_listed(name, given, reason):
    options = {"kernels": {name: uo.Aclnn("aclnnMine")}, "inference": {name: lambda x: x}}
    ops, (_, row) = load_warned(LIBRARY, only=[name], **{key: options[key] for key in given})
    assert ops == {} and reason in row


def test_a_legacy_operator_completes_an_entry_alone_or_after_aclnn():
    kernels = {
        "legacy": [uo.Aclnn("aclnnMine"), uo.AclOp("Mine")],
        "fill_.Scalar": uo.AclOp("Fills"),
    }
    ops = load_quietly(LIBRARY, only=kernels, kernels=kernels, inference={"legacy": lambda x: x})
    assert ops["legacy"].kernels == {"ascend": kernels["legacy"]}
    assert ops["fill_.Scalar"].kernels == {"ascend": [kernels["fill_.Scalar"]]}


def test_entries_that_draw_or_give_a_number_load_once_completed():
    kernels = dict.fromkeys(["noise", "length"], uo.Aclnn("aclnnMine"))
    inference = {"length": lambda x: x.numel}
    ops = load_quietly(LIBRARY, only=kernels, kernels=kernels, inference=inference)
    assert ops["noise"].generators and ops["length"].infer([spec(2, 3)]) == (6,)


def test_an_entry_has_an_effect_if_it_is_named_or_has_no_output():
    options = {"only": ["ready", "send"], "kernels": {"send": uo.Aclnn("aclnnMine")}}
    ops = load_quietly(LIBRARY, **options)
    assert (ops["ready"].effect, ops["send"].effect) == (False, True)
    assert load_quietly(LIBRARY, effects=["ready"], **options)["ready"].effect
    with pytest.raises(ValueError, match=r"'effects' names 'redy'.*ready"):
        load_quietly(LIBRARY, effects=["redy"], **options)


def test_the_aclnn_function_of_another_release_is_not_called():
    text = ENTRY.format(size="other", dtype="self") + "    op_api: v2.1\n    acl_op: all_version\n"
    assert load_warned(text)[1][1].endswith("it is only an acl_op, so it needs kernels=")
    op = load_quietly(text, kernels={"f": uo.Aclnn("aclnnMine")})["f"]
    assert op.infer([spec(2), spec(3), 7]) == (spec(3),)


def test_a_kernels_paths_start_at_the_file_that_loads(tmp_path):
    Path("ops.yaml").write_text(LIBRARY)
    Path("plugin").mkdir()
    Path("plugin/ops.py").write_text(
        "import unified_ops as uo\n"
        "kernels = {'ready': uo.Cpp('ready.cpp')}\n"
        "(op,) = uo.load_yaml('ops.yaml', namespace='ns', only=kernels, kernels=kernels)\n"
    )
    assert definition_of(runpy.run_path("plugin/ops.py")["op"]).directory == tmp_path / "plugin"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"only": ["raedy"]}, ValueError, "'only' names 'raedy', .* Did you mean 'ready'"),
        ({"only": ["fill_"]}, ValueError, "Did you mean 'fill_.Scalar'"),
        ({"only": ["zzz"]}, ValueError, "'zzz', which the file does not have.$"),
        ({"kernels": {"legasy": None}}, ValueError, "'kernels' .* Did you mean 'legacy'"),
        ({"inference": {"byhand": len}}, ValueError, "'inference' .* Did you mean 'by_hand'"),
        ({"only": 3}, TypeError, "'only' must be a list of names, got int 3"),
        ({"only": [None]}, TypeError, "'only' takes names, got None"),
        ({"kernels": ["ready"]}, TypeError, "'kernels' must be a dict"),
        ({"kernels": {"ready": "aclnnF"}}, TypeError, "ns::ready: .* got str 'aclnnF'"),
    ],
)
def test_a_mistaken_option_is_an_error(options, error, message):
    with pytest.raises(error, match=message):
        load(LIBRARY, **options)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("Custom", "custom"), ("custom_ops", "custom"), ("offical", "official")],
)
def test_a_section_that_resembles_a_known_one(typed, meant):
    _, lines = load_warned(f"{typed}:\nsymint:\nquant:\nautograd:\nbackend: NPU\nanchors:\n")
    assert lines == [f"ops.yaml:1: the section '{typed}' is not read. Did you mean '{meant}'?"]


GRADIENTS = """custom:
  - func: f(Tensor x, *, str mode="a") -> Tensor
    gen_opapi: &like_x {out: {size: x, dtype: x}, exec: aclnnF}
  - func: f_backward(Tensor grad, Tensor x, *, str mode="a") -> Tensor
    gen_opapi: *like_x
"""


def test_a_formula_passes_keyword_only_arguments_by_name():
    Path("d.yaml").write_text("backward:\n  - name: f\n    x: f_backward(grad, x, mode)\n")
    backward = load_quietly(GRADIENTS, derivatives="d.yaml")["f"].backward
    ours = SimpleNamespace(f_backward=lambda grad, x, *, mode: [grad, x, mode])
    xp = SimpleNamespace(ops=SimpleNamespace(ns=ours))
    assert backward({"grad_out": 1, "x": 2, "mode": "b"}, xp) == [1, 2, "b"]


@pytest.mark.parametrize(
    ("formula", "only", "reason"),
    [
        ("{name: f, x: 'f_backward(grad, x)'}", ["f"], "no gradient: 'f_backward' is not among"),
        ("{name: f, x: grad, version: v2.1}", None, "no gradient: it is for other releases"),
        ("{name: f, y: grad}", None, "the formula for 'y' names no argument"),
        ("{name: g, x: grad}", None, "an op that has no entry"),
    ],
)
def test_a_gradient_that_is_left_out_is_listed(formula, only, reason):
    Path("d.yaml").write_text(f"backward:\n  - {formula}\n")
    _, (title, row) = load_warned(GRADIENTS, derivatives="d.yaml", only=only)
    assert re.search(r"loaded (\d) of \1 entries, and left out 1 of the gradients", title)
    assert row.startswith("  d.yaml:2  ") and reason in row


def test_merge_lists_read_as_pyyaml_reads_them():
    text = "a: &a {x: p, y: p}\nb: &b {y: q, z: q, w: q}\nc:\n  w: r\n  <<: [*a, *b]\nd: {<<: *b}\n"
    assert documents.parse(text.encode(), "ops.yaml") == yaml.safe_load(text)


def steps(action):
    """How many times it calls or resumes a function."""
    events = []
    sys.setprofile(lambda *_: events.append(None))
    try:
        action()
    finally:
        sys.setprofile(None)
    return len(events)


@pytest.mark.parametrize(
    "line",
    ["k{0},", "k,", "k{0}: v,", "<<: [*a, *a],"],
    ids=["nulls", "repeats", "pairs", "merges"],
)
def test_work_is_linear_in_the_size_of_a_mapping(line):
    def work(size):
        text = "a: &a {x: y}\nb: {" + "\n ".join(map(line.format, range(size))) + "}"
        return steps(lambda: documents.parse(text.encode(), "ops.yaml"))

    assert work(800) <= 4.1 * work(200)


@pytest.mark.parametrize("uses", [1, 9], ids=["deep", "wide"])
def test_names_that_define_each_other_without_bound_are_skipped(uses):
    count = 2000 if uses == 1 else 5
    chain = "".join(f"        a{i}: {'+'.join([f'a{i + 1}'] * uses)}\n" for i in range(count))
    text = ENTRY.format(size="'{a0}'", dtype="self") + f"      new_params:\n{chain}"
    assert "nest too deeply" in load_warned(f"{text}        a{count}: n\n")[1][1]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ("custom:\n  - func: a\n\t- b", ":3: this is not YAML"),
        ("custom:\n  - func: f(Tensor x -> Tensor\n", ":2: .*expected"),
        ("custom:\n\n  - exec: aclnnF\n", ":3: the entry has no 'func'"),
        (b"custom:\n  - func: \xff\n", ":2: the file is not UTF-8"),
        ("a: &a [b]\nc:\n  <<: *a", ":3: '<<' takes a mapping, or a list of mappings"),
        ("custom: 3", ":1: 'custom' must be a list"),
        ("a: " + "[" * 40 + "]" * 40, ":1: the file is too complex. YAML may nest 32 deep"),
        (LAUGHS, ":.* 500000 values"),
        ("#" * (5 << 20), ": .* at most 4194304 bytes"),
    ],
    ids=range(9),
)
def test_a_malformed_file_gives_its_line(data, problem):
    with pytest.raises(uo.SchemaError, match=f"(?s)ops.yaml{problem}"):
        load(data)


@given(st.integers(0, len(TEXT)), st.integers(0, 30), st.text("-:{}[]&*!'\"\n ,.(<1a", max_size=5))
def test_a_damaged_file_loads_or_is_refused(start, length, insert):
    with contextlib.suppress(uo.SchemaError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert len(load(TEXT[:start] + insert + TEXT[start + length :])) <= 8
