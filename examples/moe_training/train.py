"""Train the mixture-of-experts model on our operators and on native ones, and print the losses."""

import argparse
import importlib

from moe_model import batches, build_model
from moe_native import native_ops

FRAMEWORKS = ("torch", "mindspore", "paddle")


def train(name, *, steps=50, compiled=False, native=False, device=None):
    """The loss at each step. Every run starts from the same weights and sees the same batches.

    A `native` run uses only the framework's own ops, and its own AdamW.
    """
    framework = importlib.import_module(f"moe_{name}")
    if device is not None:
        framework.use_device(device)
    model = build_model(framework, native_ops(framework) if native else framework.ops)
    step = framework.training_step(model, 0.01, compiled, native)
    return [step(*map(framework.tensor, batch)) for batch in batches(steps)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--framework", choices=FRAMEWORKS, default="torch")
    parser.add_argument("--device", choices=("cpu", "npu"), help="by default, the framework's own")
    parser.add_argument("--compile", action="store_true", help="run our model as one graph")
    parser.add_argument("--steps", type=int, default=50)
    options = parser.parse_args()

    ours = train(
        options.framework, steps=options.steps, compiled=options.compile, device=options.device
    )
    native = train(options.framework, steps=options.steps, native=True, device=options.device)
    print("step  unified_ops    native")
    for step, (loss, native_loss) in enumerate(zip(ours, native, strict=True), start=1):
        print(f"{step:4}  {loss:11.6f}  {native_loss:8.6f}")


if __name__ == "__main__":
    main()
