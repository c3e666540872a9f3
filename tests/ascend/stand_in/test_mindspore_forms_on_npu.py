"""The forms of definition in MindSpore, on the stand-in."""

from support.mindspore_on_npu import *  # noqa: F403
