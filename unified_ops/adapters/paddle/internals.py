"""Everything that we use of Paddle beyond its documented API, and the releases we have tested.

Each name is looked up on its first use. If a release lacks one, only the calls that need it fail.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import pkgutil
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import paddle

from unified_ops.adapters.common.releases import Release
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.source import GENERATED_FILES

RELEASE = Release(
    "PaddlePaddle", paddle.__version__, oldest="3.2", proven=("3.2.0", "3.2.2", "3.3.1")
)
IS_3_2 = RELEASE.series == (3, 2)

# For annotations: a device, and the tensors, ops and blocks of a graph.
Place: TypeAlias = "paddle.base.core.Place"
Value: TypeAlias = "paddle.pir.Value"
Node: TypeAlias = "paddle.pir.Operation"
Block: TypeAlias = "paddle.pir.Block"

# The names of nodes. graph/probe.py checks them.
PARAMETER, LIST = "builtin.parameter", "builtin.combine"
LOOP, BRANCH, DETACH = "pd_op.while", "pd_op.if", "pd_op.share_data_"
YIELD = "cf.yield"
FROM_OUTSIDE = ("pd_op.data", PARAMETER)

# The executor runs nodes that have this attribute in order, like its own collectives.
IN_ORDER = "ring_id"

# The name of the native matmul in AMP's lists. They also have "matmul", but that has no effect.
MATMUL = "matmul_v2"

_RECORDER = f"paddle.jit.{'pir_' if IS_3_2 else ''}dy2static.parameter_recorder"
_NAMES = {
    "copy_to": "paddle:Tensor._copy_to",
    "is_initialized": "paddle:Tensor._is_initialized",
    "place_named": "paddle.base.framework:_get_paddle_place",
    "default_place": "paddle.base.framework:_current_expected_place",
    "PLACE_CLASS": "paddle.base.core:Place",
    "GENERATOR_CLASS": "paddle.base.core:Generator",
    "run_custom_op": "paddle._C_ops:_run_custom_op",
    "load_custom_ops": "paddle.base.core:load_op_meta_info_and_register_op",
    "amp_lists": "paddle.base.core:_get_amp_op_list",
    # Distributed tensors.
    "local_part": "paddle:Tensor._local_value",
    "from_local": "paddle.distributed.auto_parallel.api:dtensor_from_local",
    "to_local": "paddle.distributed.auto_parallel.api:dtensor_to_local",
    "GROUP_CLASS": "paddle.distributed.communication.group:Group",
    # Graphs. WRITES and PARAMETERS hold what each trace has recorded, keyed by its graph's address.
    "VALUE_CLASS": "paddle.pir:Value",
    "WRITES": f"{_RECORDER}:_global_inplace_map",
    "PARAMETERS": f"{_RECORDER}:_global_parameter_recorder",
    "as_value": "paddle.pir.core:_convert_into_value",
    "yield_from_block": "paddle.base.libpaddle.pir:cf_yield",
    "VIEWS": "paddle.base.framework:stride_ops",
    "called_as_it_is": "paddle.jit.marker:unified",
    "eager_mode": "paddle.base.dygraph:guard",
    "insertion_point": "paddle.pir:get_current_insertion_point",
    "insert_before": "paddle.pir:set_insertion_point",
    "insert_after": "paddle.pir:set_insertion_point_after",
    # SOT, the tracer of bytecode.
    "SotBreak": "paddle.jit.sot.utils.exceptions:BreakGraphError",
    "SotFallback": "paddle.jit.sot.utils.exceptions:FallbackError",
    "SotReason": "paddle.jit.sot.utils.exceptions:InferMetaBreak",
}


@functools.cache
def _find(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        raise OpNotImplementedError(f"{RELEASE} has no {path.replace(':', '.')}") from None


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    found = globals()[name] = _find(_NAMES[name])
    return found


@functools.cache
def native_op(name: str) -> Callable[..., Any]:
    """One of Paddle's ops, without the promotion and the checks of its public function."""
    return _find(f"paddle._C_ops:{name}")


# The features that an untested release may break. `lost` has the reason for each broken one.
GRADIENTS, GRAPHS = "gradients in eager mode", "static graphs"
EFFECTS = "effects in static graphs"
lost: dict[str, str] = {}


def lose(feature: str, reason: object) -> None:
    if feature not in lost:
        lost[feature] = str(reason)
        RELEASE.go_without(feature, lost[feature])


@contextlib.contextmanager
def trying(feature: str) -> Iterator[None]:
    """If the block raises, turn `feature` off and warn once."""
    try:
        yield
    except Exception as error:
        lose(feature, error)


