"""The adapter that makes every op a native op of MindSpore."""

from unified_ops.adapters.common.coexistence import protect_mindspore

protect_mindspore()
