"""The forms of definition in MindSpore, on the stand-in. Its memory is not aligned for tiles."""

from support.mindspore_on_npu import *  # noqa: F403
