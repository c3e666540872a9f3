"""The names that every adapter's `xp` has: a subset of the array API standard, and two more."""

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8"),
    *("float16", "bfloat16", "float32", "float64"),
)
CONSTANTS = ("e", "inf", "nan", "pi")
FUNCTIONS = {
    "Creation": (
        *("arange", "asarray", "full", "full_like", "ones", "ones_like", "tril", "triu"),
        *("zeros", "zeros_like"),
    ),
    "Data types": ("astype", "finfo", "iinfo", "isdtype"),
    "Element-wise": (
        *("abs", "ceil", "clip", "cos", "erf", "exp", "expm1", "floor", "isfinite", "isinf"),
        *("isnan", "log", "log1p", "logical_and", "logical_not", "logical_or", "maximum"),
        *("minimum", "pow", "round", "sign", "sin", "sqrt", "square", "tanh", "where"),
    ),
    "Reductions": ("all", "any", "argmax", "cumulative_sum", "max", "mean", "min", "sum"),
    "Linear algebra": ("matmul", "matrix_transpose"),
    "Manipulation": (
        *("broadcast_to", "concat", "expand_dims", "flip", "moveaxis", "permute_dims"),
        *("repeat", "reshape", "squeeze", "stack"),
    ),
    "Sorting and indexing": ("argsort", "scatter", "sort", "take", "take_along_axis"),
}
