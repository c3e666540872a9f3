"""The products, and the cast that tiles their weights."""

import numpy as np
from data import E2M1, E4M3, Case, Data, DType, floats, given, integers, packed, scales

FLOAT8_E8M0, FLOAT4_E2M1 = 293, 296
M, K, N = 6, 64, 32
TRANSPOSED = {"swapped": (-1, -2)}
HALF, BFLOAT = DType("float16"), DType("bfloat16")


def cases():
    yield from _quantised()
    yield from _microscaled()
    yield from _grouped()
    weight = floats(3, 32, 16)
    for form, x, order, tiled in [
        ("batch first", floats(3, 5, 32), None, False),
        ("rows first", floats(5, 3, 32), (1, 0, 2), False),
        ("FRACTAL_NZ", floats(5, 3, 32), (1, 0, 2), True),
    ]:
        arguments = {"input": x, "weight": weight.but(tiled=tiled), "perm_x1": order}
        y = np.einsum("mbk,bkn->mbn" if order else "bmk,bkn->mbn", x.values, weight.values)
        yield form, Case("npu_transpose_batchmatmul", {**arguments, "perm_y": (1, 0, 2)}, [y])
    for form, x, target in [
        ("to FRACTAL_NZ", integers(20, 40), 29),
        ("experts to FRACTAL_NZ", floats(2, 20, 40), 29),
        ("to ND", floats(20, 40).but(tiled=True), 2),
        ("already ND", floats(20, 40), 2),
    ]:
        case = Case("npu_format_cast", {"input": x, "acl_format": target}, [x.values], tolerance=0)
        yield form, case


def _quantised():
    x, weight, by_row, by_column = integers(M, K), integers(K, N), scales(M), scales(N)
    product, early, late = x.values @ weight.values, integers(N, dtype="int32", high=999), floats(N)
    dynamic = {"x1": x, "scale": by_column, "pertoken_scale": by_row, "output_dtype": HALF}
    scaled = product * by_column.values * by_row.values[:, None]
    for form, layout in {
        "dynamic": {},
        "dynamic, FRACTAL_NZ": {"tiled": True},
        "dynamic, transposed FRACTAL_NZ": {"tiled": True, **TRANSPOSED},
    }.items():
        arguments = {**dynamic, "x2": weight.but(**layout), "bias": late}
        yield form, Case("npu_quant_matmul", arguments, [scaled + late.values])
    in_64_bits = Data(by_column.values.astype("float32").view("int32"), "int64")
    for form, scale, dtype, tiled, chips in [
        ("static", by_column, BFLOAT, False, ["a2"]),
        ("static, packed scale", in_64_bits, HALF, True, ["a2"]),
        ("static, scale to pack", by_column, HALF, False, ["a2", "950"]),
    ]:
        arguments = {"x1": x, "x2": weight.but(tiled=tiled), "scale": scale, "bias": early}
        y = (product + early.values) * by_column.values
        yield form, Case("npu_quant_matmul", {**arguments, "output_dtype": dtype}, [y], chips=chips)
    arguments = {"x1": x, "x2": weight, "scale": by_column, "output_dtype": DType("int32")}
    yield "to int32", Case("npu_quant_matmul", arguments, [product])
    int4 = {"x1": packed(x.values, 32), "x2": packed(weight.values, 32, 0).but(**TRANSPOSED)}
    yield "int4", Case("npu_quant_matmul", {**dynamic, **int4}, [scaled])


