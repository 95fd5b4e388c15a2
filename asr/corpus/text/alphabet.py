"""Normalise characters, find the runs of them that are words, and split words into units."""

import html
import unicodedata
from collections.abc import Sequence
from functools import partial

import regex

from asr.corpus.text.normalize import SENTENCE_MARKS, SPOKEN_SYMBOLS, UNKNOWN_WORD, UNSPACED_SCRIPTS

APOSTROPHE_LETTERS = "ʻʼʽꞌꞋ"
"""Those that Unicode counts as letters."""
_FIRST_APOSTROPHES = "'’‘‛‚ʼ`´′"
APOSTROPHES = f"{_FIRST_APOSTROPHES}{APOSTROPHE_LETTERS}ʹ՚׳᾽᾿"

_DOTTED_I_LANGUAGES = {"tr", "tur", "az", "aze", "crh", "gag"}
_HTML_ENTITY = regex.compile(r"&(?:[A-Za-z]{2,8}|#\d{1,6}|#x[0-9A-Fa-f]{1,5});")
# Width variants, ligatures and Arabic presentation forms. Full NFKC would also rewrite Thai vowels.
_COMPATIBILITY = regex.compile(r"[\u2f00-\u2fdf\ufb00-\ufdff\ufe70-\ufefc\uff00-\uffef]+")
_INVISIBLE = r"\p{Cf}\u0640\ufe00-\ufe0f\U000e0100-\U000e01ef"
_ARMENIAN_INTONATION = "՛՜՞"  # punctuation that is written over a word's stressed vowel
_TYPED_GERSHAYIM = regex.compile(r'(?<=\p{Hebrew})["”](?=\p{Hebrew})')
# Their capitals would be those of other letters: SS, I, and iota for the iota subscript.
_KEEPS_ITS_CASE = regex.compile("([ßı\u0345])")
_HANGUL_LETTERS = regex.compile(r"[\u1100-\u11ff가-힣]+")
# Georgian has capitals in Unicode, but is not written in them.
_GEORGIAN = {capital: chr(capital).lower() for capital in range(0x1C90, 0x1CC0)}

