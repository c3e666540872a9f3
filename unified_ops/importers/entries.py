"""Find the entries of an OpPlugin file, and choose those for one release of torch."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator, Sequence

from unified_ops.core.errors import SchemaError
from unified_ops.importers.documents import Mapping, Value

Release = tuple[int, int]

_NEWEST = (10**6, 0)


def release_of(document: Mapping, asked: str | None) -> Release:
    """The release that was asked for, or else the newest that the file lists."""
    listed = [_release(document, each) for each in _words(document.get("all_version"))]
    return _release(document, asked) if asked else max(listed, default=_NEWEST)


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A "Did you mean ...?" for the end of a message, or "" if no known word is close."""
    by_lower = {each.lower(): each for each in known}
    near = difflib.get_close_matches(word.lower(), by_lower, 1, cutoff)
    # For a name without an overload, suggest one of its overloads, however long that name is.
    near = near or [each for each in by_lower if each.startswith(f"{word.lower()}.")]
    return f" Did you mean '{by_lower[near[0]]}'?" if near else ""


class Entries:
    """The entries in `sections`, by op name. `key` is the field that holds an entry's schema.

    - `current` has the entries whose range of releases, at `range_key`, includes `release`.
    - `legacy` has the entries that exist in that release only as an `acl_op`.
    - `absent` has every other entry of the file, with the reason why it is left out.
    """

    def __init__(
        self, document: Mapping, sections: Sequence[str], key: str, range_key: str, release: Release
    ) -> None:
        self._document, self._sections, self._key = document, sections, key
        self._release = release
        self.current: dict[str, Mapping] = {}
        self.legacy: dict[str, Mapping] = {}
        self.absent: dict[str, tuple[Mapping, str]] = {}
        found = [(self._name(entry), entry) for entry in self._in_sections()]
        for name, entry in found:
            if (range_key in entry or "acl_op" not in entry) and self._covers(entry, range_key):
                if name in self.current:
                    raise entry.error(f"{name} is defined twice")
                self.current[name] = entry
        for name, entry in found:
            # A malformed range skips only its own entry. The reason for skipping shows that range.
            with contextlib.suppress(SchemaError):
                if name not in self.current and "acl_op" in entry and self._covers(entry, "acl_op"):
                    self.legacy.setdefault(name, entry)
        for name, entry in found:
            ranges = [
                f"{each}: {_shown(entry[each])}" for each in (range_key, "acl_op") if each in entry
            ]
            self._note(name, entry, f"it is for other releases of torch ({'; '.join(ranges)})")
        for section, entry in self._elsewhere():
            self._note(self._name(entry), entry, f"the section '{section}' is not read")
        # The name of every entry, in the order of the file.
        self.names = list(dict.fromkeys([*(name for name, _ in found), *self.absent]))

    def misspelt_sections(self) -> Iterator[str]:
        """A message for each unknown section whose name is close to a known one."""
        known = (*self._sections, "all_version")
        for section in self._document:
            if section not in known and (question := suggestion(section, known, cutoff=0.7)):
                yield f"{self._document.where}: the section '{section}' is not read.{question}"

    def _note(self, name: str, entry: Mapping, reason: str) -> None:
        if name not in self.current and name not in self.legacy:
            self.absent.setdefault(name, (entry, reason))

    def _name(self, entry: Mapping) -> str:
        schema = entry.get(self._key)
        if not isinstance(schema, str):
            raise entry.error(f"the entry has no '{self._key}'")
        return schema.partition("(")[0].strip()

    def _in_sections(self) -> Iterator[Mapping]:
        for section in self._sections:
            entries = self._document.get(section) or []
            for entry in entries if isinstance(entries, list) else [None]:
                if not isinstance(entry, Mapping):
                    raise self._document.error(
                        f"'{section}' must be a list of entries that begin with '- {self._key}:'"
                    )
                yield entry

    def _elsewhere(self) -> Iterator[tuple[str, Mapping]]:
        for section, entries in self._document.items():
            if section not in self._sections and isinstance(entries, list):
                for entry in entries:
                    if isinstance(entry, Mapping) and isinstance(entry.get(self._key), str):
                        yield section, entry

    def _covers(self, entry: Mapping, key: str) -> bool:
        given = entry.get(key, "all_version")
        if given == "all_version":
            return True
        releases = [_release(entry, word) for word in _words(given)]
        if isinstance(given, list) and len(releases) == 2:
            return releases[0] <= self._release <= releases[1]
        return self._release in releases


def _words(value: Value) -> list[str]:
    words = map(str, value) if isinstance(value, list) else str(value or "").split(",")
    return [word.strip() for word in words if word]


def _shown(releases: Value) -> str:
    text = ", ".join(_words(releases))
    return f"[{text}]" if isinstance(releases, list) else text


def _release(place: Mapping, word: str) -> Release:
    if word == "newest":
        return _NEWEST
    found = re.fullmatch(r"v?(\d{1,4})\.(\d{1,4})(\..*)?", word)
    if not found:
        raise place.error(f"'{word}' is not a version such as v2.6")
    return int(found[1]), int(found[2])
