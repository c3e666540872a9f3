"""Each Chinese page has the code, structure, names, numbers and links of its English original."""

import re

import pytest
from support import ROOT

ORIGINALS = {
    ROOT / "README.zh-CN.md": ROOT / "README.md",
    **{page: ROOT / "docs" / page.name for page in sorted(ROOT.glob("docs/zh/*.md"))},
}
FENCE = re.compile(r"^```.*?^```$", re.DOTALL | re.MULTILINE)
MARKER = r"#+ |- |\d+\. |\|"  # What starts a heading, an item of a list, or a row of a table.
NAME = re.compile(r"`([^`]+)`")
LINK = re.compile(r"\]\(([^)#]*)#?([^)]*)\)")

each_translation = pytest.mark.parametrize(
    "page", ORIGINALS, ids=lambda page: str(page.relative_to(ROOT))
)


def code_of(page):
    """The code blocks without their comments, which are translated."""
    blocks = FENCE.findall(page.read_text(encoding="utf-8"))
    return [re.sub(r" *# .*", "", block) for block in blocks]


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def parts_of(page):
    """Each heading, paragraph, item and row, reduced to what translating it must not change."""
    parts = re.split(rf"\n\n+|\n(?={MARKER})", prose_of(page).strip())
    return [
        {
            "marker": re.match(rf"{MARKER}|", part)[0],
            "cells": part.count("|"),
            "names": set(NAME.findall(part)),
            "numbers": set(re.findall(r"[0-9]+(?:[.,][0-9]+)*", LINK.sub("", part))),
            "links": {destination(page, *link) for link in LINK.findall(NAME.sub("", part))},
        }
        for part in parts
    ]


def destination(page, path, anchor):
    """Where a link leads, with a translated page and heading replaced by the English ones."""
    target = (page.parent / path).resolve() if path else page
    if target not in ORIGINALS:
        return target, anchor
    original = ORIGINALS[target]
    in_english = dict(zip(anchors_of(target), anchors_of(original), strict=True))
    return original, anchor and in_english[anchor]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]


@each_translation
def test_a_translation_has_the_same_code(page):
    assert code_of(page) == code_of(ORIGINALS[page])


@each_translation
def test_a_translation_has_the_same_parts_names_numbers_and_links(page):
    assert parts_of(page) == parts_of(ORIGINALS[page])
