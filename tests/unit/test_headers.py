"""Reading ACLNN headers."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unified_ops as uo
from unified_ops.kernels.ascend.header import parse_header, read_header

END = "uint64_t *workspaceSize, aclOpExecutor **executor"
HEADER = f"""#include "aclnn/aclnn_base.h"
#define OLD aclnnStatus aclnnOldGetWorkspaceSize(int x, {END});
/** @brief 计算 aclnnStatus aclnnCommentGetWorkspaceSize(, */
ACLNN_API aclnnStatus aclnnAddGetWorkspaceSize(const aclTensor *self, // first
    const aclScalar* alpha, unsigned long long n, char *mode, aclTensor* out, {END});
"""


def test_comments_and_directives_are_passed_over_in_any_encoding(tmp_path):
    (tmp_path / "add.h").write_bytes(HEADER.replace("\n", "\r\n").encode("gbk"))
    (prototype,) = read_header(tmp_path / "add.h").values()
    assert (prototype.name, prototype.line) == ("aclnnAdd", 4)
    assert list(map(str, prototype.parameters)) == [
        "aclTensor* self",
        "aclScalar* alpha",
        "uint64_t n",
        "char* mode",
        "aclTensor* out",
    ]


TYPES = st.sampled_from(["aclTensor*", "aclIntArray*", "int64_t", "float", "bool", "char*"])
GAPS = st.sampled_from([" ", "\n\t", " /* , ) */ ", " // ;\n"])


@given(st.lists(st.tuples(TYPES, st.booleans(), GAPS), max_size=30))
def test_parameters_come_back_as_they_were_declared(parameters):
    text = "".join(f"{'const ' * const}{kind}{gap}p,{gap}" for kind, const, gap in parameters)
    found = parse_header(f"aclnnStatus aclnnFGetWorkspaceSize({text}{END});")["aclnnF"]
    assert [(each.type, each.const) for each in found.parameters] == [p[:2] for p in parameters]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("\naclnnStatus aclnnFGetWorkspaceSize(int x);", ":2: .* must end in"),
        ("aclnnStatus aclnnFGetWorkspaceSize(int x", ":1: .* not closed"),
        (" " * (2 << 20), ": .* at most 1048576 bytes"),
    ],
    ids=range(3),
)
def test_a_malformed_header_gives_its_line(text, problem):
    with pytest.raises(uo.SchemaError, match=f"<header>{problem}"):
        parse_header(text)


@given(st.integers(0, len(HEADER)), st.integers(0, 30), st.text('/*"#\\\n(),;é ', max_size=5))
def test_a_damaged_header_is_read_or_refused(start, length, insert):
    with contextlib.suppress(uo.SchemaError):
        found = parse_header(HEADER[:start] + insert + HEADER[start + length :])
        assert all(name.startswith("aclnn") for name in found)
