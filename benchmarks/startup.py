"""What our import and first call add to a framework's own, in a new process."""

import os
import subprocess
import sys

_MAKERS = {"torch": "tensor", "mindspore": "Tensor", "paddle": "to_tensor"}
_SCRIPT = """
import time, numpy, {0}
x = {0}.{1}(numpy.ones(8, "float32"))
x.abs().numpy()
if {2}:
    import unified_ops as uo
    schemas = (f"many::op{{index}}(Tensor x) -> Tensor" for index in range({2}))
    uo.register([uo.op(each, ascend=uo.Aclnn("aclnnAbs"))(lambda x: x) for each in schemas])
start = time.perf_counter()
import unified_ops.{0}
unified_ops.{0}.abs(x).numpy()
print(time.perf_counter() - start)
"""


def first_call(framework, cache=None, more_ops=0):
    # An installed package has cached bytecode, so let a checkout cache its bytecode too.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    if cache:
        environment["UNIFIED_OPS_CACHE_DIR"] = str(cache)
    command = [sys.executable, "-c", _SCRIPT.format(framework, _MAKERS[framework], more_ops)]
    return float(subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL))