def require(op_name: str, feature: str) -> None:
    if feature in lost:
        raise OpNotImplementedError(f"{op_name}: {feature} fail on {RELEASE}: {lost[feature]}")


def is_in_place(node: Node) -> bool:
    return node.name().endswith("_")


def written_by(node: Node | None) -> list[tuple[Value, Value]]:
    """Each operand that the node writes, with the result that has the same memory."""
    if node is None or not is_in_place(node):
        return []
    pairs = _find("paddle.base.core:pir.get_op_inplace_info")(node).items()
    return [(node.operand_source(operand), node.result(result)) for result, operand in pairs]


def checks_views() -> bool:
    """Whether Paddle would refuse a native op's write to a view in this graph."""
    is_traced = _find("paddle.base.dygraph.base:in_to_static_mode")()
    return is_traced and os.environ.get("stride_in_no_check_dy2st_diff") != "1"  # noqa: SIM112


_watched: weakref.WeakSet[object] = weakref.WeakSet()


def clean_up_after_this_trace() -> None:
    """Remove this trace's entries from Paddle's tables when its graph is freed.

    A trace that fails leaves its values in those tables, keyed by the graph's address. A later
    graph at the same address would use them after they have been freed.
    """
    graph = paddle.static.default_main_program()
    if graph not in _watched:
        writes, parameters = _find(_NAMES["WRITES"]), _find(_NAMES["PARAMETERS"])
        for table in (writes.params_dict, parameters.params_dict, parameters.tensor2value):
            weakref.finalize(graph, table.pop, id(graph), None)
        _watched.add(graph)


def copy_block_arguments() -> None:
    """Make the three methods that list a block's arguments return copies of them.

    Their results point into the block, and Paddle's own code keeps some after the block is freed.
    When a new value gets the same address, pybind11 returns the old object for it. A later trace
    then reads freed memory, even if it has only native ops.
    """
    copy, block, loop = (_find(f"paddle.base.core:pir.{n}") for n in ("Value", "Block", "WhileOp"))
    args, kwargs, variables = block.args, block.kwargs, loop.block_arguments
    copy(copy())  # If a release cannot copy a value, fail before anything has changed.
    block.args = lambda self: list(map(copy, args(self)))
    block.kwargs = lambda self: {name: copy(each) for name, each in kwargs(self).items()}
    loop.block_arguments = lambda self: list(map(copy, variables(self)))


def wrap_pruning(wrapper: Callable[..., None]) -> None:
    """Make `jit.save` prune a graph with `wrapper(prune, graph, inputs, outputs)`."""
    module = _find("paddle.static.pir_io")
    prune = _find("paddle.static.pir_io:pir_prune_with_input")
    module.pir_prune_with_input = functools.partial(wrapper, prune)


def forget_compiled_graphs() -> None:
    """Make every `to_static` function in this process trace again on its next call."""
    for cache in (
        "opcode_translator.executor.executor_cache:OpcodeExecutorCache",
        "infer_meta:InferMetaCache",
        "symbolic.compile_cache:CompileSIRCache",
    ):
        _find(f"paddle.jit.sot.{cache}")().clear()
    # Each whole-graph function has its own cache, and Paddle keeps no list of them.
    program_cache = _find("paddle.jit.dy2static.program_translator:ProgramCache")
    for each in gc.get_objects():
        if type(each) is program_cache:
            each.clear()


def break_sot(reason: str) -> None:
    """If SOT is making this call, tell it to make it eagerly, between two graphs."""
    if is_in_sot():
        raise _find(_NAMES["SotBreak"])(_find(_NAMES["SotReason"])(reason))


def is_in_sot() -> bool:
    """Whether SOT is making this call only to find out the shapes of its results."""
    creator = _find("paddle.jit.sot.infer_meta:VariableCreator")
    return paddle.static.default_main_program() is creator().main_program


_set_tracer: Callable[[object], object] = lambda _: None  # noqa: E731
# When SOT breaks a graph and calls an op eagerly, it must not trace the Python inside the op.
with trying("hiding its own code from SOT"):
    _set_tracer = _find("paddle.base.core:set_eval_frame")
    _find("paddle.base.core:eval_frame_skip_file_prefix")(
        (f"{Path(__file__).parents[2]}/", GENERATED_FILES)
    )


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Stop SOT from tracing `function` and what it calls, such as a plugin's reference."""

    def call(*arguments: object) -> Any:
        tracer = _set_tracer(None)
        try:
            return function(*arguments)
        finally:
            _set_tracer(tracer)

    return call
