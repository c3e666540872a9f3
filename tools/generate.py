"""Write the type stubs, the operator reference and the Python API reference from the source."""

from pathlib import Path

from generators import api, operators, stubs


def files() -> dict[Path, str]:
    ops = operators.public_ops()
    return {**stubs.files(ops), **operators.files(ops), **api.files()}


if __name__ == "__main__":
    written = files()
    # The pages of ops that no longer exist.
    for page in set(operators.FOLDER.glob("*.md")) - set(written):
        page.unlink()
    for path, text in written.items():
        path.write_text(text, encoding="utf-8")
