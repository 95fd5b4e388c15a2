"""The commands' console: logs and progress on stderr, errors without tracebacks."""

import _thread
import errno
import io
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TextIO

from tqdm import tqdm

from asr.base.errors import AsrError

log = logging.getLogger("asr")

# safetensors and NumPy report a full disk in these words, with no error number.
NO_SPACE = re.compile(r"No space left|quota exceeded|requested and \d+ written|enough free space")


class _ProgressAwareHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        write_past_bars(f"{prefix}{record.getMessage()}\n", sys.stderr)


def write_past_bars(text: str, file: TextIO) -> None:
    """Write `text`. On a terminal, clear the progress bars first and redraw them below it."""
    write = tqdm.write if sys.stderr.isatty() else print
    write(text, file=file, end="")
    file.flush()


@contextmanager
def only_errors() -> Iterator[None]:
    """Silence warnings, while reading files that asr wrote and the user cannot improve."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> "tqdm[Any]":
    """Show a progress bar on stderr. In a log file, write a line a minute after the first."""
    defaults: dict[str, Any] = {"leave": False, "disable": not log.isEnabledFor(logging.INFO)}
    if not sys.stderr.isatty():
        defaults |= {"delay": 60, "mininterval": 60, "miniters": 0}
        defaults["bar_format"] = "{desc}: {n:.0f}/{total_fmt} [{elapsed}<{remaining}{postfix}]\n"
    return tqdm(items, desc=description, **(defaults | options))


def available_cores() -> int:
    """Count the cores that this process may use, which a scheduler may have limited."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _limit_spinning() -> None:
    """Make waiting OpenMP threads sleep soon. Call this before torch is imported.

    By default they spin for milliseconds at each of an LSTM's many barriers. If other work has the
    core of the thread that they wait for, training takes ten or twenty times as long.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def _stop_as_on_ctrl_c() -> None:
    """Make SIGTERM and SIGHUP unwind the stack, so that temporary files and folders are removed.

    A signal that is ignored, as under nohup, stays so. Only the first is acted on: `timeout` and
    schedulers send one to the command and another to its group, which would cut the clean-up short.
    """
    is_stopping = False

    def stop(number: int, _: object) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt(number)

    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):  # not on Windows
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, stop)


@contextmanager
def on_interrupt(handler: Callable[[int], object]) -> Iterator[None]:
    """On the main thread, pass the number of each Ctrl-C or SIGTERM to `handler`, and go on."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {n: signal.signal(n, lambda number, _: handler(number)) for n in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _keep_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Resend a Ctrl-C that Python dropped because it came in a destructor or a callback."""
    if issubclass(unraisable.exc_type, KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(unraisable)


def run_command(
    main: Callable[[Sequence[str] | None], int | None], argv: Sequence[str] | None = None
) -> NoReturn:
    """Run a command's `main` and exit with its status."""
    _limit_spinning()
    _stop_as_on_ctrl_c()
    sys.unraisablehook = _keep_interrupt
    if not log.handlers:
        log.addHandler(_ProgressAwareHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        status = main(argv) or 0
        sys.stdout.flush()
    except AsrError as error:
        log.error("%s", error)
        status = 1
    except BrokenPipeError:  # `| head`; the interpreter would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT) or NO_SPACE.search(str(error)):
            log.error("%sthe disk is full, or your quota on it; free some space, then rerun", place)
        else:
            reason = error.strerror or error
            log.error("%s%s; check the path and its permissions, then rerun", place, reason)
        status = 1
    except ModuleNotFoundError as error:
        log.error("this needs %s, which is not installed; run `pip install .` for all", error.name)
        status = 1
    except MemoryError:
        log.error("out of memory; lower --jobs, or give the process more, then rerun")
        status = 1
    except KeyboardInterrupt as stop:
        sys.unraisablehook = lambda _: None  # half-built objects fail in their destructors
        log.error("interrupted")
        status = 128 + (stop.args[0] if stop.args else signal.SIGINT)
    sys.exit(status)
