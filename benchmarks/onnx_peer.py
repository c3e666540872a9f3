"""The ops that ONNX Runtime has on the CPU, all in float32 only."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from workloads import HEAD, WIDTH

CONTRIB = {"domain": "com.microsoft"}
_NODES = {
    "abs": ("Abs", {}),
    "sign": ("Sign", {}),
    "add": ("Add", {}),
    "mul": ("Mul", {}),
    "rms_norm": ("RMSNormalization", {"epsilon": 1e-6}),
    "add_rms_norm": ("SkipSimplifiedLayerNormalization", {"epsilon": 1e-6, **CONTRIB}),
    "layer_norm": ("LayerNormalization", {}),
    "silu": ("QuickGelu", {"alpha": 1.0, **CONTRIB}),
    "gelu": ("Gelu", {}),
    "softmax": ("Softmax", {}),
    "rotary_embedding": ("RotaryEmbedding", {"num_heads": WIDTH // HEAD}),
}


def onnx_call(name, arrays, threads):
    """A function that runs the op on these float32 arrays, or None if there is no such op."""
    if name not in _NODES:
        return None
    arrays = [each for each in arrays if isinstance(each, np.ndarray)]
    if name == "rotary_embedding":
        tables = [each[None, :, 0, : HEAD // 2].copy() for each in arrays[1:]]
        arrays = [arrays[0].reshape(1, -1, WIDTH), *tables]
    feed = {f"input{index}": array for index, array in enumerate(arrays)}
    outputs = ["y", "", "", "total"] if name == "add_rms_norm" else ["y"]
    graph = helper.make_graph(
        [helper.make_node(_NODES[name][0], list(feed), outputs, **_NODES[name][1])],
        name,
        [helper.make_tensor_value_info(key, TensorProto.FLOAT, a.shape) for key, a in feed.items()],
        [helper.make_tensor_value_info(key, TensorProto.FLOAT, None) for key in outputs if key],
    )
    session = _session(graph, threads)
    return lambda: session.run(None, feed)


def product(kind, attributes, constants, dtype, threads):
    """A function of a torch tensor. The weights are constants, which ONNX Runtime packs once."""
    stored = [
        numpy_helper.from_array(each.contiguous().numpy(), f"constant{index}")
        for index, each in enumerate(constants)
    ]
    x_type = TensorProto.FLOAT if dtype.is_floating_point else TensorProto.INT8
    graph = helper.make_graph(
        [helper.make_node(kind, ["x", *(each.name for each in stored)], ["y"], **attributes)],
        kind,
        [helper.make_tensor_value_info("x", x_type, [None, None])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        stored,
    )
    session = _session(graph, threads)
    return lambda x: session.run(None, {"x": x.numpy()})


def low_bit_product(blocks, scales, bits, threads):
    """`blocks` is [N, groups, bytes]. At this level of accuracy, x is not quantised."""
    columns, groups, size = blocks.shape[0], blocks.shape[1], blocks.shape[2] * 8 // bits
    attributes = {"K": groups * size, "N": columns, "bits": bits, "block_size": size}
    attributes.update(CONTRIB, accuracy_level=1)
    return product("MatMulNBits", attributes, [blocks, scales], scales.dtype, threads)


def _session(graph, threads):
    sets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=sets, ir_version=11)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
