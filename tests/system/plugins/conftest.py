import sys

import pytest
from support import run


@pytest.fixture
def install(tmp_path):
    """Installs packages with pip, beside the environment. Gives the variables that reveal them."""

    def pip_install(*arguments):
        target = tmp_path / "site"
        run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, *arguments])
        return {"PYTHONPATH": target}

    return pip_install


@pytest.fixture
def plugin(tmp_path):
    """Lays a module out as an installed plugin. Gives the variables that reveal it."""

    def write(name, source):
        info = tmp_path / "site" / f"{name}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[unified_ops]\n{name} = {name}\n")
        (info.parent / f"{name}.py").write_text(source)
        return {"PYTHONPATH": info.parent}

    return write
