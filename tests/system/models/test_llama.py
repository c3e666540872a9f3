"""The engine of examples/llama against the transformers library."""

import functools
import json
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import FRAMEWORKS, ROOT, run
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    LlamaConfig,
    Qwen2Config,
    Qwen3MoeConfig,
)

sys.path.append(str(ROOT / "examples/llama"))

import generate
import llama_frameworks
from llama_engine import Engine
from llama_model import Model
from llama_sampling import Sampling

pytestmark = pytest.mark.xdist_group("llama")
SIZES = {"hidden_size": 72, "intermediate_size": 192, "num_hidden_layers": 3, "vocab_size": 200}
SIZES.update(num_attention_heads=9, num_key_value_heads=3, initializer_range=0.3)
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 40, "head_dim": 16}
CONFIGS = {
    "tiny": LlamaConfig(**SIZES, tie_word_embeddings=True),
    "moe": Qwen3MoeConfig(**SIZES, **EXPERTS, norm_topk_prob=True, mlp_only_layers=[1]),
    "with biases": Qwen2Config(**SIZES),
}


class Checkpoint:
    """A model's folder, a prompt, and what transformers gives."""

    def __init__(self, name, folder):
        self.folder, self.prompt = folder, list(range(10, 27))
        if name in CONFIGS:
            torch.manual_seed(0)
            AutoModelForCausalLM.from_config(CONFIGS[name]).save_pretrained(folder)
        else:
            try:
                self.folder = generate.find_model(generate.MODEL)
            except Exception as error:
                pytest.skip(f"{generate.MODEL} cannot be downloaded: {error}")
            self.prompt = generate.encode(
                AutoTokenizer.from_pretrained(self.folder), generate.PROMPT
            )
        self._model = AutoModelForCausalLM.from_pretrained(self.folder, dtype=torch.float32)
        self._model.generation_config.eos_token_id = None

    @torch.no_grad()
    def logits(self, prompt):
        return self._model(torch.tensor([prompt])).logits[0].numpy()

    def greedy(self, prompt, count):
        tokens = self._model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
        return tokens[0, len(prompt) :].tolist()

    def engine(self, framework="torch", weights="float32", **options):
        model = Model(llama_frameworks.FRAMEWORKS[framework](), self.folder, weights)
        return Engine(model, **{"capacity": 128, **options})


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return functools.cache(lambda name: Checkpoint(name, tmp_path_factory.mktemp("model")))


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("model", ["tiny", "moe", "real"])
def test_logits_and_32_greedy_tokens(checkpoints, model, name):
    known = checkpoints(model)
    engine = known.engine(name, block_size=16, step_tokens=12)
    assert_allclose(engine.score(known.prompt), known.logits(known.prompt), rtol=0, atol=1e-3)
    (tokens,) = engine.generate([known.prompt], 32)
    assert tokens == known.greedy(known.prompt, 32) and len(tokens) == 32


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_sequences_come_and_go_in_a_cache_that_is_too_small_for_all(checkpoints, name):
    known = checkpoints("moe")
    engine = known.engine(name, capacity=48, block_size=4, step_tokens=7)
    rng, sequences, largest, evicted = np.random.default_rng(0), [], 0, set()
    arrivals = [
        (rng.integers(3, 200, size).tolist(), most)
        for size, most in ((5, 20), (1, 25), (19, 9), (8, 14))
    ]
    while arrivals or engine.running or engine.waiting:
        sequences += [engine.add(*arrivals.pop(0))] if arrivals else []
        largest = max(largest, len(engine.step()))
        evicted.update(each for each in engine.waiting if each.generated)
    assert largest > 2 and evicted and len(engine.free) == 12
    for each in sequences:
        assert each.generated == known.greedy(each.tokens[: each.prompt_length], each.most)


def divergence(exact, logits):
    p, q = (torch.tensor(each).double().log_softmax(-1) for each in (exact, logits))
    return float((p.exp() * (p - q)).sum(-1).mean())


@pytest.mark.parametrize(("weights", "most"), [("bfloat16", 0.01), ("int8", 0.02), ("int4", 0.6)])
def test_narrow_weights_stay_near_float32(checkpoints, weights, most):
    known = checkpoints("real")
    found = known.engine(weights=weights).score(known.prompt)
    assert 0 < divergence(known.logits(known.prompt), found) < most


@pytest.mark.parametrize("weights", ["bfloat16", "int8", "int4"])
def test_narrow_weights_give_one_answer_in_every_framework(checkpoints, weights):
    known = checkpoints("moe")
    first, *others = (known.engine(name, weights).score(known.prompt) for name in FRAMEWORKS)
    assert all(np.array_equal(first, each) for each in others)
    assert np.corrcoef(first.ravel(), known.logits(known.prompt).ravel())[0, 1] > 0.5


def test_samples_follow_the_kept_part_of_the_distribution(checkpoints):
    known = checkpoints("tiny")
    chances = torch.tensor(known.logits([7])[0] / 2).softmax(-1).numpy()
    top = np.argsort(-chances)[:5]
    top = top[: 1 + np.searchsorted(np.cumsum(chances[top] / chances[top].sum()), 0.8)]
    engine = known.engine(capacity=512, block_size=1)
    sequences = [engine.add([7], 1, Sampling(2.0, 5, 0.8, seed)) for seed in range(2000)]
    engine.generate([], 0)
    shares = np.bincount([each.generated[0] for each in sequences], minlength=200) / 2000
    assert 1 < len(top) < 5 and set(np.flatnonzero(shares)) == set(top)
    assert_allclose(shares[top], chances[top] / chances[top].sum(), atol=0.04)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_seed_gives_the_same_tokens_alone_and_beside_others(checkpoints, name):
    known, sampling = checkpoints("tiny"), Sampling(1.5, top_p=0.95, seed=3)
    engine = known.engine(name, block_size=8)
    (alone,) = engine.generate([[4, 5]], 12, sampling)
    greedy = engine.add([4, 5], 12)
    assert engine.generate([[9], [4, 5]], 12, sampling)[1] == alone != greedy.generated
    assert greedy.generated == known.greedy([4, 5], 12)


def test_what_cannot_be_served_is_refused(checkpoints):
    engine = checkpoints("tiny").engine(capacity=64)
    with pytest.raises(ValueError, match="60 tokens and 6 more do not fit in a cache of 64 tokens"):
        engine.add([1] * 60, 6)
    for prompt in ([], [200]):
        with pytest.raises(ValueError, match="one or more tokens from 0 to 199"):
            engine.add(prompt, 1)
    with pytest.raises(ValueError, match=r"has the weight .*\.bias, which this example cannot use"):
        checkpoints("with biases").engine()


def test_the_benchmark_ends_with_its_two_speeds(checkpoints):
    options = ["--benchmark", "--weights", "int4", "--model", checkpoints("tiny").folder]
    speeds = json.loads(run([sys.executable, generate.__file__, *options]).stdout.splitlines()[-1])
    assert list(speeds) == ["prefill", "decode"] and min(speeds.values()) > 0
