"""Answer prompts with a Llama model in any of the three frameworks, and report the speed."""

import argparse
import functools
import json
import time
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from llama_engine import Engine
from llama_frameworks import FRAMEWORKS
from llama_model import Model
from llama_sampling import Sampling
from llama_weights import WIDTHS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Why is the sky blue?"
BENCHMARK_PROMPT, BENCHMARK_TOKENS, BENCHMARK_RUNS = 256, 64, 3


def find_model(name):
    """The folder of a model: `name` itself, or its download from the Hugging Face Hub."""
    if Path(name).is_dir():
        return name
    return snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"])


def encode(tokenizer, prompt):
    chat = [{"role": "user", "content": prompt}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(text, add_special_tokens=False)


def with_transformers(folder):
    """A function like `Engine.generate` that decodes greedily with transformers on PyTorch."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def one(prompt, count):
        tokens = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
        return tokens[0, len(prompt) :].tolist()

    return lambda prompts, count: [one(prompt, count) for prompt in prompts]


def report(name, generate, prompts, count, tokenizer):
    generate(prompts, min(count, 2))  # Warm up, so that first calls are not timed.
    start = time.perf_counter()
    answers = generate(prompts, count)
    print(f"{name}: {sum(map(len, answers)) / (time.perf_counter() - start):.1f} tokens/s")
    for tokens in answers:
        print(f"{tokenizer.decode(tokens, skip_special_tokens=True)}\n")


def benchmark_prompt(vocabulary):
    return np.random.default_rng(0).integers(vocabulary, size=BENCHMARK_PROMPT).tolist()


def timed_run(engine):
    """Tokens per second for reading one prompt (prefill), and for the steps after it (decode)."""
    sequence = engine.add(benchmark_prompt(engine.model.vocabulary), 1 + BENCHMARK_TOKENS)
    start = time.perf_counter()
    while not sequence.generated:
        engine.step()
    middle = time.perf_counter()
    while not sequence.is_finished:
        engine.step()
    end = time.perf_counter()
    return {
        "prefill": BENCHMARK_PROMPT / (middle - start),
        "decode": BENCHMARK_TOKENS / (end - middle),
    }


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="*", default=[PROMPT], help="one or more prompts to answer")
    parser.add_argument("--framework", nargs="+", choices=FRAMEWORKS, default=["torch"])
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the Hub")
    parser.add_argument("--weights", choices=WIDTHS, default="float32")
    parser.add_argument("--tokens", type=int, default=32, help="the most tokens to generate")
    parser.add_argument(
        "--temperature", type=float, default=0.0, help="0 takes the likeliest token"
    )
    parser.add_argument("--top-k", type=int, default=0, help="sample from the k likeliest tokens")
    parser.add_argument(
        "--top-p",
        type=float,
        default=1.0,
        help="sample from the likeliest tokens whose chances sum to p",
    )
    parser.add_argument("--seed", type=int)
    parser.add_argument("--step-tokens", type=int, default=256, help="the most tokens in one step")
    parser.add_argument("--compare", action="store_true", help="also run the transformers library")
    parser.add_argument(
        "--benchmark",
        action="store_true",
        help=f"time a prompt of {BENCHMARK_PROMPT} tokens and {BENCHMARK_TOKENS} steps after it",
    )
    options = parser.parse_args()
    if options.tokens < 1 or options.step_tokens < 1:
        parser.error("--tokens and --step-tokens must be at least 1")
    try:
        options.sampling = Sampling(options.temperature, options.top_k, options.top_p, options.seed)
    except ValueError as error:
        parser.error(str(error))
    return options


def engine_for(options, framework, folder, capacity):
    model = Model(FRAMEWORKS[framework](), folder, options.weights)
    return Engine(model, capacity, step_tokens=options.step_tokens)


def benchmark(options, folder):
    for name in options.framework:
        engine = engine_for(options, name, folder, BENCHMARK_PROMPT + BENCHMARK_TOKENS)
        runs = [timed_run(engine) for _ in range(BENCHMARK_RUNS)]
        print(f"unified_ops on {name}, {options.weights} weights, tokens a second:")
        print(json.dumps({key: round(max(run[key] for run in runs), 1) for key in runs[0]}))


def answer(options, folder):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompts = [encode(tokenizer, prompt) for prompt in options.prompt]
    capacity = sum(len(prompt) + options.tokens + Engine.BLOCK_SIZE for prompt in prompts)
    for name in options.framework:
        engine = engine_for(options, name, folder, capacity)
        generate = functools.partial(
            engine.generate, sampling=options.sampling, stop=tokenizer.eos_token_id
        )
        report(f"unified_ops on {name}", generate, prompts, options.tokens, tokenizer)
    if options.compare:
        report(
            "transformers on torch", with_transformers(folder), prompts, options.tokens, tokenizer
        )


def main():
    options = parse()
    (benchmark if options.benchmark else answer)(options, find_model(options.model))


if __name__ == "__main__":
    main()
