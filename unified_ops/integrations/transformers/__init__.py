"""Move one Hugging Face model to our ops with `patch(model)`, and back with `unpatch(model)`."""

import importlib.util as _util

if _util.find_spec("transformers") is None:
    raise ModuleNotFoundError(
        "unified_ops.integrations.transformers needs the package 'transformers'. "
        "Install it, or install unified_ops with its extra 'transformers'.",
        name="transformers",
    )

from .patching import patch, unpatch
from .plan import Report

__all__ = ["Report", "patch", "unpatch"]
