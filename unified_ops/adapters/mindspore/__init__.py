"""Each op as a MindSpore primitive."""

from unified_ops.adapters.common.coexistence import protect_mindspore

protect_mindspore()
