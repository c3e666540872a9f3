"""Fuzz one parser with atheris: `python tools/fuzz.py yaml -max_total_time=600`.

A finding is any exception other than SchemaError, or a schema that changes when it is printed and
parsed again.
"""

import contextlib
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

import unified_ops as uo
from unified_ops.importers import descriptions, documents, drafts, opplugin
from unified_ops.kernels.ascend import header

FIXTURES = Path(__file__).parents[1] / "tests/fixtures/v0.1"
SCHEMA = b'a::f.o(Tensor(a!)[] x, Tensor? y=None, int[2] n=[1,2], *, str s="a") -> (Tensor z)'
HEADER = b"""#define A /* b */
aclnnStatus aclnnFGetWorkspaceSize(const aclTensor *xRef, float aOptional, aclTensorList *out,
    uint64_t *workspaceSize, aclOpExecutor **executor); // c"""
DEF = b"""class F : public OpDef { T = {ge::DT_INT8}; // c
    this->Input("x").ParamType(OPTIONAL).DataType({ge::DT_BF16}); c.Output("out").DataType(T);
    this->Attr("a").AttrType(OPTIONAL).Float(1e-6f); };"""
JSON = b"""[{"op": "F", "input_desc": [{"name": "x", "type": ["fp16"]}], "output_desc": [],
    "attr": [{"name": "a", "param_type": "optional", "type": "float", "default_value": "1"}]}]"""
YAML = b"\n".join(path.read_bytes() for path in sorted(FIXTURES.glob("*.yaml")))


def read_schema(data: bytes) -> None:
    schema = uo.parse_schema(data.decode(errors="replace"))
    if uo.parse_schema(str(schema)) != schema:
        raise AssertionError(schema)


def read_yaml(data: bytes) -> None:
    document = documents.parse(data, "fuzz.yaml")
    opplugin.Loader(document, document, "fuzz", None).load(None, {}, {}, Path())


def read_header(data: bytes) -> None:
    for prototype in header.parse_header(data.decode(errors="replace")).values():
        compile(drafts.draft(prototype, "fuzz"), "draft.py", "exec")


def read_description(data: bytes) -> None:
    prototype = header.parse_header(HEADER.decode())["aclnnF"]
    for each in descriptions.parse(data.decode(errors="replace"), "fuzz"):
        compile(drafts.draft(prototype, "fuzz", each), "draft.py", "exec")


def main() -> None:
    targets = {
        "schema": (read_schema, SCHEMA),
        "yaml": (read_yaml, YAML),
        "header": (read_header, HEADER),
        "def": (read_description, DEF),
        "json": (read_description, JSON),
    }
    read, seed = targets[sys.argv[1]]

    def one_input(data: bytes) -> None:
        with contextlib.suppress(uo.SchemaError):
            read(data)

    warnings.simplefilter("ignore")
    corpus = Path(tempfile.mkdtemp())
    (corpus / "seed").write_bytes(seed)
    atheris.instrument_all()
    atheris.Setup([sys.argv[0], str(corpus), "-timeout=5", *sys.argv[2:]], one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
