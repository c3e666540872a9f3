"""`uo.load_yaml`: definitions from the YAML files of torch_npu's OpPlugin."""

from __future__ import annotations

import dataclasses
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from collections.abc import Mapping as AnyMapping
from pathlib import Path
from typing import NamedTuple

from unified_ops.core.definition.decorators import Op, behind, op
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.errors import (
    OpTypeError,
    OpValueError,
    SchemaError,
    UnifiedOpsError,
    UnifiedOpsWarning,
    describe,
    wrong_type,
)
from unified_ops.core.schema.model import Schema
from unified_ops.core.schema.parser import UnsupportedSchema, parse_schema
from unified_ops.importers import documents, formulas
from unified_ops.importers.documents import Mapping
from unified_ops.importers.entries import Entries, release_of, suggestion
from unified_ops.importers.expressions import Unsupported
from unified_ops.importers.structured import Structured

Inferences = AnyMapping[str, Callable[..., object]]
Kernels = AnyMapping[str, Kernel | Sequence[Kernel]]

_BRIEF_ROWS = 5


def load_yaml(
    path: str | os.PathLike[str],
    *,
    namespace: str,
    derivatives: str | os.PathLike[str] | None = None,
    inference: Inferences | None = None,
    version: str | None = None,
    only: Iterable[str] | None = None,
    kernels: Kernels | None = None,
    effects: Iterable[str] = (),
    verbose: bool = False,
) -> list[Op]:
    """Define ops from a YAML file of torch_npu's OpPlugin.

    An entry is named as in the file, with its overload, as in `"add.Tensor"`. One warning lists the
    entries that were skipped, and why.

    Args:
        path: The file, such as `op_plugin_functions.yaml`.
        namespace: The namespace that the ops get.
        derivatives: The file that has their gradients.
        inference: Maps an entry to an inference function, which replaces its sizes and dtypes.
        version: The release of torch whose entries are used, such as `"2.6"`. By default, the
            newest that the file lists.
        only: The entries to load. By default, all.
        kernels: Maps an entry to an Ascend kernel or a list of them, which replaces its `exec`.
            Together with `inference`, this completes an entry that has no `gen_opapi`.
        effects: The entries that get `effect=True`, as a collective must. An entry that returns
            nothing and writes nothing always gets it.
        verbose: List every skipped entry in the warning, and not only the first few.

    Returns:
        The ops. Pass them to `register`, or return them from a plugin's hook.

    Raises:
        ValueError: If a file is malformed, or an option names an entry that the file lacks.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("functions.yaml").write_text('''
        ... custom:
        ...   - func: fast_gelu(Tensor self) -> Tensor
        ...     op_api: all_version
        ...     gen_opapi:
        ...       out: {size: self, dtype: self}
        ...       exec: aclnnFastGelu
        ... ''')
        >>> uo.load_yaml("functions.yaml", namespace="acme")
        [<op acme::fast_gelu(Tensor self) -> Tensor>]
    """
    if not (isinstance(namespace, str) and re.fullmatch(r"[A-Za-z_]\w*", namespace, re.ASCII)):
        raise OpValueError(
            f"load_yaml: 'namespace' must be a name such as 'acme', got {namespace!r}"
        )
    gradients = Mapping() if derivatives is None else documents.read(derivatives)
    # As with uo.op, a kernel's paths are relative to the file that calls us.
    caller = sys._getframe(1).f_globals.get("__file__")
    folder = Path(caller).resolve().parent if caller else Path.cwd()
    loader = Loader(documents.read(path), gradients, namespace, version)
    for message in loader.misspelt_sections():
        warnings.warn(message, UnifiedOpsWarning, stacklevel=2)
    ops = loader.load(only, inference or {}, kernels or {}, folder, effects)
    if loader.omissions:
        report = _report(os.fspath(path), len(ops), loader.wanted, loader.omissions, verbose)
        warnings.warn(report, UnifiedOpsWarning, stacklevel=2)
    return ops


class Omission(NamedTuple):
    """An entry, or an op's gradient, that was left out, with the reason."""

    entry: Mapping
    name: str
    reason: str


