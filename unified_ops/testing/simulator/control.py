"""Start the simulator in this process, and let a test inspect and control it."""

from __future__ import annotations

import atexit
import collections
import ctypes
import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from unified_ops.core.plugins import extensions
from unified_ops.testing.simulator import bindings, calls, devices, legacy, operators, ranks
from unified_ops.testing.simulator import cann as toolkit
from unified_ops.testing.simulator.declaration import (
    Maths,
    Operator,
    RefusalError,
    ViolationError,
    parse_parameters,
)
from unified_ops.testing.simulator.descriptor import TILED_FORMATS

_LAUNCHES_KEPT = 10_000
_EXIT_STATUS = 70  # EX_SOFTWARE
_RUNTIME_ERROR = 361001
_DEFAULTS = {
    "soc": "Ascend910B4",
    "cann": "8.5.0",
    "devices": 2,
    "layout": "single",
    "without": (),
    "real": False,
}

_active: Simulator | None = None


class SimulatorError(AssertionError):
    """Code broke a rule of CANN's API, or did not free a descriptor or an executor."""


def simulate_ascend(
    *,
    soc: str | None = None,
    cann: str | None = None,
    devices: int | None = None,
    layout: str | None = None,
    without: Collection[str] | None = None,
    real: bool | None = None,
) -> Simulator:
    """Start the Ascend simulator, which gives this process `npu` devices in host memory.

    Call it before any framework is imported. A later call returns the same simulator.

    Args:
        soc: The chip's name, as `aclrtGetSocName` returns it. `"Ascend910B4"` by default.
        cann: The version of CANN to report. `"8.5.0"` by default.
        devices: The number of devices. 2 by default.
        layout: `"single"`, the default, puts all functions in `libopapi.so`. `"split"` puts them in
            `libopapi_math.so` and so on.
        without: ACLNN functions to leave out, such as `("aclnnAbs",)`.
        real: Run the installed torch_npu and MindSpore's own Ascend backend, in place of our
            stand-ins. If one cannot be used, importing its framework says what to install.

    Returns:
        The simulator.

    Raises:
        RuntimeError: If a framework is already imported, or the simulator already runs with other
            options.

    Example:
        >>> simulator = uo.testing.simulate_ascend()
        >>> import torch
        >>> uo.torch.abs(torch.tensor([-1.0, 2.0]).npu()).tolist()
        [1.0, 2.0]
        >>> simulator.launches[-1].name
        'aclnnAbs'
    """
    global _active
    given = {"soc": soc, "cann": cann, "devices": devices, "layout": layout, "real": real}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if without is not None:
        options["without"] = tuple(sorted([without] if isinstance(without, str) else without))
    if _active is None:
        _active = Simulator({**_DEFAULTS, **options})
        extensions.add_doubles(_active)
    for name, value in options.items():
        if _active.options[name] != value:
            raise RuntimeError(
                f"simulate_ascend({name}={value!r}): this process already has a simulator with "
                f"{name}={_active.options[name]!r}. Start another process."
            )
    return _active


