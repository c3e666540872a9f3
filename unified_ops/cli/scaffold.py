"""The `new` command, which creates a plugin package."""

from __future__ import annotations

import importlib.util
import keyword
import re
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from unified_ops.cli import output
from unified_ops.core.errors import OpValueError
from unified_ops.core.plugins import registry
from unified_ops.core.plugins.catalog import RESERVED_NAMESPACES
from unified_ops.importers import descriptions, drafts
from unified_ops.kernels.ascend.header import read_header

_TEMPLATES = Path(__file__).parent / "templates"


def new(
    folder: Annotated[
        Path | None, typer.Argument(help="The folder to create. The package gets its name.")
    ] = None,
    header: Annotated[
        Path | None,
        typer.Option(
            "--from-header",
            help="Draft definitions from an ACLNN header. With no folder, print them.",
        ),
    ] = None,
    description: Annotated[
        Path | None,
        typer.Option(
            help="The operator's *_def.cpp, or its JSON for msopgen. "
            "With it, the draft has fewer guesses."
        ),
    ] = None,
    as_json: output.AsJson = False,
) -> None:
    """Create a plugin package with one working op and its test."""
    if folder is None and header is None:
        raise typer.BadParameter("give a folder, or --from-header, or both")
    if description is not None and header is None:
        raise typer.BadParameter("--description needs --from-header, which gives the C types")
    module = "vendor" if folder is None else _module_name(folder)
    definitions = _drafts(header, description, module) if header else {}
    if folder is None:
        text = "\n".join(definitions.values())
        return output.print_json(definitions) if as_json else print(text, end="")
    files = _files(folder.resolve().name, module, definitions)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    if as_json:
        return output.print_json({"namespace": module, "files": [folder / each for each in files]})
    print("\n".join(str(folder / name) for name in files))
    if any(drafts.GUESS in text for text in definitions.values()):
        print(f"\nNext: check each '{drafts.GUESS}' in those files, then pip install -e {folder}")
    else:
        print(f"\nNext: pip install -e {folder}{'' if header else ' && unified-ops check'}")


def _module_name(folder: Path) -> str:
    name = folder.resolve().name
    module = re.sub(r"[-.]", "_", name.lower())
    if not re.fullmatch(r"[a-z](\w*[a-z0-9])?", module, re.ASCII) or keyword.iskeyword(module):
        raise OpValueError(
            f"{name!r} is not a valid package name. Start with a letter, use only "
            "letters, digits and dashes, and avoid Python's keywords"
        )
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise OpValueError(f"{folder} already exists, and is not an empty folder")
    found = importlib.util.find_spec(module)
    if (found and found.origin) or module in (*RESERVED_NAMESPACES, *registry.list_ops()):
        raise OpValueError(f"the name {module!r} is taken by a module or an op. Choose another")
    return module


def _drafts(header: Path, description: Path | None, namespace: str) -> dict[str, str]:
    prototypes = read_header(header).values()
    if not prototypes:
        raise OpValueError(f"{header} declares no aclnn...GetWorkspaceSize function")
    found = descriptions.read(description) if description else []
    described = drafts.descriptions_for(prototypes, found)
    if found and not described:
        raise OpValueError(
            f"{description} describes {', '.join(each.name for each in found)}, "
            f"but {header} declares {', '.join(each.name for each in prototypes)}"
        )
    return {
        drafts.op_name(each): drafts.draft(each, namespace, described.get(each.name))
        for each in prototypes
    }


def _files(package: str, module: str, definitions: dict[str, str]) -> dict[str, str]:
    ops = list(definitions) or ["softplus"]
    words = {
        "package": package,
        "module": module,
        "ops": ", ".join(ops),
        "imports": "\n".join(f"from .{name} import {name}" for name in ops),
    }
    places = {
        "pyproject.toml": "pyproject.toml",
        f"src/{module}/__init__.py": "hooks.py",
        "tests/test_ops.py": "test_ops.py",
    }
    if not definitions:
        places |= {f"src/{module}/{name}": name for name in ("softplus.py", "softplus.cpp")}
    files = {
        place: Template((_TEMPLATES / f"{name}.in").read_text()).substitute(words)
        for place, name in places.items()
    }
    return files | {f"src/{module}/{name}.py": text for name, text in definitions.items()}
