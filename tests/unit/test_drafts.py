"""Drafting a definition from a header, with and without the operator's description."""

import contextlib
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.importing import spec
from typer.testing import CliRunner

import unified_ops as uo
from unified_ops.cli import app
from unified_ops.core.plugins.registry import definition_of
from unified_ops.importers import descriptions


def header(parameters, name="Mix"):
    """`C` stands for a const tensor, and `T` for one that is not."""
    parameters = re.sub(r"\bC ", "const aclTensor *", re.sub(r"\bT ", "aclTensor *", parameters))
    end = "uint64_t *workspaceSize, aclOpExecutor **executor"
    return f"aclnnStatus aclnn{name}GetWorkspaceSize({parameters}, {end});\n"


def new(text, description=None, file="mix_def.cpp", encoding="utf-8"):
    """The drafts that the command gives, by name."""
    Path("mix.h").write_text(text, encoding)
    command = ["new", "--json", "--from-header", "mix.h"]
    if description is not None:
        Path(file).write_text(description, encoding)
        command += ["--description", file]
    return json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)


def run(draft):
    """The op of a draft, and its guesses."""
    names = {}
    exec(draft, names)
    (op,) = (each for each in names.values() if isinstance(each, uo.Op))
    return definition_of(op), re.findall(r"# GUESS: (.*)", draft)


@pytest.mark.parametrize(
    ("parameters", "name", "written", "results", "guessed"),
    [
        (
            "C x, double s, C mixedOut, C rowMax, C rowSum",
            "Mix",
            "",
            "mixed_out row_max row_sum",
            "row_max row_sum",
        ),
        ("C x, C bias, char *mode, C y, C scale", "Mix", "", "y scale", "y scale"),
        ("C x, C out, C counts", "Mix", "", "out counts", "counts"),
        ("C x, aclIntArray *ends, C mask, C yOut", "Mix", "", "y_out", ""),
        ("C x, C mask, C y", "Mix", "", "y", "mask y"),
        ("C x, int64_t dim, C index, T y, T count, int8_t mode", "Mix", "", "y count", ""),
        ("C x, T y, C maskOut", "Mix", "", "y mask_out", ""),
        ("C gradOutput, C output, int64_t dim, T gradInput", "Mix", "", "grad_input", ""),
        ("C gradOutput, C output, C gradInput", "Mix", "", "grad_input", "output grad_input"),
        ("C x, T runningMean, C counts, T y", "Mix", "running_mean", "y", "running_mean"),
        ("C x, T state, double eps, C y", "Mix", "state", "y", "state y"),
        ("T selfRef, int64_t dim, C index, T outRef", "Mix", "self out", "", "index"),
        ("T stateRef, C x, bool flag, C yOut", "Mix", "state", "y_out", ""),
        ("T selfRef, int64_t dim, C index", "InplaceMix", "self", "", ""),
        ("T self, C other", "InplaceMix", "self", "", "self"),
    ],
)
def test_what_a_header_says_of_each_tensor(parameters, name, written, results, guessed):
    (draft,) = new(header(parameters, name)).values()
    op, guesses = run(draft)
    assert [op.argument_names[index] for index in op.mutated] == written.split()
    assert [each.name for each in op.results] == results.split()
    subjects = [found[1] for each in guesses if (found := re.match(r"(.*) is [\w ]+: ", each))]
    assert re.findall(r"\w+", " ".join(subjects).replace("each of", "")) == guessed.split()
    assert [each for each in guesses if each.startswith("the shape")] == [
        f"the shape and dtype of {each}." for each in results.split()
    ]


