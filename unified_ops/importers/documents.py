"""Read a YAML file as plain data with line numbers. Its size and its nesting are limited."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import yaml

from unified_ops.core.errors import SchemaError

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_NODES = 500_000
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

Value: TypeAlias = "str | list[Value] | Mapping | None"


class Mapping(dict[str, Value]):
    """A YAML mapping. `where` is its file and line."""

    where = ""

    def error(self, problem: str) -> SchemaError:
        return SchemaError(f"{self.where}: {problem}")


def read(path: str | os.PathLike[str]) -> Mapping:
    """The file's top-level mapping. Each scalar stays a string, except that a null is None."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SchemaError(f"{path}: cannot be read: {error.strerror}") from error
    return parse(data, os.fspath(path))


def parse(data: bytes, source: str) -> Mapping:
    if len(data) > MAX_BYTES:
        raise SchemaError(
            f"{source}: the file is too large. A YAML file may have at most {MAX_BYTES} bytes"
        )
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        documents = _Builder(source).build(yaml.parse(text, _Loader))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SchemaError(f"{source}:{line}: the file is not UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SchemaError(f"{source}:{line}: this is not YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SchemaError(f"{source}:{line}: this is not YAML: {error.reason}") from None
    documents = [each for each in documents if each is not None] or [Mapping()]
    if len(documents) > 1 or not isinstance(documents[0], Mapping):
        raise SchemaError(f"{source}:1: expected one mapping of sections, such as 'custom:'")
    return documents[0]


class _Builder:
    """Builds the data from the parser's events.

    PyYAML's own loader would recurse, and would expand aliases without any limit.
    """

    def __init__(self, source: str) -> None:
        self._source = source
        # The lists and mappings that are still open, each with the node count when it started.
        self._starts: list[tuple[yaml.CollectionStartEvent, int]] = []
        # The finished documents, followed by the items read so far for each open collection.
        self._items: list[list[Value]] = [[]]
        self._anchors: dict[str | None, tuple[Value, int]] = {}
        self._nodes = 0

    def build(self, events: Iterable[yaml.Event]) -> list[Value]:
        for event in events:
            self._nodes += 1
            if isinstance(event, yaml.CollectionStartEvent):
                self._starts.append((event, self._nodes))
                self._items.append([])
            elif isinstance(event, yaml.CollectionEndEvent):
                (start, first), items = self._starts.pop(), self._items.pop()
                is_list = isinstance(start, yaml.SequenceStartEvent)
                self._add(
                    start, items if is_list else self._mapping(start, items), self._nodes - first
                )
            elif isinstance(event, yaml.ScalarEvent):
                is_null = not event.style and event.value in ("", "~", "null")
                self._add(event, None if is_null else event.value, 1)
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in self._anchors:
                    raise self._error(event, f"*{event.anchor} is not defined before its use")
                value, size = self._anchors[event.anchor]
                self._nodes += size
                self._items[-1].append(value)
            if len(self._items) > MAX_DEPTH or self._nodes > MAX_NODES:
                raise self._error(
                    event,
                    f"the file is too complex. YAML may nest {MAX_DEPTH} deep and have "
                    f"{MAX_NODES} values at most",
                )
        return self._items[0]

    def _add(self, event: yaml.NodeEvent, value: Value, size: int) -> None:
        if event.anchor:
            self._anchors[event.anchor] = value, size
        self._items[-1].append(value)

    def _mapping(self, start: yaml.CollectionStartEvent, items: list[Value]) -> Value:
        mapping, keys, values = Mapping(), items[::2], items[1::2]
        mapping.where = self._where(start)
        inherited: dict[str, Value] = {}
        for key, value in zip(keys, values, strict=True):
            if not isinstance(key, str):
                raise mapping.error("a key must be plain text")
            if key == "<<":
                # If several merged mappings have the same key, the first one wins.
                for parent in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(parent, Mapping):
                        raise mapping.error("'<<' takes a mapping, or a list of mappings")
                    inherited.update(parent)
            elif mapping.setdefault(key, value) != value:
                raise mapping.error(f"the key '{key}' appears twice, with different values")
        if start.flow_style and len(mapping) < len(keys) == values.count(None):
            return keys  # `{n, n}` is a C++ list of sizes, so keep the repeated items.
        mapping.update({key: value for key, value in inherited.items() if key not in mapping})
        return mapping

    def _where(self, event: yaml.Event) -> str:
        return f"{self._source}:{event.start_mark.line + 1 if event.start_mark else 1}"

    def _error(self, event: yaml.Event, problem: str) -> SchemaError:
        return SchemaError(f"{self._where(event)}: {problem}")
