"""Training on several cores of a CPU: each takes its own rows through the whole network.

The products of a small LSTM's step share badly, so two threads inside each operation may train
only a third faster than one. Threads with rows of their own meet once in a step.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_REPLICAS = 8  # beyond this, they wait for Python's lock and have too few rows


class Cores:
    """`replicas` threads, which share `count` cores. With one, the calling thread does the work."""

    def __init__(self, count: int = 1, most_replicas: int = MOST_REPLICAS) -> None:
        threads = -(-count // max(1, min(most_replicas, MOST_REPLICAS)))
        self.replicas = count // threads
        self._pool = None
        if self.replicas > 1:
            self._pool = ThreadPoolExecutor(self.replicas, "replica", _use_threads, (threads,))

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(self._pool.map(function, items) if self._pool else map(function, items))

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first use of torch would undo the setting
    torch.set_num_threads(count)
