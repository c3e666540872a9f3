"""What `patch` changes, what it leaves alone, and what it refuses."""

import copy
import functools
import inspect
import pickle
import runpy

import peft
import pytest
import torch
import transformers
from support import run_python
from support.tiny_models import (
    VOCABULARY,
    assert_same_training,
    batch,
    build,
    loss_and_gradients,
    twins,
)
from torch import nn
from transformers import masking_utils
from transformers.models.llama import modeling_llama as llama
from transformers.models.mixtral import modeling_mixtral as mixtral

import unified_ops as uo
from unified_ops.integrations.transformers import layers, masks, patch, unpatch

ATTENTION, MLP = "model.layers.0.self_attn", "model.layers.0.mlp"


def ops_of(model, **more):
    with uo.trace() as calls, torch.no_grad():
        model(**batch(), **more)
    return {each.op for each in calls}


def snapshot(model):
    """Each module's class and attributes, and the implementations that the config names."""
    modules = {name: (type(each), dict(vars(each))) for name, each in model.named_modules()}
    return modules, model.config._attn_implementation, model.config._experts_implementation


def patched_copy(stock, fused_loss=False):
    """Patch a copy, check it against `stock`, and return the report."""
    ours = copy.deepcopy(stock)
    report = patch(ours, fused_loss)
    assert_same_training(stock, ours, batch(padding="right"))
    return report


# Only that model changes.


def test_a_model_that_shares_the_config_does_not_change():
    ours = build("mixtral")
    other = type(ours)(ours.config)
    before, names = snapshot(other), dict(vars(mixtral))
    patch(ours, fused_loss=True)
    assert snapshot(other) == before and vars(mixtral) == names
    assert not ops_of(other) and not ops_of(build("mixtral"))
    assert all(vars(each).get("config", ours.config) is ours.config for each in ours.modules())


@pytest.mark.parametrize("name", ["llama", "gpt_oss", "bert", "t5"])
def test_parameters_and_saved_files_stay_the_same(name, tmp_path):
    model = build(name)
    parameters, printed = dict(model.named_parameters()), repr(model)
    model.save_pretrained(tmp_path / "stock")
    patch(model, fused_loss=True)
    model.save_pretrained(tmp_path / "ours")
    assert all(each is parameters.pop(key) for key, each in model.named_parameters())
    assert not parameters and repr(model) == printed
    stock, ours = (
        {file.name: file.read_bytes() for file in (tmp_path / each).iterdir()}
        for each in ("stock", "ours")
    )
    assert "model.safetensors" in ours and ours == stock


@pytest.mark.parametrize("name", ["llama", "gpt_oss", "bert", "t5"])
def test_unpatch_restores_the_stock_model_exactly(name):
    stock, ours = twins(name, fused_loss=True)
    unpatch(ours)
    unpatch(ours)
    for before, after in zip(stock.modules(), ours.modules(), strict=True):
        assert vars(before).keys() == vars(after).keys()
    assert snapshot(ours)[1:] == snapshot(stock)[1:] and not ops_of(ours)
    expected, actual = (loss_and_gradients(each, batch()) for each in (stock, ours))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_second_patch_replaces_the_first():
    stock, ours = twins("mixtral", fused_loss=True)
    assert patch(ours) == patch(copy.deepcopy(stock))
    assert ours(**batch()).logits.shape[-1] == VOCABULARY
    unpatch(ours)
    assert snapshot(ours)[1:] == snapshot(stock)[1:]


def test_unpatch_reaches_a_forward_that_was_wrapped_later():
    _, ours = twins("llama", fused_loss=True)
    inner = ours.forward
    ours.forward = lambda **arguments: inner(**arguments)
    unpatch(ours)
    assert not ops_of(ours)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("name", ["mixtral", "t5"])
def test_a_copy_is_patched_and_independent(name, clone):
    stock, ours = twins(name, fused_loss=True)
    other, expected = clone(ours), ops_of(ours)
    unpatch(ours)
    for each in ours.parameters():
        each.detach().zero_()
    assert ops_of(other) == expected
    assert_same_training(stock, other, batch())


@pytest.mark.slow
def test_a_pickled_model_loads_in_a_new_process():
    stock, ours = twins("gemma2", fused_loss=True)
    torch.save((ours, batch()), "model.pt")
    code = """
        import torch
        model, arguments = torch.load("model.pt", weights_only=False)
        print(model(**arguments).loss.item())
    """
    assert float(run_python(code).stdout) == pytest.approx(stock(**batch()).loss.item(), rel=1e-5)


