"""These tests need no framework. When they run alone, importing one is an error."""

import sys
from pathlib import Path

from support import FRAMEWORKS


def pytest_configure(config):
    here = Path(__file__).parent
    if all(Path(each.partition("::")[0]).resolve().is_relative_to(here) for each in config.args):
        sys.modules.update(dict.fromkeys(FRAMEWORKS))
