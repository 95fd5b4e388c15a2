"""The CTC head that `asr.nnet.ctc_head` trains, run on NumPy, and its rescoring of lattices.

It hears letters and the ends of words with no LM, so its errors are not the hybrid's.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asr.base.storage.formats import Format
from asr.hmm.phones import UNKNOWN_UNIT
from asr.hmm.search.ctc import prefix_costs

CTC_HEAD = Format("ctc-head", 1)
_LEAST_POSTERIOR = 1e-5


@dataclass(frozen=True)
class CtcHead:
    """A convolutional network over letters. Class 0 is the blank, and the last is the space."""

    weights: Mapping[str, np.ndarray]  # as PyTorch names them
    classes: Mapping[str, int]  # of each unit

    def posteriors(self, steps: np.ndarray) -> np.ndarray:
        """Turn an encoder's `[steps, dim]` into `[steps, classes]`."""
        hidden = self._linear("input", steps.astype(np.float32))
        blocks = sum(name.startswith("blocks.") for name in self.weights) // 2
        for n in range(blocks):
            width = self.weights[f"blocks.{n}.weight"].shape[2]
            padded = np.pad(self._normed(n, hidden), [(width // 2, width // 2), (0, 0)])
            taps = np.lib.stride_tricks.sliding_window_view(padded, width, axis=0)
            mixed = self._linear(f"blocks.{n}", taps.reshape(len(hidden), -1))
            hidden = hidden + mixed * (1 + np.tanh(mixed / 2)) / 2  # SiLU
        scores = self._linear("output", self._normed(blocks, hidden))
        odds = np.exp(scores - scores.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def _linear(self, name: str, rows: np.ndarray) -> np.ndarray:
        weight = self.weights[f"{name}.weight"]
        return rows @ weight.reshape(len(weight), -1).T + self.weights[f"{name}.bias"]

    def _normed(self, n: int, rows: np.ndarray) -> np.ndarray:
        rows = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-5)
        return rows * self.weights[f"norms.{n}.weight"] + self.weights[f"norms.{n}.bias"]

    def save(self, directory: Path) -> None:
        CTC_HEAD.write_arrays(directory, self.weights, classes=self.classes)

    @classmethod
    def load(cls, directory: Path) -> "CtcHead":
        weights, fields = CTC_HEAD.read_arrays(directory)
        return cls(weights, fields["classes"])


class CtcScorer:
    """An `asr.hmm.search.neural.TextModel` that scores texts against one piece of speech."""

    words_per_second = 400

    def __init__(
        self, head: CtcHead, steps: np.ndarray, spell: Callable[[str], Sequence[str]]
    ) -> None:
        self._posteriors = head.posteriors(steps).astype(np.float64).clip(min=_LEAST_POSTERIOR)
        self._classes, self._spell = head.classes, spell
        # A letter that it never heard may sound like any other.
        self._posteriors[:, head.classes[UNKNOWN_UNIT]] = self._posteriors[:, 1:-1].max(1)

    def costs(self, parents: Sequence[int], words: Sequence[str | None]) -> np.ndarray:
        space, unknown = self._posteriors.shape[1] - 1, self._classes[UNKNOWN_UNIT]
        spelled = {
            word: [self._classes.get(unit, unknown) for unit in self._spell(word)] or [unknown]
            for word in set(words)
            if word is not None
        }
        rows = [
            [] if word is None else [space] * bool(parent) + spelled[word]
            for parent, word in zip(parents, words, strict=True)
        ]
        labels = np.array([label for row in rows for label in row], np.int64)
        first = np.cumsum([0, *map(len, rows)])
        return prefix_costs(self._posteriors, np.array(parents), first, labels)
