"""The cores, devices and processes that every step gets. They never change what is up to date.

Heavy work is cut into parts of equal duration, which torchrun's processes share. Each finished part
is a file in `EXP/parts`, until the step is done. The parts do not depend on the number of
processes, so a run that was stopped goes on with any number.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from io import BytesIO
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_file
from asr.base.storage.formats import Format
from asr.experiment.folder import Experiment

if TYPE_CHECKING:
    from asr.base.ranks import Ranks

Item = TypeVar("Item")
Result = TypeVar("Result")
PART = Format("part", 1)
_PART_SECONDS = 600.0  # of audio: the most that a process loses when it dies
_FEWEST_PARTS = 16
_ARRAY = 1  # msgpack's code for it

Work = Callable[["Resources", Sequence[Item]], Iterable[Any]]
"""Gives a result for each item, in order: arrays, strings and numbers, or lists of them.

It is pickled, so it is a module's function or a `partial` of one.
"""


@dataclass(frozen=True)
class Resources:
    jobs: int = 1  # the cores of this machine
    gpus: str | None = None  # the value of `--gpus`; None asks for the first GPU that works
    ranks: "Ranks | None" = None  # under torchrun, where each process has one device

    @cached_property
    def devices(self) -> list[str]:
        """List the training devices. A step without a network never asks, so it needs no torch."""
        from asr.nnet import devices

        local_rank = self.ranks.local_rank if self.ranks else None
        return devices.training_devices(self.gpus, False, local_rank)

    @property
    def chosen_gpus(self) -> str:
        """Write `devices` as a value of `--gpus`: `0,1` or `cpu`."""
        return ",".join(device.removeprefix("cuda:") for device in self.devices)

    @property
    def is_shared(self) -> bool:
        return self.ranks is not None and self.ranks.size > 1

    @property
    def own_jobs(self) -> int:
        """Count this rank's cores, while all of the machine's ranks are at work."""
        return max(1, self.jobs // self.ranks.local_size) if self.ranks else self.jobs

    def on_rank_zero(self, work: Callable[[], Result]) -> Result:
        """Run `work` in the first process. The others wait, and run its `on_all_ranks` tasks."""
        return self.ranks.on_rank_zero(work) if self.ranks else work()

    def on_all_ranks(self, task: Callable[["Resources"], object]) -> None:
        """Run `task` on every rank, with its own resources. Call it inside `on_rank_zero`."""
        if self.ranks and self.is_shared:
            self.ranks.on_all_ranks(partial(_with_resources, task, self.jobs, self.gpus))
        else:
            task(self)


def _with_resources(
    task: Callable[[Resources], object], jobs: int, gpus: str | None, ranks: "Ranks"
) -> None:
    task(Resources(jobs, gpus, ranks))


@contextmanager
def launched(jobs: int, gpus: str | None) -> Iterator[Resources]:
    """Yield this process's resources, with the other ranks if torchrun started it."""
    if "LOCAL_RANK" not in os.environ:
        yield Resources(jobs, gpus)
        return
    from asr.base.ranks import join_ranks

    with join_ranks() as ranks:
        yield Resources(jobs, gpus, ranks)


def shared_map(
    exp: Experiment,
    resources: Resources,
    label: str,
    work: Work[Item],
    items: Sequence[Item],
    seconds: Callable[[Item], float],
    *,
    always_in_parts: bool = False,
) -> Iterator[Any]:
    """Yield what `work` makes of each item. `label` tells the running step's calls apart.

    One process works straight through, unless there are parts to go on from.
    """
    folder = exp.paths.parts / exp.running / label
    if not (resources.is_shared or always_in_parts or folder.exists()):
        yield from work(resources, items)
        return
    cuts = _cuts(np.array([seconds(item) for item in items]))
    parts = {folder / f"{a}-{b}.msgpack": items[a:b] for a, b in pairwise(cuts)}
    left = {path: part for path, part in parts.items() if not path.exists()}
    if len(left) < len(parts):
        log.info("%s: resuming, with %d of %d parts to do", label, len(left), len(parts))
    resources.on_all_ranks(partial(_write_parts, work, left))
    for path in parts:
        yield from _read_part(path)


def _cuts(seconds: np.ndarray) -> list[int]:
    total = seconds.sum()
    size = max(min(_PART_SECONDS, total / _FEWEST_PARTS), 1e-3)
    numbers = (np.cumsum(seconds) - seconds) // size
    return [*np.flatnonzero(np.diff(numbers, prepend=-1)).tolist(), len(seconds)]


def _write_parts(
    work: Work[Item], parts: Mapping[Path, Sequence[Item]], resources: Resources
) -> None:
    paths, ranks = list(parts), resources.ranks
    if own := paths[ranks.rank :: ranks.size] if ranks else paths:  # parts are equally much work
        results = iter(work(resources, [item for path in own for item in parts[path]]))
        for path in own:
            found = list(islice(results, len(parts[path])))
            document = {"format": PART.name, "version": PART.version, "results": found}
            with atomic_file(path) as file:
                file.write_bytes(msgspec.msgpack.encode(document, enc_hook=_packed))


def _read_part(path: Path) -> list[Any]:
    try:
        document = msgspec.msgpack.decode(path.read_bytes(), ext_hook=_unpacked)
    except FileNotFoundError:
        raise AsrError(
            f"{path}: another process should have written it; keep the experiment on a disk that "
            "all the machines share"
        ) from None
    except (msgspec.DecodeError, ValueError):
        raise AsrError(f"{path}: damaged; delete it, and rerun") from None
    return PART.upgrade(document, path)["results"]


def _packed(array: np.ndarray) -> msgspec.msgpack.Ext:
    content = BytesIO()
    np.save(content, array, allow_pickle=False)
    return msgspec.msgpack.Ext(_ARRAY, content.getvalue())


def _unpacked(code: int, content: memoryview) -> np.ndarray:
    return np.load(BytesIO(content), allow_pickle=False)