class Loader:
    """Creates the ops of one file. After `load`, `wanted` is the number of entries requested."""

    def __init__(
        self, document: Mapping, gradients: Mapping, namespace: str, version: str | None
    ) -> None:
        self._namespace = namespace
        release = release_of(document, version)
        self._entries = Entries(document, ("official", "custom"), "func", "op_api", release)
        self._formulas = Entries(gradients, ("backward",), "name", "version", release)
        self.wanted = 0
        self.omissions: list[Omission] = []

    def misspelt_sections(self) -> list[str]:
        return [*self._entries.misspelt_sections(), *self._formulas.misspelt_sections()]

    def load(
        self,
        only: Iterable[str] | None,
        inference: Inferences,
        kernels: Kernels,
        folder: Path,
        effects: Iterable[str] = (),
    ) -> list[Op]:
        for argument, given in (("inference", inference), ("kernels", kernels)):
            if not isinstance(given, AnyMapping):
                raise wrong_type(
                    "load_yaml", argument, "a dict whose keys are names of entries", given
                )
            self._known(argument, given)
        names, with_effect = self._entries.names, self._known("effects", effects)
        if only is not None:
            chosen = self._known("only", only)
            names = [name for name in names if name in chosen]
        self.wanted = len(names)
        ops = {}
        for name in names:
            if name in self._entries.absent:
                self._omit(name, *self._entries.absent[name])
                continue
            entry = self._entries.current.get(name) or self._entries.legacy[name]
            try:
                ops[name] = self._define(
                    name, entry, inference.get(name), kernels.get(name), folder, name in with_effect
                )
            except (Unsupported, UnsupportedSchema) as reason:
                self._omit(name, entry, str(reason).partition(", at column")[0])
        self._bind_gradients(ops)
        if only is None:
            listed = set(names)
            for name, formula in self._formulas.current.items():
                if name not in listed:
                    self._omit(name, formula, "this gradient is for an op that has no entry")
        return list(ops.values())

    def _omit(self, name: str, entry: Mapping, reason: str) -> None:
        self.omissions.append(Omission(entry, name, reason))

    def _known(self, argument: str, names: Iterable[object]) -> set[object]:
        if not isinstance(names, Iterable):
            raise wrong_type("load_yaml", argument, "a list of names", names)
        given, known = [names] if isinstance(names, str) else list(names), set(self._entries.names)
        for name in given:
            if not isinstance(name, str):
                raise OpTypeError(f"load_yaml: '{argument}' takes names, got {describe(name)}")
            if name not in known:
                raise OpValueError(
                    f"load_yaml: '{argument}' names '{name}', which the file does not have."
                    + suggestion(name, self._entries.names)
                )
        return set(given)

    def _define(
        self,
        name: str,
        entry: Mapping,
        infer: Callable[..., object] | None,
        kernel: Kernel | Sequence[Kernel] | None,
        folder: Path,
        effect: bool,
    ) -> Op:
        is_legacy = name in self._entries.legacy
        schema = self._schema(entry, strict=not is_legacy or kernel is not None)
        has_output = schema.returns or any(each.type.mutated for each in schema.arguments)
        if infer is None and "gen_opapi" not in entry and _only_writes(schema):
            infer = _no_results
        if is_legacy or "gen_opapi" not in entry:
            needs = ["kernels="] * (kernel is None)
            needs += ["inference="] * (infer is None and "gen_opapi" not in entry)
            if needs:
                cause = "is only an acl_op" if is_legacy else "has no gen_opapi"
                raise Unsupported(f"it {cause}, so it needs {' and '.join(needs)}")
        formula = self._formulas.current.get(name)
        try:
            ascend = self._structured(schema, entry).kernel() if kernel is None else None
            define = op(
                schema,
                ascend=ascend,
                effect=effect or not has_output,
                nondifferentiable=formulas.nondifferentiable(schema, formula) if formula else (),
            )
            defined = define(infer or self._structured(schema, entry).inference())
        except SchemaError:
            raise
        except UnifiedOpsError as error:
            raise entry.error(str(error)) from None
        if kernel is not None:
            behind(defined).directory = folder
            behind(defined).add_kernels("ascend", kernel)
        return defined

    def _structured(self, schema: Schema, entry: Mapping) -> Structured:
        inherited = _recipe(entry).get("structured_inherit")
        if inherited is None:
            return Structured(schema, _recipe(entry), schema)
        parent = self._entries.current.get(str(inherited)) or self._entries.legacy.get(
            str(inherited)
        )
        if parent is None or "gen_opapi" not in parent:
            raise Unsupported(f"it inherits from {inherited}, which has no gen_opapi here")
        return Structured(schema, _recipe(parent), self._schema(parent))

    def _schema(self, entry: Mapping, strict: bool = True) -> Schema:
        """Parse an entry's schema. If it is malformed: raise if `strict`, else skip the entry.

        Pass strict=False for an entry that could not be loaded anyway.
        """
        try:
            return dataclasses.replace(parse_schema(str(entry["func"])), namespace=self._namespace)
        except UnsupportedSchema:
            raise
        except SchemaError as error:
            raise (entry.error(str(error)) if strict else Unsupported(error)) from None

    def _bind_gradients(self, ops: dict[str, Op]) -> None:
        overloads: dict[str, list[Schema]] = {}
        for defined in ops.values():
            overloads.setdefault(defined.schema.base_name, []).append(defined.schema)
        for name, defined in ops.items():
            if name in self._formulas.absent:
                unused, why = self._formulas.absent[name]
                self._omit(name, unused, f"loaded with no gradient: {why}")
            formula = self._formulas.current.get(name)
            if formula is None:
                continue
            for key in formulas.strays(defined.schema, formula):
                self._omit(name, formula, f"the formula for '{key}' names no argument of the op")
            try:
                defined.backward(formulas.backward(defined.schema, formula, overloads))
            except (Unsupported, UnifiedOpsError) as reason:
                self._omit(name, formula, f"loaded with no gradient: {reason}")


def _recipe(entry: Mapping) -> Mapping:
    recipe = entry["gen_opapi"]
    if not isinstance(recipe, Mapping):
        raise entry.error("gen_opapi must be a mapping")
    return recipe


def _only_writes(schema: Schema) -> bool:
    return all(each.type.mutated for each in schema.returns)


def _no_results() -> None:
    return None


def _report(source: str, loaded: int, wanted: int, omissions: list[Omission], verbose: bool) -> str:
    title = f"{source}: loaded {loaded} of {wanted} entries"
    if gradients := len(omissions) - (wanted - loaded):
        title += f", and left out {gradients} of the gradients"
    shown = omissions if verbose else omissions[:_BRIEF_ROWS]
    places = [Path(each.entry.where).name for each in shown]
    place_width = max(map(len, places))
    name_width = min(max(len(each.name) for each in shown), 40)
    lines = [
        f"  {place:{place_width}}  {each.name:{name_width}}  {' '.join(each.reason.split())}"
        for place, each in zip(places, shown, strict=True)
    ]
    if rest := len(omissions) - len(shown):
        lines.append(f"  and {rest} more. verbose=True lists them all, and only= picks entries.")
    return "\n".join([f"{title}:", *lines])
