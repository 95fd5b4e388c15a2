"""Time and memory of work done in another process. Linux only."""

import multiprocessing
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from os import getpid
from pathlib import Path
from typing import Any, NamedTuple

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Cost(NamedTuple):
    result: Any
    seconds: float
    private_mb: float  # the peak, without mapped files, which the system can drop at will
    resident_mb: float  # the peak, with them


class Row(NamedTuple):
    work: str
    ours: float
    peer: float
    unit: str
    note: str

    def __str__(self) -> str:
        figures = f"{self.ours:,.1f} against {self.peer:,.1f} {self.unit}"
        return f"{self.work}: {figures}, {self.ours / self.peer:.2f}x; {self.note}"


def in_new_process(function: Callable[..., Any], *arguments: object) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pid = pool.submit(getpid).result()
        future = pool.submit(function, *arguments)
        return _watch(pid, future.done, future.result)


def run(command: Sequence[object], **options: Any) -> Cost:
    """Run a command that must succeed. Its memory includes that of its descendants."""
    with subprocess.Popen(list(map(str, command)), **options) as process:
        cost = _watch(process.pid, lambda: process.poll() is not None, process.wait)
    if cost.result:
        raise subprocess.CalledProcessError(cost.result, process.args)
    return cost


def _watch(pid: int, done: Callable[[], bool], result: Callable[[], Any]) -> Cost:
    start, private, resident = time.perf_counter(), 0.0, 0.0
    while not done():
        now = _megabytes(pid)
        private, resident = max(private, now[0]), max(resident, now[1])
        time.sleep(0.02)
    return Cost(result(), time.perf_counter() - start, private, resident)


def _megabytes(pid: int) -> tuple[float, float]:
    with suppress(OSError, KeyError):  # it may have just ended
        folder = Path(f"/proc/{pid}")
        status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
        own = tuple(int(status[name].split()[0]) * 1.024e-3 for name in ("RssAnon", "VmRSS"))
        children = map(int, (folder / "task" / str(pid) / "children").read_text().split())
        private, resident = map(sum, zip(own, *map(_megabytes, children), strict=True))
        return private, resident
    return 0.0, 0.0
