"""Transcriber's, Pangloss's and FLEx's XML, without translations and glosses."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, parse

from asr.base.errors import AsrError
from asr.corpus.paths import locate_link
from asr.corpus.utterance import Interval, parse_seconds

_OUR_ROOTS = re.compile(rb"<(Trans|TEXT|WORDLIST|interlinear-text)[\s>]")


def is_other_xml(path: Path) -> bool:
    """Recognise the `.xml` files that are no transcripts, such as a recording's metadata."""
    if path.suffix.lower() != ".xml":
        return False
    with path.open("rb") as stream:
        return not _OUR_ROOTS.search(stream.read(4096).replace(b"\0", b""))


def read_xml(path: Path, tiers: Sequence[str]) -> list[Interval]:
    """Read a file by its root. `tiers` chooses where it has several spellings of the speech."""
    root = _parse(path)
    if root.tag == "Trans":
        intervals = _transcriber(path, root)
    elif root.tag in ("TEXT", "WORDLIST"):
        intervals = _pangloss(path, root, tiers)
    elif root.find("interlinear-text") is not None:
        intervals = _flex(path, root, tiers)
    else:
        raise AsrError(
            f"{path}: XML of a kind that is not read (<{root.tag}>); export it as ELAN or TextGrid"
        )
    return [interval._replace(text=" ".join(interval.text.split())) for interval in intervals]


def xml_media(path: Path) -> list[str]:
    """List the recordings that the file names."""
    root = _parse(path)
    links = [root.get("audio_filename"), *(each.get("href") for each in root.iter("SOUNDFILE"))]
    return list(filter(None, [*links, *(each.get("location") for each in root.iter("media"))]))


def _parse(path: Path) -> Element:
    try:
        root = parse(path).getroot()
    except (ParseError, ValueError, LookupError) as error:
        raise AsrError(f"{path}: broken XML ({error}); export it again, as UTF-8") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # Pangloss has had several namespaces
    return root


def _transcriber(path: Path, root: Element) -> Iterator[Interval]:
    """Cut each turn at its `Sync` marks. `Who` says which of a turn's speakers goes on."""
    names = {speaker.get("id"): speaker.get("name", "") for speaker in root.iter("Speaker")}
    for turn in root.iter("Turn"):
        keys = turn.get("speaker", "").split()
        speakers = {str(number): names.get(key) or key for number, key in enumerate(keys, 1)}
        who, times, texts = "1", [turn.get("startTime", "")], [{"1": turn.text or ""}]
        for mark in turn:
            if mark.tag == "Sync":
                times.append(mark.get("time", ""))
                texts.append({})
            who = mark.get("nb", who)
            texts[-1][who] = f"{texts[-1].get(who, '')} {mark.tail or ''}"
        seconds = [parse_seconds(time, str(path)) for time in [*times, turn.get("endTime", "")]]
        for start, end, said in zip(seconds, seconds[1:], texts, strict=False):
            for who, text in said.items():
                if text.strip():
                    yield Interval(text, start, end, speakers.get(who, ""))


def _pangloss(path: Path, root: Element, tiers: Sequence[str]) -> Iterator[Interval]:
    """Read a text's sentences or a list's words. One without a form has those of its parts."""
    units = root.findall("S") or root.findall("W") or [root]
    forms = [form for unit in units for form in unit.findall("FORM")] or list(root.iter("FORM"))
    kind = _spelling(path, forms, "kindOf", tiers)

    def text_of(unit: Element) -> str:
        for form in unit.iterfind("FORM"):
            if form.get("kindOf", "") == kind:
                return "".join(form.itertext())
        return " ".join(map(text_of, unit.findall("W"))) or "".join(map(text_of, unit.findall("M")))

    for unit in units:
        audio = unit.find("AUDIO")
        times = [] if audio is None else [audio.get("start", ""), audio.get("end", "")]
        yield Interval(text_of(unit), *_span(path, times, ""), unit.get("who", ""))


def _flex(path: Path, root: Element, tiers: Sequence[str]) -> Iterator[Interval]:
    """Read the phrases of a flextext. One without a baseline has the text of its words."""
    phrases = root.findall(".//phrases/*")  # which older versions call `word`
    items = [item for phrase in phrases for item in phrase.findall("item[@type='txt']")]
    items += root.findall(".//words/word/item[@type='txt']")
    language = _spelling(path, items, "lang", tiers)
    media = {each.get("guid"): each.get("location", "") for each in root.iter("media")}
    used = {phrase.get("media-file") for phrase in phrases} & media.keys()
    files = {key: locate_link(media[key], path.parent) for key in used if len(used) > 1}

    def text_of(unit: Element) -> str:
        for item in unit.iterfind("item"):
            kind = item.get("type")
            if kind == "punct" or (kind == "txt" and item.get("lang", "") == language):
                return "".join(item.itertext())
        return re.sub(r" ([.,?!])", r"\1", " ".join(map(text_of, unit.findall("words/word"))))

    for phrase in phrases:
        times = [phrase.get("begin-time-offset", ""), phrase.get("end-time-offset", "")]
        audio = files.get(phrase.get("media-file"))
        speaker = phrase.get("speaker", "")
        yield Interval(text_of(phrase), *_span(path, times, " ms"), speaker, audio=audio)


def _span(path: Path, times: Sequence[str], unit: str) -> tuple[float, float | None]:
    seconds = [parse_seconds(time + unit, str(path)) for time in times if time]
    return (seconds[0], seconds[1]) if len(seconds) == 2 else (0.0, None)


def _spelling(path: Path, texts: Sequence[Element], attribute: str, tiers: Sequence[str]) -> str:
    """Choose the value of `attribute` that `--tier` names, or the only one."""
    examples = {text.get(attribute, ""): text.text for text in reversed(texts) if text.text}
    chosen = [kind for kind in tiers if kind in examples] or list(examples) or [""]
    if chosen[1:]:
        listed = ", ".join(f"{kind} ({text.strip()[:30]!r})" for kind, text in examples.items())
        raise AsrError(f"{path}: has several spellings; give --tier for one: {listed}")
    return chosen[0]
