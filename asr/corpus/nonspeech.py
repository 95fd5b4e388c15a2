"""Remove speakers' names, sounds and songs from subtitles and typed interviews."""

import re
from collections import Counter
from collections.abc import Sequence

from asr.corpus.utterance import Interval, Turn

_TURN = r"(?:>>+|[-–—](?!\d))\s*"  # marks a change of speaker
_REMARK = r"[(\[（][^()\[\]（）]{0,60}[)\]）]"
_LABEL = re.compile(
    rf"(?P<turn>{_TURN})?(?:{_REMARK}\s*)?(?P<name>[^\W_][^:：!?\"“()\[\]（）]{{0,50}}?)"
    rf"\s*(?:{_REMARK}\s*)?(?::(?:\s+|$|(?=[^\W\d_]))|：\s*)"
)
_CLOCK = r"\d{1,2}(?::\d\d){1,2}(?:[.,]\d{1,3})?"
# A time before a turn, or alone on its line; or after a name on a line of their own.
_STAMP = re.compile(rf"\s*(?:[(\[]{_CLOCK}[)\]]|{_CLOCK}(?=\s*$|\s+[^:]{{1,40}}:(?!\S)))\s*")
_HEADING = re.compile(rf"(?P<name>[^:]{{1,40}}?)\s+[(\[]?{_CLOCK}[)\]]?:?\s*$")
_ROLE = re.compile(
    r"(?i)interview(?:er|ee)|respondent|moderator|(?:speaker|participant)(?:[ _]?\d\d?| \w)"
)
_ASIDE = re.compile(r"\([^()]{0,200}\)|（[^（）]{0,200}）|【[^【】]{0,200}】")
# Songs, and a sound between asterisks. Inside a sentence those are emphasis.
_SOUND = re.compile(
    r"[♪♫♬][^♪♫♬]*[♪♫♬]+|[♪♫♬][^♪♫♬\n]*|^#\s.*\s#$|(?:^|(?<=[.!?] ))\*[^*\n]{1,60}\*(?! ?[a-z])",
    re.MULTILINE,
)
# The text rule removes square brackets, unless they hold phonetic letters.
_BRACKETED = re.compile(r"\[[^\[\]\u0250-\u02ff]*\]")


def spoken_cues(cues: Sequence[Interval]) -> list[Interval]:
    """Put each cue on one line, without its speaker's name and sounds. It may become empty."""
    names = _names(cues)
    unlabelled = []
    for cue in cues:
        lines = cue.text.splitlines()
        labels = [_LABEL.match(line) for line in lines]
        labels = [label if label and label["name"] in names else None for label in labels]
        text = "\n".join(
            line[label.end() :] if label else re.sub(f"^{_TURN}", "", line)
            for line, label in zip(lines, labels, strict=True)
        )
        speakers = {label["name"] for label in labels if label}
        has_turns = any(re.match(_TURN, line) for line in lines[1:])
        is_one = len(speakers) == 1 and labels[0] and not has_turns
        speaker = cue.speaker or (speakers.pop() if is_one else "")
        unlabelled.append(cue._replace(text=_SOUND.sub(" ", text), speaker=speaker))
    asides = (aside for cue in unlabelled for aside in _ASIDE.finditer(cue.text))
    brackets_are_sounds = not all(map(_is_in_sentence, asides))
    spoken = []
    for cue in unlabelled:
        words = " ".join((_ASIDE.sub(" ", cue.text) if brackets_are_sounds else cue.text).split())
        has_speech = any(map(str.isalnum, _BRACKETED.sub("", words)))
        spoken.append(cue._replace(text=words if has_speech else ""))
    return spoken


def turns_in(lines: Sequence[str]) -> list[Turn]:
    """Cut a typed transcript into turns, without the times and names at their heads.

    A word before a colon is a name only after a time, or in a text that is laid out in turns.
    """
    stamps = [_STAMP.match(line) if lines[1:] or "]" in line else None for line in lines]
    lines = [line[s.end() :] if s else line.strip() for line, s in zip(lines, stamps, strict=True)]
    labels = {
        number: label
        for number, line in enumerate(lines)
        if (label := _HEADING.match(line) or _LABEL.match(line))
        and not (label[0].endswith(":") and line[label.end() :])  # a length mark, as in ka:ra
        and (_is_like_a_name(label["name"]) or _ROLE.fullmatch(label["name"]))
    }
    counts = Counter(label["name"] for label in labels.values())
    names = {m["name"] for n, m in labels.items() if stamps[n] or _ROLE.fullmatch(m["name"])}
    if names or (len(labels) > 1 and (0 in labels or 5 * len(labels) >= len(lines))):
        names |= {name for name in counts if counts[name] > 1}
        names |= {m["name"] for n, m in labels.items() if not lines[n][m.end() :][:1].islower()}
    turns: list[tuple[str, list[str]]] = [("", [])]
    for number, line in enumerate(lines):
        if (label := labels.get(number)) and label["name"] in names:
            turns.append((label["name"], [line[label.end() :]]))
        else:
            turns[-1][1].append(line)
    return [Turn(name, " ".join(said)) for name, said in turns]


def _names(cues: Sequence[Interval]) -> set[str]:
    """Find the speakers' names among the labels before a colon. `He said:` is not one."""
    found = [
        (label, number == 0, " ".join([line[label.end() :], *cue.text.splitlines()[number + 1 :]]))
        for cue in cues
        if not cue.speaker
        for number, line in enumerate(cue.text.splitlines())
        if (label := _LABEL.match(line))
    ]
    opening = [label["name"] for label, is_first, _ in found if is_first]
    counts = Counter(label["name"] for label, _, _ in found)
    names = set()
    if len(opening) > max(1, 0.8 * len(cues)):  # a meeting's transcript, where any name goes
        names.update(opening)
    maybe = [(label, rest) for label, _, rest in found if _is_like_a_name(label["name"])]
    for label, rest in maybe:
        name = label["name"]
        stands_out = name.isupper() and len(name) > 1 and not rest.isupper()
        is_full_name = " " in name and name.istitle()
        if label["turn"] or stands_out or is_full_name or "(" in label[0]:
            names.add(name)
    # A word such as `Note` may also come twice, but it goes on in lower case.
    capitalised = {label["name"] for label, rest in maybe if not rest[:1].islower()}
    names.update(name for name in capitalised if counts[name] > 1)
    # Where names are written so, or several such words open cues, each is one.
    styles = {name.isupper() for name in names}
    if 2 * len(capitalised) >= len(cues) > 1 and len(capitalised) > 1:
        return names | capitalised
    return names | {name for name in capitalised if name.isupper() in styles and " " not in name}


def _is_like_a_name(text: str) -> bool:
    """Accept `Ida`, `DR. REED`, `Speaker 2`, `Ana de Souza`, or a little caseless text."""
    words = text.split()
    if text.upper() == text.lower():
        return len(words) <= 2 and len(text) <= 16 and not text[0].isdigit()
    return len(words) <= 4 and words[0][0].isupper() and not words[-1][0].islower()


def _is_in_sentence(aside: re.Match[str]) -> bool:
    """Tell whether brackets stand as in `the book (the red one) was`, and so may be spoken."""
    before = aside.string[max(0, aside.start() - 3) : aside.start()].rstrip()
    after = aside.string[aside.end() : aside.end() + 3].lstrip(" \n")
    follows_word = before[-1:].isalnum() or before.endswith(",")
    goes_on = after[:1].isalnum() or after.startswith((",", ".", "?", "!"))
    return follows_word and goes_on and not aside[0].isupper()
