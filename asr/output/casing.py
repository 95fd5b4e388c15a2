"""Give recognised words their capitals and separators. Each step returns a new transcript."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from asr.corpus.text.normalize import UNKNOWN_WORD
from asr.corpus.text.rule import TextRule
from asr.corpus.text.written import WrittenForms
from asr.output.sentences import sentence_places
from asr.output.transcript import Transcript, Word

_ENGLISH_PRONOUN = {"I": "I", "I'D": "I'd", "I'LL": "I'll", "I'M": "I'm", "I'VE": "I've"}


def with_separators(forms: WrittenForms, transcript: Transcript) -> Transcript:
    """Write a script's own mark for each space inside a sentence, such as Tibetan's tsheg."""
    words, texts = list(transcript.words), [word.text for word in transcript.words]
    if not any(map(forms.separator, texts, texts[1:])):
        return transcript
    for places in sentence_places(words):
        for place, following in pairwise(places):
            written = words[place].written or ""
            if mark := forms.separator(written, words[following].written or ""):
                words[place] = replace(words[place], written=written + mark)
                words[following] = replace(words[following], attached=True)

    def joined(text: str) -> str:
        pairs = pairwise([*text.split(), ""])
        return "".join(a + (forms.separator(a, b) or " ") for a, b in pairs).strip()

    others = [replace(a, written=joined(a.written or a.text)) for a in transcript.alternatives]
    return replace(transcript, words=tuple(words), alternatives=tuple(others))


@dataclass(frozen=True)
class SentenceCase:
    """Starts each sentence with a capital, and lowers the rest if the model knows only capitals.

    Only `written` changes. Nothing does where case tells words apart (`keep_case`, `as_written`),
    or where the model's texts were written without capitals.
    """

    rule: TextRule
    forms: WrittenForms
    lexicon: Container[str]

    def __call__(self, transcript: Transcript) -> Transcript:
        if not self._changes_case:
            return transcript
        firsts = {places[0] for places in sentence_places(transcript.words)}
        words = tuple(
            replace(word, written=self.write(word.written or word.text, place in firsts))
            for place, word in enumerate(transcript.words)
        )
        return self.with_words(transcript, words)

    def with_words(self, transcript: Transcript, words: Sequence[Word]) -> Transcript:
        """Replace a transcript's words, and write its alternatives to match."""
        result = replace(transcript, words=tuple(words))
        alternatives = [replace(best, written=result.written) for best in result.alternatives[:1]]
        for other in transcript.alternatives[1:]:
            tokens = enumerate((other.written or other.text).split())
            written = " ".join(self.write(token, not place) for place, token in tokens)
            alternatives.append(replace(other, written=written))
        return replace(result, alternatives=tuple(alternatives))

    def recased(self, token: str, is_capital: bool) -> str:
        """Write a word inside a sentence with or without a capital. `iPad` and `NASA` stay."""
        if not (self._changes_case and self.forms.lower_case) or token[1:] != token[1:].lower():
            return token
        return self.write(token, True) if is_capital else self._lowered(token)

    def _lowered(self, token: str) -> str:
        return WrittenForms(lower_case=True).write(token, self.rule)

    @cached_property
    def _changes_case(self) -> bool:
        if self.rule.keep_case or self.rule.as_written:
            return False
        forms = self.forms.forms.values()
        return not self.forms.lower_case or any(form != form.lower() for form in forms)

    def _is_english(self) -> bool:
        """Guess whether the model is English, the one language with a capital pronoun `I`."""
        if self.rule.language:
            return self.rule.language.lower().replace("_", "-").split("-")[0] == "en"
        return "I" in self.lexicon and "THE" in self.lexicon

    def write(self, token: str, starts_sentence: bool) -> str:
        if token == UNKNOWN_WORD or not self._changes_case:
            return token
        if not self.forms.lower_case and token.isupper():
            if token in _ENGLISH_PRONOUN and self._is_english():
                return _ENGLISH_PRONOUN[token]
            token = self._lowered(token)
        if not starts_sentence or not token.islower():  # `iPad` stays
            return token
        place = next(n for n, character in enumerate(token) if character.islower())
        is_dotted = token[place] == "i" and self.rule.alphabet.dotted_i
        letter = "İ" if is_dotted else token[place].title()
        return token[:place] + letter + token[place + 1 :]
