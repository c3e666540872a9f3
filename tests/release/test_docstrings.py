"""The docstrings behind the reference pages are complete, and their examples are right."""

import importlib
import json
import sys

import pytest
from support import ROOT, run

import unified_ops as uo
from unified_ops.core.plugins import registry
from unified_ops.core.plugins.hooks import PROJECT

OPS = [op for op in registry.definitions() if op.package == PROJECT and not op.private]

# The examples register ops and start the simulator, so they get a process of their own.
RUN_EXAMPLES = """
import doctest, json, sys
import numpy as np
import unified_ops as uo

uo.testing.simulate_ascend()
np.set_printoptions(precision=4, suppress=True)
runner = doctest.DocTestRunner()
for name, text in json.load(open("examples.json")).items():
    names = {"np": np, "uo": uo, "__name__": "example"}
    runner.run(doctest.DocTestParser().get_doctest(text, names, name, None, 0))
sys.exit(runner.failures > 0 or runner.tries == 0)
"""


@pytest.fixture
def parse(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return importlib.import_module("generators.docstrings").parse


@pytest.fixture
def entries(parse):
    """Every public name, and each method that the API reference shows."""
    api = importlib.import_module("generators.api")
    return [entry for page in api.PAGES for entry in api.entries(page)]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_an_op_has_a_formula_an_example_and_an_entry_for_each_argument_and_result(op, parse):
    doc = parse(op.doc)
    assert {"Formula", "Example"} <= set(doc.sections)
    assert f"uo.numpy.{op.name}(" in doc.sections["Example"]
    assert sorted(doc.names("Args")) == sorted(op.argument_names)
    assert ("Returns" in doc.sections) == bool(op.schema.returns)
    if len(op.schema.returns) > 1:
        assert doc.names("Returns") == [each.name for each in op.schema.returns]


@pytest.mark.slow
def test_every_public_name_has_a_docstring_that_lists_its_parameters(entries, parse):
    assert set(uo.__all__) <= {each.name for each in entries}
    assert [each.name for each in entries if not each.doc] == []
    # A method that an adapter overrides or calls may describe its parameters in a sentence.
    called = [e for e in entries if e.signature and not (e.is_method and "extend" in e.module)]
    listed = {e.name: {name.lstrip("*") for name in parse(e.doc).names("Args")} for e in called}
    assert listed == {each.name: set(each.signature.parameters) for each in called}


@pytest.mark.slow
def test_what_an_author_or_a_user_calls_has_an_example(entries):
    called = [
        each
        for each in entries
        if each.module == "unified_ops" or (each.signature and "extend" not in each.module)
    ]
    assert [each.name for each in called if not each.is_method and ">>>" not in each.doc] == []


@pytest.mark.slow
def test_every_example_prints_what_it_shows(entries, tmp_path):
    examples = {f"the op {op.name}": op.doc for op in OPS}
    examples |= {f"{each.module}.{each.name}": each.doc for each in entries}
    examples |= {each.module: sys.modules[each.module].__doc__ for each in entries}
    (tmp_path / "examples.json").write_text(json.dumps(examples))
    run([sys.executable, "-c", RUN_EXAMPLES])
