"""Each op as a Paddle custom op."""

from unified_ops.adapters.common.coexistence import protect_mindspore

protect_mindspore()
