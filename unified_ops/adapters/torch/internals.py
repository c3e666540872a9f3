"""The private names of torch, DTensor, torch_npu and torchair that the adapter's Python uses."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import itertools
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor

from unified_ops.adapters.common.imports import when_imported
from unified_ops.adapters.common.releases import Release
from unified_ops.adapters.torch.tensors import TENSORS
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor, Placement

RELEASE = Release(
    "torch", torch.__version__, oldest="2.6", proven=("2.6.0", "2.10.0", "2.13.0", "2.14.1")
)
Overload: TypeAlias = "torch._ops.OpOverload"


def _has(feature: str, find: Callable[[], object], since: tuple[int, int] = (0, 0)) -> bool:
    return RELEASE.series >= since and RELEASE.optional(feature, find) is not None


def _cache_tag() -> str:
    return importlib.import_module("torch.compiler.config").cache_key_tag


def _skipping() -> Callable[[object], None]:
    frames = torch._C._dynamo.eval_frame
    never = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    set_strategy = frames.set_code_exec_strategy
    return lambda code: set_strategy(code, never)


def _functional_steps() -> tuple[Callable[..., Any], ...]:
    reading = torch._is_functional_tensor, torch._from_functional_tensor, torch._functionalize_sync
    return *reading, torch._functionalize_replace, torch._functionalize_commit_update


HAS_CACHE_TAG = _has("a key for edited ops in the compile caches", _cache_tag, since=(2, 7))
_SKIPS_FRAMES = _has("hiding its own Python from Dynamo", _skipping, since=(2, 7))
_REPLACES = _has("gradients of writes under functionalize", _functional_steps)
_SEES_LEVEL = _has(
    "its quick route for create_graph", lambda: torch.autograd.forward_ad._current_level
)
_SEES_WRAPPERS = _has(
    "gradients from a reference under saved-tensor hooks",
    lambda: torch._C._functorch.is_functorch_wrapped_tensor,
)
# Eager calls ask these two, so they are the cheapest forms.
is_tracing = RELEASE.optional("a quick test for tracing", lambda: torch._C._is_tracing)
is_tracing = is_tracing or torch.jit.is_tracing
_HAS_EXPORTING = _has(
    "a quick test for exporting", lambda: torch.compiler.is_exporting, since=(2, 7)
)
may_be_exporting = torch.compiler.is_exporting if _HAS_EXPORTING else torch.compiler.is_compiling


def may_be_under_transform(tensor: Tensor) -> bool:
    return not _SEES_WRAPPERS or torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def may_be_in_forward_mode() -> bool:
    return not _SEES_LEVEL or torch.autograd.forward_ad._current_level >= 0


def assign(target: Tensor, new: Tensor) -> None:
    """Copy `new` to `target`. Under `functionalize`, `copy_` has no gradient or vmap rule."""
    if not (_REPLACES and torch._is_functional_tensor(target) and torch._is_functional_tensor(new)):
        target.copy_(new)
        return
    _, unwrapped, sync, replace, commit = _functional_steps()
    sync(new)
    replace(target, unwrapped(new))
    commit(target)
    sync(target)


_TRACING = "torch.fx.experimental.proxy_tensor"


@functools.cache
def _proxy_mode() -> Callable[[], Any] | None:
    feature = "saving draws and effects for a compiled backward"
    return RELEASE.optional(feature, lambda: sys.modules[_TRACING].get_proxy_mode)


def _tracing_graph() -> torch.fx.Graph | None:
    # That module is slow to import, so use it only if it is already loaded.
    find = _proxy_mode() if _TRACING in sys.modules else None
    mode = find() if find else None
    return mode.tracer.graph if mode else None


@functools.cache
def _fakeness() -> Callable[[Tensor], bool] | None:
    def find() -> Callable[[Tensor], bool]:
        is_fake = importlib.import_module("torch._subclasses.fake_tensor").is_fake
        wrapper = importlib.import_module("torch._subclasses.functional_tensor").FunctionalTensor
        return lambda tensor: isinstance(tensor, wrapper) or is_fake(tensor)

    return RELEASE.optional("tensors for numbers in graphs", find)


def is_traced(tensor: Tensor) -> bool:
    """Whether `tensor` has no data, or a graph would turn values read from it into constants."""
    is_fake = _fakeness()
    return bool(is_fake and is_fake(tensor)) or tensor.is_meta or _tracing_graph() is not None


def assume_equal(first: int | torch.SymInt, second: int | torch.SymInt) -> None:
    """Tell the compiler that two data-dependent sizes are equal.

    The graph checks this when it runs.
    """
    torch._check(first == second)


@functools.cache
def _effects() -> Callable[[Overload], object] | None:
    def find() -> Callable[[Overload], object]:
        effects = importlib.import_module("torch._higher_order_ops.effects")
        # torch registers this fallthrough only for the CPU and CUDA.
        key = torch._C.DispatchKey.AutogradPrivateUse1
        effects.with_effects.fallthrough(key)
        register, ordered = effects._register_effectful_op, effects._EffectType.ORDERED
        return lambda overload: register(overload, ordered)

    return RELEASE.optional("effects in graphs", find)


def orders_effects() -> bool:
    return _effects() is not None


def order_as_effect(overload: Overload) -> None:
    """Keep calls of `overload` in graphs.

    If it writes nothing, compilers also order them by tokens.
    """
    torch.fx.node.has_side_effect(overload)
    if (register := _effects()) and not overload._schema.is_mutable:
        register(overload)


@contextlib.contextmanager
def never_recomputed(op: str, *, above_budget: float | None) -> Iterator[None]:
    """Make a compiled backward save the values traced in this context, even inside a checkpoint.

    torch does this only if its activation memory budget is above `above_budget`, or is the full
    budget if `above_budget` is None. Otherwise this raises an error.
    """
    if (graph := _tracing_graph()) is None or not torch.is_grad_enabled():
        yield
        return
    budget = importlib.import_module("torch._functorch.config").activation_memory_budget
    if budget < 1 and (above_budget is None or budget <= above_budget):
        raise OpNotImplementedError(
            f"{op}: with activation_memory_budget={budget}, torch would call it again in the "
            "backward. Raise the budget, or use torch.utils.checkpoint"
        )
    before = len(graph.nodes)
    yield
    policy = importlib.import_module("torch.utils.checkpoint").CheckpointPolicy.MUST_SAVE
    for node in itertools.islice(reversed(graph.nodes), len(graph.nodes) - before):
        node.meta["recompute"] = policy


def hide_from_dynamo(*functions: Callable[..., Any]) -> None:
    """Stop Dynamo from compiling these functions and everything that they call.

    Dynamo compiles every frame that starts under a compiled function, even one that C++ calls.
    `torch.compiler.disable` would also work, but it imports Dynamo, which takes seconds.
    """
    for function in functions if _SKIPS_FRAMES else ():
        _skipping()(function.__code__)


def capturing_sizes_and_numbers() -> Any:
    """A decorator that lets Dynamo capture what depends on data, as `fullgraph` now does too."""
    config = importlib.import_module("torch._dynamo").config
    return config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)


def when_dynamo_loads(callback: Callable[[], object]) -> None:
    when_imported("torch._dynamo", callback)


def hide_method_from_dynamo(owner: type, name: str) -> None:
    """Hide a method from Dynamo on the releases where `hide_from_dynamo` does nothing."""
    if not _SKIPS_FRAMES:
        method = getattr(owner, name)
        when_dynamo_loads(lambda: setattr(owner, name, torch.compiler.disable(method)))


def calling_autocast_block() -> torch.fx.Graph | None:
    """The graph that made the current call, if it is an `autocast` block of an exported program."""
    frame: FrameType | None = sys._getframe()
    graph = None
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if module == "torch._higher_order_ops.wrap":  # It enters the block, and calls its graph.
            return graph
        # A GraphModule runs generated source, which has no module name.
        if module is None or frame.f_code is torch.fx.Interpreter.call_function.__code__:
            owner = frame.f_locals.get("self")
            if graph is not None or not isinstance(
                owner, torch.fx.GraphModule | torch.fx.Interpreter
            ):
                break
            graph = owner.graph
        elif not module.startswith(("unified_ops.", "torch.")):
            break
        frame = frame.f_back
    return None


def add_onnx_decompositions(ours: Callable[[], Mapping[Overload, Callable[..., Any]]]) -> None:
    """Add to the table of `torch.onnx.export`, which takes no decompositions from its caller."""
    home = "torch.onnx._internal.exporter._decomp"

    def extend() -> None:
        module: Any = sys.modules[home]
        theirs = module.create_onnx_friendly_decomposition_table

        @functools.wraps(theirs)
        def table(registered: set[Overload]) -> dict[Overload, Callable[..., Any]]:
            # The user may have given an op an ONNX node, through `custom_translation_table`.
            added = {op: each for op, each in ours().items() if op not in registered}
            return {**added, **theirs(registered)}

        module.create_onnx_friendly_decomposition_table = table

    when_imported(home, lambda: RELEASE.optional("ONNX export of exported programs", extend))


def remove_library(library: torch.library.Library, overloads: Iterable[Overload]) -> None:
    """Take away all that `library` defined and registered, so that it can be defined again.

    An overload that a user still holds points into the dispatcher's entry for its name. To keep
    that entry alive, we register a kernel for a dispatch key that no tensor has.
    """
    for overload in overloads:
        _keep_entry(overload.name())
    library._destroy()
    if "torch._dynamo" in sys.modules:  # Compiled graphs hold the old inference and backward.
        torch.compiler.reset()


@functools.cache
def _keep_entry(name: str) -> torch.library.Library:
    keeper = torch.library.Library(name.partition("::")[0], "IMPL")
    keeper.impl(name, torch.library.fallthrough_kernel, "TESTING_ONLY_GenericWrapper")
    return keeper


def _dtensor_dispatcher() -> Any:
    # This may run at the end of the module's import, before it is an attribute of its package.
    return importlib.import_module("torch.distributed.tensor").DTensor._op_dispatcher


def add_sharding_rule(
    overload: Overload,
    keywords: list[str],
    rule: Callable[[Values, dict[str, Any], int], tuple[list[list[Placement | None]], int]],
) -> None:
    """Register a sharding rule. `rule(args, kwargs, processes)` gets a spec for each tensor.

    It returns the allowed rows of placements, and how many entries at the start of each row belong
    to the outputs.
    """
    from torch.distributed.tensor._op_schema import OpStrategy, RuntimeSchemaInfo, TupleStrategy
    from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

    def strategy(*given: Any) -> OpStrategy:
        call, meshes = given[-1], []  # Before torch 2.7 the mesh comes first.

        def described(value: Any) -> Any:
            if isinstance(value, TupleStrategy):
                value = value.children if RELEASE.series >= (2, 9) else value.childs
            if isinstance(value, list | tuple):
                return [described(item) for item in value]
            if not isinstance(value, OpStrategy):
                return TENSORS.our_dtypes.get(value, value)
            spec = value.strategies[0].output_spec
            meshes.append(spec.mesh)
            return TENSORS.spec(spec.tensor_meta)

        named = {name: described(value) for name, value in call.kwargs_schema.items()}
        rows, outputs = rule(described(call.args_schema), named, meshes[0].size())
        return expand_to_full_mesh_op_strategy(meshes[0], call, rows, input_index=outputs)

    # Any attribute may change which dimensions are independent, so all of them go into DTensor's
    # cache key.
    info = RuntimeSchemaInfo(0, keywords or None, needs_pytree=True)
    _dtensor_dispatcher().sharding_propagator.register_op_strategy(overload, strategy, info)


def add_dtensor_handler(
    overload: Overload, handler: Callable[[Overload, Values, dict[str, Any]], Any]
) -> None:
    _dtensor_dispatcher()._custom_op_handlers[overload] = handler


def replicates_implicitly() -> bool:
    return _dtensor_dispatcher()._allow_implicit_replication


def local_part(tensor: DTensor) -> Tensor:
    """The local shard. `to_local()` may return a view that autograd forbids writing to."""
    return tensor._local_tensor


def hccl_name(group: torch.distributed.ProcessGroup) -> str:
    """HCCL's name for `group`. This creates the current device's communicator if there is none."""
    backend: Any = group._get_backend(torch.device("npu"))
    return backend.get_hccl_comm_name(torch.distributed.get_rank())


def torch_npu_release(folder: Path) -> Release:
    """Read torch_npu's release from its files, because importing it needs CANN."""
    found = re.search(r"__version__ = ['\"](.+)['\"]", (folder / "version.py").read_text())
    version = found[1] if found else "0.0.0"
    return Release("torch_npu", version, oldest="2.6", proven=("2.10.0.post4", "2.13.0"))


