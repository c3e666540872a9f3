"""Every private Python name of MindSpore that we use, and the releases that each one suits.

csrc/internals does the same for C++. If a release lacks a name, only the feature that needs it is
lost.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from traceback import walk_tb
from types import FunctionType, MethodType, ModuleType
from typing import Any

import mindspore
from mindspore import Tensor, ops

from unified_ops.adapters.common.releases import Release
from unified_ops.core.errors import OpNotImplementedError

RELEASE = Release("MindSpore", mindspore.__version__, oldest="2.8", proven=("2.8.0", "2.10.0"))
HOME = Path(mindspore.__file__).parent

# These two are compiled against the real headers, but use C++ classes that change between minor
# releases.
HAS_FAST_PATH = HAS_PASS = RELEASE.series == (2, 10)
# The handlers stop and replace MindSpore's threads. No compiler can check that this is safe.
HAS_FORK_HANDLERS = RELEASE.is_one_of("2.10.0")
# An older graph steps the generator again when it recomputes a call.
DRAWS_IN_GRAPHS = RELEASE.series >= (2, 10)

EAGER, GRADIENTS, WRITES = "PyNative mode", "a gradient in PyNative mode", "a write in place"
FAST_PATH, CLASSES, KIT = "the fast path", "an op's class", "the conformance kit"
GRAPHS, GRAPH_WRITES, ASCEND = "a graph", "a write in a graph", "Ascend"
RANDOM = "a random op"

_CORE, _EXECUTOR = "mindspore._c_expression", "mindspore.ops.primitive:_pynative_executor"
_lacking: dict[str, str] = {}


def _needed(feature: str, path: str) -> Any:
    """Resolve `path`. If it is missing, give a placeholder and make `require` refuse `feature`."""
    try:
        return resolve_name(path)
    except (ImportError, AttributeError):
        _lacking[feature] = path.replace(":", ".")
        return object


def require(feature: str, op_name: str = "") -> None:
    if feature in _lacking:
        lack = f"{feature} needs {_lacking[feature]}, which {RELEASE} lacks. Use MindSpore 2.10.0"
        raise OpNotImplementedError(f"{op_name}: {lack}" if op_name else lack)


def _optional(feature: str, path: str, otherwise: Any) -> Any:
    found = RELEASE.optional(feature, lambda: resolve_name(path))
    return otherwise if found is None else found


# Gradients in PyNative mode.
_needed(EAGER, "mindspore:Tensor._requires_grad")
_grad_is_enabled = _needed(EAGER, f"{_EXECUTOR}.enable_grad")
is_recording = _needed(EAGER, f"{_EXECUTOR}.requires_grad")
Function = _needed(GRADIENTS, "mindspore:_Function")
no_grad = _needed(WRITES, "mindspore:_no_grad")
_needed(WRITES, "mindspore:Tensor._is_leaf")
is_leaf = operator.attrgetter("_is_leaf")
_set_versions = _needed(FAST_PATH, f"{_CORE}:_unsafe_set_version_counter")
_needed(FAST_PATH, "mindspore:Tensor._version")
synchronize = _needed(KIT, f"{_EXECUTOR}.sync")
end_recording = _needed(KIT, f"{_EXECUTOR}.clear_res")


def _is_marked(*values: object) -> bool:
    """Whether a call with these tensors is recorded for a gradient.

    It is also true for a value of a wrong type, so that the caller takes the route that refuses it.
    """
    for value in values:
        if isinstance(value, Tensor):
            if value._requires_grad:
                return _grad_is_enabled()
        elif value is not None and (not isinstance(value, list | tuple) or _is_marked(*value)):
            return True
    return False


# Another release may not mark every tracked tensor. Recording a call without need costs only time.
is_tracked = _is_marked if RELEASE.is_proven else lambda *x: is_recording() or _is_marked(*x)


def bump_version(tensor: Tensor) -> None:
    _set_versions([tensor], [tensor._version + 1])


def _may_have_emptied_dtypes(error: BaseException) -> bool:
    """The proven releases empty their stack of `to_float` dtypes only for an error of their own."""
    cause: BaseException | None = error
    while cause is not None:
        frames = [frame for frame, _ in walk_tb(cause.__traceback__)]
        if frames and frames[-1].f_globals.get("__name__", "").startswith("mindspore."):
            return True
        cause = cause.__cause__
    return not RELEASE.is_proven


def _mixed_precision() -> tuple[Callable[..., Any], ...]:
    """MindSpore has a stack of `to_float` dtypes, and one of strategies for the level "auto"."""
    push_or_pop = resolve_name(f"{_EXECUTOR}._executor.set_mixed_precision_type")
    no_dtype = resolve_name(f"{_CORE}:MixedPrecisionType.NOTSET")
    amp = resolve_name(f"{_CORE}:amp")
    current, push, pop = amp.get_curr_amp_strategy, amp.push_amp_strategy, amp.pop_amp_strategy
    off: tuple[Any, ...] = amp.AmpLevel.AmpO0, mindspore.float16, [], []
    no_strategy = amp.create_amp_strategy(*off)

    def suspend() -> None:
        push_or_pop(no_dtype, True)
        if current() is not None:
            push(*off)

    def resume(error: BaseException | None = None) -> None:
        # A pop from an empty stack of dtypes would crash.
        if error is None or not _may_have_emptied_dtypes(error):
            push_or_pop(no_dtype, False)
        if current() is not None:
            pop()

    def dtype() -> Any:
        strategy = current()
        is_on = strategy is not None and strategy.get_amp_level() != off[0]
        return strategy.get_amp_dtype() if is_on else None

    def exempt(function: Callable[..., Any]) -> None:
        vars(function)["amp_strategy"] = no_strategy

    return suspend, resume, dtype, exempt


suspend_casts, resume_casts, strategy_dtype, exempt_from_casts = (
    RELEASE.optional("mixed precision", _mixed_precision) or (lambda *_: None,) * 4
)
white_list = _optional("mixed precision at level O1", "mindspore.train.amp:AMP_WHITE_LIST", [])

# Generators.
step = _needed(RANDOM, "mindspore:Generator._step")


def state_for_graphs(generator: Any, wait: Callable[[], None]) -> tuple[Any, Any]:
    """Return the Parameters that hold the generator's seed and offset.

    In 2.10, eager calls use them through a helper object with two faults. It does not wait for
    queued graphs. And in the default generator it holds a different seed, so graphs would miss
    `manual_seed`. This replaces the helper by one without these faults.
    """
    primitive, state = generator._generator, (generator._seed, generator._offset)
    if RELEASE.series == (2, 10) and not isinstance(primitive._generator_impl, FunctionType):
        before, new = generator.get_state(), type(primitive._generator_impl)(*state)

        def in_turn(*arguments: Any) -> Any:
            wait()
            return new(*arguments)

        primitive._generator_impl = in_turn
        generator.set_state(before)
    return state


# Primitives and graphs.
init_primitive = _needed(CLASSES, "mindspore.ops.primitive:Primitive_.__init__")
make_signature = _needed(GRAPHS, "mindspore.ops.signature:make_sig")
READ = _needed(GRAPHS, "mindspore.ops.signature:sig_rw.RW_READ")
WRITE = _needed(GRAPHS, "mindspore.ops.signature:sig_rw.RW_WRITE")
InplaceCopy = _needed(GRAPH_WRITES, "mindspore.ops.auto_generate:InplaceCopy")
Clone = _needed(ASCEND, "mindspore.ops.auto_generate:Clone")
bprops = _needed(ASCEND, "mindspore.ops._grad_experimental.grad_base:bprop_getters")
vmap_rules = _optional("vmap", "mindspore.ops._vmap.vmap_base:vmap_rules_getters", {})
_PARSER = "mindspore._extends.parse" if RELEASE.series == (2, 8) else "mindspore.graph._parse"
# The bytecode mode captures a function of another package only if it is in this table.
captured = _optional("bytecode mode", f"{_PARSER}.resources:convert_object_map", {})
recorder = _optional("trace mode", "mindspore.ops.primitive:jit_context", lambda: None)


class JitClass:
    """The compiler reads the methods of such a class, even if it is a primitive."""

    __ms_class__ = True


_ON_SEQUENCES = ("TensorToScalar", "TupleToTensor")


def primitive_class(name: str) -> type:
    module = "operations._sequence_ops" if name in _ON_SEQUENCES else "auto_generate.gen_ops_prim"
    found = vars(ops).get(name) or _needed(name, f"mindspore.ops.{module}:{name}")
    require(name)
    return found


def infer_afresh(primitive: ops.Primitive) -> None:
    """Have the compiler call `__infer__` at each call, and replace the call by the result."""
    primitive.add_prim_attr("constexpr_prim", True).add_prim_attr("forbid_reuse_result", True)


def parse_afresh(function: Callable[..., Any]) -> None:
    """Have the compiler analyse `function` at each call, even if an earlier one had its shapes."""
    vars(function)["__function_forbid_reuse__"] = True


def watch_parser(on_cell: Callable[[Any], None], file_for: Callable[[str], str]) -> None:
    """Call `on_cell` with each cell that the compiler parses, and let `file_for` rename files."""
    parser = _optional("its hook in the parser", f"{_PARSER}.parser:Parser", None)
    if parser is None:
        return
    original = parser.__init__

    @functools.wraps(original)
    def start(self: Any, function: Any, *args: Any, **kwargs: Any) -> None:
        original(self, function, *args, **kwargs)
        try:
            self.filename = file_for(self.filename)
        except AttributeError as error:  # This must never fail the user's own compilation.
            parser.__init__ = original
            return RELEASE.go_without("its hook in the parser", str(error))
        if isinstance(function, MethodType) and isinstance(function.__self__, mindspore.nn.Cell):
            on_cell(function.__self__)

    parser.__init__ = start


def tracer() -> ModuleType:
    """The module that drives `recorder()`."""
    return sys.modules[type(recorder()).__module__]


def abandon_trace() -> None:
    """End the trace and discard it. After an error, MindSpore would keep recording later calls."""
    module, phase = tracer(), recorder().phase
    if recorder().is_nested():
        module.set_jit_context(None)
    else:
        module._jit_trace_end(Tensor(0))
        module._trace_compile_cache.discard(phase)


def forget_traces() -> None:
    """Make the trace mode compile each function again. `ms_memory_recycle` misses its cache."""
    package = mindspore.jit.__module__.rpartition(".")[0]
    _optional("trace mode", f"{package}.jit_trace:_trace_compile_cache", set()).clear()


def add_to_compile_cache_key(text: Callable[[], str]) -> None:
    """Add `text()` to the key of MindSpore's compile cache.

    MindSpore makes the key from the files that a script imports, but leaves out installed packages.
    """
    module = sys.modules[mindspore.jit.__module__]
    imported = RELEASE.optional("a safe compile cache", lambda: module._get_compile_cache_dep_files)

    def files() -> list[str]:
        # The file is deleted when the next call replaces this reference.
        file = vars(files)["kept"] = tempfile.NamedTemporaryFile("w", prefix="uo-")  # noqa: SIM115
        print(text(), file=file, flush=True)
        # With no script there are no files, and MindSpore then uses no cache.
        return [*found, file.name] if imported and (found := imported()) else []

    if imported:
        vars(module)["_get_compile_cache_dep_files"] = files


# Compiling against MindSpore. The proven releases all use the std::string from before C++11.
_has_new_strings = not RELEASE.is_proven and any(
    b"__cxx11" in each.read_bytes() for each in HOME.glob("_c_expression.*.so")
)
ABI_FLAGS = f"-D_GLIBCXX_USE_CXX11_ABI={_has_new_strings:d}", "-DENABLE_FAST_HASH_TABLE=1"

# Forks.
QUEUES = 5
current_frames = sys._current_frames


def fork_handlers() -> list[Callable[[], None]] | None:
    """MindSpore's three fork handlers, then functions that stop and start its compiler's thread."""

    def find() -> list[Callable[[], None]]:
        resolve_name(f"{_EXECUTOR}.sync")
        names = "prepare_before_fork", "parent_at_fork", "child_at_fork"
        library = ctypes.CDLL(resolve_name(_CORE).__file__)
        # These are methods, but do not read `this`.
        stop = library._ZN9mindspore8pipeline15GraphExecutorPy16ParentBeforeForkEv
        start = library._ZN9mindspore8pipeline15GraphExecutorPy15ParentAfterForkEv
        return [*(resolve_name(f"{_CORE}:fork_utils.{each}") for each in names), stop, start]

    return RELEASE.optional("its fork handlers", find)
