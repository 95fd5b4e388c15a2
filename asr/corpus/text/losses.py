"""Find the spellings that a text rule removes or merges, and suggest settings to keep them."""

import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import regex

from asr.corpus.text.rule import TextRule

_WARNING_SHARE = 0.005  # of the tokens; fewer are likely to be slips of the pen

# What ends or surrounds a sentence in some script, and is a letter in hardly any.
_PUNCTUATION = r"[[\p{Terminal_Punctuation}\p{Pi}\p{Pf}\"()¿¡…—–「」『』《》]--[:‘’]]"
_EDGES = regex.compile(rf"(?V1)^{_PUNCTUATION}+|(?<!{_PUNCTUATION}){_PUNCTUATION}++$")
_ANY_PUNCTUATION = regex.compile(rf"(?V1){_PUNCTUATION}")
# Punctuation between two letters, or a symbol beside one. Hyphens and brackets are at home there.
_LIKE_A_LETTER = regex.compile(
    r"(?V1)(?<=[\p{L}\p{M}])[[\p{P}\p{S}]--[\p{Pd}\p{Ps}\p{Pe}\p{Pi}\p{Pf}.,/'\"…་]"
    r"--[\u3000-\u303f\uff00-\uffef]](?=\p{L})"
    r"|(?<=[\p{L}\p{M}])[\p{Sm}\p{Sc}\p{Sk}*@#]|[\p{Sm}\p{Sc}\p{Sk}*@#](?=\p{L})"
)
_INNER_CAPITAL = regex.compile(r"\p{Ll}\p{M}*\p{Lu}")
_BRACKETS = regex.compile(r"[<>\[\]{}]")
_WORD_IN_ANGLES = regex.compile(r"<[^<]*>")


@dataclass
class Losses:
    """Counts are of occurrences in the text."""

    removed: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # a token with each removed character
    tags: Counter[str] = field(default_factory=Counter)
    merged: dict[str, Counter[str]] = field(default_factory=dict)  # words with several spellings
    suggestions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # suggestions that bear on enough of the text

    def sections(self) -> dict[str, list[str]]:
        """Format the losses as headings with their lines, the commonest first."""
        merged = sorted(self.merged.items(), key=lambda entry: -entry[1].total())
        # Sentences start with capitals, so those merges are the least likely to be harmful.
        merged.sort(key=lambda entry: len({form.lower() for form in entry[1]}) == 1)
        sections = {
            "characters that the text rule removes": [
                f"{count} {_describe(character)}, as in {self.examples[character]}"
                for character, count in self.removed.most_common()
            ],
            "markup, which is not speech": [f"{n} {tag}" for tag, n in self.tags.most_common()],
            "words that the text rule merges": [
                f"{forms.total()} {word}: "
                + ", ".join(f"{form} ({count})" for form, count in forms.most_common())
                for word, forms in merged
            ],
            "settings to consider, under [text] or as flags": self.suggestions,
        }
        return {heading: lines for heading, lines in sections.items() if lines}


def find_losses(rule: TextRule, texts: Iterable[str], *, graphemic: bool) -> Losses:
    """Find what `rule` removes and merges. `graphemic` means that letters are the sounds."""
    tokenizer, fold = rule.tokenizer(), rule.alphabet.fold
    losses = Losses()
    seen: Counter[tuple[str, str]] = Counter()
    for text in texts:
        seen.update(tokenizer.pieces(text))
        if not text.replace(" ", "").isalnum():
            losses.tags.update(tokenizer.markup.tags(fold(text)))

    tokens: Counter[str] = Counter()
    forms: dict[str, Counter[str]] = defaultdict(Counter)
    for (chunk, piece), count in seen.items():
        if fold(chunk).replace("'", " ").split() != piece.replace("'", " ").split():
            chunk = piece.strip()  # what markup leaves of it
        words = rule.words(chunk)
        if tokenizer.numbers_in(chunk):
            chunk = " ".join(words)
        tokens[chunk] += count
        gone = Counter("".join(fold(chunk).split())) - Counter("".join(words))
        gone.update(character for character in chunk if not fold(character))
        if piece.count("'") < fold(chunk).count("'"):  # half of a pair of quotes
            gone["'"] = fold(chunk).count("'") - piece.count("'")
        for character, times in gone.items():
            losses.removed[character] += times * count
            losses.examples.setdefault(character, chunk[:40])
        if words:
            forms[" ".join(words)][_EDGES.sub("", unicodedata.normalize("NFC", chunk))] += count
    losses.merged = {word: found for word, found in forms.items() if len(found) > 1}

    totals = {word: found.total() for word, found in forms.items()}
    for advice, count in _advice(rule, tokens, losses, totals if graphemic else {}):
        serious = count >= _WARNING_SHARE * tokens.total()
        (losses.warnings if serious else losses.suggestions).append(advice)
    return losses


