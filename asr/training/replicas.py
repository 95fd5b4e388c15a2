"""Data parallelism: each replica takes some rows of a batch, and their gradients are added.

A replica has a GPU, or some cores of a CPU. Under torchrun, each rank adds up its own replicas,
and then the ranks add up theirs.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor, nn

from asr.base.ranks import Ranks
from asr.nnet.blstm import seed_thread_dropout
from asr.nnet.devices import Replicas
from asr.training.data.batches import Batch
from asr.training.loss import FrameLoss, Phase, trainable_weights
from asr.training.replay import Replayed

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8  # beyond this, they wait for Python's lock and have too few rows


class Cores:
    """`replicas` threads, which share `count` cores. With one, the calling thread does the work.

    A small LSTM's matrix products parallelise badly, so two threads inside each operation may train
    only a third faster than one. Threads with rows of their own synchronise only once in a step.
    """

    def __init__(self, count: int = 1, most_replicas: int = MOST_THREADS) -> None:
        threads = -(-count // max(1, min(most_replicas, MOST_THREADS)))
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


class Replica:
    """One copy of the loss and its networks. `flat` holds all its `gradients`, and then `sums`."""

    def __init__(self, loss: FrameLoss, device: torch.device, scale: float) -> None:
        self.loss, self.device, self._scale = loss.to(device), device, scale
        self.weights = trainable_weights(loss)
        sizes = [weight.numel() for weight in self.weights]
        self.flat = torch.zeros(sum(sizes) + 2, device=device)
        *parts, self.sums = self.flat.split([*sizes, 2])  # the cross-entropy; correct frames
        self.gradients = [
            part.as_strided(weight.shape, weight.stride())
            for part, weight in zip(parts, self.weights, strict=True)
        ]
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = gradient  # autograd adds to it in place
        self.run = Replayed(self._forward_backward, device, lambda: [self.flat[:-2], self.sums])

    def _forward_backward(self, phase: Phase, *tensors: Tensor) -> Tensor:
        """Add a micro-batch to the gradients and sums, and return each row's cross-entropy."""
        objective, by_row = self.loss(*Batch(*tensors).to(self.device), phase=phase)
        (objective.sum() * self._scale).backward()
        self.sums += by_row.sum(0)
        return by_row[:, 0]


class LastingReplicas(Replicas):
    """`DataParallel` for training: its replicas are made once, and run their backward passes too.

    PyTorch's own are made anew in each call, so their work cannot be captured. On a single CPU
    device, each of the threads of `cores` has a replica, and all share the weights' memory.
    """

    module: FrameLoss

    def __init__(
        self, loss: FrameLoss, names: Sequence[str], cores: Cores, ranks: Ranks, scale: float
    ) -> None:
        """Make replicas whose gradient is `scale` times that of the summed objective."""
        devices = [torch.device(name) for name in names]
        if devices[0].type == "cuda":
            super().__init__(loss, list(devices))
        else:  # `DataParallel` knows no other devices
            nn.Module.__init__(self)
            self.module, self.device_ids = loss, []
        self.cores, self._ranks, self._group = cores, ranks, ranks.gradient_group(devices[0])
        self.first = Replica(loss, devices[0], scale)
        self._copies = [Replica(copy.deepcopy(loss), device, scale) for device in devices[1:]]
        threads = range(cores.replicas - 1 if len(devices) == 1 else 0)
        sharers = [Replica(_sharing_weights(loss), devices[0], scale) for _ in threads]
        self.replicas = [self.first, *self._copies, *sharers]

    def forward(self, batch: Batch, phase: Phase, passes: int, replay: bool) -> Tensor:
        """Leave the gradient and sums of all ranks' rows in `first`; return our rows' losses."""
        self._send_weights()
        for replica in self.replicas:
            replica.flat.zero_()
        work = list(zip(self.replicas, batch.split(len(self.replicas)), strict=False))
        in_threads = self.cores.replicas > 1 and not replay  # a replay takes the host no time
        seeds = torch.randint(2**32, [len(work)]).tolist() if in_threads else []

        def run(number: int) -> list[Tensor]:
            if in_threads:
                seed_thread_dropout(seeds[number])
            replica, rows = work[number]
            return [replica.run(phase, *part, replay=replay) for part in rows.split(passes)]

        losses = list((self.cores.map if in_threads else map)(run, range(len(work))))
        device = self.first.device
        for replica, _ in work:  # in this order, whichever is done first
            replica.run.join()
            if replica is not self.first:
                self.first.flat += replica.flat.to(device)
        self._ranks.sum(self.first.flat, self._group)
        return torch.cat([self.first.sums[:0], *(x.to(device) for own in losses for x in own)])

    @torch.no_grad()
    def _send_weights(self) -> None:
        """Send the weights in one piece, through the gradients' memory, which is free now."""
        if self._copies:
            torch._foreach_copy_(self.first.gradients, self.first.weights)
        for replica in self._copies:
            replica.flat.copy_(self.first.flat)
            torch._foreach_copy_(replica.weights, replica.gradients)

    @torch.no_grad()
    def send_buffers(self, names: Iterable[str]) -> None:
        """Copy the named buffers from rank zero's first replica to all other replicas."""
        for name in names:
            first, *others = (replica.loss.model.get_buffer(name) for replica in self.replicas)
            if self._group is not None:
                torch.distributed.broadcast(first, 0, self._group)
            for buffer in others:
                buffer.copy_(first)

    def close(self) -> None:
        self.cores.close()
        for replica in self.replicas:
            replica.run.close()


def _sharing_weights(loss: FrameLoss) -> FrameLoss:
    """Copy a module, with the same memory for its weights but gradients of its own."""
    shared = {id(w): nn.Parameter(w.detach(), w.requires_grad) for w in loss.parameters()}
    return copy.deepcopy(loss, shared)