HEADER = header(
    "C x, C bias, T state, double eps, char *mode, bool exact, aclIntArray *dims, C y, C rowScale"
)
DEF = """#include "register/op_def_registry.h"
namespace ops {
static const std::vector<ge::DataType> HALVES = {ge::DT_FLOAT16, ge::DT_BF16};
class Mix : public OpDef {
 public:
  explicit Mix(const char *name) : OpDef(name) {
    this->Input("x").ParamType(REQUIRED).DataType(HALVES).Format({ge::FORMAT_ND, ge::FORMAT_ND});
    // this->Output("x");
    this->Input("bias")
        .ParamType(OPTIONAL)  /* 可选 */
        .DataType({ge::DT_FLOAT, ge::DT_FLOAT});
    this->Input("state").DataType({ge::DT_INT8, ge::DT_INT32});
    this->Output("y").DataType({ge::DT_FLOAT16, ge::DT_BF16});
    this->Output("row_scale").DataTypeList({ge::DT_FLOAT});
    this->Output("state").DataType({ge::DT_INT8, ge::DT_INT32});
    this->Attr("eps").AttrType(OPTIONAL).Float(1e-6f);
    this->Attr("mode").AttrType(OPTIONAL).String("a//b");
    this->Attr("exact").AttrType(OPTIONAL).Bool(false);
    this->Attr("dims").AttrType(OPTIONAL).ListInt({0, -1});
  }
};
}
"""
JSON = json.dumps(
    [
        {"op": "Other", "input_desc": [{"name": "y"}]},
        {
            "op": "Mix",
            "input_desc": [
                {"name": "x", "param_type": "required", "type": ["fp16", "bfloat16"]},
                {"name": "bias", "param_type": "optional", "type": ["float", "float"]},
                {"name": "state", "type": ["int8", "int32"]},
            ],
            "output_desc": [
                {"name": "y", "type": ["half", "bf16"]},
                {"name": "row_scale", "type": ["fp32", "float"]},
                {"name": "state", "type": ["int8", "int32"]},
            ],
            "attr": [
                {"name": name, "param_type": "optional", "type": kind, "default_value": value}
                for name, kind, value in [
                    ("eps", "float", "1e-6"),
                    ("mode", "string", "a//b"),
                    ("exact", "bool", False),
                    ("dims", "list_int", [0, -1]),
                ]
            ],
        },
    ]
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize(
    ("file", "text"), [("a_def.cpp", DEF), ("a.json", JSON)], ids=["C++", "JSON"]
)
def test_a_description_leaves_only_the_shapes_to_guess(file, text, encoding):
    op, guesses = run(new(HEADER, text, file, encoding)["mix"])
    assert str(op.schema) == (
        "vendor::mix(Tensor x, Tensor? bias, Tensor(a2!) state, float eps=1e-6, "
        'str mode="a//b", bool exact=False, int[] dims=[0, -1]) -> (Tensor y, Tensor row_scale)'
    )
    assert guesses == ["the shape of y.", "the shape of row_scale."]
    values = op.bind([spec(2, dtype="bfloat16"), None, spec(2, dtype="int32")], {})
    assert [each.dtype for each in op.infer(values)] == ["bfloat16", "float32", "int32"]


@pytest.mark.parametrize("end", ["\r\n", "\r"], ids=["CRLF", "CR"])
def test_a_comment_ends_with_its_line(end):
    assert new(f"// a{end}{HEADER}", DEF.replace("\n", end)) == new(HEADER, DEF)


def test_a_header_alone_does_not_say_which_tensors_may_be_null():
    _, guesses = run(new(header("C x, C bias, C maskOptional, T y"))["mix"])
    assert guesses[0].startswith("bias cannot be null.")


@pytest.mark.parametrize(
    ("old", "new_text", "guess"),
    [
        ("DataTypeList({ge::DT_FLOAT})", "DataType(made())", "the shape and dtype of row_scale."),
        ("  }\n", '  soc.Output("y").DataType({ge::DT_INT8}); }\n', "the shape and dtype of y."),
        ("Mix", "Blend", "the description of Blend also applies to aclnnMix."),
        ('this->Output("y")', "", "the function writes 3 of its tensors, though its description"),
    ],
    ids=["a computed list", "another SoC", "another name", "fewer outputs"],
)
def test_what_a_description_leaves_open_is_marked(old, new_text, guess):
    _, guesses = run(new(HEADER, DEF.replace(old, new_text))["mix"])
    assert [each for each in guesses if each.startswith(guess)]


def test_a_default_that_is_a_macro_is_left_out_with_those_before_it():
    op, _ = run(new(HEADER, DEF.replace('"a//b"', "MODE"))["mix"])
    assert "float eps, str mode, bool exact=False, int[] dims=[0, -1])" in str(op.schema)


def test_results_under_other_names_are_found_by_their_count():
    op, guesses = run(new(header("C x, C bias, T stateRef, C first, C second"), DEF)["mix"])
    assert [each.name for each in op.results] == ["first", "second"]
    assert guesses[0] == "each of first, second is a result: the description has 3 outputs."


def test_a_description_serves_only_the_functions_named_after_it():
    drafts = new(HEADER + HEADER.replace("Mix", "MixV2") + HEADER.replace("Mix", "Stir"), DEF)
    assert ["Tensor? bias" in each for each in drafts.values()] == [True, True, False]


@pytest.mark.parametrize(
    ("file", "text", "problem"),
    [
        ("a.cpp", HEADER, "a.cpp describes no operator"),
        ("a.json", '{"Mix": {"opInfo": {}}}', "a.json describes no operator"),
        ("a.json", '[\n{"op": ', "a.json:2: this is not JSON"),
        ("a.json", "[" * 100_000, "nests too deeply"),
        ("a.json", '{"op": "Mix", "input_desc": [3]}', "'input_desc' of Mix must be a list of"),
        ("a.cpp", "class Mix : public OpDef {};", "found no input or output for the operator Mix"),
        (
            "a.json",
            JSON.replace("Mix", "Stir"),
            "describes Other, Stir, but mix.h declares aclnnMix",
        ),
    ],
    ids=range(7),
)
def test_a_description_that_cannot_serve(file, text, problem):
    with pytest.raises(uo.UnifiedOpsError, match=problem):
        new(HEADER, text, file)


def test_a_description_needs_a_header():
    result = CliRunner().invoke(app, ["new", "my-ops", "--description", "mix_def.cpp"])
    assert result.exit_code == 2 and not Path("my-ops").exists()


@given(st.sampled_from([DEF, JSON]), st.integers(0, 900), st.text('/*"\\\n(){}[],.:1', max_size=5))
def test_a_damaged_description_is_read_or_refused(text, start, insert):
    with contextlib.suppress(uo.SchemaError):
        found = descriptions.parse(text[:start] + insert + text[start + 3 :], "file")
        assert all(each.inputs or each.outputs for each in found)


def test_a_function_with_no_input_tensor_gets_a_draft():
    op, guesses = run(new(header("int64_t count, T out"))["mix"])
    assert str(op.schema).endswith("mix(int count) -> Tensor out")
    assert "the shape and dtype of out." in guesses