class Simulator:
    """The simulated CANN of this process. Get it from `simulate_ascend()`.

    Attributes:
        home: The folder of the simulated installation. `ASCEND_HOME_PATH` points to it.
        runtime: CANN's runtime and descriptor functions, for calls through ctypes.
        launches: A `Launch` for each of the latest 10,000 calls that have run, oldest first.
        pending: The number of tasks that are waiting on the streams.
        memory_in_use: The bytes from `aclrtMalloc` that are not freed yet.

    Example:
        >>> simulator = uo.testing.simulate_ascend()
        >>> @simulator.operator("aclnnAcmeCube", "const aclTensor* x, aclTensor* out")
        ... def _(x, out):
        ...     out[...] = x**3
        >>> @uo.op("acme::cube(Tensor x) -> Tensor", ascend=uo.Aclnn("aclnnAcmeCube"))
        ... def cube(x):
        ...     return x
        >>> _ = uo.register(cube)
        >>> import torch
        >>> uo.torch.acme.cube(torch.tensor([2.0]).npu()).tolist()
        [8.0]
    """

    def __init__(self, options: dict[str, Any]) -> None:
        _check_start(options)
        libraries = operators.libraries(options["layout"], options["without"])
        self.options = options
        self.launches: collections.deque[calls.Launch] = collections.deque(maxlen=_LAUNCHES_KEPT)
        self._folder = Path(tempfile.mkdtemp(prefix="simulated-cann-"))
        # MindSpore finds CANN by this ending of the path under which the runtime was loaded.
        self.home = self._folder / "ascend-toolkit" / "latest"
        self._operators = {
            (toolkit.BUILT_IN, op.name): op for ops in libraries.values() for op in ops
        }
        self._devices = devices.Devices(options["real"])

        newer = options["real"] or options["layout"] == "split"
        runtime = "libacl_rt.so" if newer else "libascendcl.so"
        for library in toolkit.install_toolkit(self.home, options["cann"], runtime, libraries):
            # Once loaded, a library can be found by its bare name, as if it were on
            # LD_LIBRARY_PATH.
            ctypes.CDLL(str(library))
        self.runtime = bindings.load()
        # Registered before any framework's handler, so it runs after all of them.
        atexit.register(self._finish, os.getpid())
        os.environ["ASCEND_HOME_PATH"] = os.environ["ASCEND_TOOLKIT_HOME"] = str(self.home)
        os.environ["ASCEND_OPP_PATH"] = str(self.home / "opp")
        self.runtime.aclsimConfigure(
            options["soc"].encode(), options["cann"].encode(), options["devices"]
        )
        bindings.set_hooks(self.runtime, self._plan, self._run)
        self._legacy: dict[str, legacy.LegacyOperator] = {}
        for each in operators.legacy_operators():
            self._add_legacy(each)
        if not options["real"]:  # A real stack starts CANN itself.
            self.runtime.aclInit(None)
        sys.meta_path.insert(0, self._devices)

    @property
    def pending(self) -> int:
        """How many tasks are waiting on the streams."""
        return self.runtime.aclsimPending()

    @property
    def memory_in_use(self) -> int:
        """The bytes that `aclrtMalloc` has given out and that are not yet freed."""
        return self.runtime.aclsimMemoryInUse()

    def count(self, function: str) -> int:
        """Count the calls of a C function so far.

        Args:
            function: Its name, such as `"aclnnAbsGetWorkspaceSize"`.

        Raises:
            ValueError: If the simulator has no such function.
        """
        return self.runtime.aclsimCount(self._c_name(function))

    def fail(
        self,
        function: str,
        *,
        after: int = 0,
        status: int = _RUNTIME_ERROR,
        message: str | None = "injected failure",
    ) -> None:
        """Make one call of a C function fail, to test the handling of errors.

        Args:
            function: Its name.
            after: How many calls succeed first.
            status: The status that it returns. A function that creates an object returns null.
            message: What `aclGetRecentErrMsg` then returns. With None, it returns null.
        """
        if after < 0 or status == 0:
            raise ValueError(f"fail() needs after >= 0 and status != 0, got {after} and {status}")
        self.runtime.aclsimFail(self._c_name(function), after, status, (message or "").encode())

    def cancel_failures(self) -> None:
        """Forget the failures that have not happened yet."""
        self.runtime.aclsimCancelFailures()

    def take_violations(self) -> list[str]:
        """Return the violations so far, and forget them, so that they do not fail the test."""
        taken = iter(self.runtime.aclsimTakeViolation, None)
        return [text.decode(errors="replace") for text in taken]

    def synchronize(self) -> None:
        """Run all queued work on every device. Raises `SimulatorError` for any violation."""
        self._drain()
        self._raise_violations()

    def verify(self) -> None:
        """As `synchronize`, but also raise for a descriptor or an executor that was not freed."""
        self._drain()
        self.runtime.aclsimReportLeaks()
        self._raise_violations()

    def operator(
        self,
        name: str,
        parameters: str,
        *,
        outputs: Collection[str] | None = None,
        optional: Collection[str] | None = None,
        inplace: Collection[str] = (),
        dense: Collection[str] = (),
        formats: Mapping[str, int | str] | None = None,
        empty: bool | Collection[str] = False,
        workspace: int = 1024,
        strided: Collection[str] = (),
        shrinks: Collection[str] = (),
    ) -> Callable[[Maths], Operator]:
        """Make a Python function the double of an ACLNN function. Use it as a decorator.

        The simulator installs the double as a custom operator package.
        The function gets the C parameters in order, with tensors as NumPy arrays. It writes its
        results with `out[...] = value`.

        Args:
            name: Such as "aclnnAcmeSoftplus".
            parameters: Those of `...GetWorkspaceSize` as the vendor's header declares them, without
                the last two.
            outputs: The tensors that it writes; by default, those that are not const.
            optional: The pointers that may be null; by default, those named `...Optional`.
            inplace: The outputs that it also reads.
            dense: The inputs that must be contiguous.
            formats: The private format that a tensor may have, such as `{"weight": "FRACTAL_NZ"}`.
                An output that it does not read may be in FRACTAL_NZ anyway.
            empty: Whether tensors may be empty, or which of them.
            workspace: The size of the workspace that it asks for, in bytes.
            strided: The outputs that may be strided.
            shrinks: The outputs whose size depends on the data. The function returns their values.
        """
        declared = parse_parameters(name, parameters, outputs, optional)
        fresh = [each.name for each in declared if each.output and each.name not in inplace]
        codes = _format_codes({**dict.fromkeys(fresh, "FRACTAL_NZ"), **(formats or {})})

        def install(maths: Maths) -> Operator:
            options = inplace, dense, codes, empty, workspace
            operator = Operator(
                name, declared, maths, True, *options, strided=strided, shrinks=shrinks
            )
            folder = self.home / "opp" / "vendors" / toolkit.package_name(operator)
            if not folder.exists():
                toolkit.install_package(folder, operator)
            self._operators[folder.name, name] = operator
            others = os.environ.get("ASCEND_CUSTOM_OPP_PATH", "").split(":")
            folders = dict.fromkeys(filter(None, [str(folder), *others]))
            os.environ["ASCEND_CUSTOM_OPP_PATH"] = ":".join(folders)
            return operator

        return install

    def aclop(
        self,
        name: str,
        parameters: str,
        *,
        outputs: Sequence[str] | None = None,
        optional: Collection[str] | None = None,
        inplace: Collection[str] = (),
        formats: Mapping[str, int | str] | None = None,
        empty: bool | Collection[str] = False,
        defaults: Mapping[str, Any] | None = None,
    ) -> Callable[[Maths], Operator]:
        """Make a Python function the double of a legacy operator. Use it as a decorator.

        Args:
            name: Such as `"FastGelu"`.
            parameters: Its inputs and outputs in the order of its `REG_OP`, with its attributes
                anywhere among them. Use the C types that ACLNN would use.
            outputs: The tensors that it writes, in order. By default, those that are not const.
            inplace: The outputs that are also inputs. Each is an input where it is listed.
            optional, formats, empty: As in `operator`.
            defaults: The values of the attributes that a call may leave out.
        """
        declared = parse_parameters(name, parameters, outputs, optional)
        codes = _format_codes(formats)

        def install(maths: Maths) -> Operator:
            operator = legacy.LegacyOperator(name, declared, maths, True, inplace, (), codes, empty)
            operator.defaults, operator.output_order = defaults or {}, outputs or ()
            self._add_legacy(operator)
            return operator

        return install

    def communicator(self, name: str) -> ranks.Communicator:
        """Get this rank's end of a communicator, for use in the double of a collective.

        Args:
            name: The name that the ACLNN function was given.
        """
        return ranks.communicator(name)

    def _add_legacy(self, operator: legacy.LegacyOperator) -> None:
        self._legacy[operator.name] = operator
        self.runtime.aclsimAddLegacy(operator.name.encode())

    def _decode(self, package: bytes, name: bytes, text: bytes) -> tuple[Operator, dict[str, Any]]:
        operator = self._operators[package.decode(), name.decode()]
        arguments = calls.decode_arguments(operator, text)
        if operator.name != legacy.CARRIER:
            return operator, arguments
        double = self._legacy[arguments["type"]]
        return double, calls.bind_legacy(double, arguments)

    def _function_names(self) -> set[str]:
        """The operators that have a double, or that were left out on purpose."""
        return {name for _, name in self._operators}.union(self.options["without"])

    def _c_name(self, function: str) -> bytes:
        """Reject an unknown name.

        A typo would count no call and inject no failure, and go unnoticed.
        """
        operator = function.removesuffix("GetWorkspaceSize")
        if not hasattr(self.runtime, function) and all(operator != n for _, n in self._operators):
            raise ValueError(f"the simulator has no C function {function!r}")
        return function.encode()

    def _drain(self) -> None:
        self._devices.synchronize()
        self.runtime.aclsimDrain()

    def _raise_violations(self) -> None:
        if violations := self.take_violations():
            raise SimulatorError("\n- ".join(["CANN's protocol was broken:", *violations]))

    def _plan(self, package: bytes, name: bytes, text: bytes, workspace_size: Any) -> int:
        function = f"{name.decode()}GetWorkspaceSize"
        try:
            operator = self._operators[package.decode(), name.decode()]
            calls.check(*self._decode(package, name, text))
        except RefusalError as refusal:
            self.runtime.aclsimSetError(f"{function}: {refusal}".encode())
            usual = calls.TILING_ERROR if operator.generated else calls.INVALID_ARGUMENT
            return refusal.status or usual
        # Catch everything: ctypes would drop an exception from a callback, and report success.
        except BaseException as error:
            self.runtime.aclsimSetError(self._record(function, error))
            return calls.INVALID_ARGUMENT
        workspace_size[0] = operator.workspace
        return 0

    def _run(self, package: bytes, name: bytes, text: bytes) -> None:
        try:
            operator, arguments = self._decode(package, name, text)
            self.launches.append(calls.Launch(operator.name, arguments))
            for tensor in calls.run(operator, arguments):
                sizes = (ctypes.c_int64 * tensor.ndim)(*tensor.shape)
                self.runtime.aclsimSetViewShape(tensor.handle, sizes, tensor.ndim)
        except BaseException as error:
            self._record(name.decode(), error)

    def _record(self, function: str, error: BaseException) -> bytes:
        expected = isinstance(error, RefusalError | ViolationError)
        reason = str(error) if expected else "".join(traceback.format_exception(error))
        text = f"{function}: {reason}".encode(errors="replace")
        self.runtime.aclsimViolation(text)
        return text

    def _finish(self, owner: int) -> None:
        """At exit, clean up. Make the process fail on any violation that no test has seen."""
        if os.getpid() != owner:
            return
        self.runtime.aclsimDrain()
        self.runtime.aclsimReportLeaks()
        self.runtime.aclsimSetHooks(None, None)
        shutil.rmtree(self._folder, ignore_errors=True)
        try:
            self._raise_violations()
        except SimulatorError as error:
            sys.stdout.flush()
            print(f"unified_ops: {error}", file=sys.stderr, flush=True)
            os._exit(_EXIT_STATUS)


def _format_codes(formats: Mapping[str, int | str] | None) -> dict[str, int]:
    return {k: TILED_FORMATS.get(str(v)) or int(v) for k, v in (formats or {}).items()}


def _check_start(options: dict[str, Any]) -> None:
    if imported := [name for name in devices.FRAMEWORKS if name in sys.modules]:
        raise RuntimeError(
            f"simulate_ascend() must be called before {' or '.join(imported)} is imported. "
            "Under pytest, call it at the top of conftest.py."
        )
    if options["layout"] not in ("single", "split"):
        raise ValueError(f"layout must be 'single' or 'split', got {options['layout']!r}")
    if options["devices"] < 1:
        raise ValueError(f"devices must be at least 1, got {options['devices']}")
