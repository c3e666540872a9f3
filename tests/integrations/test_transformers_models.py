"""Each family of models gives the same results patched as it does stock."""

import pytest
import torch
from support.tiny_models import (
    DECODERS,
    MODELS,
    TOKENS,
    assert_same_training,
    batch,
    build,
    train,
    twins,
)

import unified_ops as uo
from unified_ops.integrations.transformers import patch, unpatch

DENSE = {"rms_norm", "rotary_embedding", "gated_activation", "attention"}
SPARSE = DENSE | {"moe_route", "moe_group", "grouped_matmul", "moe_unpermute"}
OPS = {
    **dict.fromkeys(MODELS, DENSE),
    **dict.fromkeys(["qwen3_moe", "mixtral", "deepseek_v3"], SPARSE),
    "gpt_oss": SPARSE - {"gated_activation"},
    "bert": {"layer_norm", "attention"},
    "t5": DENSE - {"rotary_embedding"},
}
every_model = pytest.mark.parametrize("name", MODELS)
fused_or_not = pytest.mark.parametrize("fused", [False, True], ids=["with logits", "fused"])


def packed(**more):
    """Two rows, each with documents that are longer and shorter than the sliding window."""
    rows = [[*range(8), 0, *range(3)], [*range(3, 5), *range(10)]]
    return {**batch(), "position_ids": torch.tensor(rows), "use_cache": False, **more}


@every_model
def test_only_linear_layers_and_embeddings_are_left(name):
    """This fails first if a new release of transformers changes a layer's code."""
    model = build(name)
    left = {type(model.get_submodule(each)).__name__ for each in patch(model).left}
    others = {each for each in left if each != "Linear" and "Embedding" not in each}
    bert = {"BertIntermediate", "BertPredictionHeadTransform", "BertLMPredictionHead"}
    assert others == (bert if name == "bert" else set())


@every_model
@fused_or_not
def test_the_loss_and_every_gradient(name, fused):
    stock, ours = twins(name, fused)
    for padding in (None, "left", "right"):
        assert_same_training(stock, ours, batch(padding=padding))
    with uo.trace() as calls, torch.no_grad():
        ours(**batch())
    loss = "linear_cross_entropy" if fused else "cross_entropy"
    assert {each.op for each in calls} == OPS[name] | {loss}
    assert all(each.kernel is not None for each in calls)