def test_a_model_on_the_meta_device_can_be_patched_before_it_is_loaded():
    stock = build("llama", tie_word_embeddings=False)
    with torch.device("meta"):
        ours = type(stock)(stock.config)
        assert "loss" in patch(ours, fused_loss=True).moved
    ours.load_state_dict(copy.deepcopy(stock.state_dict()), assign=True)
    ours.model.rotary_emb = stock.model.rotary_emb
    assert_same_training(stock, ours, batch())


def test_layers_that_are_compiled_one_by_one_share_a_graph():
    torch.compiler.reset()
    model, graphs = build("llama", num_hidden_layers=3).train(), []
    patch(model, fused_loss=True)

    def backend(graph, _):
        graphs.append(graph)
        return graph

    for layer in model.model.layers:
        layer.compile(fullgraph=True, backend=backend)
    model(**batch(), use_cache=False)
    assert len(graphs) == 1 and "unified_ops.rms_norm" in graphs[0].code


def test_patching_and_unpatching_reach_a_compiled_model():
    torch.compiler.reset()
    model, graphs = build("llama", num_hidden_layers=1), []
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph.code) or graph)
    with torch.no_grad():
        compiled(**batch())
        patch(model)
        compiled(**batch())
    assert ["rms_norm" in each and "rotary_embedding" in each for each in graphs] == [False, True]
    unpatch(model)
    assert not ops_of(compiled)


@pytest.mark.parametrize("wanted", [False, True])
def test_linear_layers_move_only_in_half_precision_on_some_cpus(wanted, monkeypatch):
    monkeypatch.setattr(layers, "MOVES_LINEAR_LAYERS", wanted)
    stock, ours = twins("bert")
    assert ("bert.encoder.layer.0.output.dense" in patch(ours).moved) is wanted
    assert "matmul" not in ops_of(ours)
    with torch.autocast("cpu", torch.bfloat16):
        assert ("matmul" in ops_of(ours)) is wanted
        torch.testing.assert_close(*(x(**batch()).logits for x in (ours, stock)), rtol=0, atol=0.1)
    assert ("matmul" in ops_of(ours.half())) is wanted


# The report.


def test_the_report():
    report = patch(build("llama"))
    assert report.moved[f"{ATTENTION}:rotary"] == "rotary_embedding"
    assert report.left["model.embed_tokens"] == "torch's own Embedding is not replaced"
    assert not report.moved.keys() & report.left.keys()
    assert "  gated_activation\n    model.layers.*.mlp (2)\n" in str(report)


# Unknown code is left alone.


class ClippedNorm(llama.LlamaRMSNorm):
    def forward(self, hidden_states):
        return super().forward(hidden_states).clamp(-1, 1)


class DampedAttention(llama.LlamaAttention):
    def forward(self, hidden_states, attention_mask, **kwargs):
        mask = attention_mask.clone()
        mask[..., 2:, 1] = False
        return super().forward(hidden_states, attention_mask=mask, **kwargs)


class DoubledExperts(mixtral.MixtralExperts):
    def forward(self, *args):
        return 2 * super().forward(*args)


class Regularised(llama.LlamaForCausalLM):
    def forward(self, **kwargs):
        outputs = super().forward(**kwargs)
        outputs.loss = outputs.loss + outputs.logits.square().mean()
        return outputs


class Renamed(llama.LlamaForCausalLM):
    pass


@pytest.mark.parametrize(
    ("name", "path", "subclass"),
    [
        ("llama", "model.norm", ClippedNorm),
        ("llama", ATTENTION, DampedAttention),
        ("mixtral", f"{MLP}.experts", DoubledExperts),
    ],
)
def test_a_subclass_with_its_own_forward_is_left(name, path, subclass):
    stock = build(name)
    stock.get_submodule(path).__class__ = subclass
    report = patched_copy(stock)
    assert f"{subclass.__name__}.forward" in report.left[path]
    assert "model.layers.0.input_layernorm" in report.moved


def test_a_subclass_of_the_model():
    assert "loss" in patched_copy(build("llama", Renamed), fused_loss=True).moved
    assert {ATTENTION, "loss"} <= patched_copy(build("llama", Regularised)).moved.keys()


