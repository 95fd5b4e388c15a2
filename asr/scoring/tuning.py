"""Chooses the LM weight and word penalty that give the fewest errors on lattices."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from asr.scoring.wer import count_errors
from asr.search.lattice import Lattice, best_path
from asr.search.settings import SearchSettings

_WEIGHT_FACTORS = np.geomspace(0.5, 2, 11)  # about the weight that the lattices were made with
_PENALTY_STEPS = np.arange(-2, 2.1, 0.5)


class ErrorGrid:
    """Word errors for each pair of LM weight and word penalty, summed over utterances."""

    def __init__(self, base: SearchSettings) -> None:
        self._points = [
            replace(
                base,
                lm_weight=round(float(base.lm_weight * factor), 2),
                word_penalty=base.word_penalty + float(step),
            )
            for factor in _WEIGHT_FACTORS
            for step in _PENALTY_STEPS
        ]
        self._errors = np.zeros(len(self._points))

    def add(
        self,
        lattice: Lattice,
        reference: Sequence[str],
        spell: Callable[[tuple[int, ...]], list[str]],
    ) -> None:
        paths = [tuple(lattice.word[best_path(lattice, point)].tolist()) for point in self._points]
        errors = {path: count_errors(reference, spell(path)) for path in set(paths)}
        self._errors += [errors[path] for path in paths]

    def best(self) -> tuple[float, SearchSettings]:
        """The errors around the best point, and that point.

        A point counts with its neighbours, since on a small dev set the lowest is often luck. Ties
        go to the point nearest the centre.
        """
        errors = self._errors.reshape(len(_WEIGHT_FACTORS), len(_PENALTY_STEPS))
        padded = np.pad(errors, 1, mode="edge")
        rows = (padded[:-2] + 2 * padded[1:-1] + padded[2:]) / 4
        smooth = (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 4
        distance = np.add.outer(np.log2(_WEIGHT_FACTORS) ** 2, (_PENALTY_STEPS / 2) ** 2)
        place = np.lexsort((distance.ravel(), smooth.ravel()))[0]
        return float(smooth.flat[place]), self._points[place]
