"""Audio files inside Parquet, as Hugging Face stores them. `data.parquet/7` names that of row 7."""

import os
import re
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate, islice
from typing import Any

from asr.base.errors import AsrError

_CLIP = re.compile(r"(?is)(.+\.parquet)/(\d+)")
_BATCH_ROWS = 32
_LOCK = threading.Lock()


def clip_in(source: str) -> tuple[str, int] | None:
    """Split a source into its Parquet file and row. Return None for any other source."""
    match = _CLIP.fullmatch(source) if source[-1:].isdecimal() else None
    return (match[1], int(match[2])) if match else None


def read_clip(path: str, row: int) -> bytes:
    """Read a row's audio file. Reading the rows in about their order is fastest."""
    with _LOCK, parquet_errors(path):
        shard = _shard(path, os.stat(path).st_mtime_ns)  # noqa: PTH116
        group = bisect_right(shard.starts, row) - 1
        number, place = divmod(row - shard.starts[group], _BATCH_ROWS)
        return _batch(shard, group, number)[place]["bytes"].as_py() or b""


def open_parquet(path: str) -> Any:
    """Open a file so that its columns are read page by page, and not whole."""
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise AsrError(f"{path}: Parquet needs a library; run `pip install pyarrow`") from None
    return ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)


def audio_column(file: Any) -> str | None:
    """Find the column of `{bytes, path}` that holds the audio."""
    names = [leaf.path[:-6] for leaf in file.schema if leaf.path.endswith(".bytes")]
    return min(names, key=lambda name: "audio" not in name, default=None)


@contextmanager
def parquet_errors(path: str) -> Iterator[None]:
    """Report pyarrow's failures as a damaged file."""
    try:
        yield
    except FileNotFoundError:
        raise AsrError(f"{path}: the audio file is missing; check the path") from None
    except (ValueError, OSError, LookupError, StopIteration) as error:
        raise AsrError(
            f"{path}: not a whole Parquet file ({error}); download it again, with git-lfs if it "
            "is from a git repository"
        ) from None


class _Shard:
    """An open Parquet file, with a forward-only iterator over one row group and its position."""

    def __init__(self, path: str, modified: int) -> None:
        self.file = open_parquet(path)
        groups = map(self.file.metadata.row_group, range(self.file.num_row_groups))
        self.starts = [0, *accumulate(group.num_rows for group in groups)]
        self.group, self.position, self.batches = -1, 0, iter(())


_shard = lru_cache(maxsize=4)(_Shard)  # by its time too, since a file may be replaced


@lru_cache(maxsize=16)  # threads ask for rows a little out of order
def _batch(shard: _Shard, group: int, number: int) -> Any:
    if group != shard.group or number < shard.position:
        columns = [f"{audio_column(shard.file)}.bytes"]
        shard.batches = shard.file.iter_batches(_BATCH_ROWS, [group], columns, use_threads=False)
        shard.group, shard.position = group, 0
    skipped, shard.position = number - shard.position, number + 1
    batch: Any = next(islice(shard.batches, skipped, None))
    return batch.column(0)
