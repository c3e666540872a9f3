"""The real torch_npu is the oracle: its schemas, and what its ops send to CANN."""

import re
from contextlib import nullcontext, suppress
from pathlib import Path

import npu_ops
import pytest
import torch
import torch_npu
from cases import CASES
from cases.attention import FIRST, SECOND
from data import DType, floats, given, integers, scales

from unified_ops.testing import simulate_ascend
from unified_ops.testing.simulator import Descriptor, SimulatorError

WHEEL = Path(torch_npu.__file__).parent
OURS = {op.name.removeprefix("npu_ops::"): op.schema for op in npu_ops.unified_ops_operators()}


def test_there_are_nineteen_ops_and_each_has_a_case():
    names = {name.partition(".")[0] for name in OURS}
    assert names == {case.op for case in CASES.values()}
    assert len(names) == 19


@pytest.mark.parametrize("name", sorted(OURS.keys() - {"_npu_paged_attention"}))
def test_the_schema_is_that_of_the_wheel(name):
    ours = str(OURS[name]).replace("npu_ops::", "npu::")
    if name.endswith(".out"):
        # What it registers hides the writes behind `Tensor[] out`, but its list of ops has them.
        listed = (WHEEL / "csrc/aten/npu_native_functions_by_codegen.yaml").read_text()
        theirs = torch._C.parse_schema("npu::" + re.search(rf"func: ({name}\(.*)", listed)[1])
    else:
        theirs = getattr(torch.ops.npu, name).default._schema
    if name == "npu_kv_rmsnorm_rope_cache":
        ours = re.sub(r"\([ab]!\)", "", ours)  # torch_npu's does not say that it writes.
    assert str(torch._C.parse_schema(ours)) == str(theirs)


def test_the_arguments_of_paged_attention_are_those_of_the_wheel():
    """Its schema is registered only where ATB can load, so it is compared with the C++ header."""
    header = next((WHEEL / "include").rglob("AtbOpsInterface.h")).read_text()
    declared = re.search(r"void _npu_paged_attention\((.*)\)", header)[1]
    spelled = {"Tensor": "const at::Tensor&", "Tensor(a!)": "at::Tensor&", "int": "int64_t"}
    spelled.update({"float": "double", "Tensor?": "const c10::optional<at::Tensor>&"})
    ours = [spelled[str(each.type)] + each.name for each in OURS["_npu_paged_attention"].arguments]
    assert ",".join(ours).replace(" ", "") == re.sub(r" |=[^,]*", "", declared)


@pytest.fixture(autouse=True, scope="module")
def _record_identity(framework):
    """The simulator's own double of this legacy operator is not among its `launches`."""
    formats = dict.fromkeys("xy", "FRACTAL_NZ")

    @simulate_ascend().aclop("Identity", "const aclTensor* x, aclTensor* y", formats=formats)
    def _(x, y):
        y[...] = x

    # Before its first legacy operator, the bridge has torch_npu run one, to start its compiler.
    framework.ops.npu_format_cast(framework.value(floats(16, 16)), 29)


def described(value, roles):
    """A parameter, with the part that a tensor's memory plays in place of its address."""
    if isinstance(value, list):
        return [described(each, roles) for each in value]
    if not isinstance(value, Descriptor):
        return value
    if not value.numel:
        return value.dtype, value.shape
    strides = [step for step, size in zip(value.strides, value.shape, strict=True) if size > 1]
    tiles = value.storage_shape if value.format == 29 else None
    role = roles.setdefault(value.address, f"scratch {len(roles)}")
    return role, value.dtype, value.shape, strides, value.offset, value.format, tiles


def record(framework, function, arguments, written=(), computed=True):
    """The calls that reach CANN, and the outputs."""
    simulator, arguments = simulate_ascend(), framework.arguments(arguments)
    simulator.synchronize()
    simulator.launches.clear()
    outputs = framework.outputs(function(**arguments), arguments, written)
    with nullcontext() if computed else suppress(SimulatorError):
        simulator.synchronize()
    named = {**{f"output {index}": each for index, each in enumerate(outputs)}, **arguments}
    roles = {
        tensor.data_ptr(): f"{name}[{index}]"
        for name, value in named.items()
        for index, tensor in enumerate(value if isinstance(value, list) else [value])
        if isinstance(tensor, torch.Tensor) and tensor.numel()
    }
    calls = [
        (name, {key: described(value, roles) for key, value in parameters.items()})
        for name, parameters in simulator.launches
    ]
    return calls, outputs


def of_torch_npu(name):
    def call(attention_out=None, softmax_lse=None, **arguments):
        if attention_out is None:
            return getattr(torch_npu, name)(**arguments)
        return getattr(torch_npu, name).out(**arguments, out=[attention_out, softmax_lse])

    return call


def both(framework, name, arguments, written=(), computed=True):
    functions = getattr(framework.ops, name), of_torch_npu(name)
    return [record(framework, function, arguments, written, computed) for function in functions]


def summary(output):
    if isinstance(output, int):
        return output
    return output.dtype, output.shape, torch_npu.get_npu_format(output) == 29


