"""The ops that work on each row alone."""

import numpy as np
from data import E2M1, E4M3, Case, DType, digits, floats, integers, packed

QUINT4X2, FLOAT4_E2M1 = 16, 296
BOTH = ("a2", "950")


def rms_norm(x, gamma, epsilon):
    rstd = (np.linalg.norm(x, axis=-1, keepdims=True) ** 2 / x.shape[-1] + epsilon) ** -0.5
    return x * rstd * gamma, rstd


def turned(x, cos, sin, pairs_in, pairs_out):
    """Each pair as a complex number, turned. A pair is two neighbours, or else one of each half."""
    half = x.shape[-1] // 2
    z = x[..., 0::2] + 1j * x[..., 1::2] if pairs_in else x[..., :half] + 1j * x[..., half:]

    def spread(z):
        return np.stack([z.real, z.imag], -1 if pairs_out else -2).reshape(x.shape)

    return spread(z) * cos + spread(1j * z) * sin


def cases():
    yield from _norms()
    yield from _rotations()
    yield from _quantisation()
    x = floats(5, 32, dtype="bfloat16")
    gate, up = x.values[:, :16], x.values[:, 16:]
    yield "rows", Case("npu_swiglu", {"input": x}, [gate * up / (1 + np.exp(-gate))])


def _norms():
    for form, x in {"rows": floats(5, 32), "heads": floats(2, 3, 32).but(swapped=(0, 1))}.items():
        gamma = floats(32)
        arguments = {"input": x, "gamma": gamma, "epsilon": 0.25}
        yield form, Case("npu_rms_norm", arguments, [*rms_norm(x.values, gamma.values, 0.25)])
    x1, x2, gamma = (floats(*shape, dtype="bfloat16") for shape in [(5, 32), (5, 32), (32,)])
    total = x1.values + x2.values
    arguments = {"x1": x1, "x2": x2, "gamma": gamma, "epsilon": 0.25}
    yield "rows", Case("npu_add_rms_norm", arguments, [*rms_norm(total, gamma.values, 0.25), total])


def _rotations():
    for form, mode, dtype in [
        ("halves", "half", "float16"),
        ("neighbours", "interleave", "float16"),
        ("float32 tables", "half", "float32"),
    ]:
        x, (cos, sin) = floats(1, 3, 2, 64), (floats(1, 3, 1, 64, dtype=dtype) for _ in "cs")
        arguments = {"input": x, "r1": cos, "r2": sin, "rotary_mode": mode}
        y = turned(x.values, cos.values, sin.values, mode != "half", mode != "half")
        yield form, Case("npu_rotary_mul", arguments, [y], chips=BOTH)
    x, cos, sin = floats(3, 2, 1, 64), floats(3, 1, 1, 64), floats(3, 1, 1, 64)
    y = turned(x.values, cos.values, sin.values, True, False)
    yield "decode", Case("npu_interleave_rope", {"x": x, "cos": cos, "sin": sin}, [y])


def _quantisation():
    x = floats(4, 96, dtype="bfloat16")
    largest = np.abs(x.values).max(-1)
    for form, dst_type, limit, numbers, chips in [
        ("int8", None, 127, lambda y: y, BOTH),
        ("int8 by name", DType("int8"), 127, lambda y: y, ["a2"]),
        ("int4", QUINT4X2, 7, lambda y: (digits(y, 8) + 8) % 16 - 8, ["a2"]),
        ("float8", DType("float8_e4m3fn"), 448, E4M3.take, ["950"]),
    ]:
        yield (
            form,
            Case(
                "npu_dynamic_quant",
                {"input": x, "dst_type": dst_type},
                [x.values / largest[:, None] * limit, largest / limit],
                decode=lambda y, scale, numbers=numbers: (numbers(y), scale),
                tolerance={127: 0.004, 7: 0.072, 448: 0.036}[limit],  # Half of the largest step.
                chips=chips,
            ),
        )

    # Each block's largest magnitude is from 1 to 1.5, times 1, 8 or 1/4.
    powers = np.array([0, 3, -2])
    rows = floats(4, 3, 32, low=-1, high=1).values
    rows[:, :, 5] = 1.25
    x = x.but(values=(rows * 2.0 ** powers[:, None]).reshape(4, 96))
    float8 = {"dst_type": DType("float8_e4m3fn")}
    for form, options, top, numbers, tolerance in [
        ("float8", float8, 8, E4M3.take, 0.05),
        ("float8, scales rounded up", {**float8, "scale_alg": 1}, 8, E4M3.take, 0.05),
        ("float4", {"round_mode": "round"}, 2, lambda y: E2M1[digits(y, 2)], 0.2),
    ]:
        exponents = np.tile([*(127 + powers - top), 0], (4, 1)).reshape(4, 2, 2)
        yield (
            form,
            Case(
                "npu_dynamic_mx_quant",
                {"input": x, "dst_type": FLOAT4_E2M1, **options},
                [rows.reshape(4, 96) * 2**top, exponents],
                decode=lambda y, scale, numbers=numbers: (numbers(y), scale),
                tolerance=tolerance * 1.001,
                chips=BOTH if form == "float4" else ["950"],
            ),
        )

    weight = integers(3, 16, dtype="int32")
    arguments = {"weight": weight, "inner_k_tiles": 1}
    yield (
        "int4",
        Case("npu_convert_weight_to_int4pack", arguments, [packed(weight.values, 32).values]),
    )
