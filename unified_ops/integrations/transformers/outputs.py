"""The outputs of a model whose loss is fused. They have no logits, and say so when asked."""

import dataclasses
from typing import Any, NoReturn

from transformers import modeling_outputs as stock
from transformers.utils import ModelOutput

_MESSAGE = (
    "There are no logits: this model was patched with fused_loss=True, and was called with labels. "
    "To get logits, call it without labels, or call patch(model, fused_loss=False)."
)


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(_MESSAGE)


class NoLogits:
    """Keeps the place of the logits, so that the items after them keep their indices."""

    __getitem__ = __array__ = _refuse
    __torch_function__ = classmethod(_refuse)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_MESSAGE)

    def __repr__(self) -> str:
        return "NoLogits()"


class _WithoutLogits:
    # It is not a field, because FSDP and accelerate read every field of an output.
    logits = property(_refuse)

    def __getitem__(self, key: Any) -> Any:
        return _refuse() if key == "logits" else ModelOutput.__getitem__(self, key)

    def get(self, key: str, default: Any = None) -> Any:
        return _refuse() if key == "logits" else ModelOutput.get(self, key, default)


def _renamed(name: str) -> str:
    return "no_logits" if name == "logits" else name


def _define(original: type) -> type:
    """A class with the fields of `original`, in which `no_logits` stands for `logits`."""
    name = f"Fused{original.__name__}"
    fields = {_renamed(each.name): Any for each in dataclasses.fields(original)}
    body = {"__module__": __name__, "__annotations__": fields, **dict.fromkeys(fields)}
    result = dataclasses.dataclass(type(ModelOutput)(name, (_WithoutLogits, ModelOutput), body))
    globals()[name] = result  # Pickle finds it by its name.
    return result


_CLASSES = {
    each: _define(each)
    for each in (
        stock.CausalLMOutputWithPast,
        stock.MoeCausalLMOutputWithPast,
        stock.MaskedLMOutput,
        stock.Seq2SeqLMOutput,
    )
}


def without_logits(outputs: ModelOutput) -> ModelOutput:
    values = {_renamed(name): value for name, value in outputs.items()}
    return _CLASSES[type(outputs)](**{**values, "no_logits": NoLogits()})
