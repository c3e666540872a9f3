"""Order the names of CANN's releases."""

import re

_FINAL = 1_000_000
_NAME = re.compile(r"(\d+)\.(\d+)(?:\.(RC|T)?(\d+))?(?:[.-](alpha|beta)\.?(\d+))?", re.IGNORECASE)


def _rank(name: str) -> tuple[int, ...] | None:
    match = _NAME.match(name)
    if not match:
        return None
    major, minor, series, patch, preview, number = match.groups()
    return (
        int(major),
        int(minor),
        # "8.3" stands for the beginning of all 8.3 releases.
        ("t", "rc", "").index((series or "").lower()) if patch else -1,
        int(patch or 0),
        ("alpha", "beta").index(preview.lower()) if preview else _FINAL,
        int(number or 0),
    )


class CannVersion(str):
    """A release's name, which orders against others: "8.3.RC1.alpha003" < "8.3.RC1" < "8.3.0".

    A name that is not known, the empty one included, comes before every release.
    """

    __slots__ = ()

    def _ranks(self, other: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        theirs = _rank(other) if isinstance(other, str) else None
        if theirs is None and not isinstance(other, CannVersion):
            raise ValueError(f"{other!r} is not the name of a CANN release, such as '8.3.RC1'")
        return _rank(self) or (), theirs or ()

    def __lt__(self, other: str) -> bool:
        mine, theirs = self._ranks(other)
        return mine < theirs

    def __gt__(self, other: str) -> bool:
        mine, theirs = self._ranks(other)
        return mine > theirs

    def __le__(self, other: str) -> bool:
        return not self > other

    def __ge__(self, other: str) -> bool:
        return not self < other

    @property
    def known(self) -> bool:
        return _rank(self) is not None