def torch_npu_features(folder: Path) -> Sequence[str]:
    """The optional functions that this torch_npu exports.

    Releases before 2.13 gained them at different times, so the library is searched. From 2.13 on
    all are required, so a renamed one causes an error.
    """
    exports = {
        "CORE_LIMITS": "check_enqueue_need_use",
        "DETERMINISTIC_LEVEL": "ApplyDeterministicLevel",
        "DIRECT_EMPTY": "apply_tensor_without_format",
    }
    if RELEASE.series >= (2, 13):
        return list(exports)
    command = ["nm", "--dynamic", "--defined-only", str(folder / "lib" / "libtorch_npu.so")]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [feature for feature, name in exports.items() if name in listing]


def before_torchair_traces(
    prepare: Callable[[torch.fx.GraphModule, str], Mapping[Overload, Callable[..., Any]]],
) -> None:
    """Have torchair call `prepare(graph, mode)` on each Dynamo graph, to get more decompositions.

    torchair accepts decompositions only from the caller of `get_npu_backend`, so this wraps a
    private function. Raises AttributeError if the release lacks that function. torch_npu 2.6.0
    lacks it, and 2.10.0.post4 has it.
    """
    compiler: Any = importlib.import_module("torchair.npu_fx_compiler")
    original = compiler._compile_graph_with_aot
    signature = inspect.signature(original)
    if missing := {"gm", "compiler_config", "decompositions"}.difference(signature.parameters):
        raise AttributeError(f"{original.__name__} has no parameter {missing.pop()}")

    @functools.wraps(original)
    def trace(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        ours = prepare(given["gm"], given["compiler_config"].mode.value)
        return original(**{**given, "decompositions": {**ours, **given.get("decompositions", {})}})

    compiler._compile_graph_with_aot = trace