# Letters that can be typed in two ways which look the same, and which NFC leaves apart. The pairs
# follow the Unicode Standard's chapters on these scripts.
_JOINER = "\u200d"
_ANY_LANGUAGE = {
    # Malayalam's chillus, Bengali's khanda ta and Marathi's eyelash ra, on older keyboards.
    **{f"{base}\u0d4d{_JOINER}": chillu for base, chillu in zip("ണനരലളക", "ൺൻർൽൾൿ", strict=True)},
    f"ত\u09cd{_JOINER}": "ৎ",
    f"र\u094d{_JOINER}": "ऱ\u094d",
    "ൻ\u0d4dറ": "ന\u0d4dറ",
    "ஶ\u0bcdர\u0bc0": "ஸ\u0bcdர\u0bc0",
    # A vowel letter, typed as a simpler one with a vowel sign.
    **{"अ\u093e": "आ", "अ\u094b": "ओ", "अ\u094c": "औ", "अ\u0949": "ऑ", "अ\u0945": "ॲ"},
    **{"आ\u0947": "ओ", "आ\u0948": "औ", "आ\u0945": "ऑ", "ए\u0947": "ऐ", "ए\u0945": "ऍ"},
    **{"অ\u09be": "আ", "ଅ\u0b3e": "ଆ", "ಒ\u0ccc": "ಔ", "ఒ\u0c4c": "ఔ", "ఒ\u0c55": "ఓ"},
    **{"અ\u0abe": "આ", "અ\u0ac7": "એ", "અ\u0ac8": "ઐ", "અ\u0acb": "ઓ", "અ\u0acc": "ઔ"},
    **{"ਅ\u0a3e": "ਆ", "ਅ\u0a48": "ਐ", "ਅ\u0a4c": "ਔ", "ੲ\u0a3f": "ਇ", "ੲ\u0a40": "ਈ"},
    **{"ੲ\u0a47": "ਏ", "ੳ\u0a41": "ਉ", "ੳ\u0a42": "ਊ", "ੳ\u0a4b": "ਓ"},
    **{"ഇ\u0d57": "ഈ", "ഉ\u0d57": "ഊ", "എ\u0d46": "ഐ", "ഒ\u0d3e": "ഓ", "ഒ\u0d57": "ഔ"},
    **{"අ\u0dcf": "ආ", "අ\u0dd0": "ඇ", "අ\u0dd1": "ඈ", "එ\u0dca": "ඒ", "ឣ": "អ", "ឤ": "អ\u17b6"},
    # Thai and Lao: sara am and sara ae in two strokes, and Lao's ligatures.
    **{"\u0e4dา": "ำ", "เเ": "แ", "\u0ecdາ": "ຳ", "ເເ": "ແ", "ໜ": "ຫນ", "ໝ": "ຫມ"},
    # Latin digraphs that have a code point of their own.
    **{"Ĳ": "IJ", "ĳ": "ij", "Ǆ": "DŽ", "ǅ": "Dž", "ǆ": "dž", "Ǉ": "LJ", "ǈ": "Lj", "ǉ": "lj"},
    **{"Ǌ": "NJ", "ǋ": "Nj", "ǌ": "nj", "Ŀ": "L·", "ŀ": "l·"},
}
# These are different letters in other languages.
_BY_LANGUAGE = {
    "ro": {"Ş": "Ș", "ş": "ș", "Ţ": "Ț", "ţ": "ț"},
    "fa": {"ي": "ی", "ى": "ی", "ك": "ک"},
    "ur": {"ي": "ی", "ك": "ک"},
    "zh": {"〇": "零"},
    "yue": {"〇": "零"},
}
_TONE = r"[\u0e48-\u0e4b\u0ec8-\u0ecb]"
# A Thai or Lao tone mark goes after a vowel above the letter, and before sara am or its circle.
_MISPLACED_TONE = regex.compile(
    rf"(?|({_TONE})([\u0e31\u0e34-\u0e37\u0eb1\u0eb4-\u0eb7\u0ebb])"
    rf"|([\u0e4d\u0ecd])({_TONE})(?=[าາ])|([ำຳ])({_TONE}))"
)
# From version 4: IPA's two g's, schwas, tie bars and ways to write an r-coloured vowel.
_IPA = {"ɡ": "g", "Ɡ": "G", "ǝ": "ə", "Ǝ": "Ə", "\u035c": "\u0361", "ə˞": "ɚ", "ǝ˞": "ɚ", "ɜ˞": "ɝ"}
_BORROWED = {"ε": "ɛ", "γ": "ɣ", "ә": "ə"}  # Greek and Cyrillic, typed for their Latin twins
_IN_LATIN_WORD = regex.compile(r"[εγә](?:(?<=\p{Latin}\p{M}*.)|(?=\p{M}*\p{Latin}))")
# A joiner or non-joiner that changes no letter's shape, by Unicode's joining types.
_IDLE_JOINER = regex.compile(
    r"(?V1)[\u200c\u200d](?:(?<=[\p{Latin}\p{Greek}\p{Cyrillic}]\p{M}*.)|(?=ء)"
    r"|(?<=[\p{jt=R}ء]\p{M}*\u200c+)|(?<=\u200c\u200c)"
    r"|(?<=[\p{jt=D}&&\p{Arabic}]\p{M}*\u200d)(?=[\p{jt=D}\p{jt=R}]))"
)
_IPA_LETTER = regex.compile(r"[\u0250-\u02b8ˈˌːˑ\u02de-\u02e9\u0361]")
_SYLLABLE_DOT = regex.compile(r"(?<=[\p{Ll}\p{Lm}\p{M}\p{N}\p{Sk}ʔ])\.(?=[\p{Ll}\p{Lm}ʔǀ-ǃ])")


def split_syllables(text: str) -> str:
    """Write Hangul as its 67 letters, in place of 11,172 syllable blocks."""
    return "".join(unicodedata.normalize("NFD", c) if "가" <= c <= "힣" else c for c in text)


def join_syllables(text: str) -> str:
    """Undo `split_syllables`."""
    return _HANGUL_LETTERS.sub(lambda letters: unicodedata.normalize("NFC", letters[0]), text)


