"""Every registered op, for NumPy."""

from unified_ops.adapters import facade as _facade

_facade.populate(__name__)
