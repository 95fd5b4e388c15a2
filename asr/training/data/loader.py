"""Worker processes that make batches ahead of the GPU, and cannot hang a run."""

import itertools
import multiprocessing
import signal
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from torch.utils.data import DataLoader, Dataset

from asr.base.console import log
from asr.training.data.batches import Batch, Batches

PATIENCE_SECONDS = 30  # for one batch, before the workers are given up
Key = tuple[int, int]  # a batch's epoch and step


class Epochs(Dataset):
    """All the batches of a run, so that workers need not start anew in each epoch."""

    def __init__(self, first: Batches) -> None:
        self._first, self._planned = first, {first.epoch: first}

    def __getitem__(self, key: Key) -> Batch:
        return self.batches(key[0])[key[1]]

    def batches(self, epoch: int) -> Batches:
        """Plan an epoch. The last two are kept, since reading runs ahead of training."""
        if epoch not in self._planned:
            batches = replace(self._first, epoch=epoch)
            self._planned = dict([*self._planned.items(), (epoch, batches)][-2:])
        return self._planned[epoch]

    def keys(self, epoch: int, step: int) -> Iterator[Key]:
        """Count from `step` of `epoch` to the end of the run."""
        for number in range(epoch, self._first.settings.epochs):
            first = step if number == epoch else 0
            yield from ((number, later) for later in range(first, len(self.batches(number))))


def read_ahead(epochs: Epochs, keys: Iterator[Key], workers: int, pin: bool) -> Generator[Batch]:
    """Yield `epochs[key]` for each key in turn, from workers that last until this is closed.

    A batch is the same wherever it is made. So if the workers fail or fall silent, this process
    makes the rest: a fault in the data is then raised here, and any other costs only speed.
    """
    if workers:
        keys, theirs = itertools.tee(keys)
        try:
            with closing(_from_workers(epochs, theirs, workers, pin)) as made:
                for batch, _ in zip(made, keys, strict=True):
                    yield batch
        except Exception as error:
            batch = epochs[next(keys)]  # first, so that a fault in the data is not blamed on them
            log.warning(
                "the processes that load batches failed (%s), so the run goes on without them, "
                "more slowly; if /dev/shm is full, enlarge it (docker run --shm-size 8g)",
                (str(error).strip() or type(error).__name__).splitlines()[-1],
            )
            yield batch
    yield from (epochs[key] for key in keys)


def _from_workers(epochs: Epochs, keys: Iterator[Key], workers: int, pin: bool) -> Generator[Batch]:
    loader = DataLoader(
        epochs,
        batch_size=None,
        sampler=keys,
        num_workers=workers,
        collate_fn=_shared,
        pin_memory=pin,
        timeout=PATIENCE_SECONDS,
        worker_init_fn=_leave_signals_to_parent,
    )
    others, running = set(multiprocessing.active_children()), None
    try:
        try:
            running = iter(loader)
        finally:
            started = set(multiprocessing.active_children()) - others
        yield from running
    finally:
        # PyTorch would leave this to the garbage collector, and then to a SIGTERM that they ignore.
        if running is not None:
            running._shutdown_workers()  # type: ignore[attr-defined]
        for worker in started:
            worker.kill()
            worker.join()


def _shared(batch: Any) -> Batch:
    """Move a batch to shared memory now: if that fails in the queue's thread, nobody is told."""
    return Batch._make(None if x is None else x.share_memory_() for x in batch)


def _leave_signals_to_parent(worker: int) -> None:
    """Ignore Ctrl-C and SIGTERM, which reach every process, so that the parent lives to save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
