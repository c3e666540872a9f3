"""The parts of tools/generate.py. Each returns the text of its files by path."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
NOTICE = "Written by tools/generate.py from the source. Do not edit."
