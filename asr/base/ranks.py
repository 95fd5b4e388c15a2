"""The processes of one run: one, or as many as torchrun started."""

import gc
import logging
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported later, as optimisers do, it would keep the group for ever
from torch import Tensor

from asr.base.console import log
from asr.base.errors import AsrError

Result = TypeVar("Result")

# Rank zero may prepare a corpus or decode while the others wait. A rank that dies is noticed at
# once all the same, by its closed connection.
PATIENCE = timedelta(days=7)
TIMEOUT = timedelta(minutes=30)  # for joining, and for a step


class _TaskError(AsrError):
    """An error inside `on_all_ranks`, where the other ranks are not waiting for a broadcast."""


@dataclass(frozen=True)
class Ranks:
    """This process's place in the run, and collectives. They use gloo, so no GPU is stalled."""

    rank: int = 0
    size: int = 1
    local_rank: int | None = None  # None outside torchrun
    local_size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def on_rank_zero(self, work: Callable[[], Result]) -> Result:
        """Run `work` on rank zero alone. Every rank gets its result, or its error.

        Meanwhile the others take part in whatever it passes to `on_all_ranks`.
        """
        if self.size == 1:
            return work()
        if self.is_rank_zero:
            try:
                kind, value = self._broadcast("result", work())
            except _TaskError:
                raise
            except (AsrError, OSError) as error:
                kind, value = self._broadcast("error", error)
        else:
            while (message := self._broadcast())[0] == "task":
                self._run_task(message[1])
            kind, value = message
        if kind == "error":
            raise value
        return value

    def on_all_ranks(self, task: Callable[["Ranks"], object]) -> None:
        """Run a picklable `task` on every rank and wait. Call it inside `on_rank_zero`."""
        self._run_task(self._broadcast("task", task)[1])

    def _run_task(self, task: Callable[["Ranks"], object]) -> None:
        try:
            task(self)
        except (AsrError, OSError) as error:
            raise _TaskError(str(error)) from None
        dist.barrier()

    def _broadcast(self, kind: str = "", value: Any = None) -> list[Any]:
        """Return rank zero's `kind` and `value` on every rank."""
        message = [kind, value]
        dist.broadcast_object_list(message, src=0)
        return message

    def any(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether it is set on some rank."""
        return self.sum(torch.tensor(flags, dtype=torch.int32)).bool().tolist()

    def sum(self, values: Tensor, group: "dist.ProcessGroup | None" = None) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values, group=group)
        return values

    def gradient_group(self, device: torch.device) -> "dist.ProcessGroup | None":
        """Create the process group for tensors on `device`: NCCL on GPUs, otherwise gloo."""
        if self.size == 1:
            return None
        on_gpu = device.type == "cuda"
        if all(self.any(on_gpu, not on_gpu)):
            raise AsrError("some ranks have a GPU and some have none; check --gpus on each machine")
        return dist.new_group(backend="nccl" if on_gpu else "gloo", timeout=TIMEOUT)


@contextmanager
def join_ranks() -> Iterator[Ranks]:
    """Join torchrun's other processes, if there are any. Only rank zero logs progress."""
    size = int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1
    if size == 1:
        yield Ranks()
        return
    rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
    ranks = Ranks(rank, size, local_rank, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if dist.is_initialized():
        yield ranks
        return
    level = log.level
    if not ranks.is_rank_zero:
        log.setLevel(logging.WARNING)
    try:
        store = _fresh_store(ranks)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=PATIENCE)
        yield ranks
        # Never after an error: NCCL would wait here for ranks that are waiting for this one.
        dist.destroy_process_group()
        gc.collect()  # a group's threads end with it; one that runs while Python exits aborts
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        if not dist.is_initialized():
            raise AsrError(
                f"rank {rank} cannot reach the other ranks ({_first_sentence(error)}); "
                "check --master-addr, and set GLOO_SOCKET_IFNAME on each machine to the network "
                "interface that the others reach it by (`ip addr` lists them)"
            ) from None
        raise AsrError(
            f"rank {rank} lost contact with another rank ({_first_sentence(error)}); "
            "rerun the command on every machine to resume"
        ) from None
    finally:
        log.setLevel(level)


def _fresh_store(ranks: Ranks) -> "dist.Store":
    """Return torchrun's store, under a prefix that no earlier attempt has used.

    The store outlives a relaunch, and ranks would dial the addresses that dead ones left in it.
    Machines count their relaunches separately, so rank zero invents the prefix, and hands it to
    each rank in answer to a token that is new too.
    """
    store, _, _ = next(dist.rendezvous("env://", timeout=TIMEOUT))
    store = dist.PrefixStore("asr", store)
    token = uuid.uuid4().hex
    if not ranks.is_rank_zero:
        store.set(f"token/{ranks.rank}", token)
        prefix = store.get(f"answer/{token}").decode()
        store.add(f"joined/{prefix}", 1)
        return dist.PrefixStore(prefix, store)
    deadline = time.monotonic() + TIMEOUT.total_seconds()
    while store.add(f"joined/{token}", 0) < ranks.size - 1:
        if time.monotonic() > deadline:
            raise AsrError("not every rank joined; start the same command on every machine")
        for rank in range(1, ranks.size):
            store.set(f"answer/{store.get(f'token/{rank}').decode()}", token)
        time.sleep(0.05)
    return dist.PrefixStore(token, store)


def relaunched() -> bool:
    """Return whether torchrun or Slurm, and not a person, is running this command again."""
    counts = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")
    return any(os.environ.get(name, "0") != "0" for name in counts)


def _first_sentence(error: Exception) -> str:
    """Return an error's first sentence, without the place in PyTorch's source."""
    text = re.sub(r"\[/\S+\] |\[enforce fail at \S+\] .*?\. ", "", str(error))
    return text.split(". ")[0].partition("\n")[0]
