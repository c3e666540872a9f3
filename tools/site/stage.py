"""Copy the manual into a folder that Sphinx can build: `python tools/site/stage.py FOLDER`.

The pages are plain Markdown that reads well in the repository. A site needs two things more:

- Navigation. It is made from the headings and the links of docs/index.md.
- A page for each file or folder outside docs/ that a page links to.
"""

import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
LANGUAGES = {".py": "python", ".toml": "toml", ".yaml": "yaml", ".json": "json"}
LANGUAGES |= dict.fromkeys((".h", ".cpp", ".cu", ".asc"), "cpp")
# Code comes first in the pattern, so that what looks like a link inside it is left alone.
LINK = re.compile(r"(?ms)^ *```.*?^ *```$|\]\((?!#|\w+:)(?P<path>[^)#\s]+)(?P<anchor>#[^)\s]*)?\)")
UNLISTED = "---\norphan: true\nnosearch: true\n---\n\n"


def place_of(path: Path) -> Path:
    """Where a file or folder of the repository is in the site."""
    if path.is_relative_to(DOCS) and path.is_file():
        return path.relative_to(DOCS)
    place = "repository" / path.relative_to(ROOT)
    return place if path.suffix == ".md" else place.with_name(f"{place.name}.md")


def relative(place: Path, page: Path) -> str:
    return os.path.relpath(place, place_of(page).parent)


def toctree(entries: list[tuple[str, str]], page: Path, caption: str = "") -> str:
    lines = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    for title, link in entries:
        place = place_of((page.parent / link).resolve())
        lines.append(f"{title} <{relative(place, page)}>")
    return "\n".join(["\n```{toctree}", *lines, "```\n"])


def navigation(page: Path, text: str) -> str:
    """The sidebar has each link that begins a list item of the index, and each op."""
    if page == DOCS / "operators.md":
        return toctree(sorted(re.findall(r"(?m)^\| \[`(.+?)`\]\((.+?)\)", text)), page)
    if page != DOCS / "index.md":
        return ""
    sections = [part.partition("\n") for part in text.split("\n## ")[1:]]
    listed = [
        (title, re.findall(r"(?m)^- \[(.+?)\]\((.+?)\)", body)) for title, _, body in sections
    ]
    return "".join(toctree(links, page, title) for title, links in listed if links)


class Site:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.added: set[Path] = set()

    def add(self, path: Path) -> None:
        if path in self.added:
            return
        self.added.add(path)
        if path.is_dir():
            self.write(place_of(path), self.listing(path).encode())
        elif path.suffix == ".md":
            self.write(place_of(path), self.page(path).encode())
        elif path.is_relative_to(DOCS):
            self.write(place_of(path), path.read_bytes())
        else:
            code = f"`````{LANGUAGES.get(path.suffix, 'text')}\n{path.read_text()}`````\n"
            title = f"# {escaped(path.name)}\n\n`{path.relative_to(ROOT)}`\n\n"
            self.write(place_of(path), (UNLISTED + title + code).encode())

    def page(self, page: Path) -> str:
        def moved(link: re.Match[str]) -> str:
            if not link["path"]:
                return link[0]
            target = (page.parent / link["path"]).resolve()
            if not target.exists():
                return link[0]  # Sphinx reports it.
            self.add(target)
            return f"]({relative(place_of(target), page)}{link['anchor'] or ''})"

        text = page.read_text()
        head = "" if page.is_relative_to(DOCS) else "---\norphan: true\n---\n\n"
        return head + LINK.sub(moved, text) + navigation(page, text)

    def listing(self, folder: Path) -> str:
        """A page that links to plain-text copies of a folder's files.

        Real pages would double build time.
        """
        lines = [f"{UNLISTED}# {escaped(folder.name)}", "", f"`{folder.relative_to(ROOT)}`", ""]
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder)
            if path.suffix in (*LANGUAGES, ".md") and "build" not in name.parts[:1]:
                copy = Path("text", f"{path.relative_to(ROOT)}.txt")
                # The byte order mark tells a browser that the text is UTF-8.
                self.write("_files" / copy, path.read_text().encode("utf-8-sig"))
                lines.append(f'- <a href="{relative(copy, folder)}">{escaped(str(name))}</a>')
        return "\n".join([*lines, ""])

    def write(self, place: Path, data: bytes) -> None:
        (self.folder / place).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / place).write_bytes(data)


def escaped(name: str) -> str:
    return name.replace("_", r"\_")


if __name__ == "__main__":
    site = Site(Path(sys.argv[1]))
    (site.folder / "_files").mkdir(parents=True)
    for page in sorted(DOCS.rglob("*.md")):
        site.add(page)