def _mx(rows, table):
    """`rows` rows of codes, their blocks' exponents, and the numbers that both stand for."""
    codes = integers(rows, 2 * K, low=0, high=16 if table is E2M1 else 64).values
    exponents = integers(rows, K // 32, 2, dtype="uint8", low=125, high=129)
    factors = np.kron(2.0 ** (exponents.values.reshape(rows, -1) - 127), np.ones(32))
    return codes, exponents, table[codes] * factors


def _microscaled():
    common = {"scale_dtype": FLOAT8_E8M0, "output_dtype": BFLOAT}
    for form, table in {"mxfp8": E4M3, "mxfp4": E2M1}.items():
        (x, by_row, left), (weight, by_column, right) = _mx(M, table), _mx(N, table)
        if table is E4M3:
            x, weight, dtype = Data(x, "float8_e4m3fn"), Data(weight.T, "float8_e4m3fn"), None
        else:
            x, weight, dtype = packed(x, 8), packed(weight.T, 8, 0), FLOAT4_E2M1
        by_column = by_column.but(values=by_column.values.swapaxes(0, 1), swapped=(0, 1))
        arguments = {
            "x1": x,
            "x2": weight.but(**TRANSPOSED),
            "x1_dtype": dtype,
            "x2_dtype": dtype,
            "scale": by_column,
            "pertoken_scale": by_row,
            "group_sizes": (1, 1, 32),
            "pertoken_scale_dtype": FLOAT8_E8M0,
            **common,
        }
        yield form, Case("npu_quant_matmul", arguments, [left @ right.T], chips=["950"])
        arguments = {
            "x": [x],
            "weight": [weight.but(values=weight.values[None], **TRANSPOSED)],
            "scale": [by_column.but(values=by_column.values[None], swapped=(1, 2))],
            "per_token_scale": [by_row],
            "per_token_scale_dtype": FLOAT8_E8M0,
            **common,
            "group_list": given([M], "int64"),
            "split_item": 2,
            "group_type": 0,
            "x_dtype": dtype,
            "weight_dtype": dtype,
        }
        yield form, Case("npu_grouped_matmul", arguments, [left @ right.T], chips=["950"])


def _grouped():
    experts = np.array([0, 0, 2, 2, 2, 2])
    counts = {"group_list": given([2, 0, 4], "int64"), "group_list_type": 1}
    totals = {"group_list": given([2, 2, 6], "int64"), "group_list_type": 0}

    def case(x, weights, y, **options):
        arguments = {"x": [x], "weight": weights, "split_item": 2, "group_type": 0, **counts}
        return Case("npu_grouped_matmul", {**arguments, **options}, [y])

    def product(x, weights):
        return np.einsum("mk,mkn->mn", x.values, weights[experts])

    x, weight, bias = floats(M, K), floats(3, K, N), floats(3, N, dtype="float32")
    y = product(x, weight.values) + bias.values[experts]
    yield "half, transposed", case(x, [weight.but(**TRANSPOSED)], y, bias=[bias], **totals)
    yield "half, FRACTAL_NZ", case(x, [weight.but(tiled=True)], y, bias=[bias])

    weight, scale, offset = integers(3, K, N), scales(3, 2, N, dtype="float16"), floats(3, 2, N)
    wide = (weight.values + offset.values.repeat(32, 1)) * scale.values.repeat(32, 1)
    options = {"antiquant_scale": [scale], "antiquant_offset": [offset], "output_dtype": HALF}
    yield "int4 weights", case(x, [packed(weight.values, 32)], product(x, wide), **options)

    x, by_row, scale = integers(M, K), scales(M), scales(3, N, dtype="bfloat16")
    y = product(x, weight.values) * scale.values[experts] * by_row.values[:, None]
    options = {"scale": [scale], "per_token_scale": [by_row], "output_dtype": BFLOAT}
    yield "int8", case(x, [weight], y, **options)
    yield "int8, FRACTAL_NZ", case(x, [weight.but(tiled=True)], y, **options)
    each = [weight.but(values=values, tiled=True) for values in weight.values]
    options["scale"] = [scale.but(values=values) for values in scale.values]
    yield "int8, a list in FRACTAL_NZ", case(x, each, y, **options)
    options = {"split_item": 3, "output_dtype": DType("int32")}
    yield "to int32", case(x, [weight], product(x, weight.values), **options)
