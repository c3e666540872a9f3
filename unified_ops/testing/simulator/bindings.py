"""The simulated libraries' C functions, typed for ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from unified_ops.testing.simulator import cann

PlanHook = CFUNCTYPE(c_int, c_char_p, c_char_p, c_char_p, POINTER(c_uint64))
RunHook = CFUNCTYPE(None, c_char_p, c_char_p, c_char_p)
# The simulated libraries call the last pair of hooks. This list keeps ctypes from freeing any.
hooks: list[tuple[Callable[..., int], Callable[..., None]]] = []

_P = c_void_p
_COPY = [_P, c_size_t, _P, c_size_t, c_int]
_KINDS = ("Tensor", "Scalar", "IntArray", "FloatArray", "BoolArray", "TensorList", "ScalarList")
_ROLES = ("", "Input", "Output")
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "aclInit": (c_int, [c_char_p]),
    "aclnnInit": (c_int, [c_char_p]),
    "aclGetRecentErrMsg": (c_char_p, []),
    "aclrtGetSocName": (c_char_p, []),
    "aclrtGetDeviceCount": (c_int, [_P]),
    "aclrtSetDevice": (c_int, [c_int]),
    "aclrtGetDevice": (c_int, [_P]),
    "aclrtCreateStream": (c_int, [_P]),
    "aclrtDestroyStream": (c_int, [_P]),
    "aclrtSynchronizeStream": (c_int, [_P]),
    "aclrtSynchronizeDevice": (c_int, []),
    "aclrtCreateEvent": (c_int, [_P]),
    "aclrtDestroyEvent": (c_int, [_P]),
    "aclrtRecordEvent": (c_int, [_P, _P]),
    "aclrtStreamWaitEvent": (c_int, [_P, _P]),
    "aclrtSynchronizeEvent": (c_int, [_P]),
    "aclmdlRICaptureBegin": (c_int, [_P, c_int]),
    "aclmdlRICaptureEnd": (c_int, [_P, _P]),
    "aclmdlRIExecuteAsync": (c_int, [_P, _P]),
    "aclmdlRIDestroy": (c_int, [_P]),
    "aclrtMalloc": (c_int, [_P, c_size_t, c_int]),
    "aclrtFree": (c_int, [_P]),
    "aclrtMemcpy": (c_int, _COPY),
    "aclrtMemcpyAsync": (c_int, [*_COPY, _P]),
    "aclrtMemsetAsync": (c_int, [_P, c_size_t, c_int, c_size_t, _P]),
    "aclCreateTensor": (_P, [_P, c_uint64, c_int, _P, c_int64, c_int, _P, c_uint64, _P]),
    "aclCreateScalar": (_P, [_P, c_int]),
    **{f"aclCreate{kind}": (_P, [_P, c_uint64]) for kind in _KINDS[2:]},
    **{f"aclDestroy{kind}": (c_int, [_P]) for kind in (*_KINDS, "AclOpExecutor")},
    "aclSetAclOpExecutorRepeatable": (c_int, [_P]),
    **{f"aclSet{role}TensorAddr": (c_int, [_P, c_size_t, _P, _P]) for role in _ROLES},
    **{
        f"aclSetDynamic{role}TensorAddr": (c_int, [_P, c_size_t, c_size_t, _P, _P])
        for role in _ROLES
    },
    "aclSetRawTensorAddr": (c_int, [_P, _P]),
    "aclGetRawTensorAddr": (c_int, [_P, _P]),
    "aclsimFreeAsync": (c_int, [_P, _P]),
    "aclsimLaunch": (c_int, [_P, _P, _P]),
    "aclsimViolation": (None, [c_char_p]),
    "aclsimTakeViolation": (c_char_p, []),
    "aclsimReportLeaks": (None, []),
    "aclsimSetError": (None, [c_char_p]),
    "aclsimFail": (None, [c_char_p, c_uint64, c_int, c_char_p]),
    "aclsimCancelFailures": (None, []),
    "aclsimCount": (c_uint64, [c_char_p]),
    "aclsimMemoryInUse": (c_uint64, []),
    "aclsimPending": (c_uint64, []),
    "aclsimDrain": (None, []),
    "aclsimConfigure": (None, [c_char_p, c_char_p, c_int]),
    "aclsimSetViewShape": (None, [_P, _P, c_size_t]),
    "aclsimAddLegacy": (None, [c_char_p]),
    "aclsimCommunicator": (c_char_p, [c_char_p, _P, _P]),
    "aclsimTrust": (None, [c_char_p]),
    "aclsimSetHooks": (None, [_P, _P]),
}


def set_hooks(runtime: ctypes.CDLL, plan: Callable[..., int], run: Callable[..., None]) -> None:
    """Have these functions do the two phases of every operator."""
    hooks.append((PlanHook(plan), RunHook(run)))
    runtime.aclsimSetHooks(*hooks[-1])


def load() -> ctypes.CDLL:
    """Load both libraries, and return one handle that finds the symbols of both."""
    ctypes.CDLL(str(cann.runtime_library()))
    library = ctypes.CDLL(str(cann.descriptor_library()))
    for name, (result, parameters) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library
