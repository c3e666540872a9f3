"""The loss of a language model, with or without its logits.

For the fused loss, the model's own `forward` runs on an `_Overlay` in which the output layer does
nothing. So its "logits" are the hidden states, which `linear_cross_entropy` takes.
"""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.loss.loss_utils import LOSS_MAPPING

import unified_ops.torch as ops

from . import forwards, internals, layers
from .outputs import without_logits
from .plan import Plan
from .source import LeftAlone, fingerprint, names_in_forward, require_known, unknown

_CAUSAL_LOSS = "af5ab836707f"  # The fingerprint of ForCausalLMLoss.
_IGNORED = -100


class _Overlay:
    """Reads like `target`, except for the given attributes. `target` itself does not change."""

    def __init__(self, target: Any, **attributes: Any) -> None:
        self.overlaid = target
        for name, value in attributes.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.overlaid, name)


def _unchanged(x: Tensor) -> Tensor:
    return x


def _mean(losses: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    count = (target != ignore_index).sum()
    # With nothing to predict, torch's loss is NaN and its gradients are zeros.
    return torch.where(count == 0, torch.nan, losses.sum() / count.clamp(min=1))


def _losses_of_logits(logits: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    return ops.cross_entropy(logits, target, ignore_index)[0]


def _causal_loss(
    losses_of: Callable[[Tensor, Tensor, int], Tensor],
    /,
    logits: Tensor,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = _IGNORED,
    shift_labels: Tensor | None = None,
    **_: Any,
) -> Tensor:
    if shift_labels is None:
        shift_labels = functional.pad(labels, (0, 1), value=ignore_index)[..., 1:]
    target = shift_labels.reshape(-1).to(logits.device)
    losses = losses_of(logits.flatten(0, -2), target, ignore_index).float()
    if num_items_in_batch is None:
        return _mean(losses, target, ignore_index)
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(losses.device)
    return losses.sum() / num_items_in_batch


def causal_loss(*args: Any, **kwargs: Any) -> Tensor:
    """Our `model.loss_function`. It takes the arguments of transformers' `ForCausalLMLoss`."""
    return _causal_loss(_losses_of_logits, *args, **kwargs)


def head_forward(head: nn.Linear, input: Tensor, *fused: Any) -> Tensor:
    """The output layer. With a target, an ignored index and a softcap, it gives each row's loss.

    The loss is computed inside this call, because FSDP gathers the weight only for the call.
    """
    if not fused:
        return layers.linear(head, input)
    weight = head.weight
    if head.bias is not None:
        # The bias becomes a column of the weight, and `input` gets a column of ones.
        weight = torch.cat((weight, head.bias[:, None]), 1)
        input = functional.pad(input, (0, 1), value=1.0)
    return ops.linear_cross_entropy(input, weight, *fused)[0]


def _losses_of_hidden_states(
    head: nn.Linear, softcap: float, x: Tensor, target: Tensor, ignore_index: int
) -> Tensor:
    return head(x, target, ignore_index, softcap)


def _at(model: nn.Module, path: str) -> nn.Module:
    for name in path.split("."):
        model = getattr(model, name)
    return model


def _why_not_fused(model: nn.Module, path: str, patched: bool) -> str | None:
    """The fused loss skips the modules from the model down to the output layer at `path`."""
    parts = path.split(".")
    for end in range(1, len(parts) + 1):
        name = ".".join(parts[:end])
        module = _at(model, name)
        allowed = internals.count_fsdp_hooks(module) if name == path else 0
        if internals.count_hooks(module) > allowed:
            return f"{name} has a hook, which would expect logits"
    if patched and not forwards.is_ours(module):
        return f"{path} has been replaced or wrapped since the model was patched"
    return None


def _can_fuse(model: nn.Module, path: str, reason: str | None = None) -> bool:
    """A model can change after `patch`. It then keeps its maths, and gives up the fused loss."""
    if reason := reason or _why_not_fused(model, path, patched=True):
        warnings.warn(f"The loss is not fused, because {reason}.", stacklevel=2)
    return reason is None


def _by_name(
    names: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    positional = dict(zip(names, args, strict=False))
    if len(args) > len(names) or any(name in kwargs for name in positional):
        raise TypeError(f"forward() takes each of {names} once, but got other arguments.")
    return {**positional, **kwargs}


def _returned(model: nn.Module, outputs: Any, arguments: dict[str, Any]) -> Any:
    wanted = arguments.get("return_dict")
    return (
        outputs if (model.config.return_dict if wanted is None else wanted) else outputs.to_tuple()
    )


def fused_causal_forward(
    names: tuple[str, ...], has_softcap: bool, model: nn.Module, /, *args: Any, **kwargs: Any
) -> Any:
    arguments = _by_name(names, args, kwargs)
    is_changed = internals.own_loss_function(model) is not causal_loss
    reason = "model.loss_function has been replaced" if is_changed else None
    if arguments.get("labels") is None or not _can_fuse(model, "lm_head", reason):
        return forwards.stock_forward(model, **arguments)
    softcap = (model.config.final_logit_softcapping or 0.0) if has_softcap else 0.0
    losses_of = functools.partial(_losses_of_hidden_states, model.lm_head, softcap)
    overlay = _Overlay(
        model,
        lm_head=_unchanged,
        loss_function=functools.partial(_causal_loss, losses_of),
        config=_Overlay(model.config, final_logit_softcapping=None),
    )
    outputs = type(model).forward(overlay, **{**arguments, "return_dict": True})
    return _returned(model, without_logits(outputs), arguments)


def unshifted_forward(
    names: tuple[str, ...], path: str, fused: bool, model: nn.Module, /, *args: Any, **kwargs: Any
) -> Any:
    """BERT and T5 ignore `model.loss_function`. So they run without labels, and we add the loss."""
    arguments = _by_name(names, args, kwargs)
    if (labels := arguments.pop("labels", None)) is None:
        return forwards.stock_forward(model, **arguments)
    is_t5 = "decoder_input_ids" in names
    if is_t5 and all(arguments.get(f"decoder_{x}") is None for x in ("input_ids", "inputs_embeds")):
        arguments["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(labels)
    subject, losses_of = model, _losses_of_logits
    if fused := fused and _can_fuse(model, path):
        skipped = {"lm_head": _unchanged} if is_t5 else {"cls": model.cls.predictions.transform}
        subject = _Overlay(model, **skipped)
        losses_of = functools.partial(_losses_of_hidden_states, _at(model, path), 0.0)
    outputs = type(model).forward(subject, **{**arguments, "return_dict": True})
    x = outputs.logits
    target = labels.reshape(-1).to(x.device)
    loss = _mean(losses_of(x.flatten(0, -2), target, _IGNORED), target, _IGNORED)
    if not torch.is_autocast_enabled(x.device.type):
        loss = loss.to(x.dtype)
    outputs = type(outputs)(loss=loss, **outputs)
    return _returned(model, without_logits(outputs) if fused else outputs, arguments)


# For the `forward` of each known causal model, whether it caps its logits.
_CAUSAL = {
    "936d0e833c75": False,  # Llama, Mistral, Qwen2 and Qwen3
    "c724310127ce": False,  # Mixtral, Qwen3-MoE and GPT-OSS
    "0da2b20577ba": False,  # DeepSeek-V3
    "c5194302e1c2": True,  # Gemma2 and Gemma3
}
# For the `forward` of each other known model, the path to its output layer.
_UNSHIFTED = {
    "a30506599bdf": "cls.predictions.decoder",  # BertForMaskedLM
    "f43d496cc36c": "lm_head",  # T5ForConditionalGeneration
}
# The `forward` of each module that the fused loss skips on its way to BERT's output layer.
_SKIPPED = {"cls": "6fb78ea60208", "cls.predictions": "6e962889d19e"}


def _plan_loss_function(plan: Plan, model: nn.Module) -> None:
    if not internals.can_see_loss_function():
        raise LeftAlone("this release of transformers stores model.loss_function in another way")
    if internals.own_loss_function(model) not in (None, causal_loss):
        raise LeftAlone("model.loss_function has been replaced")
    require_known(LOSS_MAPPING.get(model.loss_type or "ForCausalLM"), _CAUSAL_LOSS)
    plan.losses.append((model, causal_loss))


def _plan_head(plan: Plan, model: nn.Module, path: str) -> None:
    for name, known in _SKIPPED.items() if path != "lm_head" else ():
        require_known(forwards.class_forward(_at(model, name)), known)
    head = _at(model, path)
    try:
        require_known(forwards.class_forward(head), layers.LINEAR)
    except LeftAlone as error:
        raise LeftAlone(f"{path} is not a plain linear layer, since {error}") from None
    if reason := _why_not_fused(model, path, patched=False):
        raise LeftAlone(reason)
    if not internals.is_ordinary(head.weight):
        raise LeftAlone(f"the weight of {path} is a {type(head.weight).__name__}")
    plan.forwards.append((head, head_forward))
    name = next(name for name, module in plan.modules.items() if module is head)
    plan.report.moved[name] = "linear_cross_entropy"


def _plan_loss(plan: Plan, model: nn.Module, fused: bool) -> None:
    if has_function := "loss_function" in names_in_forward(model):
        _plan_loss_function(plan, model)
        if not fused:
            return
    forward = forwards.class_forward(model)
    digest = fingerprint(forward, helpers=False)
    if digest not in (_CAUSAL if has_function else _UNSHIFTED):
        raise unknown(forward, digest)
    parameters = list(inspect.signature(forward).parameters.values())[1:]
    names = tuple(each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD)
    path = _UNSHIFTED.get(digest, "lm_head")
    if fused:
        _plan_head(plan, model, path)
    if has_function:
        function = functools.partial(fused_causal_forward, names, _CAUSAL[digest])
    else:
        function = functools.partial(unshifted_forward, names, path, fused)
    plan.forwards.append((model, function))


def plan_loss(plan: Plan, fused: bool) -> None:
    """The loss is that of the outermost transformers model."""
    model = next(each for each in plan.modules.values() if isinstance(each, PreTrainedModel))
    with plan.attempt("loss"):
        if "labels" not in inspect.signature(type(model).forward).parameters and not (
            names_in_forward(model) & {"loss_function", "CrossEntropyLoss"}
        ):
            raise LeftAlone(f"{type(model).__name__} computes no loss")
        _plan_loss(plan, model, fused)
        plan.report.moved["loss"] = "linear_cross_entropy" if fused else "cross_entropy"
