"""What was written against a release, or stored by one, keeps working. Never edit its fixtures."""

import dataclasses
import importlib
import inspect
import shutil

import numpy as np
import pytest
from support import ROOT, run, run_python

import unified_ops as uo

RELEASES = sorted((ROOT / "tests/fixtures").glob("v*"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [str(each.replace(annotation=each.empty)) for each in found if each.name != "self"]


def resolve(name):
    module, _, path = name.partition(":")
    found = importlib.import_module(module)
    for part in path.split("."):
        found = getattr(found, part)
    return found


def test_public_names_keep_their_parameters(release):
    for line in (release / "names.txt").read_text().splitlines():
        name, *promised = line.split(" ")
        found = resolve(name)
        if promised:
            now = [each.replace(" ", "") for each in parameters(found)]
            assert now[: len(promised)] == promised, name
            assert all("=" in each for each in now[len(promised) :]), name


def keeps(promised, now):
    """Whether `now` is the schema `promised`, but for new last arguments with defaults."""
    count = len(uo.parse_schema(promised).arguments)
    shortened = dataclasses.replace(now, arguments=now.arguments[:count])
    return str(shortened) == promised and all(each.has_default for each in now.arguments[count:])


def test_schemas_only_gain_last_arguments_with_defaults(release):
    for text in (release / "schemas.txt").read_text().splitlines():
        now = uo.get_op(uo.parse_schema(text).name).schema
        assert keeps(text, now), f"{text} became {now}"
    promised = "f(Tensor x, int n=1) -> Tensor"
    for text, is_kept in {
        "f(Tensor x, int n=1, float p=0.5, *, Tensor? y=None) -> Tensor": True,
        "f(Tensor x, int n=1, *, float p) -> Tensor": False,
        "f(Tensor x, float p=0.5, int n=1) -> Tensor": False,
        "f(Tensor x, int n=2) -> Tensor": False,
        "f(Tensor x) -> Tensor": False,
        "f(Tensor x, int n=1) -> (Tensor, Tensor)": False,
    }.items():
        assert keeps(promised, uo.parse_schema(text)) == is_kept, text


def test_commands_keep_their_flags(release):
    import typer

    from unified_ops.cli import app

    commands = typer.main.get_command(app).commands
    for line in (release / "commands.txt").read_text().splitlines():
        name, *flags = line.split()
        offered = {
            flag for each in commands[name].params for flag in each.opts + each.secondary_opts
        }
        assert offered.issuperset(flags), name


def with_plugin(release, folder, version):
    run(
        [
            "gcc",
            "-shared",
            "-fPIC",
            f"-DABI_VERSION={version}",
            release / "plugin.c",
            "-o",
            "old.so",
        ]
    )
    name = f"abi::scale_{version}_{release.name.replace('.', '_')}"
    kernel = uo.Prebuilt("scale", library=folder / "old.so")
    uo.register(uo.op(f"{name}(Tensor x, float gain) -> Tensor", cpu=kernel)(lambda x: x))
    return getattr(uo.numpy.abi, name[5:])


def test_a_plugin_built_against_the_c_abi(release, tmp_path):
    scale = with_plugin(release, tmp_path, 1)
    assert scale(np.float32([1, 0, 2, 0])[::2], 1.5).tolist() == [1.5, 3]
    with pytest.raises(ValueError, match="'x' must be a vector"):
        scale(np.ones((1, 1), "float32"), 1.5)


def test_a_plugin_for_another_abi_is_refused_by_name(release, tmp_path):
    with pytest.raises(uo.BuildError, match=r"old\.so was built for ABI version 99"):
        with_plugin(release, tmp_path, 99)(np.float32([1]), 1.5)


LOADERS = {
    "torch": "torch.export.load('model.pt2').module()(torch.tensor(x))",
    "mindspore": "mindspore.nn.GraphCell(mindspore.load('model.mindir'))(mindspore.Tensor(x))",
    "paddle": "paddle.jit.load('model')(paddle.to_tensor(x))",
}


@pytest.mark.parametrize("name", LOADERS)
def test_a_saved_graph(release, name, tmp_path):
    """Each is add_(gelu(rms_norm(x, x[0], eps=24)[0], "tanh"), x, alpha=2)."""
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    run_python(f"""
        import numpy as np, {name}, unified_ops.{name}
        x = np.float32([[1, 7], [-7, 1]])
        h = x / 7 * x[0]
        expected = h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3))) + 2 * x
        np.testing.assert_allclose({LOADERS[name]}.numpy(), expected, rtol=1e-5)
    """)