@pytest.mark.parametrize(
    ("old", "new", "left"),
    [
        ("LlamaRMSNorm is equivalent", "Another docstring", None),
        ("variance + self.variance_epsilon", "variance + 0.5", "model.norm"),
        ("torch.cat((-x2, x1)", "torch.cat((x2, -x1)", f"{ATTENTION}:rotary"),
        ("* self.up_proj(x))", "* self.up_proj(x).clamp(max=1000))", MLP),
    ],
)
def test_remote_code_with_familiar_names(old, new, left, tmp_path):
    """Only the code counts. The clamp would escape a comparison of results."""
    source = inspect.getsource(llama).replace("from ...", "from transformers.")
    source = source.replace("from .conf", "from transformers.models.llama.conf")
    source = source.replace("@auto_docstring\n", "# No docstring.\n")
    assert old in source
    (path := tmp_path / "modeling_llama.py").write_text(source.replace(old, new))
    remote, stock = runpy.run_path(str(path)), build("llama")
    for module in stock.modules():
        if type(module).__name__ in ("LlamaRMSNorm", "LlamaMLP", "LlamaAttention"):
            module.__class__ = remote[type(module).__name__]
    report = patched_copy(stock)
    parts = {"model.norm", f"{ATTENTION}:rotary", MLP}
    assert parts & report.left.keys() == parts & {left}
    assert "LlamaAttention.forward, which is not known" in report.left[ATTENTION]


def test_code_that_another_library_has_replaced_is_left(monkeypatch):
    stock_forward, stock_eager = llama.LlamaRMSNorm.forward, llama.eager_attention_forward

    @functools.wraps(stock_forward)
    def doubled(self, hidden_states):
        return 2 * stock_forward(self, hidden_states)

    def sharper(module, query, *args, **kwargs):
        return stock_eager(module, 2 * query, *args, **kwargs)

    monkeypatch.setattr(llama.LlamaRMSNorm, "forward", doubled)
    monkeypatch.setattr(llama, "eager_attention_forward", sharper)
    monkeypatch.setattr(llama, "rotate_half", torch.neg)
    report = patched_copy(build("llama", attn_implementation="eager"))
    assert "is wrapped by code from" in report.left["model.norm"]
    assert "sharper is not known" in report.left[ATTENTION]
    assert f"{ATTENTION}:rotary" in report.left


def test_a_second_patch_sees_code_that_was_replaced_since_the_first(monkeypatch):
    stock, ours = twins("llama", attn_implementation="eager")
    eager = llama.eager_attention_forward

    def sharper(module, query, *args, **kwargs):
        return eager(module, 2 * query, *args, **kwargs)

    monkeypatch.setattr(llama, "eager_attention_forward", sharper)
    assert f"{ATTENTION}:rotary" in patch(ours).moved
    assert_same_training(stock, ours, batch())


def test_a_replaced_forward_or_method_of_one_module_is_left():
    model = build("gemma2")
    model.model.norm.forward = forward = torch.tanh
    model.model.layers[0].input_layernorm._norm = torch.tanh
    report = patched_copy(model)
    assert "replaced or wrapped the forward" in report.left["model.norm"]
    assert "_norm has been replaced" in report.left["model.layers.0.input_layernorm"]
    patch(model)
    unpatch(model)
    assert model.model.norm.forward is forward


def test_the_loss_is_left_if_a_release_stores_it_elsewhere(monkeypatch):
    stock = transformers.PreTrainedModel.loss_function
    moved = stock.setter(lambda model, function: setattr(model, "_renamed", function))
    monkeypatch.setattr(transformers.PreTrainedModel, "loss_function", moved)
    assert "in another way" in patched_copy(build("llama")).left["loss"]


def test_an_unknown_activation_is_left():
    assert "activation ReLU" in patched_copy(build("llama", hidden_act="relu")).left[MLP]
    model = build("llama", hidden_act="gelu")
    model.get_submodule(MLP).act_fn.act = torch.tanh
    assert "does not compute gelu" in patched_copy(model).left[MLP]


def test_other_attention_functions_are_left():
    model = build("llama")
    model.config._attn_implementation = "flash_attention_2"
    assert "'flash_attention_2'" in patch(model).left[ATTENTION]
    assert model.config._attn_implementation == "flash_attention_2"
    model = build("llama", attn_implementation="eager", output_attentions=True)
    assert "output_attentions" in patch(model).left[ATTENTION]
    assert len(model(**batch()).attentions) == 2


def test_another_family_keeps_its_attention_and_moves_what_is_known():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=VOCABULARY, n_embd=32, n_layer=1, n_head=2)
    report = patched_copy(transformers.GPT2LMHeadModel(config).eval())
    assert (report.moved["transformer.ln_f"], report.moved["loss"]) == (
        "layer_norm",
        "cross_entropy",
    )
    assert "GPT2Model.forward, which is not known" in report.left["transformer.h.0.attn"]


