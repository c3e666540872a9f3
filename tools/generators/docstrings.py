"""Split a Google-style docstring into its sections, and write them as Markdown."""

import re
import textwrap
from dataclasses import dataclass

TITLES = {
    "Formula": "Formula",
    "Args": "Arguments",
    "Attributes": "Attributes",
    "Returns": "Returns",
    "Yields": "Yields",
    "Raises": "Raises",
    "Example": "Example",
}
_SECTION = re.compile(rf"^({'|'.join(TITLES)}):\n((?:(?: .*)?(?:\n|\Z))+)", re.MULTILINE)
_ENTRY = re.compile(r"(\*{0,2}[\w.]+(?:, \*{0,2}\w+)*): (.*)")


@dataclass(frozen=True)
class Docstring:
    summary: str
    prose: str
    sections: dict[str, str]

    def entries(self, section: str) -> list[tuple[list[str], str]]:
        """The names and the text of each entry. An entry that is only a sentence has no names."""
        body = self.sections.get(section, "")
        if not body:
            return []
        if not _ENTRY.match(body):
            return [([], " ".join(body.split()))]
        lines = [" ".join(each.split()) for each in re.split(r"\n(?=\S)", body)]
        matches = [(_ENTRY.match(line), line) for line in lines]
        return [(m[1].split(", "), m[2]) if m else ([], line) for m, line in matches]

    def names(self, section: str) -> list[str]:
        return [name for names, _ in self.entries(section) for name in names]

    def markdown(self, section: str) -> str:
        body = self.sections[section]
        if section == "Formula":
            return f"```text\n{body}\n```"
        if section == "Example":
            # ruff formats Markdown's code too, and wants the quotes that would end a docstring.
            return f"```pycon\n{body}\n```".replace("'''", '"""')
        return "\n".join(
            _wrapped(f"- {', '.join(f'**`{name}`**' for name in names)}: {text}" if names else text)
            for names, text in self.entries(section)
        )


def parse(text: str) -> Docstring:
    sections = {title: textwrap.dedent(body).strip() for title, body in _SECTION.findall(text)}
    summary, _, prose = _SECTION.sub("", text).strip().partition("\n\n")
    return Docstring(" ".join(summary.split()), prose.strip(), sections)


def _wrapped(text: str) -> str:
    """Break lines between words, but never inside code or where the next line would be a list."""
    joined = re.sub(r"`[^`]*`| [-+*>] ", lambda found: found[0].replace(" ", "\0"), text)
    indent = "  " if text.startswith("- ") else ""
    lines = textwrap.fill(
        joined, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return lines.replace("\0", " ")
