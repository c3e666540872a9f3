"""The manual's code runs, its links lead somewhere, and its generated parts are current."""

import functools
import re
import runpy
import sys

import pytest
from support import ROOT, run
from support.manual import code_blocks

from unified_ops.typing import Namespace

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# test_translations.py shows that a translated page has the code of the English one.
ENGLISH = [page for page in PAGES if page.parent.name != "zh" and ".zh-" not in page.name]
PACKAGE = ROOT / "unified_ops"


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


@functools.cache
def text_of(folder, *patterns):
    return "".join(path.read_text() for each in patterns for path in folder.rglob(each))


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in ENGLISH if code_blocks(p, "python")], ids=name_of)
def test_the_code_of_a_page_runs_as_one_script(page, tmp_path):
    """A C++ or YAML block that opens with a file's name is written to that file first."""
    for block in code_blocks(page, "cpp") + code_blocks(page, "yaml"):
        if named := re.match(r"(?://|#) (\w+\.\w+)\n", block):
            (tmp_path / named[1]).write_text(block)
    (tmp_path / "page.py").write_text("\n".join(code_blocks(page, "python")))
    run([sys.executable, "page.py"])


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_named_tests_exist(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text())
    links = re.findall(r"\]\((?!#|https?:)([^)# ]+)[#)]", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    tests = text_of(ROOT / "tests", "*.py")
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []


@pytest.mark.slow
def test_the_stubs_and_the_reference_pages_are_current(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    files = runpy.run_path(ROOT / "tools/generate.py")["files"]()
    stale = [path for path, text in files.items() if not path.exists() or path.read_text() != text]
    stale += set(ROOT.glob("docs/reference/ops/*")) - set(files)
    assert stale == [], "run `python tools/generate.py`"


def test_the_cpp_reference_quotes_the_headers():
    """Each line of a block with no `#include` is a declaration, up to its semicolon."""

    def squeezed(code):
        return re.sub(r"\s", "", code)

    headers = squeezed(text_of(PACKAGE / "kernels/csrc/include", "*.h"))
    blocks = code_blocks(ROOT / "docs/reference/cpp.md", "cpp")
    code = "".join(re.sub(r"//.*", "", each) for each in blocks if "#include" not in each)
    declarations = [each.strip() for each in code.split(";") if each.strip()]
    assert len(declarations) > 50
    assert [each for each in declarations if squeezed(each) not in headers] == []


def test_the_page_of_environment_variables_lists_those_that_the_package_reads():
    read = re.findall(r'"(UNIFIED_OPS_[A-Z_]+)"', text_of(PACKAGE, "*.py", "*.h", "*.cpp"))
    listed = re.findall(
        r"UNIFIED_OPS_[A-Z_]+", (ROOT / "docs/reference/environment.md").read_text()
    )
    assert set(listed) == set(read)


def test_the_page_about_xp_lists_every_function():
    listed = set(re.findall(r"`(\w+)[`(]", (ROOT / "docs/reference/xp.md").read_text()))
    assert {name for name in vars(Namespace) if not name.startswith("_")} - listed == set()


@pytest.mark.slow
def test_the_demo():
    lines = run([sys.executable, ROOT / "examples/demo.py"]).stdout.splitlines()
    # By hand: the root mean square of 1 and -7 is 5.
    assert [line[11:] for line in lines] == [lines[0][11:]] * 3 and "y = [0.2, -2.8," in lines[0]
