"""The builds of a CUDA kernel: one for any GPU, and a quicker one for this machine's alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from unified_ops.kernels.build import nvcc
from unified_ops.kernels.build.builder import OpBuilder
from unified_ops.kernels.build.targets import Targets
from unified_ops.kernels.build.toolchain import Toolchain
from unified_ops.kernels.cuda import device

_ANY_GPU = "cuda"


class _CudaBuilder(OpBuilder):
    """Compiles its sources as CUDA, whatever their names end in."""

    def _toolchain(self) -> Toolchain:
        return nvcc.NVCC


class CudaTargets(Targets):
    """This machine's build is named like "sm_90", or "sm_80+sm_90" if it has two kinds of GPU."""

    builder = _CudaBuilder

    def ahead_of_time(self) -> Sequence[str]:
        return [_ANY_GPU]

    def for_this_machine(self, cflags: Sequence[str], is_built: Callable[[str], bool]) -> str:
        if nvcc.names_architecture(cflags) or is_built(_ANY_GPU):
            return _ANY_GPU
        codes = sorted({gpu.architecture for gpu in device.gpus()})
        local = "+".join(codes)
        # A GPU that is newer than nvcc runs the PTX of the build for any GPU.
        return local if codes and (is_built(local) or nvcc.NVCC.knows(codes)) else _ANY_GPU

    def cflags(self, name: str) -> Sequence[str]:
        codes = [] if name == _ANY_GPU else name.split("+")
        chosen = [f"-gencode=arch={code.replace('sm', 'compute')},code={code}" for code in codes]
        return ["-Xcompiler=-fvisibility=hidden", *chosen]
