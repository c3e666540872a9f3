"""A framework's private names stand in its adapter's `internals`, and a rename there is loud."""

import ast

import pytest
from support import FRAMEWORKS, ROOT

ADAPTERS = ROOT / "unified_ops/adapters"
# Public, for all their spelling.
NAMED_TUPLES = {"_asdict", "_fields", "_replace"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLES


def private_uses(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            is_own = ast.unparse(node.value) in ("self", "cls", "super()")
            names = [] if is_own else [node.attr]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", None) or "", *(each.name for each in node.names)]
            names = ".".join(paths).split(".")
        elif is_lookup(node) and isinstance(node.args[1], ast.Constant):
            names = [node.args[1].value]
        else:
            continue
        yield from (f"line {node.lineno}: {name}" for name in names if is_private(name))


def is_lookup(node):
    return isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr")


def quiet_lookups(source):
    calls = filter(is_lookup, ast.walk(ast.parse(source)))
    return [ast.unparse(each) for each in calls if len(each.args) == 3 or each.func.id == "hasattr"]


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_private_names_stand_only_in_internals(name):
    files = [path for path in (ADAPTERS / name).rglob("*.py") if "internals" not in str(path)]
    assert files
    assert [f"{path.name}, {use}" for path in files for use in private_uses(path.read_text())] == []


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_internals_look_nothing_up_with_a_default(name):
    files = [path for path in (ADAPTERS / name).rglob("*.py") if "internals" in str(path)]
    assert files
    assert [each for path in files for each in quiet_lookups(path.read_text())] == []


def test_each_way_to_reach_a_private_name_is_seen():
    source = "import a._b\nfrom c import _d\ne._f\ngetattr(g, '_h', None)\nself._own\ni.__doc__"
    assert sorted(use[-2:] for use in private_uses(source)) == ["_b", "_d", "_f", "_h"]
    assert quiet_lookups(source) == ["getattr(g, '_h', None)"]
