"""Choose each sequence's next token from its logits."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sampling:
    """Temperature 0 takes the likeliest token. `top_k=0` and `top_p=1` each keep all tokens."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int | None = None

    def __post_init__(self):
        if not (self.temperature >= 0 and self.top_k >= 0 and 0 < self.top_p <= 1):
            raise ValueError(
                f"{self}: temperature and top_k cannot be negative, and top_p must be in (0, 1]"
            )


def choose(framework, logits, sequences):
    """Choose the next tokens. Each sequence has its own generator, so others cannot affect it."""
    settings = [each.sampling for each in sequences]
    if not any(each.temperature for each in settings):
        return logits.numpy().argmax(axis=1).tolist()
    ops, tensor, size = framework.ops, framework.tensor, logits.shape[1]
    gains = np.float32([[1 / (each.temperature or 1)] for each in settings])
    top_k = np.int32([min(each.top_k or size, size) for each in settings])
    top_p = np.float32([each.top_p for each in settings])
    kept = ops.top_k_top_p(ops.mul(logits, tensor(gains)), tensor(top_k), tensor(top_p))
    return list(map(_draw, ops.softmax(kept).numpy(), sequences))


def _draw(chances, sequence):
    if not sequence.sampling.temperature:
        return int(chances.argmax())
    totals = np.cumsum(chances, dtype=np.float64)
    return int(np.searchsorted(totals, sequence.random.random() * totals[-1], side="right"))
