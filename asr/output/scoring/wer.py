"""Word, sentence and character error rates, counted as Kaldi's `compute-wer` counts them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from asr.corpus.text.normalize import is_unspaced
from asr.output.scoring.edits import alignment, count_errors

WordsById = Mapping[str, Sequence[str]]
REPLICATIONS = 10_000
FEWEST_UTTERANCES = 5  # with fewer, an interval is so much too narrow that none is shown
_DRAWS_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Score:
    """One system on one set. Rates are in percent, and intervals are 95% bootstrap intervals."""

    words: int
    errors: int
    insertions: int
    deletions: int
    substitutions: int
    wer: float
    interval: tuple[float, float]
    utterances: int
    wrong_utterances: int
    ser: float
    missing: int  # utterances with no hypothesis; their words are deletions
    characters: int  # spaces are not counted
    character_errors: int
    cer: float
    cer_interval: tuple[float, float]

    def kaldi_line(self) -> str:
        return (
            f"%WER {self.wer:.2f} [ {self.errors} / {self.words}, {self.insertions} ins, "
            f"{self.deletions} del, {self.substitutions} sub ]"
        )


@dataclass(frozen=True)
class Comparison:
    """A second system against a first, by the paired bootstrap."""

    difference: float  # the second's error rate less the first's, in points
    interval: tuple[float, float]  # 95%, of the difference
    probability_of_improvement: float  # the share of resamplings where the second errs less

    @property
    def significant(self) -> bool:
        return self.interval[0] > 0 or self.interval[1] < 0


def score(references: WordsById, hypotheses: WordsById) -> Score:
    """Score every utterance of `references`. Other hypotheses are ignored."""
    errors, lengths = _errors(references, hypotheses), _lengths(references)
    kinds = Counter[str]()
    for key in compress(references, errors):
        kinds.update(pair.kind for pair in alignment(references[key], hypotheses.get(key, ())))
    spelled = as_characters(references)
    character_errors, characters = _errors(spelled, as_characters(hypotheses)), _lengths(spelled)
    return Score(
        words=int(lengths.sum()),
        errors=int(errors.sum()),
        insertions=kinds["insertion"],
        deletions=kinds["deletion"],
        substitutions=kinds["substitution"],
        wer=_percent(errors, lengths),
        interval=_percentile_interval(_resampled_rates(errors, lengths)),
        utterances=len(references),
        wrong_utterances=int(np.count_nonzero(errors)),
        ser=_percent(errors > 0, np.ones_like(errors)),
        missing=sum(key not in hypotheses for key in references),
        characters=int(characters.sum()),
        character_errors=int(character_errors.sum()),
        cer=_percent(character_errors, characters),
        cer_interval=_percentile_interval(_resampled_rates(character_errors, characters)),
    )


def error_rate(references: WordsById, hypotheses: WordsById) -> tuple[float, tuple[float, float]]:
    """Compute only `Score.wer` and `Score.interval`, for a fraction of the work."""
    errors, lengths = _errors(references, hypotheses), _lengths(references)
    return _percent(errors, lengths), _percentile_interval(_resampled_rates(errors, lengths))


def word_error_rate(references: WordsById, hypotheses: WordsById) -> float:
    return _percent(_errors(references, hypotheses), _lengths(references))


def compare(
    references: WordsById,
    first: WordsById,
    second: WordsById,
    second_references: WordsById | None = None,
) -> Comparison:
    """Resample the same utterances for both systems, so that their difficulty cancels.

    Where the reference has alternatives, the second system's may differ. The difference in errors
    is still taken over the first's words.
    """
    gaps = _errors(second_references or references, second) - _errors(references, first)
    lengths = _lengths(references)
    differences = _resampled_rates(gaps, lengths)
    return Comparison(
        difference=_percent(gaps, lengths),
        interval=_percentile_interval(differences),
        probability_of_improvement=float(np.mean(differences < 0)),
    )


def as_characters(transcripts: WordsById) -> dict[str, str]:
    """Join each transcript into its sequence of code points, without spaces."""
    return {key: "".join(words) for key, words in transcripts.items()}


def is_mostly_unspaced(transcripts: WordsById) -> bool:
    """Tell whether most letters are of scripts without spaces, where CER is the rate to quote."""
    text = "".join(word for words in transcripts.values() for word in words)
    letters = {character: n for character, n in Counter(text).items() if character.isalpha()}
    unspaced = sum(n for character, n in letters.items() if is_unspaced(character))
    return 2 * unspaced > sum(letters.values())


def _percent(errors: np.ndarray, lengths: np.ndarray) -> float:
    """Divide errors by words. With no words, as in an empty reference, each counts 100."""
    return 100 * int(errors.sum()) / max(int(lengths.sum()), 1)


def _errors(references: WordsById, hypotheses: WordsById) -> np.ndarray:
    counts = [count_errors(words, hypotheses.get(key, "")) for key, words in references.items()]
    return np.array(counts, np.int64)


def _lengths(transcripts: WordsById) -> np.ndarray:
    return np.array([len(words) for words in transcripts.values()], np.int64)


def _resampled_rates(errors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Compute `100 * sum(errors) / sum(lengths)` in `REPLICATIONS` seeded resamplings.

    This is the bootstrap of Bisani and Ney (ICASSP 2004). `errors` and `lengths` are
    `[utterances]`. With differences of two systems' errors, it is the paired bootstrap.
    """
    count = len(errors)
    if count == 0:
        return np.zeros(REPLICATIONS)
    # Sorted, so that the result depends neither on the order of a file nor on its ids.
    order = np.lexsort((errors, lengths))
    errors, lengths = errors[order], lengths[order]
    rng = np.random.default_rng(0)
    block = max(1, _DRAWS_AT_ONCE // count)
    rates = []
    for done in range(0, REPLICATIONS, block):
        drawn = rng.integers(count, size=(min(block, REPLICATIONS - done), count))
        total_length = np.maximum(lengths.take(drawn).sum(axis=1), 1)
        rates.append(100 * errors.take(drawn).sum(axis=1) / total_length)
    return np.concatenate(rates)


def _percentile_interval(rates: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(rates, [2.5, 97.5])
    return float(low), float(high)
