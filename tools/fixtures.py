"""Record what this release promises, in a new folder: `python tools/fixtures.py`.

It writes the public names, the commands, the schemas, and one saved graph for each framework. Add
by hand a C plugin and a YAML file that use what the release has added to those formats.
"""

import inspect
import subprocess
import sys
from pathlib import Path

import typer
from generators import ROOT, api

import unified_ops as uo
from unified_ops.cli import app
from unified_ops.core.plugins import registry
from unified_ops.core.plugins.hooks import PROJECT

# tests/release/test_promises.py has the same formula in NumPy. Use this release's new ops here.
MODEL = """
def model(x, target):
    hidden = ops.gated_activation(ops.matmul(x, x, None, True), x)[None, None]
    mixed = ops.attention(hidden, hidden, hidden, window=(1, 0), softcap=2.0)[0][0, 0]
    return ops.masked_select(ops.mul(mixed, 3) + ops.cross_entropy(x, target)[0], x > 0)
"""
SAVERS = {
    "torch": """
class Model(torch.nn.Module):
    def forward(self, x, target):
        return model(x, target)

program = torch.export.export(Model(), (torch.ones(2, 2), torch.tensor([0, 1])))
for node in program.graph.nodes:
    node.meta.pop("stack_trace", None)  # It holds this machine's paths.
torch.export.save(program, "model.pt2")
""",
    "mindspore": """
class Model(mindspore.nn.Cell):
    def construct(self, x, target):
        return model(x, target)

inputs = mindspore.ops.ones((2, 2)), mindspore.Tensor([0, 1])
mindspore.export(Model(), *inputs, file_name="model", file_format="MINDIR")
""",
    "paddle": """
specs = [paddle.static.InputSpec([2, 2], "float32"), paddle.static.InputSpec([2], "int64")]
paddle.jit.save(paddle.jit.to_static(model, input_spec=specs, full_graph=True), "model")
""",
}
# Graph compilers read a function's source, so this gives the script a file name with no folder.
_RUN = "from unified_ops.core.source import define_function as run; run({!r}, 'model', {{}})"


def names() -> list[str]:
    lines = []
    for entry in (each for page in api.PAGES for each in api.entries(page)):
        parameters = entry.signature.parameters.values() if entry.signature else ()
        spelled = (str(each.replace(annotation=inspect.Parameter.empty)) for each in parameters)
        lines.append(
            " ".join([f"{entry.module}:{entry.name}", *(s.replace(" ", "") for s in spelled)])
        )
    return lines


def commands() -> list[str]:
    lines = []
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
        lines.append(" ".join([name, *(flag for flag in flags if flag.startswith("-"))]))
    return lines


def schemas() -> list[str]:
    """The private ops too, since a saved graph may name them."""
    return sorted(str(op.schema) for op in registry.definitions() if op.package == PROJECT)


def main() -> None:
    folder = ROOT / "tests/fixtures" / f"v{uo.__version__.rpartition('.')[0]}"
    folder.mkdir()  # This fails for a release that has its folder, which must never change.
    for write in names, commands, schemas:
        Path(folder, f"{write.__name__}.txt").write_text("\n".join(write()) + "\n")
    for framework, saver in SAVERS.items():
        script = f"import {framework}\nimport unified_ops.{framework} as ops\n{MODEL}{saver}"
        subprocess.run([sys.executable, "-c", _RUN.format(script)], cwd=folder, check=True)


if __name__ == "__main__":
    main()
