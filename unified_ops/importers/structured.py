"""Create an op's inference and its ACLNN kernel from an entry's `gen_opapi` section."""

from __future__ import annotations

from collections.abc import Callable

from unified_ops.core.schema.model import PLACEMENTS, Schema, python_name
from unified_ops.core.shapes.checks import check
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.importers import expressions
from unified_ops.importers.documents import Mapping, Value
from unified_ops.importers.evaluation import Evaluator, Scope, Values, by_name
from unified_ops.importers.expressions import Node, Unsupported
from unified_ops.importers.result_types import dtype_of
from unified_ops.importers.sizes import shape_of
from unified_ops.importers.vocabulary import plain_name
from unified_ops.kernels.ascend import c_types
from unified_ops.kernels.ascend.kernel import Aclnn

_NOT_RESULTS = ("exec", "new_params", "structured_inherit")


class Structured:
    """`recipe` is the entry's `gen_opapi`, and `parent` is the schema that it was written for.

    `parent` differs from `schema` if the entry inherits its recipe from another entry.
    """

    def __init__(self, schema: Schema, recipe: Mapping, parent: Schema) -> None:
        self._schema, self._recipe = schema, recipe
        self._arguments = {each.name: each.python_name for each in schema.arguments}
        self._parent = parent
        self._definitions = _texts(recipe, recipe.get("new_params") or Mapping())
        described = {
            k: v for k, v in recipe.items() if k not in _NOT_RESULTS and isinstance(v, Mapping)
        }
        self._described = {name: _texts(recipe, fields) for name, fields in described.items()}
        fresh = [each.name for each in schema.returns if not each.type.mutated]
        names = [name for name in described if name not in self._arguments]
        if len(names) < len(fresh):
            raise Unsupported(
                f"gen_opapi gives a size and dtype for only {len(names)} of {len(fresh)} results"
            )
        # Maps the recipe's name for each result to the schema's name.
        self._results = dict(zip(names, fresh, strict=False))
        # An in-place op may inherit from an `out` overload. Its `out` is then the written input.
        self._aliases = (
            dict.fromkeys(names[len(fresh) :], self._first_mutated()) if names[len(fresh) :] else {}
        )

    def inference(self) -> Callable[..., object]:
        if any(each.type.is_list for each in self._schema.returns):
            raise Unsupported("a result that is a list needs inference=")
        if not all(each.type.is_tensor for each in self._schema.returns):
            raise Unsupported("a result that is a number needs inference=")
        scope = Scope(self._arguments, self._definitions)
        fresh = [self._spec(name, scope) for name in self._results]
        given = {
            name: self._size(name, scope) for name in self._described if name in self._arguments
        }
        scope.used.update(given)
        by_alias = {
            each.type.alias: each.name for each in self._schema.arguments if each.type.mutated
        }
        returned = [by_alias.get(each.type.alias) for each in self._schema.returns]
        scope.used.update(filter(None, returned))

        def infer(values: Values) -> object:
            for name, size in given.items():
                shape = shape_of(size(values))
                check(
                    values[name].shape == shape,
                    f"'{name}' has shape {values[name].shape}, but must have {shape}",
                )
            supply = iter(fresh)
            specs = tuple(values[name] if name else next(supply)(values) for name in returned)
            return specs[0] if len(specs) == 1 else specs or None

        return by_name(infer, {self._arguments[name]: name for name in sorted(scope.used)})

    def kernel(self) -> Aclnn:
        text = self._recipe.get("exec")
        if not isinstance(text, str):
            raise self._recipe.error("gen_opapi needs an 'exec' that names an ACLNN function")
        function, _, listed = (part.strip() for part in text.partition(","))
        for each in self._schema.arguments:
            # A recipe has no way to pass a seed and an offset, or to leave out a Device.
            if each.type.base in ("Generator", *PLACEMENTS):
                raise Unsupported(f"'{each.name}' is a {each.type.base}, so it needs kernels=")
        if not listed and self._parent is self._schema and not self._definitions:
            return Aclnn(function)
        names = {**self._arguments, **{k: python_name(v) for k, v in self._results.items()}}
        for name, parameter in self._aliases.items():
            names[name] = self._arguments[parameter]
        order = [each.name for each in self._parent.arguments]
        order += [name for name in self._results if name not in order]
        nodes = expressions.parse_list(listed) if listed else [Node("name", name) for name in order]
        scope = Scope(names, self._definitions)
        parts = [self._parameter(node, scope) for node in nodes]
        used = {names[name] for name in scope.used}

        def parameters(values: Values) -> list[object]:
            return [part({name: values[names[name]] for name in scope.used}) for part in parts]

        return Aclnn(function, by_name(parameters, {name: name for name in sorted(used)}))

    def _parameter(self, node: Node, scope: Scope) -> Evaluator:
        """The value of one ACLNN parameter. One that new_params converts keeps that C type."""
        if node.kind == "name" and node.name in self._definitions:
            made = _made_as(self._definitions[node.name])
            if made is not None:
                value = scope.compile(made[1])
                return lambda values: Aclnn.typed(value(values), made[0])
        return scope.compile(node)

    def _size(self, name: str, scope: Scope) -> Evaluator:
        return scope.compile(self._described[name].get("size", name))

    def _spec(self, name: str, scope: Scope) -> Evaluator:
        fields = self._described[name]
        if "size" not in fields or "dtype" not in fields:
            raise Unsupported(f"the result '{name}' lacks a size or a dtype")
        size = scope.compile(fields["size"])
        # In OpPlugin, `dtype: out` means the dtype of the tensor that the caller passes as `out`.
        # There is no such tensor here, so use the first input's dtype.
        dtype = scope.compile(
            self._schema.arguments[0].name if fields["dtype"] == name else fields["dtype"]
        )
        return lambda values: TensorSpec(shape_of(size(values)), dtype_of(dtype(values)))

    def _first_mutated(self) -> str:
        for each in self._schema.arguments:
            if each.type.mutated:
                return each.name
        raise Unsupported("gen_opapi describes more results than the schema has")


def _made_as(text: str) -> tuple[str, Node] | None:
    """The C type and value of a conversion, like `at::Scalar(1)` or `static_cast<float>(x)`."""
    node = expressions.parse(text)
    if node.kind != "call" or len(node.operands) != 1:
        return None
    name, template = plain_name(node.name), node.template
    c_type = {"Scalar": c_types.SCALAR, "static_cast": template, "int": "int32_t"}.get(name, name)
    c_type = "int32_t" if c_type == "int" else c_type
    return (c_type, node.operands[0]) if c_type in c_types.C_TYPES else None


def _texts(recipe: Mapping, fields: Value) -> dict[str, str]:
    """A mapping's values as C++ text. YAML reads an unquoted `{a, b}` as a mapping of nulls."""
    if not isinstance(fields, Mapping):
        raise recipe.error("new_params must be a mapping")

    def text(value: Value) -> str:
        if isinstance(value, str):
            return value
        if value is None or not all(isinstance(item, str) for item in value):
            raise fields.error("expected an expression")
        return f"{{{', '.join(map(str, value))}}}"

    return {name: text(value) for name, value in fields.items()}
