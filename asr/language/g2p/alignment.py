"""Which phones each letter of a lexicon stands for, learnt by expectation maximisation.

A *graphone* is one letter with a run of phones, which may be empty. An entry is as many graphones
as it has letters, and each is drawn independently (Bisani and Ney's unigram model, 2008). Entries
with equal numbers of letters and of phones are stacked, so that each step is one array operation.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

ITERATIONS = 8
MAX_LETTERS = 50  # in a word to learn from; much longer ones would underflow
MAX_RUN = 6  # phones for one letter
_MAX_STACK = 2000
_FLOOR = 1e-6

Spelling = tuple[str, tuple[str, ...]]  # letters, phones; of an entry or of a graphone


def align(entries: Sequence[Spelling]) -> tuple[list[Spelling], list[np.ndarray]]:
    """Align each entry's letters with its phones. Skip those with far more phones than letters.

    Return the graphones, and stacks of `[entries, letters]` indices into them.
    """
    entries = [entry for entry in entries if 0 < len(entry[0]) <= MAX_LETTERS and entry[1]]
    ratios = [len(phones) / len(letters) for letters, phones in entries]
    if all(ratio > MAX_RUN for ratio in ratios):
        return [], []
    longest = int(np.clip(np.ceil(np.percentile(ratios, 95)), 2, MAX_RUN))
    runs: dict[tuple[str, ...], int] = {}
    stacks = [_lattices(stack, longest, runs) for stack in _stacks(entries, longest)]
    keys = np.unique(np.concatenate([own for own, _ in stacks]))
    lattices = [np.searchsorted(keys, own).astype(np.int32)[arcs] for own, arcs in stacks]
    del stacks

    phones_of = list(runs)
    graphones = [(chr(key >> 32), phones_of[key & 0xFFFFFFFF]) for key in keys.tolist()]
    # One phone for each letter is the likeliest, which settles what a small lexicon leaves open.
    weights = np.array([1.0 if len(phones) == 1 else 0.1 for _, phones in graphones])
    _, letter = np.unique(keys >> 32, return_inverse=True)
    for _ in range(ITERATIONS):
        counts = np.zeros(len(keys))
        for arcs in lattices:
            counts += np.bincount(arcs.ravel(), posteriors(weights[arcs]).ravel(), len(keys))
        weights = np.maximum(counts / np.bincount(letter, counts)[letter], _FLOOR)

    paths = [best_paths(arcs, weights) for arcs in lattices]
    used = np.unique(np.concatenate([path.ravel() for path in paths]))
    return [graphones[i] for i in used], [np.searchsorted(used, path) for path in paths]


def posteriors(weights: np.ndarray) -> np.ndarray:
    """Run forward-backward over `weights` [letters, run length, first phone, entries].

    The result has the same shape. Runs that would pass the last phone are ignored.
    """
    letters, runs, ends, entries = weights.shape
    forward, backward = np.zeros((2, letters + 1, ends, entries))
    forward[0, 0] = backward[letters, -1] = 1
    for i in range(letters):
        for run in range(min(runs, ends)):
            forward[i + 1, run:] += (forward[i] * weights[i, run])[: ends - run]
    result = np.zeros(weights.shape)
    for i in reversed(range(letters)):
        for run in range(min(runs, ends)):
            result[i, run, : ends - run] = weights[i, run, : ends - run] * backward[i + 1, run:]
        backward[i] = result[i].sum(axis=0)
    result *= (forward[:-1] / forward[letters, -1])[:, None]
    return result


def best_paths(arcs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Run Viterbi over `arcs`, which index `weights`. Return [entries, letters] graphones."""
    letters, runs, ends, entries = arcs.shape
    # Whole numbers add exactly, so ties, as between the two letters of `LL`, all fall one way.
    scores = np.rint(1e6 * np.log(weights[arcs]))
    best = np.full((ends, entries), -np.inf)
    best[0] = 0
    choices = []
    for i in range(letters):
        arriving = np.full((runs, ends, entries), -np.inf)
        for run in range(min(runs, ends)):
            arriving[run, run:] = (best + scores[i, run])[: ends - run]
        choices.append(arriving.argmax(axis=0))
        best = arriving.max(axis=0)
    paths = np.empty((entries, letters), np.int32)
    entry, phone = np.arange(entries), np.full(entries, ends - 1)
    for i in reversed(range(letters)):
        taken = choices[i][phone, entry]
        phone -= taken
        paths[:, i] = arcs[i, taken, phone, entry]
    return paths


def _stacks(entries: Sequence[Spelling], longest: int) -> list[list[Spelling]]:
    by_shape = defaultdict(list)
    for letters, phones in entries:
        if len(phones) <= longest * len(letters):
            by_shape[len(letters), len(phones)].append((letters, phones))
    return [
        group[start : start + _MAX_STACK]
        for group in by_shape.values()
        for start in range(0, len(group), _MAX_STACK)
    ]


def _lattices(
    stack: list[Spelling], longest: int, runs: dict[tuple[str, ...], int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return a stack's graphones as (letter, run) keys, and its arcs as indices into those.

    `runs` numbers the runs of phones, and grows.
    """
    letter_ids = np.array([[ord(letter) for letter in letters] for letters, _ in stack], np.int64)
    run_ids = np.array(
        [
            [runs.setdefault(phones[first : first + length], len(runs)) for _, phones in stack]
            for length in range(longest + 1)
            for first in range(len(stack[0][1]) + 1)
        ]
    ).reshape(longest + 1, -1, len(stack))
    arcs = letter_ids.T[:, None, None, :] << 32 | run_ids
    keys, index = np.unique(arcs, return_inverse=True)
    return keys, index.reshape(arcs.shape).astype(np.min_scalar_type(len(keys)))
