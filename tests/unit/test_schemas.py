"""Parsing and printing schemas."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.importing import FULL

import unified_ops as uo


def test_a_schema_has_its_parts_and_prints_as_itself():
    schema = uo.parse_schema(FULL)
    assert (schema.name, str(schema)) == ("acme::pad.circular", FULL)
    assert [each.name for each in schema.arguments][:3] == ["self", "bias", "state"]
    assert [each.name for each in schema.returns] == ["y", "mask", "rest"]


@pytest.mark.parametrize(
    ("returns", "names"), [("Tensor", ["out"]), ("(Tensor, Tensor)", ["out0", "out1"])]
)
def test_unnamed_results(returns, names):
    assert [each.name for each in uo.parse_schema(f"f(Tensor x) -> {returns}").returns] == names


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("f(Tensor x, Storage? s) -> Tensor", "Storage is not supported.*column 13"),
        ("f(MemoryFormat form=channels_last) -> Tensor", "a default for MemoryFormat"),
        ("f(Tensor x) -> int[]", r"int\[\] is not supported"),
        ("f(Tensor(a) x) -> Tensor(a)", "a view"),
        ("f(Tensor x, int x) -> Tensor", "two arguments are named 'x'"),
        ("f(Tensor x, int a=1, int b) -> Tensor", "'b' has no default"),
        ("f(Tensor x, int n=0.5) -> Tensor", "column 19"),
        ("f(Tensor x -> Tensor", "expected.*column 12"),
        ("", "expected"),
        (f"f({', '.join(f'Tensor x{i}' for i in range(65))}) -> Tensor", "at most 64 arguments"),
        ("f(Tensor x) -> Tensor" + " " * 9000, "8192"),
    ],
    ids=range(11),
)
def test_a_refusal_points_at_the_place(text, problem):
    with pytest.raises(uo.SchemaError, match=f"(?s){problem}"):
        uo.parse_schema(text)


WHOLE = st.integers(-(2**63), 2**63 - 1)
REAL = st.floats(allow_nan=False, allow_infinity=False)
DEFAULTS = {
    "Tensor?": st.just(None),
    "int": WHOLE,
    "SymInt": WHOLE,
    "float": REAL,
    "bool": st.booleans(),
    "Scalar": WHOLE | REAL,
    "int[]": st.lists(WHOLE, max_size=3),
    "float[]?": st.none() | st.lists(REAL, max_size=3),
    "str": st.text("ab ,)=*", max_size=5),
}
ATTRIBUTES = st.sampled_from(list(DEFAULTS)).flatmap(lambda k: st.tuples(st.just(k), DEFAULTS[k]))


@given(st.lists(ATTRIBUTES, max_size=8), st.integers(0, 8), st.sampled_from(["", " ", "\n  "]))
def test_a_schema_survives_printing_and_parsing(attributes, star, space):
    parts = [f"{kind} a{i}{space}={space}{value!r}" for i, (kind, value) in enumerate(attributes)]
    parts[star:] = ["*", *parts[star:]] if parts[star:] else []
    schema = uo.parse_schema(f"ns::f({f',{space}'.join(['Tensor x', *parts])}){space}-> Tensor")
    assert [each.default for each in schema.arguments[1:]] == [
        tuple(value) if isinstance(value, list) else value for _, value in attributes
    ]
    assert uo.parse_schema(str(schema)) == schema


@given(
    st.integers(0, len(FULL)), st.integers(0, 12), st.text("()[]?!*=,.:-> \"'\\1eé\0", max_size=4)
)
def test_a_damaged_schema_parses_or_is_refused(start, length, insert):
    with contextlib.suppress(uo.SchemaError):
        schema = uo.parse_schema(FULL[:start] + insert + FULL[start + length :])
        assert uo.parse_schema(str(schema)) == schema
