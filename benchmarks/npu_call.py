"""The host's time for one npu call, ours against torch_npu's, with an ACLNN that does nothing.

The real torch_npu runs over the simulator's runtime. The ACLNN function and its descriptors come
from launch.cpp, installed as a vendor's package. So none of the simulator's arithmetic is timed.
"""

import ctypes
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

from launch import do_nothing_library
from timing import Contender, race

import unified_ops as uo


def measure(options, threads):
    if threads != min(options.threads):
        return
    if importlib.util.find_spec("torch_npu") is None:
        sys.path.append(str(Path(sys.prefix, "torch_npu")))  # Where scripts/test puts it.
    path = do_nothing_library()
    library = ctypes.CDLL(str(path))
    with tempfile.TemporaryDirectory() as vendor:
        Path(vendor, "op_api/lib").mkdir(parents=True)
        Path(vendor, "op_api/lib/libcust_opapi.so").symlink_to(path)
        os.environ["ASCEND_CUSTOM_OPP_PATH"] = vendor
        # From this release on, torch_npu makes the fewest calls of the runtime for each op.
        simulator = uo.testing.simulate_ascend(real=True, cann="9.2.1")
        import torch

        x, ours, native = torch.empty(8, device="npu"), uo.torch.abs, torch.abs
        contenders = {
            "ours": Contender(lambda: ours(x), torch.npu.synchronize),
            "torch_npu": Contender(lambda: native(x), torch.npu.synchronize),
        }
        for case, hits in (("its executor cache is off", False), ("its executor cache hits", True)):
            ctypes.c_bool.in_dll(library, "cache_hits").value = hits
            seconds = race(contenders, rounds=40)
            if simulator.launches:
                raise RuntimeError(
                    "the simulator's aclnnAbs ran, and not the one that does nothing"
                )
            yield {"case": f"abs, against torch_npu's when {case}", "seconds": seconds}
