"""The processes of one run: one, or as many as torchrun started."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from asr.console import log
from asr.errors import AsrError

Result = TypeVar("Result")

# The writer may prepare a corpus or decode while the others wait. A rank that dies is noticed at
# once all the same, by its closed connection.
PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class Ranks:
    """Decisions travel over gloo, between the CPUs, so that agreeing never stalls a GPU."""

    rank: int = 0
    size: int = 1
    local_rank: int | None = None  # None outside torchrun
    local_size: int = 1

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def on_writer(self, work: Callable[[], Result]) -> Result:
        """Run `work` on the writing rank alone. Every rank gets its result, or its error."""
        if self.size == 1:
            return work()
        message: list[Any] = [None, None]
        if self.writes:
            try:
                message[0] = work()
            except (AsrError, OSError) as error:
                message[1] = error
        dist.broadcast_object_list(message, src=0)
        if message[1] is not None:
            raise message[1]
        return message[0]

    def writer_first(self, work: Callable[[], Result]) -> Result:
        """Run `work` on every rank; on the others, once the writer has prepared what it needs."""
        own: list[Result] = []
        self.on_writer(lambda: own.append(work()))
        return own[0] if self.writes else work()

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether it is set on some rank."""
        return self.sum(torch.tensor(flags, dtype=torch.int32)).bool().tolist()

    def sum(self, values: Tensor, group: "dist.ProcessGroup | None" = None) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values, group=group)
        return values

    def gradient_group(self, device: torch.device) -> "dist.ProcessGroup | None":
        """The connections that tensors on `device` travel over."""
        if self.size == 1:
            return None
        on_gpu = device.type == "cuda"
        if all(self.any(on_gpu, not on_gpu)):
            raise AsrError("some ranks have a GPU and some have none; check --gpus on each machine")
        return dist.new_group(backend="nccl" if on_gpu else "gloo", timeout=timedelta(minutes=30))


@contextmanager
def join_ranks() -> Iterator[Ranks]:
    """Join torchrun's other processes, if there are any. Only the writer logs progress."""
    size = int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1
    if size == 1:
        yield Ranks()
        return
    rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
    ranks = Ranks(rank, size, local_rank, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if dist.is_initialized():
        yield ranks
        return
    dist.init_process_group("gloo", timeout=PATIENCE)
    level = log.level
    if not ranks.writes:
        log.setLevel(logging.WARNING)
    try:
        yield ranks
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise AsrError(
            f"rank {rank} lost contact with another rank ({str(error).splitlines()[0]}); "
            "rerun the command on every machine to resume from the last checkpoint"
        ) from None
    finally:
        log.setLevel(level)
        dist.destroy_process_group()


def relaunched() -> bool:
    """Whether torchrun or Slurm, and not a person, is running this command again."""
    counts = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")
    return any(os.environ.get(name, "0") != "0" for name in counts)
