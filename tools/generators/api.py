"""Write the Python API reference from the docstrings of the public names."""

import ast
import functools
import importlib
import inspect
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from generators import NOTICE, ROOT, docstrings

# The title of each page, and the modules whose `__all__` it describes.
PAGES = {
    "python": ("Python API", ["unified_ops"]),
    "testing": ("Testing API", ["unified_ops.testing", "unified_ops.testing.simulator"]),
    "integrations": ("Transformers API", ["unified_ops.integrations.transformers"]),
    "typing": ("Types", ["unified_ops.typing"]),
    "extend": ("Extension API", ["unified_ops.extend"]),
}

# The names of `unified_ops`, in the order of reading.
GROUPS = {
    "Defining an op": "op Op TensorSpec check broadcast_shapes at_most parse_schema load_yaml",
    "Registering ops": "register list_ops get_op hookimpl",
    "Kernels": "Cpp Prebuilt OpBuilder Aclnn AclOp Python",
    "Calling ops": "trace communicator_name",
    "Errors": "UnifiedOpsError SchemaError BuildError",
}

# The methods that users call or override. The package's own code calls the others.
METHODS = {
    "Op": "reference backward independent samples",
    "OpBuilder": "build load get_sources get_include_paths get_cflags get_ldflags get_fingerprint",
    "Aclnn": "sequence require typed scalar scratch constant view span labelled relabel",
    "AclOp": "host",
    "Sampler": "sizes tensor array call",
    "Case": "fails without_gradient within",
    "Simulator": "operator aclop communicator synchronize verify take_violations count fail "
    "cancel_failures",
    "Operator": "limits",
    "Adapter": "install classes build describe harness",
    "Definition": "bind normalize map_tensors infer",
    "Harness": "tensor host_tensor array dtype device has_dtype transposed expanded seed call "
    "reference gradients second_gradients declines",
}

# Users construct these classes. They only receive the objects of the others.
CONSTRUCTED = {"TensorSpec", "Cpp", "Prebuilt", "OpBuilder", "Aclnn", "AclOp", "Python", "Backend"}

# Modules with a public name that is neither a class nor a function. The string that follows its
# assignment is its docstring.
ASSIGNING = ("unified_ops.typing", "unified_ops.core.plugins.hooks")

NOTE = """\
The examples assume `import numpy as np` and `import unified_ops as uo`. The tests run each one
that is not marked `+SKIP`."""


@dataclass(frozen=True)
class Entry:
    """A public name, such as "op" or "Op.reference"."""

    module: str
    name: str
    value: object
    doc: str

    @property
    def is_method(self) -> bool:
        return "." in self.name

    @property
    def signature(self) -> inspect.Signature | None:
        """How users call it, without `self`. None if they do not call it."""
        if not (inspect.isroutine(self.value) or self.name in CONSTRUCTED):
            return None
        signature = inspect.signature(self.value)
        parameters = [each for each in signature.parameters.values() if each.name != "self"]
        return signature.replace(parameters=parameters)


def entries(page: str) -> list[Entry]:
    found: dict[str, list[Entry]] = {}
    for module in PAGES[page][1]:
        for name in _names(module):
            found.setdefault(name, list(_entries_of(module, name)))
    return [entry for each in found.values() for entry in each]


def files() -> dict[Path, str]:
    return {ROOT / f"docs/reference/{page}.md": _page(page) for page in PAGES}


def _names(module: str) -> list[str]:
    names = importlib.import_module(module).__all__
    if module != "unified_ops":
        return sorted(names, key=lambda name: (name[0].isupper(), name))
    return sorted(names, key=" ".join(GROUPS.values()).split().index)


def _entries_of(module: str, name: str) -> Iterator[Entry]:
    value = getattr(importlib.import_module(module), name)
    doc = _assigned().get(name) or inspect.cleandoc(value.__doc__ or "")
    yield Entry(module, name, value, doc)
    for method in METHODS.get(name, "").split():
        function = getattr(value, method)
        yield Entry(module, f"{name}.{method}", function, inspect.getdoc(function) or "")


@functools.cache
def _assigned() -> dict[str, str]:
    docs = {}
    for module in map(importlib.import_module, ASSIGNING):
        for first, second in itertools.pairwise(ast.parse(inspect.getsource(module)).body):
            if isinstance(first, ast.Assign | ast.AnnAssign) and isinstance(second, ast.Expr):
                name = re.match(r"\w+", ast.unparse(first))[0]
                docs[name] = inspect.cleandoc(ast.literal_eval(second.value))
    return docs


def _page(page: str) -> str:
    title, modules = PAGES[page]
    about = inspect.getdoc(importlib.import_module(modules[0]))
    parts = [f"# {title}", f"<!-- {NOTICE} -->", *_body(about), NOTE]
    first_of_group = {names.split()[0]: group for group, names in GROUPS.items()}
    for entry in entries(page):
        level = 2 + entry.is_method + (page == "python")
        if page == "python" and entry.name in first_of_group:
            parts.append(f"## {first_of_group[entry.name]}")
        parts += [f"{'#' * level} {entry.name}", f"```py\n{_declaration(entry)}\n```"]
        parts += _body(entry.doc)
    return "\n\n".join(parts) + "\n"


def _body(text: str) -> list[str]:
    doc = docstrings.parse(text)
    parts = [each for each in (doc.summary, doc.prose) if each]
    for section in doc.sections:
        parts += [f"**{docstrings.TITLES[section]}**", doc.markdown(section)]
    return parts


def _declaration(entry: Entry) -> str:
    # An integration must be imported by its whole name.
    module = re.sub(r"^unified_ops(?!\.integrations)", "uo", entry.module)
    name = entry.name if entry.is_method else f"{module}.{entry.name}"
    if (signature := entry.signature) is None:
        is_alias = entry.module == "unified_ops.typing" and entry.name in _assigned()
        if is_alias:
            return f"{name} = {_unqualified(str(entry.value))}"
        return f"class {name}" if inspect.isclass(entry.value) else name
    if inspect.isclass(entry.value):
        name, signature = f"class {name}", signature.replace(return_annotation=signature.empty)
    parameters = [
        each.replace(annotation=_Text.of(each.annotation)) for each in signature.parameters.values()
    ]
    returns = _Text.of(signature.return_annotation)
    text = str(signature.replace(parameters=parameters, return_annotation=returns))
    if len(name + text) > 80:
        inside, arrow, result = text[1:].rpartition(") -> ")
        lines = "".join(f"    {each},\n" for each in _split(inside if arrow else text[1:-1]))
        text = f"(\n{lines})" + (f" -> {result}" if arrow else "")
    return name + re.sub(r"<class '(\w+)'>", r"\1", text).replace("'", '"')


def _split(parameters: str) -> list[str]:
    """Split at the commas that are outside brackets."""
    parts: list[str] = []
    for piece in parameters.split(", "):
        is_open = parts and sum(map(parts[-1].count, "([")) > sum(map(parts[-1].count, ")]"))
        parts.append(f"{parts.pop()}, {piece}" if is_open else piece)
    return parts


def _unqualified(annotation: str) -> str:
    """Keep only the name of each class, as in `Module` for `torch.nn.modules.module.Module`."""
    return re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Z])", "", annotation)


class _Text(str):
    """An annotation that a signature prints without quotes."""

    __repr__ = str.__str__

    @classmethod
    def of(cls, annotation: object) -> object:
        if annotation is inspect.Signature.empty:
            return annotation
        text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
        return cls(_unqualified(text))
