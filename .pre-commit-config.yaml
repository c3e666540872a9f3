# The tools are the pinned ones in .venv, which scripts/test makes, so CI and a commit agree.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy, import-linter and clang-format
        entry: scripts/lint
        language: script
        pass_filenames: false
        types_or: [python, pyi, c++, toml, markdown]
