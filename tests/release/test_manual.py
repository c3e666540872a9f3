"""The manual's code runs, its links lead somewhere, and its generated parts are current."""

import re
import runpy
import sys

import pytest
from support import ROOT, run
from support.manual import code_blocks

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def name_of(page):
    return page.name


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in sorted(PAGES) if code_blocks(p, "python")], ids=name_of
)
def test_the_code_of_a_page_runs_as_one_script(page, tmp_path):
    """A C++ or YAML block that opens with a file's name is written to that file first."""
    for block in code_blocks(page, "cpp") + code_blocks(page, "yaml"):
        if named := re.match(r"(?://|#) (\w+\.\w+)\n", block):
            (tmp_path / named[1]).write_text(block)
    (tmp_path / "page.py").write_text("\n".join(code_blocks(page, "python")))
    run([sys.executable, "page.py"])


@pytest.mark.parametrize("page", sorted(PAGES), ids=name_of)
def test_links_and_named_tests_exist(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text())
    links = re.findall(r"\]\((?!#|https?:)([^)# ]+)[#)]", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []


def test_the_stubs_and_the_operator_reference_are_current():
    for path, text in runpy.run_path(ROOT / "tools/generate.py")["files"]().items():
        assert path.read_text() == text, "run `python tools/generate.py`"


@pytest.mark.slow
def test_the_demo():
    lines = run([sys.executable, ROOT / "examples/demo.py"]).stdout.splitlines()
    # By hand: the root mean square of 1 and -7 is 5.
    assert [line[11:] for line in lines] == [lines[0][11:]] * 3 and "y = [0.2, -2.8," in lines[0]
