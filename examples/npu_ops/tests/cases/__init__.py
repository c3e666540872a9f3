"""The forms of call that vllm-ascend makes, each with its values worked out in float64.

A name is the op's, and then after a colon the form's.
"""

from . import attention, caches, matmul, rows

CASES = {
    f"{case.op}: {form}": case
    for module in (rows, matmul, caches, attention)
    for form, case in module.cases()
}