@every_model
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_the_outputs_and_their_dtypes(name, dtype):
    stock, ours = (each.to(dtype).eval() for each in twins(name))
    if dtype == torch.float64:
        stock.set_experts_implementation("eager")  # torch's grouped product has no float64.
    with torch.no_grad():
        expected, actual = (each(**batch(), output_hidden_states=True) for each in (stock, ours))
    assert type(actual) is type(expected) and list(actual) == list(expected)
    assert (actual.loss.dtype, actual.logits.dtype) == (expected.loss.dtype, dtype)
    if dtype == torch.bfloat16:  # A router may choose another expert for a few tokens.
        assert (actual.logits - expected.logits).abs().median() < 0.02
    else:
        for key in expected.keys() - {"cache"}:
            torch.testing.assert_close(actual[key], expected[key], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", [*DECODERS, "bert"])
def test_a_packed_batch(name):
    stock, ours = twins(name)
    assert_same_training(stock, ours, packed())
    with uo.trace() as calls, torch.no_grad():
        ours(**packed())
    # varlen_attention has no sinks, so GPT-OSS calls attention for each of its 5 documents.
    expected = ["attention"] * 10 if name == "gpt_oss" else ["varlen_attention"] * 2
    assert [each.op for each in calls if "attention" in each.op] == expected


@pytest.mark.parametrize("name", [*DECODERS, "t5"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_gives_the_same_tokens(name, cache):
    stock, ours = (each.eval() for each in twins(name, fused_loss=True))
    stock.config.output_router_logits = ours.config.output_router_logits = False
    options = {"max_new_tokens": 8, "do_sample": False, "cache_implementation": cache}
    options.update(output_logits=True, return_dict_in_generate=True, disable_compile=True)
    # One prompt is shorter than the sliding window, and the other is longer and has padding.
    for prompt in (batch(tokens=4), batch(tokens=9, padding="left")):
        del prompt["labels"]
        expected, actual = stock.generate(**prompt, **options), ours.generate(**prompt, **options)
        assert torch.equal(actual.sequences, expected.sequences)
        torch.testing.assert_close(actual.logits, expected.logits, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_several_tokens_after_a_filled_cache(name):
    stock, ours = (each.eval() for each in twins(name))
    prompt = batch(padding="left")
    ids, mask = prompt["input_ids"], prompt["attention_mask"]
    with torch.no_grad():
        cache = ours(ids[:, :8], attention_mask=mask[:, :8]).cache
        actual = ours(ids[:, 8:], attention_mask=mask, cache=cache).logits
        expected = stock(ids, attention_mask=mask).logits[:, 8:]
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@every_model
def test_30_steps_under_autocast_follow_the_stock_losses(name):
    stock, ours = twins(name, fused_loss=list(MODELS).index(name) % 2 == 0)
    # Rounding sends a few tokens to other experts, and large steps would amplify each such change.
    tolerance, rate = (0.03, 3e-4) if "moe_route" in OPS[name] else (0.01, 1e-3)
    expected = train(stock, 30, torch.bfloat16, rate)
    assert expected[-1] < 0.92 * expected[0]
    found = train(ours, 30, torch.bfloat16, rate)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=0)


@every_model
@pytest.mark.parametrize("reentrant", [False, True], ids=["non-reentrant", "reentrant"])
def test_checkpointing(name, reentrant):
    stock, ours = twins(name, fused_loss=True)
    for each in (stock, ours):
        each.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_same_training(stock, ours, batch(padding="right"))


@pytest.mark.slow
@every_model
def test_torch_compile_in_one_graph(name):
    torch.compiler.reset()
    stock, ours = twins(name, fused_loss=True)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    arguments = packed() if name in ("mistral", "qwen3") else batch(padding="right")
    ours(**arguments)  # transformers adds its hooks for router logits, which Dynamo cannot trace.
    assert_same_training(stock, ours, arguments, compiled)


@pytest.mark.slow
def test_inductor_with_changing_lengths():
    torch.compiler.reset()
    stock, ours = twins("llama", num_hidden_layers=1)
    compiled = torch.compile(ours, fullgraph=True, dynamic=True)
    for tokens in (TOKENS, 7):
        assert_same_training(stock, ours, batch(tokens=tokens), compiled)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("llama", {"attn_implementation": "eager", "hidden_act": "gelu", "attention_bias": True}),
        ("llama", {"is_causal": False}),
        ("gemma3", {"use_bidirectional_attention": True}),
        ("qwen3_moe", {"norm_topk_prob": True, "hidden_act": "relu"}),
        ("deepseek_v3", {"rope_interleave": False, "norm_topk_prob": False, "q_lora_rank": None}),
        ("t5", {"feed_forward_proj": "relu"}),
    ],
    ids=str,
)
def test_other_configurations(name, changes):
    stock, ours = twins(name, fused_loss=True, **changes)
    for arguments in (batch(padding="right"), *([] if name == "t5" else [packed()])):
        assert_same_training(stock, ours, arguments)


@pytest.mark.parametrize("kind", ["bool", "float"])
def test_a_mask_of_the_users_own(kind):
    stock, ours = twins("llama")
    torch.manual_seed(0)
    sees = (torch.rand(2, 1, TOKENS, TOKENS) < 0.6) | torch.eye(TOKENS, dtype=torch.bool)
    additive = torch.randn(sees.shape).masked_fill(~sees, torch.finfo(torch.float32).min)
    mask = sees if kind == "bool" else additive
    assert_same_training(stock, ours, {**batch(), "attention_mask": mask})


@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
def test_a_layer_that_is_called_with_no_mask(implementation):
    """It is causal under sdpa, and not under eager attention."""
    x, results = torch.randn(1, 5, 32), []
    for model in twins("llama", attn_implementation=implementation):
        tables = model.model.rotary_emb(x, torch.arange(5)[None])
        results.append(model.model.layers[0](x, position_embeddings=tables))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_dropout_in_attention():
    stock, ours = twins("bert", attention_probs_dropout_prob=0.3)
    arguments = batch(padding="right")
    assert_same_training(stock.eval(), ours.eval(), arguments)

    def draws(model):
        torch.manual_seed(0)
        repeated = {key: each.repeat(400, 1) for key, each in arguments.items()}
        with torch.no_grad():
            return model.train()(**repeated).logits.unflatten(0, (400, 2))

    # The two draw other numbers, so only their distributions agree.
    expected, actual = draws(stock), draws(ours)
    assert torch.equal(draws(ours), actual)
    assert (actual.mean(0) - expected.mean(0)).abs().mean() < 0.1 * expected.std(0).mean()
    torch.testing.assert_close(actual.std(0).mean(), expected.std(0).mean(), rtol=0.05, atol=0)


def test_experts_skip_the_tokens_of_another_process():
    stock, ours = (each.model.layers[0].mlp.experts for each in twins("mixtral"))
    stock._is_expert_parallel = ours._is_expert_parallel = True
    operands = torch.randn(3, 32), torch.tensor([[0, 4], [4, 4], [3, 1]]), torch.rand(3, 2)
    torch.testing.assert_close(ours(*operands), stock(*operands))


@pytest.mark.parametrize("name", ["llama", "qwen3_moe", "gpt_oss"])
@pytest.mark.parametrize("trains_first", [False, True])
def test_a_loaded_model_stays_patched_when_its_mode_changes(name, trains_first):
    """`from_pretrained` has the package `kernels` assign forwards at each change of mode."""
    built = build(name)
    built.save_pretrained("saved")
    model = type(built).from_pretrained("saved").train(trains_first)
    assert model.use_kernels
    patch(model)
    for is_training in True, False, True:
        with uo.trace() as calls:
            model.train(is_training)(**batch())
        assert {each.op.removeprefix("varlen_") for each in calls} >= OPS[name]
    unpatch(model)
    assert model.use_kernels
