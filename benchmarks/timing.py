"""Time several contenders side by side."""

import gc
import time
from collections.abc import Callable
from typing import NamedTuple


class Contender(NamedTuple):
    """`finish` waits for the work of an asynchronous framework."""

    call: Callable[[], object]
    finish: Callable[[], object] = lambda: None


def _batch(contender, count):
    call = contender.call
    start = time.perf_counter()
    for _ in range(count):
        call()
    contender.finish()
    return (time.perf_counter() - start) / count


def race(contenders, *, rounds=6, seconds=0.02):
    """The best time of one call per contender. They take turns, in batches of about `seconds`."""
    counts, best = {}, {}
    for name, contender in contenders.items():
        contender.call()  # A first call may plan, import or compile.
        contender.finish()
        best[name] = _batch(contender, 1)
        if best[name] < seconds:
            best[name] = _batch(contender, 4)
        counts[name] = max(1, int(seconds / best[name]))
    gc.collect()
    gc.disable()
    try:
        for done in range(rounds):
            # Alternate the order, because each turn inherits the CPU caches that the previous one
            # left.
            for name, contender in list(contenders.items())[:: -1 if done % 2 else 1]:
                # Skip a contender that is far behind and slow to time. It cannot become the
                # fastest.
                is_behind = best[name] > max(5 * min(best.values()), seconds)
                if is_behind and (done > 1 or best[name] > 1):
                    continue
                time.sleep(0.002)  # Lets the last contender's threads stop spinning.
                best[name] = min(best[name], _batch(contender, counts[name]))
    finally:
        gc.enable()
    return best
