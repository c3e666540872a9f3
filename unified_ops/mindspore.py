"""Every registered op, for MindSpore."""

from unified_ops.adapters.common import facade as _facade

_facade.populate(__name__)