def lightly_split(
    rule: TextRule, texts: Mapping[str, str], fold_case: bool
) -> dict[str, list[str]]:
    """Split into words, handling only markup, numbers and the punctuation of sentences."""
    tokenizer, as_written = rule.tokenizer(), replace(rule, as_written=True)

    def spelled(chunk: str) -> str:
        if not any(map(str.isdecimal, chunk)):
            return chunk
        said = " ".join(rule.words(chunk))
        return said if fold_case else said.lower()

    def words(text: str) -> list[str]:
        text = rule.alphabet.unify(unicodedata.normalize("NFC", rule.alphabet.undot(text)))
        text = unicodedata.normalize("NFC", text.upper() if fold_case else text).replace("’", "'")
        if tokenizer.numbers_in(text):
            text = " ".join(map(spelled, tokenizer.chunks(text)))
        return as_written.words(_ANY_PUNCTUATION.sub(" ", tokenizer.markup.remove(text)))

    return {key: words(text) for key, text in texts.items()}


def _advice(
    rule: TextRule, tokens: Counter[str], losses: Losses, spelled: Mapping[str, int]
) -> Iterable[tuple[str, int]]:
    """Yield each suggested setting, with the number of tokens that it bears on."""
    if rule.as_written:
        return
    odd: dict[str, Counter[str]] = defaultdict(Counter)
    for token, count in tokens.items():
        if not token.isalnum() and not _WORD_IN_ANGLES.search(token):
            for character in _LIKE_A_LETTER.findall(token):
                if rule.alphabet.fold(character) in losses.removed:
                    odd[character][token] += count
    if odd:
        found = sum(odd.values(), Counter[str]())
        setting = _letters(rule, odd)
        if _BRACKETS.search("".join(odd)):
            setting += ", or as_written = true for a transliteration"
        advice = f"{' '.join(odd)} may belong to the spelling, {_such_as(found)}"
        yield f"{advice}; if so, set {setting}", found.total()

    inner = Counter({t: n for t, n in tokens.items() if _INNER_CAPITAL.search(t)})
    if not rule.keep_case and inner:
        advice = f"words have capitals inside, {_such_as(inner)}"
        yield f"{advice}; if those are other letters, set keep_case = true", inner.total()

    dotted = Counter({t: n for t, n in tokens.items() if "ı" in t or "İ" in t})
    if dotted and not (rule.alphabet.dotted_i or rule.keep_case):
        advice = f"the text has ı or İ, {_such_as(dotted)}, but I is read as the capital of i"
        yield f'{advice}; for Turkish set language = "tr", for Azerbaijani "az"', dotted.total()

    numbers = Counter({t: n for t, n in tokens.items() if _EDGES.sub("", t).isdecimal()})
    if numbers and rule.language:
        advice = f"no words for numbers are known in the language {rule.language!r}"
        yield f"{advice}; write them as they were said, {_such_as(numbers)}", numbers.total()
    elif numbers:
        advice = f"numbers are not spelled out, {_such_as(numbers)}"
        yield f'{advice}; set the language, as in language = "en"', numbers.total()
    yield from _silent_letters(rule, spelled, odd)


def _silent_letters(
    rule: TextRule, words: Mapping[str, int], suggested: Iterable[str]
) -> Iterable[tuple[str, int]]:
    """Advise on words that the rule keeps apart, but that sound the same: HA'E and HAE."""
    spell = rule.alphabet.spell
    by_sound = defaultdict(list)
    for word in words:
        if " " not in word and spell(word):
            by_sound[spell(word)].append(word)
    alike = [group for group in by_sound.values() if len(group) > 1]
    marked = [word for group in alike for word in group]
    if silent := {c for word in marked for c in word if not spell(c) and c.isprintable()}:
        pairs = ", ".join(" and ".join(group) for group in alike[:3])
        yield (
            f"with no lexicon, {' '.join(sorted(silent))} is silent, and these sound alike: "
            f"{pairs}; to tell them apart, set {_letters(rule, {*silent, *suggested})}",
            sum(words[word] for word in marked if not silent.isdisjoint(word)),
        )


def _letters(rule: TextRule, more: Iterable[str]) -> str:
    return f"letters = {json.dumps(rule.letters + ''.join(sorted(more)), ensure_ascii=False)}"


def _such_as(tokens: Counter[str]) -> str:
    return "as in " + " ".join(token[:40] for token, _ in tokens.most_common(3))


def _describe(character: str) -> str:
    shown = f"{character} " if character.isprintable() else ""
    return f"{shown}(U+{ord(character):04X} {unicodedata.name(character, 'unnamed').lower()})"
