"""Words as sentencepiece's byte-pair pieces, so that words never seen can be recognised."""

import base64
import io
import math
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from pathlib import Path

import sentencepiece

from asr.base.errors import AsrError
from asr.base.storage.formats import Format
from asr.corpus.text.alphabet import Alphabet, join_syllables, split_syllables
from asr.corpus.text.normalize import UNKNOWN_WORD, is_unspaced

WORD_START = "▁"
SUBWORDS = Format("subwords", 1)
# Pieces make a weaker LM than words do, and pay for it only where many words would be missed.
UNSEEN_SHARE_FOR_SUBWORDS = 0.15

_FEWEST_PIECES, _MOST_PIECES = 100, 8000
_WORDS_OF_HISTORY, _HIGHEST_ORDER = 2, 8
_LONGEST_TRAINING_WORD = 1000  # characters; sentencepiece skips or aborts on far longer ones


class Subwords:
    """Cuts words into pieces that can each be spoken. `<UNK>` stays whole, with no marker.

    Hangul is cut into its letters first, so that a syllable which no text has can be written.
    """

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)
        # A stored model may have been trained on whole syllables.
        self._in_letters = all(piece == split_syllables(piece) for piece in self.pieces)

    @classmethod
    def train(cls, sentences: Iterable[Sequence[str]], size: int) -> "Subwords":
        """Learn about `size` pieces: fewer if the text has no more, and at least its letters."""
        counts = Counter(word[:_LONGEST_TRAINING_WORD] for words in sentences for word in words)
        del counts[UNKNOWN_WORD]
        if not counts:
            raise AsrError("no words to learn subwords from; give some text")
        counts = Counter({split_syllables(word): count for word, count in counts.items()})
        fewest = len(set().union(*counts)) + 2  # with the marker and sentencepiece's own unknown
        most = fewest + sum(map(len, counts))
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(f"{word}\t{count}" for word, count in sorted(counts.items())),
            input_format="tsv",
            model_writer=model,
            model_type="bpe",
            vocab_size=min(max(size, fewest), most),
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            split_by_unicode_script=False,
            split_by_number=False,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
        return cls(model.getvalue())

    def save(self, path: Path) -> None:
        SUBWORDS.write(path, {"sentencepiece": base64.b64encode(self._model).decode()})

    @classmethod
    def load(cls, path: Path) -> "Subwords":
        fields = SUBWORDS.read(path)
        try:
            return cls(base64.b64decode(fields["sentencepiece"], validate=True))
        except (KeyError, TypeError, ValueError, RuntimeError):
            raise AsrError(f"{path}: damaged; restore it from a copy") from None

    @property
    def pieces(self) -> list[str]:
        """List every learnt piece, including those that occur only inside larger ones."""
        return self._processor.id_to_piece(list(range(1, len(self._processor))))

    def cut(self, word: str, alphabet: Alphabet) -> tuple[str, ...]:
        """Split a word into pieces, of which the first starts with `WORD_START`.

        A piece with no sound, such as the bare marker or an apostrophe, joins a neighbour. So does
        one that ends within a unit of several letters, such as the N of NG.
        """
        units = alphabet.spell(word)
        if not units:
            return (UNKNOWN_WORD,)
        text = split_syllables(word) if self._in_letters else word
        return _speakable(self._processor.encode(text, out_type=str), units, alphabet)

    def inventory(self, letters: Collection[str], alphabet: Alphabet) -> set[str]:
        """Return the pieces, and whatever else is needed to write any word in `letters`.

        A silent mark, such as an apostrophe, is no piece by itself, so each letter gets it too.
        """
        marks = {mark for mark in "".join(self.pieces) if not alphabet.spell(mark)} - {WORD_START}
        spaced = [letter for letter in letters if not is_unspaced(letter)]
        marked = [pair for m in marks for s in spaced for pair in (m + s, s + m)]
        singles = {*letters, *marked}
        return {*self.pieces, *singles, *(WORD_START + single for single in singles)}


def letters_of(piece: str, alphabet: Alphabet) -> tuple[str, ...]:
    """Split a piece into its `WORD_START`, if any, and its shortest pronounceable parts."""
    text = piece.removeprefix(WORD_START)
    letters = _speakable(text, alphabet.spell(text), alphabet)
    return letters if text == piece else (WORD_START, *letters)


def _speakable(parts: Iterable[str], units: tuple[str, ...], alphabet: Alphabet) -> tuple[str, ...]:
    """Join adjacent `parts` until each spells the next of `units`."""
    pieces, waiting, done = [], "", 0
    for part in parts:
        waiting += part
        own = spell_piece(waiting, alphabet)
        if own and own == units[done : done + len(own)]:
            pieces.append(waiting)
            waiting, done = "", done + len(own)
    return (*pieces[:-1], "".join(pieces[-1:]) + waiting)


def spell_piece(piece: str, alphabet: Alphabet) -> tuple[str, ...]:
    """Return a piece's units. The units of a word's pieces, end to end, are the word's."""
    return alphabet.spell(piece.removeprefix(WORD_START))


def join_pieces(pieces: Iterable[str]) -> list[str]:
    """Join pieces into words. A continuation with nothing before it starts a word."""
    words: list[str] = []
    for piece in pieces:
        if not words or piece.startswith(WORD_START) or UNKNOWN_WORD in (piece, words[-1]):
            words.append(piece.removeprefix(WORD_START))
        else:
            words[-1] += piece
    return list(map(join_syllables, words))


def unseen_share(sentences: Iterable[Sequence[str]], seen: Container[str]) -> float:
    """Return the share of the running words that are not in `seen`."""
    words = [word for sentence in sentences for word in sentence if word != UNKNOWN_WORD]
    return sum(word not in seen for word in words) / max(len(words), 1)


def suitable_pieces(running_words: int) -> int:
    """Choose a subword vocabulary small enough for the text to show each piece in many contexts."""
    return min(max(round(1.2 * math.sqrt(running_words)), _FEWEST_PIECES), _MOST_PIECES)


def suitable_order(pieces_per_word: float) -> int:
    """Choose the order at which an n-gram of pieces spans about two words."""
    return min(round(_WORDS_OF_HISTORY * pieces_per_word), _HIGHEST_ORDER)
