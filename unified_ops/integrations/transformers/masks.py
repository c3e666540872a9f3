"""Turn transformers' description of a mask into the arguments of our attention ops.

transformers describes a mask by a function of the indices. We recognise the usual functions, and
then build no tensor of queries by keys. Any other function gives the same dense mask as for sdpa.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils as stock
from transformers.utils import is_tracing

from .source import LeftAlone, require_known

# The functions whose meaning `Pattern` restates.
_KNOWN = {
    "sdpa_mask": "a61126ea7a32",
    "causal_mask_function": "6133cca20ca9",
    "bidirectional_mask_function": "fd27f6257420",
    "sliding_window_causal_mask_function": "d5a87099396b",
    "sliding_window_bidirectional_mask_function": "7183cb7ff2b2",
    "remap_positions_for_packed_sequence": "5f136b2fa9f2",
    "packed_sequence_mask_function": "d4b50ce190a9",
    "find_packed_sequence_indices": "efd2dd27c9eb",
}
UNLIMITED = (-1, -1)


def _has_known_functions() -> bool:
    try:
        for name, digest in _KNOWN.items():
            require_known(vars(stock).get(name), digest)
    except LeftAlone:
        return False
    return True


RECOGNISES_PATTERNS = _has_known_functions()


class Pattern:
    """Says which keys each query sees. The model passes it to its layers in place of a mask."""

    ndim = 4  # `generate` may hand it back to the model, which must not take it for padding.

    def __init__(
        self,
        causal: bool,
        window: tuple[int, int],
        keys: Tensor | None = None,
        documents: list[int] | None = None,
    ) -> None:
        self.causal, self.window = causal, window
        self.keys = keys  # [batch, 1, 1, keys], and false for padding.
        self.documents = documents  # The `cu_seqlens` of a packed batch, with its rows joined.

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"The attention mask of a patched model is not a tensor, and has no '{name}'. "
            "Pass the model a 4-D mask of your own, or call unpatch(model)."
        )


def create_mask(**arguments: Any) -> Pattern | Tensor:
    """Our entry in transformers' registry of masks. It takes the arguments of `sdpa_mask`."""
    if isinstance(arguments.get("attention_mask"), Pattern):
        return arguments["attention_mask"]
    if RECOGNISES_PATTERNS and (pattern := _pattern(**arguments)) is not None:
        return pattern
    arguments.update(allow_is_causal_skip=False, allow_is_bidirectional_skip=False)
    return stock.sdpa_mask(**arguments)


def _pattern(
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int | Tensor = 0,
    mask_function: Callable[..., Any] = stock.causal_mask_function,
    attention_mask: Tensor | None = None,
    local_size: int | None = None,
    **_: Any,
) -> Pattern | None:
    # Our ops line up the last query with the last key. A static cache has empty slots after that.
    if isinstance(q_offset, Tensor) or isinstance(kv_offset, Tensor):
        return None
    is_aligned = q_offset + q_length == kv_offset + kv_length
    keys = functools.partial(_keys, attention_mask, kv_length, kv_offset)
    if mask_function is stock.bidirectional_mask_function:
        return Pattern(False, UNLIMITED, keys())
    if is_aligned and mask_function is stock.causal_mask_function:
        return Pattern(True, UNLIMITED, keys())
    if not is_aligned or torch.compiler.is_compiling():  # Dynamo cannot look into a closure.
        return None
    for function, causal, window in _usual_functions(local_size):
        if _match(mask_function, function, []):
            return Pattern(causal, window, keys())
        tensors: list[Tensor] = []
        if _match(mask_function, _packed(function), tensors) and attention_mask is None:
            documents = _documents(*tensors) if q_length == kv_length and q_offset == 0 else None
            return None if documents is None else Pattern(causal, window, documents=documents)
    return None


def _usual_functions(size: int | None) -> list[tuple[Callable[..., Any], bool, tuple[int, int]]]:
    """Each function that we recognise, with our `causal` and `window` for it."""
    if size is None:
        return [
            (stock.causal_mask_function, True, UNLIMITED),
            (stock.bidirectional_mask_function, False, UNLIMITED),
        ]
    if size < 1:
        return []
    return [
        (stock.sliding_window_causal_mask_function(size), True, (size - 1, -1)),
        (stock.sliding_window_bidirectional_mask_function(size), False, (size, size)),
    ]


def _packed(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` within each document. The class `Tensor` stands for any tensor."""
    return stock.and_masks(
        stock.remap_positions_for_packed_sequence(function, Tensor),
        stock.packed_sequence_mask_function(Tensor),
    )


def _match(value: Any, template: Any, tensors: list[Tensor]) -> bool:
    """Whether both have the same code and captured values. Collects the captured tensors."""
    if template is Tensor:
        tensors.append(value)
        return isinstance(value, Tensor)
    if type(value) is not type(template):
        return False
    if isinstance(template, FunctionType):
        captured = (
            tuple(cell.cell_contents for cell in each.__closure__ or ())
            for each in (value, template)
        )
        return value.__code__ is template.__code__ and _match(
            next(captured), next(captured), tensors
        )
    if isinstance(template, tuple):
        pairs = zip(value, template, strict=False)
        return len(value) == len(template) and all(_match(a, b, tensors) for a, b in pairs)
    return value == template


def _keys(padding: Tensor | None, length: int, offset: int) -> Tensor | None:
    if padding is None:
        return None
    keys = stock.prepare_padding_mask(padding, length, offset)[:, offset : offset + length].bool()
    return None if not is_tracing(keys) and keys.all() else keys[:, None, None, :]


def _documents(positions: Tensor, numbers: Tensor) -> list[int] | None:
    """Where each document begins, and where the last ends. `numbers` has each token's document."""
    if is_tracing(numbers):
        return None
    numbers = numbers.cpu()
    is_first = numbers.diff(prepend=numbers[:, :1] - 1) != 0
    return [*is_first.flatten().nonzero().flatten().tolist(), numbers.numel()]
