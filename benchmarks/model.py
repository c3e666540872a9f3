"""The engine of examples/llama on SmolLM2, beside llama.cpp: its speed, and its accuracy."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "examples/llama"))

import generate
import probes
import torch
from llama_cpp_peer import LlamaCpp, write_float32
from llama_engine import Engine
from llama_frameworks import FRAMEWORKS
from llama_model import Model
from llama_weights import GROUP, WIDTHS
from timing import race
from tokenizers import Tokenizer

TEXT_TOKENS = 512


def _divergence(exact, logits):
    """The mean Kullback-Leibler divergence of a token's distribution from the exact one."""
    p, q = (torch.from_numpy(each).double().log_softmax(-1) for each in (exact, logits))
    return float((p.exp() * (p - q)).sum(-1).mean())


def _weight_bytes(folder, width):
    """The bytes of weights that one decoding step must read."""
    config = json.loads(Path(folder, "config.json").read_text(encoding="utf-8"))
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    rows = 2 * hidden + 2 * hidden // heads * config["num_key_value_heads"]
    layers = config["num_hidden_layers"] * hidden * (rows + 3 * config["intermediate_size"])
    size = {"float32": 4, "bfloat16": 2, "int8": 1, "int4": 0.5 + 4 / GROUP}[width]
    return layers * size + hidden * config["vocab_size"] * max(size, 1)


def _share_outside_kernels(engine):
    with probes.timed_kernels() as inside:
        sequence = engine.add(
            generate.benchmark_prompt(engine.model.vocabulary), generate.BENCHMARK_TOKENS
        )
        while len(sequence.generated) < 2:  # These steps make the plans.
            engine.step()
        shares = []
        while not sequence.is_finished:
            start, before = time.perf_counter(), inside()
            engine.step()
            shares.append(1 - (inside() - before) / (time.perf_counter() - start))
    return float(np.median(shares))


def _best(runs):
    return {key: max(run[key] for run in runs) for key in ("prefill", "decode")}


def _in_its_own_process(framework, width):
    """Run the benchmark in a new process, because the frameworks' thread pools would compete."""
    command = [
        sys.executable,
        generate.__file__,
        "--benchmark",
        "--framework",
        framework,
        "--weights",
        width,
    ]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def measure(options, threads):
    torch.set_num_threads(threads)
    folder = generate.find_model(generate.MODEL)
    text = (Path(__file__).parents[1] / "LICENSE").read_text(encoding="utf-8")
    tokens = (
        Tokenizer.from_file(f"{folder}/tokenizer.json")
        .encode(" ".join(text.split()))
        .ids[:TEXT_TOKENS]
    )
    memory, exact = {"memory": probes.reading_memory(threads)}, None
    with tempfile.TemporaryDirectory() as scratch:
        write_float32(folder, source := Path(scratch, "float32.gguf"))
        for width in WIDTHS:
            engine = Engine(Model(FRAMEWORKS["torch"](), folder, width), TEXT_TOKENS)
            peer = LlamaCpp(source, width, threads, TEXT_TOKENS)
            prompt = generate.benchmark_prompt(engine.model.vocabulary)
            ours, theirs = [], []
            for _ in range(generate.BENCHMARK_RUNS):
                ours.append(generate.timed_run(engine))
                theirs.append(peer.timed_run(prompt, generate.BENCHMARK_TOKENS))
            bandwidth = probes.READ_BYTES / race(memory)["memory"]
            logits = engine.score(tokens)
            exact = logits if exact is None else exact
            cell = {"weights": width, "peer": _best(theirs)}
            yield {
                **cell,
                "framework": "torch",
                "ours": _best(ours),
                "bandwidth": bandwidth,
                "bytes": _weight_bytes(folder, width),
                "outside": _share_outside_kernels(engine),
                "divergence": [_divergence(exact, each) for each in (logits, peer.score(tokens))],
            }
            peer.close()
            for framework in ("mindspore", "paddle") if width == "int8" else ():
                yield {
                    **cell,
                    "framework": framework,
                    "ours": _in_its_own_process(framework, width),
                }
