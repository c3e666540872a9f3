"""A fine-tuning step of SmolLM2, patched with the fused loss against stock: time and memory.

A step is the forward, the backward and torch's fused AdamW. The best time counts.
"""

import argparse
import copy
import ctypes
import gc
import json
import sys
import time
from pathlib import Path

# This folder goes last, or its kernels.py would hide the package `kernels` from transformers.
sys.path.sort(key=lambda folder: Path(folder).resolve() == Path(__file__).resolve().parent)
sys.path.append(str(Path(__file__).parents[1] / "examples/llama"))

import generate
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from unified_ops.integrations.transformers import patch

ROWS = 2
# The tokens in a row, and the steps before the one whose memory is measured. Without instructions
# for bfloat16, one stock step on 2 x 1024 tokens would take minutes.
MODES = {"float32": (1024, 2), "torch.compile": (1024, 2), "bfloat16 autocast": (256, 0)}


def _status(name):
    text = Path("/proc/self/status").read_text()
    return int(text.partition(f"{name}:")[2].split()[0]) * 1024


class Trainee:
    def __init__(self, model, mode, warm_up):
        self.model, self.autocast = model.train(), mode == "bfloat16 autocast"
        self.optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
        self.seconds, self.losses = [], []
        self.step(warm_up)  # Allocates the gradients and AdamW's state.
        self.seconds.clear()
        if mode == "torch.compile":
            # The layers share one graph, which saves minutes of compiling.
            for layer in model.model.layers:
                layer.compile(fullgraph=True, dynamic=False)

    def step(self, ids):
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
            loss = self.model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        self.optimizer.step()
        # The gradients keep their memory, so that it does not count as activations.
        self.optimizer.zero_grad(set_to_none=False)
        self.seconds.append(time.perf_counter() - start)
        self.losses.append(loss.item())

    def peak_of_step(self, ids):
        """How far one step raises the resident size above weights, gradients and AdamW's state."""
        gc.collect()
        time.sleep(1.5)  # Our allocator keeps a freed block for one second.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
        before = _status("VmRSS")
        self.step(ids)
        return _status("VmHWM") - before


def _compare(model, ids, mode, rounds):
    stock, ours = copy.deepcopy(model), copy.deepcopy(model)
    patch(ours, fused_loss=True)
    field = {"stock": Trainee(stock, mode, ids[:, :4]), "ours": Trainee(ours, mode, ids[:, :4])}
    if mode == "torch.compile":
        stock.loss_function = torch.compile(stock.loss_function, dynamic=False)
    for _ in range(rounds):
        for each in field.values():
            each.step(ids)
    peaks = {name: each.peak_of_step(ids) / 1e6 for name, each in field.items()}
    return {
        "mode": mode,
        "layers": model.config.num_hidden_layers,
        "tokens": list(ids.shape),
        "seconds": {name: min(each.seconds) for name, each in field.items()},
        "megabytes": peaks,
        "loss": {name: each.losses[-1] for name, each in field.items()},
    }


def measure(options, threads, modes=MODES, layers=None):
    torch.set_num_threads(threads)
    folder = generate.find_model(generate.MODEL)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    if layers:
        model.config.num_hidden_layers, model.model.layers = layers, model.model.layers[:layers]
    text = " ".join((Path(__file__).parents[1] / "LICENSE").read_text(encoding="utf-8").split())
    tokens = AutoTokenizer.from_pretrained(folder).encode(2 * text)
    for mode in modes:
        length, rounds = MODES[mode]
        yield _compare(model, torch.tensor(tokens[: ROWS * length]).view(ROWS, -1), mode, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--layers", type=int, help="keep only the first layers, for a quick run")
    for record in measure(None, **vars(parser.parse_args())):
        print(json.dumps(record), flush=True)
