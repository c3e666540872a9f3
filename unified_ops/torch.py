"""Every registered op, for PyTorch."""

from unified_ops.adapters import facade as _facade

_facade.populate(__name__)
