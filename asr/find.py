"""Find where words or phrases were probably said, in the audio of `asr decode --index DIR`.

Prints `probability id start end term`, the likeliest first. Put a phrase in quotes.
"""

import argparse
import base64
import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from asr.base.console import log, run_command
from asr.base.errors import AsrError
from asr.base.storage.fingerprint import file_fingerprint
from asr.base.storage.output_folder import OutputFolder
from asr.base.storage.textfile import read_lines
from asr.cli.parser import add_encoding_argument, make_parser, positive_int
from asr.corpus.audio.recording import Span
from asr.corpus.audio.samples import audio_info, read_audio
from asr.corpus.elan import ElanFile
from asr.corpus.paths import number_repeats
from asr.output.files import file_stems
from asr.output.report.clips import SAMPLE_RATE, as_mp3
from asr.output.tiers import Tier, disjoint, with_tiers
from asr.output.timeline import clock
from asr.recognition.decoding.loading import quick_start
from asr.recognition.index.search import Hit, Index

_FILES = {"text": "hits.txt", "json": "hits.json", "html": "hits.html"}

JSON_VERSION = 1
MOST_CLIPS = 500
_CONTEXT_SECONDS = 1.5


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    listed = [line for _, line in read_lines(args.terms, args.encoding)] if args.terms else []
    terms = list(dict.fromkeys(" ".join(term.split()) for term in [*args.words, *listed]))
    if not terms:
        raise AsrError(f"{args.terms}: no terms; put a word or a phrase on each line")
    with quick_start():
        index = Index(args.index)
    found = index.find(*terms, least=args.threshold)
    hits = [hit for term in terms for hit in found[term][: args.limit]]
    for reason in index.refused.values():
        log.error("%s", reason)
    if not hits and len(index.refused) < len(terms):
        log.info("nothing was found with a probability of %g or more", args.threshold)
    if args.format == "eaf":
        files = dict(elan_files(hits, args.out))
    elif args.format == "html":
        files = {_FILES["html"]: page(terms, hits, index.refused)}
    else:
        line = as_json if args.format == "json" else as_text
        files = {_FILES[args.format]: "".join(map(line, hits))}
    _write(files, args.out)
    return int(bool(index.refused))


def _write(files: dict[str, str], out: Path | None) -> None:
    if out is None:
        if len(files) > 1:
            raise AsrError(
                f"an eaf file holds one recording, and the hits are in {len(files)}; add --out DIR"
            )
        sys.stdout.write("".join(files.values()))
        return
    folder = OutputFolder(out)
    folder.check(files, [*_FILES.values(), "hits.eaf"])
    for name, text in files.items():
        folder.write(name, text.encode(errors="replace"))
    log.info(
        "wrote %s", out / next(iter(files)) if len(files) == 1 else f"{len(files)} files in {out}"
    )


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser("find", __doc__)
    add = parser.add_argument
    add("words", nargs="*", metavar="WORD", help="a word, or a phrase in quotes")
    add("--index", type=Path, required=True, metavar="DIR", help="made by `asr decode --index`")
    add("--terms", type=Path, metavar="F", help="a file with a word or a phrase on each line")
    add(
        "--threshold",
        type=float,
        default=0.05,
        metavar="P",
        help="the least probability of a hit (default: %(default)s)",
    )
    add("--limit", type=positive_int, metavar="N", help="the most hits for each term")
    add(
        "--format",
        type=str.lower,
        choices=["text", "json", "eaf", "html"],
        default="text",
        help="html is a page on which each hit plays (default: %(default)s)",
    )
    add("--out", type=Path, metavar="DIR", help="write into this folder (default: stdout)")
    add_encoding_argument(parser)
    args = parser.parse_intermixed_args(argv)
    if not (args.words or args.terms):
        parser.error("name the words to find, or give --terms F")
    if not 0 <= args.threshold <= 1:
        parser.error("--threshold is a probability, from 0 to 1")
    return args


def _times(hit: Hit) -> tuple[float, float]:
    """Give the start and end as the transcript of the hit's id counts them."""
    return round(hit.start - hit.document.origin, 2), round(hit.end - hit.document.origin, 2)


def as_text(hit: Hit) -> str:
    start, end = _times(hit)
    return f"{hit.score:.3f} {hit.document.id} {start:.2f} {end:.2f} {hit.term}\n"


def as_json(hit: Hit) -> str:
    (start, end), document = _times(hit), hit.document
    record = {"version": JSON_VERSION, "term": hit.term, "id": document.id}
    record |= {"start": start, "end": end, "score": round(hit.score, 4)}
    record |= {"audio": document.audio or None, "offset": document.origin}
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"


def elan_files(hits: Sequence[Hit], folder: Path | None) -> Iterator[tuple[str, str]]:
    """Yield the name and text of a file for each recording, with a tier for each term."""
    by_audio = defaultdict(list)
    for hit in hits:
        by_audio[hit.document.audio or hit.document.id].append(hit)
    names = number_repeats([own[0].document.id for own in by_audio.values()])
    stems = file_stems(names)
    for name, (audio, own) in zip(names, by_audio.items(), strict=True):
        tiers: dict[str, list[tuple[float, float, str]]] = defaultdict(list)
        for hit in sorted(own, key=lambda hit: hit.start):
            tiers[hit.term].append((hit.start, hit.end, f"{hit.term} ({hit.score:.2f})"))
        file = ElanFile.new(Path(audio) if own[0].document.audio else None, folder)
        listed = [Tier(f"hits - {term}", disjoint(places)) for term, places in tiers.items()]
        yield f"{stems[name]}.hits.eaf", with_tiers(file, listed)


def page(terms: Sequence[str], hits: Sequence[Hit], refused: Mapping[str, str]) -> str:
    """Render a page with a clip of each of the likeliest hits, so it plays wherever it is sent."""
    import jinja2  # which the small install lacks

    played, fault_of = set(sorted(hits, key=lambda hit: -hit.score)[:MOST_CLIPS]), cache(_fault)
    rows = defaultdict(list)
    for hit in hits:
        fault = hit in played and fault_of(hit.document.audio, hit.document.content)
        clip = _clip(hit) if hit in played and not fault else ""
        rows[hit.term].append((hit, clock(hit.start)[:-1], clip, fault))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asr.recognition.index"), autoescape=True
    )
    return environment.get_template("hits.html").render(terms=terms, rows=rows, refused=refused)


def _fault(audio: str, content: str) -> str:
    """Say why the audio that was indexed cannot be played, or return ""."""
    try:
        is_same = file_fingerprint(Path(audio)) == content
        fault = "" if is_same else "has changed since it was indexed"
    except (AsrError, OSError):
        fault = "is not where it was indexed"
    if fault:
        log.warning("%s: the audio %s; run `asr decode --index` on it again", audio, fault)
    return fault


def _clip(hit: Hit) -> str:
    """Encode the hit's audio as an MP3 in Base64. Return "" if it cannot be read."""
    recording = hit.document.recording
    try:
        end = min(hit.end + _CONTEXT_SECONDS, audio_info(recording).seconds)
        span = Span(max(0.0, hit.start - _CONTEXT_SECONDS), end)
        return base64.b64encode(as_mp3(read_audio(recording, SAMPLE_RATE, span))).decode()
    except AsrError as error:
        log.warning("%s", error)
        return ""


if __name__ == "__main__":
    run_command(main)
