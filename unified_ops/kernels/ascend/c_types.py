"""The C types that a parameter of an ACLNN function can have."""

NULL = "nullptr"
TENSOR, TENSOR_LIST = "aclTensor*", "aclTensorList*"
SCALAR, SCALAR_LIST = "aclScalar*", "aclScalarList*"
INT_ARRAY, FLOAT_ARRAY, BOOL_ARRAY = "aclIntArray*", "aclFloatArray*", "aclBoolArray*"
STRING, DATA_TYPE = "char*", "aclDataType"
INTEGERS = {
    **{f"int{bits}_t": range(-(1 << bits - 1), 1 << bits - 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t": range(1 << bits) for bits in (8, 16, 32, 64)},
}

# A type's place here is its number in aclnn_abi.h.
C_TYPES = (
    *(NULL, TENSOR, TENSOR_LIST, SCALAR, SCALAR_LIST, INT_ARRAY, FLOAT_ARRAY, BOOL_ARRAY),
    *(STRING, DATA_TYPE, "bool", *INTEGERS, "float", "double"),
)


def is_pointer(c_type: str) -> bool:
    return c_type == NULL or c_type.endswith("*")


def fits(given: str, declared: str) -> bool:
    """Whether a value of the given C type is read correctly by a parameter of the declared type."""
    if given == NULL:
        return is_pointer(declared)
    # A C enum is an int, and the caller extends every integer to 64 bits.
    if (given, declared) == (DATA_TYPE, "int32_t"):
        return True
    wide = INTEGERS.get("int32_t" if declared == "aclFormat" else declared)
    if wide and given in INTEGERS:
        return INTEGERS[given][0] in wide and INTEGERS[given][-1] in wide
    return given == declared
