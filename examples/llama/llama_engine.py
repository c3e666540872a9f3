"""Serve many sequences at once, from one paged cache.

Each step processes one token for every sequence that is decoding. It uses the rest of its budget of
tokens for parts of prompts. A waiting sequence starts as soon as the cache has room for it. A
sequence frees its blocks of the cache as soon as it ends.
"""

import itertools
from collections import deque

import numpy as np
from llama_model import Batch
from llama_sampling import Sampling, choose

GREEDY = Sampling()


class Sequence:
    """A prompt, and what has been generated after it so far."""

    def __init__(self, prompt, most, sampling, stop):
        self.tokens, self.prompt_length = list(prompt), len(prompt)
        self.most, self.sampling, self.stop = most, sampling, stop
        self.random = np.random.default_rng(sampling.seed)
        self.blocks = []
        self.cached = 0  # The number of its tokens that are in the cache.

    @property
    def generated(self):
        return self.tokens[self.prompt_length :]

    @property
    def is_finished(self):
        count = len(self.tokens) - self.prompt_length
        return count == self.most or (count > 0 and self.tokens[-1] == self.stop)


class Engine:
    """The cache holds `capacity` tokens. One step processes at most `step_tokens`."""

    BLOCK_SIZE = 64

    def __init__(self, model, capacity=2048, block_size=BLOCK_SIZE, step_tokens=256):
        if min(capacity, block_size, step_tokens) < 1:
            raise ValueError("capacity, block_size and step_tokens must each be at least 1")
        self.model, self.block_size, self.step_tokens = model, block_size, step_tokens
        self.blocks = -(-capacity // block_size)
        self.cache = model.new_cache(self.blocks, block_size)
        self.free = list(range(self.blocks))[::-1]
        self.waiting, self.running = deque(), []

    def add(self, prompt, most, sampling=GREEDY, stop=None):
        """Queue a prompt. Generation ends after `most` new tokens, or after the token `stop`."""
        if not prompt or not all(0 <= token < self.model.vocabulary for token in prompt):
            raise ValueError(
                f"a prompt must have one or more tokens from 0 to {self.model.vocabulary - 1}"
            )
        room = self.blocks * self.block_size
        if most < 0 or len(prompt) + most - 1 > room:
            raise ValueError(
                f"{len(prompt)} tokens and {most} more do not fit in a cache of {room} tokens"
            )
        sequence = Sequence(prompt, most, sampling, stop)
        if not sequence.is_finished:
            self.waiting.append(sequence)
        return sequence

    def generate(self, prompts, most, sampling=GREEDY, stop=None):
        """The tokens that follow each prompt."""
        sequences = [self.add(prompt, most, sampling, stop) for prompt in prompts]
        while self.waiting or self.running:
            self.step()
        return [each.generated for each in sequences]

    def step(self):
        """Run the model once, and return the sequences that got a new token."""
        counts = self._schedule()
        if not counts:
            return []
        batch, framework = self._batch(counts), self.model.framework
        for sequence, count in counts.items():
            sequence.cached += count
        ends = zip(counts, batch.starts[1:], strict=True)
        last_rows = {each: end - 1 for each, end in ends if each.cached == len(each.tokens)}
        with framework.no_gradients():
            hidden = self.model.forward(batch, self.cache)
            if not last_rows:
                return []
            if len(last_rows) < len(batch.tokens):
                hidden = hidden[framework.tensor(np.int64(list(last_rows.values())))]
            tokens = choose(framework, self.model.logits(hidden), list(last_rows))
        for sequence, token in zip(last_rows, tokens, strict=True):
            sequence.tokens.append(token)
            if sequence.is_finished:
                self._release(sequence)
        return list(last_rows)

    def _schedule(self):
        """How many tokens each sequence adds in this step. The oldest come first."""
        counts, budget = {}, self.step_tokens
        while budget and (len(counts) < len(self.running) or self._admit()):
            sequence = self.running[len(counts)]
            count = min(budget, len(sequence.tokens) - sequence.cached)
            if not self._make_room(sequence, sequence.cached + count):
                break
            counts[sequence] = count
            budget -= count
        return counts

    def _admit(self):
        has_room = self.waiting and len(self.waiting[0].tokens) <= len(self.free) * self.block_size
        if has_room:
            self.running.append(self.waiting.popleft())
        return has_room

    def _make_room(self, sequence, length):
        """Give `sequence` enough blocks for `length` tokens.

        If the cache is full, the newest sequence is evicted, and is recomputed later. Returns False
        if that is `sequence` itself.
        """
        while len(sequence.blocks) * self.block_size < length:
            if self.free:
                sequence.blocks.append(self.free.pop())
                continue
            newest = self.running[-1]
            self._release(newest)
            self.waiting.appendleft(newest)
            if newest is sequence:
                return False
        return True

    def _release(self, sequence):
        self.running.remove(sequence)
        self.free += sequence.blocks[::-1]
        sequence.blocks, sequence.cached = [], 0

    def _batch(self, counts):
        # Keep the table's width fixed, so that ops need no new plan as the sequences grow.
        table = np.zeros((len(counts), self.blocks), np.int32)
        tokens, positions, slots = [], [], []
        for row, (sequence, count) in zip(table, counts.items(), strict=True):
            row[: len(sequence.blocks)] = sequence.blocks
            tokens += sequence.tokens[sequence.cached : sequence.cached + count]
            positions.append(np.arange(sequence.cached, sequence.cached + count))
            block, place = np.divmod(positions[-1], self.block_size)
            slots.append(row[block] * self.block_size + place)
        starts = [0, *itertools.accumulate(counts.values())]
        lengths = [sequence.cached + count for sequence, count in counts.items()]
        return Batch(
            np.array(tokens),
            np.concatenate(positions),
            np.concatenate(slots),
            table,
            starts,
            lengths,
        )

    def score(self, tokens):
        """A NumPy array of the logits after each of these tokens. The engine must be idle."""
        if self.waiting or self.running:
            raise RuntimeError("the engine is serving other sequences")
        sequence, rows = self.add(tokens, 1), []
        with self.model.framework.no_gradients():
            while sequence.cached < len(tokens):
                counts = self._schedule()
                hidden = self.model.forward(self._batch(counts), self.cache)
                rows.append(np.array(self.model.logits(hidden).numpy()))
                sequence.cached += counts[sequence]
        self._release(sequence)
        return np.concatenate(rows)
