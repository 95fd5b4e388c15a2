"""One array per utterance, in memory-mapped shards: features, alignments, labels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_directory
from asr.base.storage.formats import Format, load_array

SHARDS = Format("shards", 1)
SHARD_BYTES = 256 << 20


class ArrayStore(Mapping[str, np.ndarray]):
    """Read-only arrays by id, in the order written. They differ only in their first dimension."""

    def __init__(self, directory: Path) -> None:
        meta = SHARDS.read(directory / "meta.json")
        self.directory = directory
        self.ids: list[str] = meta["ids"]
        self.row_shape: tuple[int, ...] = tuple(meta["row_shape"])
        self.dtype = np.dtype(meta["dtype"])
        self.info: dict[str, Any] = meta["info"]
        self._index = load_array(directory / "index.npy")  # [ids, (shard, first row, rows)]
        self._positions = {key: position for position, key in enumerate(self.ids)}
        self._shards: dict[int, np.ndarray] = {}

    @classmethod
    def write(
        cls, directory: Path, items: Iterable[tuple[str, np.ndarray]], **info: Any
    ) -> "ArrayStore":
        """Stream `items` to `directory`, replacing it at the end. `info` is stored as JSON."""
        ids: list[str] = []
        index = []
        row_shape: tuple[int, ...] = ()
        dtype = np.dtype(np.float32)
        shard = rows = 0
        with atomic_directory(directory) as partial:
            for key, array in items:
                if not ids:
                    row_shape, dtype = array.shape[1:], array.dtype
                if (array.shape[1:], array.dtype) != (row_shape, dtype):
                    raise ValueError(f"{key}: {array.dtype}{array.shape} among {dtype}{row_shape}")
                with _shard_path(partial, shard).open("ab") as stream:
                    stream.write(array.tobytes())
                    full = stream.tell() >= SHARD_BYTES
                ids.append(key)
                index.append((shard, rows, len(array)))
                shard, rows = (shard + 1, 0) if full else (shard, rows + len(array))
            if len(set(ids)) < len(ids):
                raise ValueError(f"{Counter(ids).most_common(1)[0][0]}: written twice")
            np.save(partial / "index.npy", np.array(index, np.int64).reshape(-1, 3))
            meta = {"dtype": dtype.str, "row_shape": row_shape, "info": info, "ids": ids}
            SHARDS.write(partial / "meta.json", meta)
        return cls(directory)

    @property
    def lengths(self) -> np.ndarray:
        """Return the number of rows of each array, in the order of `ids`."""
        return self._index[:, 2]

    def __getitem__(self, key: str) -> np.ndarray:
        shard, first, rows = self._index[self._positions[key]].tolist()
        if rows == 0:
            return np.empty((0, *self.row_shape), self.dtype)
        if shard not in self._shards:
            self._shards[shard] = self._map(shard)
        return self._shards[shard][first : first + rows]

    def read(self, key: str, start: int, stop: int) -> np.ndarray:
        """Copy `self[key][start:stop]` from the file, for reading at random.

        Touching a mapped page that is not in memory makes the system read megabytes around it.
        """
        shard, first, _ = self._index[self._positions[key]].tolist()
        rows = np.empty_like(self[key][start:stop])
        if rows.size:
            with _shard_path(self.directory, shard).open("rb", buffering=0) as stream:
                stream.seek((first + start) * rows[:1].nbytes)
                stream.readinto(rows.data)
        return rows

    def _map(self, shard: int) -> np.ndarray:
        path = _shard_path(self.directory, shard)
        shape = (int(self.lengths[self._index[:, 0] == shard].sum()), *self.row_shape)
        try:
            return np.asarray(np.memmap(path, self.dtype, "r", shape=shape))
        except (FileNotFoundError, ValueError):
            raise AsrError(
                f"{path}: missing or cut short; delete {self.directory} and rerun the recipe"
            ) from None

    def __contains__(self, key: object) -> bool:
        return key in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Pickle only the path, so that a worker process maps the shards itself."""
        return ArrayStore, (self.directory,)


@lru_cache(maxsize=1024)  # joining paths takes longer than reading a chunk
def _shard_path(directory: Path, shard: int) -> Path:
    return directory / f"shard-{shard:05d}.bin"