@pytest.mark.parametrize("kind", ["LlamaModel", "LlamaForSequenceClassification"])
def test_a_model_with_another_head(kind):
    stock = build("llama", kind)
    report = patch(ours := copy.deepcopy(stock))
    assert "loss" in report.left and "attention, varlen_attention" in report.moved.values()
    ids = batch()["input_ids"]
    torch.testing.assert_close(ours(ids)[0], stock(ids)[0], rtol=1e-4, atol=1e-4)


def test_usual_masks_are_not_built_and_others_are(monkeypatch):
    config = twins("mistral")[1].config
    arguments = config, torch.empty(2, 12, 32), None, None
    documents = {"position_ids": torch.arange(12)[None] % 8}
    causal, local = (
        masking_utils.create_causal_mask,
        masking_utils.create_sliding_window_causal_mask,
    )
    assert vars(local(*arguments, **documents)) == {
        "causal": True,
        "window": (4, -1),
        "keys": None,
        "documents": [0, 8, 12, 20, 24],
    }
    expected = torch.ones(2, 1, 12, 12, dtype=torch.bool).tril()
    prefix = causal(*arguments, or_mask_function=lambda row, head, query, key: key < 3)
    assert torch.equal(prefix, expected | (torch.arange(12) < 3))
    monkeypatch.setattr(masks, "RECOGNISES_PATTERNS", False)  # As after an upgrade.
    assert torch.equal(causal(*arguments), expected)


# Hooks and adapters.


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    "path", ["model.norm", MLP, f"{MLP}.act_fn", f"{MLP}.up_proj", f"{ATTENTION}.q_proj", "lm_head"]
)
def test_a_hook_still_runs(path, when):
    stock, ours = build("llama"), build("llama")
    if when == "after":
        patch(ours)
    for each in (stock, ours):
        each.get_submodule(path).register_forward_hook(lambda module, args, out: out.sin())
    if when == "before":
        patch(ours)
    assert_same_training(stock, ours, batch())


def with_lora(model, targets):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("when", ["before", "after"])
def test_lora(when):
    stock, ours = with_lora(build("qwen3"), "all-linear"), build("qwen3")
    if when == "after":
        patch(ours, fused_loss=True)
    ours = with_lora(ours, "all-linear")
    if when == "before":
        patch(ours, fused_loss=True)
    assert_same_training(stock, ours, batch())
    assert {"attention", "gated_activation", "linear_cross_entropy"} <= ops_of(ours)


def scale_logits(model):
    model.lm_head.register_forward_hook(lambda module, args, out: 2 * out)
    return model


def own_loss(model):
    model.loss_function = lambda logits, **kwargs: logits.square().mean()
    return model


CHANGES_OF_THE_HEAD = {
    "has a hook": scale_logits,
    "loss_function has been replaced": own_loss,
    "lm_head": lambda model: with_lora(model, ["lm_head"]),
}


@pytest.mark.parametrize("reason", CHANGES_OF_THE_HEAD)
def test_a_change_of_the_head_after_patching_ends_the_fusion(reason):
    stock, ours = map(CHANGES_OF_THE_HEAD[reason], twins("qwen3", fused_loss=True))
    with pytest.warns(UserWarning, match=f"The loss is not fused, because .*{reason}"):
        assert_same_training(stock, ours, batch())


# Errors.


@pytest.mark.parametrize("reason", [*CHANGES_OF_THE_HEAD, "Regularised.forward is not known"])
def test_a_loss_that_cannot_be_fused_is_an_error_that_changes_nothing(reason):
    change = CHANGES_OF_THE_HEAD.get(reason)
    model = change(build("qwen3")) if change else build("llama", Regularised)
    before = snapshot(model)
    with pytest.raises(ValueError, match=f"'fused_loss' is True, but .*{reason}"):
        patch(model, fused_loss=True)
    assert snapshot(model) == before and not ops_of(model)


def test_a_model_with_nothing_to_move_is_an_error_that_changes_nothing():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    before = snapshot(model := transformers.ResNetModel(config))
    with pytest.raises(ValueError, match=r"(?s)no part of this ResNetModel .* Conv2d"):
        patch(model)
    assert snapshot(model) == before


@pytest.mark.parametrize("function", [patch, unpatch])
@pytest.mark.parametrize("model", [nn.LayerNorm(4), "gpt2", llama.LlamaModel], ids=repr)
def test_only_a_transformers_model_is_taken(function, model):
    with pytest.raises(TypeError, match=r"'model' is a \w+, but must be a transformers"):
        function(model)


