"""Sphinx's settings for the manual. scripts/docs builds it."""

import re
from pathlib import Path

import tomllib
from sphinx.search.en import SearchEnglish

_PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

project = _PROJECT["name"]
release = _PROJECT["version"]
extensions = ["myst_parser"]
exclude_patterns = ["_files"]
myst_heading_anchors = 4
smartquotes = False  # They would turn the `--` of an option into a dash.

html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
html_use_index = False
html_search_language = "en-zh"


class SearchEnglishAndChinese(SearchEnglish):
    """Chinese has no spaces, so also index each run of Chinese characters, and each pair in it."""

    lang = html_search_language
    # This splits a query in the browser. Almost every page has the `uo` of `uo.trace`, so drop it.
    js_splitter_code = r"""
        var splitQuery = (query) =>
          query.replace(/\buo(\.|::)/g, " ").split(/[^\p{L}\p{N}_]+/u).filter(Boolean);
    """

    def split(self, input: str) -> list[str]:
        runs = re.findall(r"[\u4e00-\u9fff]+", input)
        pairs = [run[i : i + 2] for run in runs for i in range(len(run) - 1)]
        return [*super().split(re.sub(r"[\u4e00-\u9fff]+", " ", input)), *runs, *pairs]


def setup(app):
    app.add_search_language(SearchEnglishAndChinese)
    # The plain copies of source files that stage.py made.
    app.config.html_extra_path = [str(Path(app.srcdir, "_files"))]
