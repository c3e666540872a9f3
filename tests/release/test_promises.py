"""What was written against a release, or stored by one, keeps working. Never edit its fixtures."""

import dataclasses
import importlib
import inspect
import shutil

import numpy as np
import pytest
from support import ROOT, run, run_python

import unified_ops as uo
from unified_ops.core.plugins.registry import definition_of

RELEASES = sorted((ROOT / "tests/fixtures").glob("v*"))
FIRST, SECOND = RELEASES[:2]
of_each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [str(each.replace(annotation=each.empty)) for each in found if each.name != "self"]


def resolve(name):
    module, _, path = name.partition(":")
    found = importlib.import_module(module)
    for part in path.split("."):
        found = getattr(found, part)
    return found


@of_each_release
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


@of_each_release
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


@of_each_release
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


def built(release, folder, abi_version=1):
    library = folder / "old.so"
    flags = ["-shared", "-fPIC", f"-DABI_VERSION={abi_version}"]
    run(["gcc", *flags, release / "plugin.c", "-o", library])
    return library


def scale_of(library, name):
    kernel = uo.Prebuilt("scale", library=library)
    uo.register(uo.op(f"abi::{name}(Tensor x, float gain) -> Tensor", cpu=kernel)(lambda x: x))
    return getattr(uo.numpy.abi, name)


def test_a_plugin_built_against_the_c_abi(tmp_path):
    scale = scale_of(built(FIRST, tmp_path), "scale")
    assert scale(np.float32([1, 0, 2, 0])[::2], 1.5).tolist() == [1.5, 3]
    with pytest.raises(ValueError, match="'x' must be a vector"):
        scale(np.ones((1, 1), "float32"), 1.5)


def test_a_plugin_for_another_abi_is_refused_by_name(tmp_path):
    with pytest.raises(uo.BuildError, match=r"old\.so was built for ABI version 99"):
        scale_of(built(FIRST, tmp_path, 99), "foreign")(np.float32([1]), 1.5)


def test_a_plugin_that_gives_a_size_and_a_number(tmp_path):
    kernel = uo.Prebuilt("positives", library=built(SECOND, tmp_path))

    @uo.op("abi::positives(Tensor x) -> (Tensor values, int dropped)", cpu=kernel)
    def positives(x):
        return uo.TensorSpec((uo.at_most(x.numel),), x.dtype), None

    uo.register(positives)
    values, dropped = uo.numpy.abi.positives(np.float32([3, -1, 0, 4, -2]))
    assert (values.tolist(), dropped) == ([3, 4], 3)


def test_yaml_with_the_forms_of_the_second_release():
    """The first release's file runs in tests/unit/test_yaml.py, and on the simulator."""
    kernels = {name: uo.Aclnn(f"aclnn{name.title()}") for name in ("noisy", "send")}
    ops = uo.load_yaml(SECOND / "functions.yaml", namespace="second", kernels=kernels)
    first, pooled, noisy, send = map(definition_of, ops)
    x = uo.TensorSpec((3, 8), "float16")
    assert first.infer([x]) == noisy.infer([x, None]) == (x,)
    assert pooled.infer([x, True]) == (uo.TensorSpec((3, 4), "float32"),)
    assert send.effect and not noisy.effect


X = np.float32([[1, 7], [-7, 1]])


def first_model():
    """add_(gelu(rms_norm(x, x[0], eps=24)[0], "tanh"), x, alpha=2)"""
    h = X / 7 * X[0]
    return [X], h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3))) + 2 * X


def second_model():
    """The model that tools/fixtures.py had for that release."""
    x, target = X / 5, np.int64([1, 0])
    gate = x @ x.T
    hidden = gate / (1 + np.exp(-gate)) * x
    weights = np.tril(np.exp(2 * np.tanh(hidden @ hidden.T / 2**0.5 / 2)))
    mixed = weights / weights.sum(1, keepdims=True) @ hidden
    loss = np.log(np.exp(x).sum(1)) - x[[0, 1], target]
    return [x, target], (3 * mixed + loss)[x > 0]


MODELS = {"v0.1": first_model, "v0.2": second_model}
LOADERS = {
    "torch": "torch.export.load('model.pt2').module()(*map(torch.tensor, xs))",
    "mindspore": "mindspore.nn.GraphCell(mindspore.load('model.mindir'))"
    "(*map(mindspore.Tensor, xs))",
    "paddle": "paddle.jit.load('model')(*map(paddle.to_tensor, xs))",
}


@of_each_release
@pytest.mark.parametrize("name", LOADERS)
def test_a_saved_graph(release, name, tmp_path):
    inputs, expected = MODELS[release.name]()
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    np.savez("inputs.npz", *inputs)
    run_python(f"""
        import numpy as np, {name}, unified_ops.{name}
        xs = list(np.load("inputs.npz").values())
        np.save("result.npy", {LOADERS[name]}.numpy())
    """)
    np.testing.assert_allclose(np.load("result.npy"), expected, rtol=1e-5)