def test_attention_weights_are_refused():
    with pytest.raises(ValueError, match=r"'output_attentions' is True.*unpatch"):
        twins("gpt_oss")[1](**batch(), output_attentions=True)


@pytest.mark.parametrize("fused", [False, True])
def test_a_label_out_of_range_is_an_error(fused):
    arguments = batch()
    arguments["labels"][1, 5] = VOCABULARY
    with pytest.raises(uo.UnifiedOpsError, match=rf"cross_entropy: .*'target'.*{VOCABULARY}"):
        twins("llama", fused)[1](**arguments)


def test_transformers_is_optional():
    code = """
        import sys
        sys.modules["transformers"] = None
        import unified_ops.integrations, unified_ops.numpy
        import unified_ops.integrations.transformers
    """
    assert "with its extra 'transformers'" in run_python(code, check=False).stderr


# The loss.


@pytest.mark.parametrize("name", ["llama", "mixtral", "bert", "t5"])
def test_reading_the_logits_of_a_fused_loss_is_an_error(name):
    stock, ours = twins(name, fused_loss=True)
    expected, outputs = stock(**batch()), ours(**batch())
    place = list(expected).index("logits")
    as_tuple = ours(**batch(), return_dict=False)
    assert len(outputs) == len(as_tuple) == len(expected) and "loss=" in repr(outputs)
    for read in (
        lambda: outputs.logits,
        lambda: outputs["logits"],
        lambda: outputs.get("logits"),
        lambda: outputs[place].shape,
        lambda: as_tuple[place][0],
        lambda: torch.softmax(as_tuple[place], -1),
    ):
        with pytest.raises((RuntimeError, AttributeError), match="patched with fused_loss=True"):
            read()
    with torch.no_grad():
        assert pickle.loads(pickle.dumps(ours(**batch()))).loss == outputs.loss
    ids = batch()["input_ids"]
    unlabelled = {"input_ids": ids, **({"decoder_input_ids": ids} if name == "t5" else {})}
    actual, expected = ours(**unlabelled).logits, stock(**unlabelled).logits
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("fused", [False, True])
def test_the_arguments_of_the_loss(fused):
    stock, ours = twins("gemma2", fused)
    assert inspect.signature(ours.forward) == inspect.signature(stock.forward)
    arguments = batch()
    ids = arguments["input_ids"]
    for more in (
        {"num_items_in_batch": 50},
        {"num_items_in_batch": torch.tensor(50)},
        {"shift_labels": ids.flip(1)},
        {"labels": ids, "ignore_index": int(ids[0, 4])},
        {"labels": ids[:, -5:], "logits_to_keep": 5},
    ):
        assert_same_training(stock, ours, arguments | more)
    positional = ids, None, None, None, None, ids
    torch.testing.assert_close(ours(*positional).loss, stock(*positional).loss)
    nothing = arguments | {"labels": torch.full_like(ids, -100)}
    expected, actual = loss_and_gradients(stock, nothing), loss_and_gradients(ours, nothing)
    torch.testing.assert_close(actual, expected, equal_nan=True)


def test_the_fused_loss_saves_no_logits_and_two_wide_tensors_for_each_mlp():
    def saved_widths(model):
        saved = {}

        def pack(tensor):
            if tensor.numel() == 2 * 12 * tensor.shape[-1:].numel() and tensor.ndim > 1:
                saved[tensor.data_ptr()] = tensor
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            model(**batch())
        widths = [each.shape[-1] for each in saved.values()]
        return widths.count(VOCABULARY), widths.count(model.config.intermediate_size)

    stock, ours = twins("qwen3", fused_loss=True, num_hidden_layers=1)
    assert (saved_widths(stock), saved_widths(ours)) == ((1, 4), (0, 2))


def test_the_trainer(tmp_path):
    """It reads the signature of `forward`, and wraps it for mixed precision."""
    rows = batch(rows=8)
    data = [{key: each[i] for key, each in rows.items()} | {"unused": "text"} for i in range(8)]
    options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "max_steps": 3}
    options.update(use_cpu=True, bf16=True, report_to="none", save_strategy="no")
    results = []
    for model in twins("llama", fused_loss=True):
        settings = transformers.TrainingArguments(tmp_path, learning_rate=1e-2, **options)
        trainer = transformers.Trainer(model, settings, train_dataset=data)
        results.append([trainer.train().training_loss, trainer.evaluate(data)["eval_loss"]])
    assert results[1] == pytest.approx(results[0], rel=0.01)
