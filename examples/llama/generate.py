"""Answer a prompt with a Llama model in any of the three frameworks, and report the speed."""

import argparse
import itertools
import time
from pathlib import Path

from huggingface_hub import snapshot_download
from llama_frameworks import FRAMEWORKS
from llama_model import Llama
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Why is the sky blue?"


def find_model(name):
    """The folder of a model: `name` itself, or its download from the Hugging Face Hub."""
    if Path(name).is_dir():
        return name
    return snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])


def encode(tokenizer, prompt):
    chat = [{"role": "user", "content": prompt}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(text, add_special_tokens=False)


def with_unified_ops(framework, folder, capacity, stop):
    """A function that gives at most `count` greedy tokens after a prompt, the last being `stop`."""
    model = Llama(FRAMEWORKS[framework](), folder, capacity)

    def generate(prompt, count):
        tokens = []
        for token in itertools.islice(model.generate(prompt), count):
            tokens.append(token)
            if token == stop:
                break
        return tokens

    return generate


def with_transformers(folder):
    """The same function from the transformers library, on PyTorch."""
    import torch

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def generate(prompt, count):
        tokens = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
        return tokens[0, len(prompt) :].tolist()

    return generate


def report(name, generate, prompt, count, tokenizer):
    generate(prompt, 2)  # Leaves the costs of a first call out of the time.
    start = time.perf_counter()
    tokens = generate(prompt, count)
    speed = len(tokens) / (time.perf_counter() - start)
    print(f"{name}: {speed:.1f} tokens/s\n{tokenizer.decode(tokens, skip_special_tokens=True)}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--framework", nargs="+", choices=FRAMEWORKS, default=["torch"])
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the Hub")
    parser.add_argument("--tokens", type=int, default=32, help="the most tokens to generate")
    parser.add_argument("--compare", action="store_true", help="also run the transformers library")
    options = parser.parse_args()

    folder = find_model(options.model)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = encode(tokenizer, options.prompt)
    for name in options.framework:
        capacity = len(prompt) + options.tokens
        generate = with_unified_ops(name, folder, capacity, tokenizer.eos_token_id)
        report(f"unified_ops on {name}", generate, prompt, options.tokens, tokenizer)
    if options.compare:
        report(
            "transformers on torch", with_transformers(folder), prompt, options.tokens, tokenizer
        )


if __name__ == "__main__":
    main()
