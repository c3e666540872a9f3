"""Every registered op, for NumPy."""

from unified_ops.adapters.common import facade as _facade

_facade.populate(__name__)
