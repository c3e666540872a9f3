"""`uo.load_yaml`: definitions from the YAML files of torch_npu's OpPlugin."""

from __future__ import annotations

import dataclasses
import os
import re
import warnings
from collections.abc import Callable, Iterator
from collections.abc import Mapping as AnyMapping
from typing import Any

from unified_ops.core.definition.decorators import Op, op
from unified_ops.core.errors import OpValueError, SchemaError, UnifiedOpsError, UnifiedOpsWarning
from unified_ops.core.schema.model import Schema
from unified_ops.core.schema.parser import UnsupportedSchema, parse_schema
from unified_ops.importers import derivatives as gradients
from unified_ops.importers import documents
from unified_ops.importers.documents import Mapping
from unified_ops.importers.expressions import Unsupported
from unified_ops.importers.structured import Structured

Path = str | os.PathLike[str]
_SECTIONS = ("official", "custom")
_NEWEST = (10**6, 0)


def load_yaml(
    path: Path,
    *,
    namespace: str,
    derivatives: Path | None = None,
    inference: AnyMapping[str, Callable[..., Any]] | None = None,
    version: str | None = None,
) -> list[Op]:
    """The ops that an OpPlugin file defines, for `uo.register` or a plugin's hook.

    An entry that needs C++ is skipped with a warning. `inference` may give it a Python function in
    place of its sizes and dtypes, under its name in the file. `version` is the release of torch
    whose entries are taken, such as "2.6"; by default, the newest that the file lists.
    """
    if not (isinstance(namespace, str) and re.fullmatch(r"[A-Za-z_]\w*", namespace, re.ASCII)):
        raise OpValueError(
            f"load_yaml: 'namespace' must be a name such as 'acme', got {namespace!r}"
        )
    formulas = Mapping() if derivatives is None else documents.read(derivatives)
    return Loader(documents.read(path), formulas, namespace, inference or {}, version).load()


class Loader:
    def __init__(
        self,
        document: Mapping,
        formulas: Mapping,
        namespace: str,
        inference: AnyMapping[str, Callable[..., Any]],
        version: str | None,
    ) -> None:
        self._namespace, self._inference = namespace, inference
        listed = [_release(document, each) for each in _words(document.get("all_version"))]
        self._version = _release(document, version) if version else max(listed, default=_NEWEST)
        self._entries = dict(self._current(document, _SECTIONS, "func", "op_api"))
        self._formulas = dict(self._current(formulas, ("backward",), "name", "version"))
        if strays := sorted(set(inference) - set(self._entries)):
            raise OpValueError(
                f"load_yaml: 'inference' names {strays}, which the file does not have"
            )

    def load(self) -> list[Op]:
        ops = {}
        for name, entry in self._entries.items():
            try:
                ops[name] = self._define(name, entry)
            except (Unsupported, UnsupportedSchema) as reason:
                _warn(entry, f"{name} is skipped: {str(reason).partition(', at column')[0]}")
        callable_names = {each.schema.base_name for each in ops.values()}
        for name in filter(self._formulas.__contains__, ops):
            try:
                ops[name].backward(
                    gradients.backward(ops[name].schema, self._formulas[name], callable_names)
                )
            except (Unsupported, UnifiedOpsError) as reason:
                _warn(self._formulas[name], f"{name} has no gradient: {reason}")
        return list(ops.values())

    def _current(
        self, document: Mapping, sections: tuple[str, ...], key: str, range_key: str
    ) -> Iterator[tuple[str, Mapping]]:
        """The entries for the chosen version, each with its op's name."""
        seen = set()
        for section in sections:
            entries = document.get(section) or []
            if not isinstance(entries, list) or not all(
                isinstance(each, Mapping) for each in entries
            ):
                raise document.error(
                    f"'{section}' must be a list of entries that begin with '- {key}:'"
                )
            for entry in entries:
                if not isinstance(entry.get(key), str):
                    raise entry.error(f"the entry has no '{key}'")
                name = entry[key].partition("(")[0].strip()
                # An op with `acl_op` alone has no ACLNN function.
                if (range_key in entry or "acl_op" not in entry) and self._covers(entry, range_key):
                    if name in seen:
                        raise entry.error(f"{name} is defined twice")
                    seen.add(name)
                    yield name, entry

    def _covers(self, entry: Mapping, key: str) -> bool:
        given = entry.get(key, "all_version")
        if given == "all_version":
            return True
        releases = [_release(entry, word) for word in _words(given)]
        if isinstance(given, list) and len(releases) == 2:
            return releases[0] <= self._version <= releases[1]
        return self._version in releases

    def _define(self, name: str, entry: Mapping) -> Op:
        schema, parent = self._schema(entry), entry
        if "gen_opapi" not in entry:
            raise Unsupported("it has no gen_opapi, so its kernel is written in C++")
        if not (schema.returns or any(each.type.mutated for each in schema.arguments)):
            raise Unsupported("it has no result and mutates nothing")
        inherited = _recipe(entry).get("structured_inherit")
        if inherited is not None:
            if not isinstance(inherited, str) or "gen_opapi" not in self._entries.get(
                inherited, ()
            ):
                raise Unsupported(f"it inherits from {inherited}, which has no gen_opapi here")
            parent = self._entries[inherited]
        structured = Structured(
            schema, _recipe(parent), self._schema(parent) if inherited else schema
        )
        formula = self._formulas.get(name)
        try:
            define = op(
                schema,
                ascend=structured.kernel(),
                nondifferentiable=gradients.nondifferentiable(schema, formula) if formula else (),
            )
            return define(self._inference.get(name) or structured.inference())
        except SchemaError:
            raise
        except UnifiedOpsError as error:
            raise entry.error(str(error)) from None

    def _schema(self, entry: Mapping) -> Schema:
        try:
            return dataclasses.replace(parse_schema(entry["func"]), namespace=self._namespace)
        except UnsupportedSchema:
            raise
        except SchemaError as error:
            raise entry.error(str(error)) from None


def _recipe(entry: Mapping) -> Mapping:
    if not isinstance(entry["gen_opapi"], Mapping):
        raise entry.error("gen_opapi must be a mapping")
    return entry["gen_opapi"]


def _words(value: Any) -> list[str]:
    return [
        word.strip()
        for word in (map(str, value) if isinstance(value, list) else str(value or "").split(","))
        if word
    ]


def _release(place: Mapping, word: str) -> tuple[int, int]:
    if word == "newest":
        return _NEWEST
    found = re.fullmatch(r"v?(\d{1,4})\.(\d{1,4})(\..*)?", word)
    if not found:
        raise place.error(f"'{word}' is not a version such as v2.6")
    return int(found[1]), int(found[2])


def _warn(entry: Mapping, message: str) -> None:
    warnings.warn(f"{entry.where}: {message}", UnifiedOpsWarning, stacklevel=4)
