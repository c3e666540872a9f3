"""How large a definition or a call may be. abi.h repeats the first two."""

MAX_RANK = 16
MAX_ARGUMENTS = 64
MAX_SCHEMA_LENGTH = 8192
MAX_INT64 = 2**63 - 1
