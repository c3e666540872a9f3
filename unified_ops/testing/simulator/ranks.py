"""How the double of a collective exchanges arrays with the other ranks of its communicator."""

from __future__ import annotations

import collections
import ctypes
import functools
import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unified_ops.testing.simulator import bindings
from unified_ops.testing.simulator.declaration import RefusalError, require

_PATIENCE = 300  # Seconds. Another rank may still be compiling.
_PAUSE = 0.002

_runtime = functools.cache(bindings.load)
_exchanges: collections.Counter[Path] = collections.Counter()


@dataclass(frozen=True)
class Communicator:
    """One rank's end of a simulated HCCL communicator."""

    name: str
    rank: int
    size: int
    _folder: Path

    def all_gather(self, purpose: str, *arrays: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        """Exchange `arrays` with every rank, and return those of each rank.

        This blocks, so call it only in a double's maths. All ranks must pass the same `purpose`,
        which shows that they are making the same call.
        """
        turn = _exchanges[self._folder] = _exchanges[self._folder] + 1
        draft = self._folder / f"draft.{self.rank}.npz"
        np.savez(draft, np.array(purpose), *arrays)
        draft.replace(self._file(turn, self.rank))
        gathered = [self._receive(turn, rank, purpose) for rank in range(self.size)]
        # Every rank has reached this turn, so no rank is still reading the previous turn's file.
        self._file(turn - 1, self.rank).unlink(missing_ok=True)
        return gathered

    def _file(self, turn: int, rank: int) -> Path:
        return self._folder / f"{turn}.{rank}.npz"

    def _receive(self, turn: int, rank: int, purpose: str) -> tuple[np.ndarray, ...]:
        path, deadline = self._file(turn, rank), time.monotonic() + _PATIENCE
        while True:
            gone = (self._folder / f"left.{rank}").exists()
            if path.exists():
                break
            who = f"rank {rank} of '{self.name}'"
            require(not gone, f"{who} ended without calling {purpose}")
            require(time.monotonic() < deadline, f"{who} did not call {purpose} in {_PATIENCE} s")
            time.sleep(_PAUSE)
        with np.load(path) as sent:
            theirs, *arrays = (sent[f"arr_{index}"] for index in range(len(sent)))
        require(theirs == purpose, f"rank {rank} of '{self.name}' called {theirs}, not {purpose}")
        return tuple(arrays)


def communicator(name: str) -> Communicator:
    """The communicator of this process that has that name. Refuses the call if there is none."""
    rank, size = ctypes.c_uint32(), ctypes.c_uint32()
    folder = _runtime().aclsimCommunicator(name.encode(), ctypes.byref(rank), ctypes.byref(size))
    if folder is None:
        raise RefusalError(f"this process has no communicator named '{name}'")
    return Communicator(name, rank.value, size.value, Path(os.fsdecode(folder)))
