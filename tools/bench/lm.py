"""Memory and time to load a large ARPA file, and to reopen it from the cache.

The file is a generated 4-gram with the proportions of LibriSpeech's, in no sorted order. Each
measurement runs in a process of its own, after a small file has got the kernels compiled.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asr.console import positive_int, run_command
from asr.lm.arpa import load_lm
from asr.lm.builder import distinct, pack, unpack

SHARES = (0.26, 0.32, 0.42)  # of the 2-, 3- and 4-grams
BATCH = 100_000


class Cost(NamedTuple):
    entries: int
    wall_seconds: float
    cpu_seconds: float
    bytes_before: int
    peak_bytes: int


def generate(path: Path, entries: int, mixed_case: bool) -> None:
    rng = np.random.default_rng(0)
    num_words = int(np.clip(entries // 20, 100, 200_000))
    words = np.array(["<s>", "</s>", *(f"W{i}" for i in range(2, num_words))], object)
    if mixed_case:
        words[3::100] = [word.lower() for word in words[2::100]]
    counts = [num_words, *(int(share * (entries - num_words)) for share in SHARES)]
    counts[-1] += entries - sum(counts)
    with path.open("w") as stream:
        stream.write("\\data\\\n" + "".join(f"ngram {n}={c}\n" for n, c in enumerate(counts, 1)))
        rows = np.arange(num_words, dtype=np.int32)[:, None]
        for order, count in enumerate(counts, 1):
            if order > 1:
                rows = extend(rng, rows[rows[:, -1] != 1], count, num_words)
            stream.write(f"\n\\{order}-grams:\n")
            numbers = np.array([f"{-x:.6f}" for x in rng.uniform(3, 6, 1000)], object)
            for start in range(0, count, BATCH):
                batch = rows[start : start + BATCH]
                log_probs, backoffs = rng.choice(numbers, (2, len(batch)))
                columns = [log_probs, *words[batch.T], *([backoffs] if order < len(counts) else [])]
                stream.write("\n".join(map(" ".join, zip(*columns, strict=True))) + "\n")
        stream.write("\n\\end\\\n")


def extend(rng: np.random.Generator, rows: np.ndarray, count: int, num_words: int) -> np.ndarray:
    """`count` distinct n-grams, each one of `rows` and a word."""
    keys = np.zeros(0, np.int64)
    while len(keys) < count:
        drawn = pack(rng.integers(len(rows), size=count), rng.integers(1, num_words, count))
        keys = distinct([keys, drawn])
    histories, following = unpack(rng.permutation(keys)[:count])
    return np.column_stack([rows[histories], following])


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(small: Path, path: Path) -> Cost:
    load_lm(small).log_probability(["W2"])
    before, wall, cpu = peak_bytes(), time.perf_counter(), time.process_time()
    model = load_lm(path)
    model.log_probability(["W2"])
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return Cost(sum(model.counts), wall, cpu, before, peak_bytes())


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=positive_int, default=20_000_000)
    parser.add_argument("--mixed-case", action="store_true", help="have some words to merge")
    parser.add_argument("--scratch", type=Path, help="where to put 50 bytes an entry for a while")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        os.environ["ASR_CACHE"] = scratch
        small, large = Path(scratch, "small.arpa"), Path(scratch, "large.arpa")
        generate(small, 2000, options.mixed_case)
        in_new_process(generate, large, max(options.entries, 2000), options.mixed_case)
        in_new_process(measure, small, small)
        first, again = (in_new_process(measure, small, large) for _ in range(2))
        stored = sum(file.stat().st_size for file in Path(scratch).rglob("*.npy"))
    print(f"{first.entries:,} entries, cached in {stored / first.entries:.1f} bytes each")
    print(
        f"peak memory: {first.peak_bytes / first.entries:.1f} bytes an entry in all, "
        f"{(first.peak_bytes - first.bytes_before) / first.entries:.1f} beyond its start"
    )
    for name, cost in [("load", first), ("reopen", again)]:
        print(f"{name}: {cost.wall_seconds:.2f} s, {cost.cpu_seconds:.2f} CPU-seconds")


if __name__ == "__main__":
    run_command(main)
