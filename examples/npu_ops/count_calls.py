"""Rank torch_npu's functions by their call sites in a checkout, leaving out its tests.

python count_calls.py path/to/vllm-ascend
"""

import ast
import re
import sys
from collections import defaultdict
from pathlib import Path

CALLEE = re.compile(r"(?:torch_npu(?:\.atb)?|torch\.ops\.(?:npu|atb))\.(\w+)(?:\.default|\.out)?")


def ranking(root: Path) -> list[tuple[str, int, int]]:
    """Each function with its call sites and its files. A tie goes by files, and then by name."""
    sites = defaultdict(list)
    for path in root.rglob("*.py"):
        if {"test", "tests"}.isdisjoint(path.relative_to(root).parts):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Call) and (
                    found := CALLEE.fullmatch(ast.unparse(node.func))
                ):
                    sites[found[1]].append(path)
    rows = [(name, len(paths), len(set(paths))) for name, paths in sites.items()]
    return sorted(rows, key=lambda row: (-row[1], -row[2], row[0]))


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    for name, calls, files in ranking(Path(sys.argv[1])):
        print(f"{calls:3} calls in {files:2} files  {name}")