class Alphabet:
    """The letters of a language. The arguments are the fields of a `TextRule`."""

    def __init__(
        self,
        version: int,
        language: str,
        keep_case: bool,
        letters: str,
        units: Sequence[str],
        as_written: bool,
    ) -> None:
        self.version, self.keep_case, self.as_written = version, keep_case, as_written
        language = regex.split("[-_]", language.lower())[0]
        self.dotted_i = language in _DOTTED_I_LANGUAGES
        named = "".join([*letters.split(), *units])
        self._equivalents = _ANY_LANGUAGE | _BY_LANGUAGE.get(language, {})
        if version > 3:  # what the user has named in `letters` stays apart
            self._equivalents |= {a: b for a, b in _IPA.items() if a not in letters}
        self._variant = regex.compile("|".join(sorted(self._equivalents, key=len, reverse=True)))
        self._borrowed = {a: b for a, b in _BORROWED.items() if a not in letters}
        self._keeps_dots = version < 4 or as_written or "." in named
        self._replacements = _replacements(version, named)
        removed, kept = ("", "") if version == 1 else (_ARMENIAN_INTONATION, r"\u180e")
        kept += rf"\u200c\u200d{regex.escape(named)}"
        self._removed = regex.compile(rf"(?V1)[[{_INVISIBLE}{removed}]--[{kept}]]")
        self.extra_letters = frozenset("".join(self.fold(" ".join(named)).split()))
        self.apostrophe_is_letter = as_written or "'" in self.extra_letters

        symbols = regex.escape("".join(self.extra_letters))
        symbols += "" if version == 1 else SPOKEN_SYMBOLS
        letter = rf"[\p{{L}}\p{{N}}{symbols}]"
        self.spaced_letter = spaced = rf"(?:[{letter}--{UNSPACED_SCRIPTS}]\p{{M}}*)"
        """A regular expression, in the syntax of `regex.V1`."""
        # Inside a word: an apostrophe, the (non-)joiner, Catalan's middle dot, Hebrew's geresh.
        inner = r"['·׳״]|[\u200c\u200d]\p{M}*"
        if version > 1:  # and the rest of what joins letters in Unicode's UAX #29
            inner += r"|[‧՟⁻\u180e]|(?<!\d):(?!\d)"
        word = rf"'?{spaced}(?:(?:{inner})?{spaced})*(?:(?<=\p{{M}})\u200d|['׳])?"
        self.run = regex.compile(rf"(?V1)(?:[{letter}&&{UNSPACED_SCRIPTS}]\p{{M}}*)+|{word}")
        """Finds each word of folded text, or each stretch of a script without spaces."""

        sounded = r"\S" if as_written else rf"[\p{{L}}\p{{M}}\p{{N}}{symbols}]"
        longest_first = sorted((split_syllables(self.fold(unit)) for unit in units), key=len)[::-1]
        choices = [regex.escape(unit) for unit in longest_first if unit]
        self._unit = regex.compile("|".join([*choices, sounded]))

    def fold(self, text: str) -> str:
        """Give each letter one spelling: composed, upper case and of ordinary width."""
        if self.as_written:
            return text
        if "&" in text:
            text = _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
        if not text.isascii():
            if self.version > 1:  # a wide colon ends a clause, though no space follows it
                text = _TYPED_GERSHAYIM.sub("״", text).replace("：", " ")
            text = _COMPATIBILITY.sub(lambda forms: unicodedata.normalize("NFKC", forms[0]), text)
            text = self.unify(unicodedata.normalize("NFC", self.undot(text)))
        text = text if self.keep_case else self._upper(text)
        if "`" in text or not text.isascii():
            text = text.translate(self._replacements)
        return text if text.isascii() else unicodedata.normalize("NFC", self._removed.sub("", text))

    def undot(self, text: str) -> str:
        """Remove the dots inside words if `text` has a letter of IPA, where they part syllables."""
        if self._keeps_dots or "." not in text or not _IPA_LETTER.search(text):
            return text
        return _SYLLABLE_DOT.sub("", text)

    def unify(self, text: str) -> str:
        """Give each letter of composed (NFC) text its one encoding."""
        if self.version < 3:
            return text
        if self.version > 3:
            text = _IDLE_JOINER.sub("", text) if "\u200c" in text or _JOINER in text else text
            text = _IN_LATIN_WORD.sub(lambda found: self._borrowed.get(found[0], found[0]), text)
        replace = partial(self._variant.subn, lambda found: self._equivalents[found[0]])
        text, changes = replace(_MISPLACED_TONE.sub(r"\2\1", text))
        return replace(text)[0] if changes else text  # अ ा े becomes आ े, and then ओ

    def spell(self, word: str) -> tuple[str, ...]:
        """Split a normalised word into acoustic units, for a language with no lexicon.

        An accented letter such as `É` is one unit. A mark with no composed form, such as a
        Devanagari or Thai vowel sign, is a unit of its own. Apostrophes and joiners are silent.
        """
        if word == UNKNOWN_WORD or word in SENTENCE_MARKS:
            return ()
        return tuple(self._unit.findall(split_syllables(word)))

    def _upper(self, text: str) -> str:
        if self.dotted_i:
            text = text.replace("i\u0307", "i").replace("i", "İ").replace("ı", "I")
        if text.isascii():
            return text.upper()
        if self.version == 1:
            return text.upper().replace("ẞ", "SS").translate(_GEORGIAN)
        parts = _KEEPS_ITS_CASE.split(unicodedata.normalize("NFD", self._removed.sub("", text)))
        parts[::2] = map(str.upper, parts[::2])
        text = "".join(parts).replace("ß", "ẞ").translate(_GEORGIAN)
        # With no language to say whether I is the capital of i or of ı, I, İ and i are one letter.
        return text if self.dotted_i else regex.sub("I\u0307+", "I", text)


def _replacements(version: int, letters: str) -> dict[int, str]:
    """Map look-alike apostrophes to one, unless `letters` names several to tell them apart."""
    alike = set(_FIRST_APOSTROPHES if version == 1 else APOSTROPHES)
    if len(alike & set(letters)) > 1:
        alike -= set(letters)
    return {**dict.fromkeys(map(ord, alike), "'"), 0x200B: " "}  # a zero-width space separates
