"""Give a transcript marks and capitals, from its pauses, its turns and a small BLSTM on its words.

The BLSTM runs on NumPy, for exports.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from asr.base.storage.formats import Format
from asr.base.storage.settings import Count
from asr.output.casing import SentenceCase
from asr.output.punctuation.labels import CAPITAL, LOWER, is_stop, tagged_form
from asr.output.sentences import pause_between, turns_of
from asr.output.transcript import Transcript, Word

TAGGER = Format("punctuation-tagger", 1)

# A word has two embeddings. The first is its own or one of these; the second is its ending's.
EDGE, RARE, RARE_NAME = range(3)  # `EDGE` stands before and after a speaker's turn
NUM_SPECIAL = 3
ENDINGS, ENDING_LETTERS = 2048, 3
LAYERS = 2
ROW_WORDS, CONTEXT_WORDS = 64, 16
_BATCH_ROWS = 256
# What a pause of so many seconds adds to the logits. These are judged, not fitted.
# The longest always ends a sentence.
_PAUSES = (0.0, 0.2, 0.5, 1.0, 2.0)
_FOR_A_STOP = (-1.0, 0.5, 2.5, 4.5, 7.0)
_FOR_A_COMMA = (-0.3, 1.0, 1.8, 2.0, 2.0)
_LEAST_PROBABILITY = 0.4  # of any mark; the F-measure is best a little below a half
_LEAST_FOR_A_STOP = 0.45  # a wrong one makes a capital wrong too
_LONGEST_SENTENCE_SECONDS = 25.0  # a draft's sentences must be short enough to train on


@dataclass(frozen=True)
class PunctuationSettings:
    training_words: Count = 14_000_000
    """The most words that the tagger is trained on, counting repeats; 0 for no tagger."""


def ending_of(word: str) -> int:
    return zlib.crc32(word[-ENDING_LETTERS:].encode(errors="surrogatepass")) % ENDINGS


@dataclass(frozen=True)
class Tagger:
    words: Sequence[str]  # those with an embedding of their own
    symbols: Sequence[str]  # the marks; the first is "", for none
    openers: Mapping[str, str]
    text_words: int  # how long its text was
    weights: Mapping[str, np.ndarray]  # named as PyTorch names them

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words, NUM_SPECIAL)}

    def inputs(self, words: Sequence[str], are_names: Sequence[bool]) -> np.ndarray:
        """Look up `[words, 2]` embedding ids. `are_names` says which usually have a capital."""
        rows = [
            (self.ids.get(word, RARE_NAME if is_name else RARE), ending_of(word))
            for word, is_name in zip(words, are_names, strict=True)
        ]
        return np.array(rows, np.int32).reshape(-1, 2)

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """Compute `[words, symbols + 2]` logits: each mark, then a small letter and a capital.

        Longer text is read in overlapping rows as long as those of training.
        """
        count, step = len(inputs), ROW_WORDS - 2 * CONTEXT_WORDS
        width = min(count, ROW_WORDS)
        starts = np.clip(np.arange(0, count, step) - CONTEXT_WORDS, 0, count - width)
        rows = inputs[starts[:, None] + np.arange(width)]
        found = [self._run(rows[n : n + _BATCH_ROWS]) for n in range(0, len(rows), _BATCH_ROWS)]
        row = np.arange(count) // step
        return np.concatenate(found)[row, np.arange(count) - starts[row]]

    def _run(self, rows: np.ndarray) -> np.ndarray:
        words, endings = self.weights["words.weight"], self.weights["endings.weight"]
        hidden = words[rows[..., 0]].astype(np.float32) + endings[rows[..., 1]]
        for layer in range(LAYERS):
            behind = self._direction(hidden[:, ::-1], f"l{layer}_reverse")[:, ::-1]
            hidden = np.concatenate([self._direction(hidden, f"l{layer}"), behind], axis=2)
        return hidden @ self.weights["output.weight"].T + self.weights["output.bias"]

    def _direction(self, inputs: np.ndarray, suffix: str) -> np.ndarray:
        """Run one direction of a layer of `torch.nn.LSTM` over `[rows, words, width]`."""
        of_input, of_state, *biases = (
            self.weights[f"lstm.{name}_{suffix}"]
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        gates = np.tensordot(inputs, of_input, (2, 1)) + sum(biases)
        outputs = np.zeros((*inputs.shape[:2], of_state.shape[1]), np.float32)
        state = cell = outputs[:, 0].copy()
        for place in range(inputs.shape[1]):
            enter, keep, new, show = np.split(gates[:, place] + state @ of_state.T, 4, axis=1)
            cell = _sigmoid(keep) * cell + _sigmoid(enter) * np.tanh(new)
            outputs[:, place] = state = _sigmoid(show) * np.tanh(cell)
        return outputs

    def save(self, directory: Path) -> None:
        fields = {"symbols": self.symbols, "openers": self.openers, "text_words": self.text_words}
        TAGGER.write_arrays(directory, self.weights, words=self.words, **fields)

    @classmethod
    def load(cls, directory: Path) -> "Tagger":
        weights, fields = TAGGER.read_arrays(directory)
        return cls(weights=weights, **fields)


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


@dataclass(frozen=True)
class Punctuation:
    """Adds marks and capitals to each word's `written`. Call it in place of `casing`."""

    tagger: Tagger
    casing: SentenceCase

    def __call__(self, transcript: Transcript) -> Transcript:
        words = list(transcript.words)
        for turn in turns_of(transcript.words):
            for place, text in zip(turn, self._write([words[n] for n in turn]), strict=True):
                words[place] = replace(words[place], written=text)
        return self.casing.with_words(transcript, words)

    def _write(self, words: Sequence[Word]) -> list[str]:
        tagger, usual = self.tagger, [word.written or word.text for word in words]
        are_names = [token[:1].isupper() for token in usual]
        inputs = tagger.inputs([tagged_form(word.text) for word in words], are_names)
        logits = tagger.logits(np.vstack([(EDGE, 0), inputs, (EDGE, 0)]))[1:-1]
        marks, cases = self._marks(logits[:, :-2], words), logits[:, -2:]
        ends = [place + 1 for place, mark in enumerate(marks[:-1]) if is_stop(mark)]
        written = []
        for first, stop in pairwise([0, *ends, len(words)]):
            for place in range(first, stop):
                token = usual[place]
                if words[place].text in tagger.ids:
                    token = self.casing.recased(token, cases[place, CAPITAL] > cases[place, LOWER])
                written.append(self.casing.write(token, place == first) + marks[place])
            written[first] = tagger.openers.get(marks[stop - 1], "") + written[first]
        return written

    def _marks(self, logits: np.ndarray, words: Sequence[Word]) -> list[str]:
        """Choose the marks. All the stops together decide whether a sentence ends."""
        symbols = self.tagger.symbols
        stops = np.array(list(map(is_stop, symbols)))
        commas = ~stops & (np.arange(len(symbols)) > 0)
        pauses = np.array([*(pause_between(*pair) for pair in pairwise(words)), _PAUSES[-1]])
        if pauses[:-1].any():  # without any, the lack of one says nothing
            logits = logits + np.interp(pauses, _PAUSES, _FOR_A_STOP)[:, None] * stops
            logits = logits + np.interp(pauses, _PAUSES, _FOR_A_COMMA)[:, None] * commas
        odds = np.exp(logits - logits.max(1, keepdims=True)) + 1e-30
        odds /= odds.sum(1, keepdims=True)
        is_marked = 1 - odds[:, 0] >= _LEAST_PROBABILITY
        for_a_stop = odds @ stops
        ends = (for_a_stop >= _LEAST_FOR_A_STOP) | (pauses >= _PAUSES[-1])
        for first, stop in pairwise([0, *(np.flatnonzero(ends) + 1).tolist()]):
            _shorten(ends, first, stop, for_a_stop, words)
        kinds = np.where(ends[:, None], stops, commas & is_marked[:, None])
        return [symbols[number] for number in (odds * kinds).argmax(1).tolist()]


def _shorten(
    ends: np.ndarray, first: int, stop: int, odds: np.ndarray, words: Sequence[Word]
) -> None:
    """End a sentence that is too long at its likeliest place, until none is."""
    while stop - first > 1:
        limit = (words[first].start or 0) + _LONGEST_SENTENCE_SECONDS
        late = next((n for n in range(first + 1, stop) if (words[n].end or 0) > limit), None)
        if late is None:
            return
        earliest = first + (late - first) // 4
        first = earliest + int(odds[earliest:late].argmax()) + 1
        ends[first - 1] = True
