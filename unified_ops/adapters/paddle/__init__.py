"""The Paddle adapter, which makes each op a Paddle custom op."""

from unified_ops.adapters.common.coexistence import protect_mindspore

protect_mindspore()
