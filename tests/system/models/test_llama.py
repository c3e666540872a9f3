"""examples/llama against the transformers library."""

import itertools
import sys

import pytest
import torch
from numpy.testing import assert_allclose
from support import FRAMEWORKS, ROOT
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

sys.path.append(str(ROOT / "examples/llama"))

import generate
import llama_frameworks
from llama_model import Llama

pytestmark = pytest.mark.xdist_group("llama")


def tiny(folder):
    """The real model's proportions, with random weights."""
    sizes = {"hidden_size": 72, "intermediate_size": 192, "num_hidden_layers": 3, "vocab_size": 200}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    config = LlamaConfig(**sizes, **heads, tie_word_embeddings=True, initializer_range=0.3)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder, list(range(10, 27))


def real(_):
    try:
        folder = generate.find_model(generate.MODEL)
    except Exception as error:
        pytest.skip(f"{generate.MODEL} cannot be downloaded: {error}")
    return folder, generate.encode(AutoTokenizer.from_pretrained(folder), generate.PROMPT)


@pytest.fixture(scope="module", params=[tiny, real])
def checkpoint(request, tmp_path_factory):
    folder, prompt = request.param(tmp_path_factory.mktemp("model"))
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    with torch.no_grad():
        logits = model(torch.tensor([prompt])).logits[0].numpy()
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=32, do_sample=False)
    return folder, prompt, logits, tokens[0, len(prompt) :].tolist()


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_logits_and_32_greedy_tokens(checkpoint, name):
    folder, prompt, logits, tokens = checkpoint
    framework = llama_frameworks.FRAMEWORKS[name]()
    model = Llama(framework, folder, capacity=len(prompt) + 32)
    assert_allclose(model.logits(model.forward(prompt)), logits, rtol=0, atol=1e-3)
    assert list(itertools.islice(model.generate(prompt), 32)) == tokens and len(tokens) == 32