def test_the_same_calls_and_results(framework, case):
    if case.op == "_npu_paged_attention":
        pytest.skip("the simulator has no ATB")
    (ours, results), (theirs, native) = both(framework, case.op, case.arguments, case.written)
    assert list(map(summary, results)) == list(map(summary, native))
    for mine, other, wanted in zip(results, native, [*case.expected, 0], strict=False):
        if wanted is not None and not isinstance(mine, int):
            assert (framework.array(mine) == framework.array(other)).all()
    if case.op == "npu_convert_weight_to_int4pack" or case is CASES["npu_format_cast: already ND"]:
        assert not theirs  # It packs on the host, and returns an ND tensor itself.
    else:
        assert ours and ours == theirs


def same_calls(framework, name, arguments):
    """For a call that no double computes. It is recorded all the same, so it can be compared."""
    (ours, results), (theirs, native) = both(framework, name, arguments, computed=False)
    assert ours and ours == theirs
    assert list(map(summary, results)) == list(map(summary, native))


@pytest.mark.parametrize("name", [f"{FIRST}: encoder", f"{SECOND}: sinks"])
def test_every_option_of_fused_attention_goes_to_its_parameter(framework, name):
    case = CASES[name]
    arguments = {"query_rope": floats(5, 4, 8), "block_table": None, **case.arguments}
    arguments.setdefault("atten_mask", given([0], "bool"))
    for index, argument in enumerate(getattr(torch_npu, case.op).default._schema.arguments):
        if argument.name not in arguments and not argument.name.endswith(("_dtype", "scale_p")):
            kinds = {"Optional[Tensor]": floats(index), "int": 100 + index, "bool": True}
            arguments[argument.name] = kinds.get(str(argument.type), (index,))
    same_calls(framework, case.op, arguments)


WITHOUT_VALUES = {
    f"{SECOND}: latent decode, BSND": {
        "query": integers(2, 1, 4, 32),
        **dict.fromkeys(["key", "value"], integers(4, 2, 1, 16, 32)),
        "dequant_scale_query": scales(2, 1, 4),
        "query_quant_mode": 3,
        "dequant_scale_key": scales(1),
        "dequant_scale_value": scales(1),
    },
    "npu_kv_rmsnorm_rope_cache: PA, is_output_kv=False": {
        "k_cache": integers(3, 4, 1, 32),
        "ckv_cache": integers(3, 4, 1, 64),
        "k_rope_scale": scales(32),
        "c_kv_scale": scales(64),
        "k_rope_offset": scales(32),
        "c_kv_offset": scales(64),
    },
    "npu_quant_matmul: static, scale to pack": {"offset": scales(32), "output_dtype": None},
    "npu_grouped_matmul: int8, FRACTAL_NZ": {
        "weight": [integers(3, 64, 4, dtype="int32").but(tiled=True)],
        "scale": [integers(3, 1, 32, dtype="int64")],
        "bias": [scales(3, 32)],
        "output_dtype": DType("float16"),
        "tuning_config": (2,),
    },
}


@pytest.mark.parametrize("name", WITHOUT_VALUES)
def test_quantised_forms_that_no_double_computes(framework, name, request):
    case = CASES[name]
    if request.config.getoption("chip") not in case.chips:
        pytest.skip("the form is for another chip")
    arguments = {**case.arguments, **WITHOUT_VALUES[name]}
    same_calls(framework, case.op, arguments)


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_paged_attention_hands_its_arguments_to_atb(framework, monkeypatch, graph):
    """The simulator has no ATB, so a function that fills `out` stands in for it."""
    received = {}

    def paged_attention(**arguments):
        received.update(arguments)
        arguments["out"].fill_(3)

    monkeypatch.setattr(torch_npu, "_npu_paged_attention", paged_attention)
    case = CASES["_npu_paged_attention: decode"]
    arguments = framework.arguments(
        {**case.arguments, "workspace": integers(8, dtype="uint8", low=0)}
    )
    function = framework.ops._npu_paged_attention
    (framework.compiled(function) if graph else function)(**arguments)
    assert (framework.array(arguments["out"]) == 3).all()
    assert received.keys() == arguments.keys()
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            assert received[name].device == value.device
            assert torch.equal(received[name].cpu(), value.cpu())
        else:
            assert received[name] == value


def test_a_parameter_may_be_given_but_gets_no_gradient(framework):
    x, gamma = map(framework.value, (floats(2, 32), floats(32)))
    y, _ = framework.ops.npu_rms_norm(x, torch.nn.Parameter(gamma))
    with pytest.raises(RuntimeError, match="npu_ops::npu_rms_norm"):
        y.sum().backward()


def test_attention_with_a_workspace_is_captured_and_replayed(framework):
    case = CASES[f"{FIRST}: paged, out"]
    arguments, graph = framework.arguments(case.arguments), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        getattr(torch.ops.npu_ops, FIRST).out(**arguments)
    arguments["value"].mul_(2)
    graph.replay()
    found = framework.array(arguments["attention_out"])
    assert abs(found - 2 * case.expected[0]).max() < 0.01
