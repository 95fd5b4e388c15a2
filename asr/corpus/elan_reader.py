"""Read ELAN's annotation files (EAF).

pympi cannot serve: it needs digits in every id, takes annotations in the order of the file, and
drops what it does not know when it saves.
"""

import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from asr.base.errors import AsrError
from asr.corpus.audio.recording import Recording
from asr.corpus.paths import locate
from asr.corpus.utterance import Interval, Tier

MAX_MEGABYTES = 200

_Slots = tuple[str, str]  # the ids of the time slots at which an annotation starts and ends


class Medium(NamedTuple):
    """A linked recording, or one channel of it."""

    path: Path
    origin: float = 0.0  # the second of the recording at which the annotations' clock starts
    channel: int | None = None
    track: int | None = None

    @property
    def recording(self) -> Recording:
        return Recording(str(self.path), channel=self.channel, track=self.track)

    def __str__(self) -> str:
        return self.path.name if self.channel is None else f"channel {self.channel}"


class ElanReader:
    """An ELAN file in memory. A *place* is an annotation's id."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        if content is None and path.stat().st_size > MAX_MEGABYTES * 1e6:
            raise AsrError(f"{path}: over {MAX_MEGABYTES} MB, the limit for an ELAN file; split it")
        self.path, self.content = path, path.read_bytes() if content is None else content
        parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        try:
            self.root = ElementTree.fromstring(self.content, parser)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise self._broken(f"not a whole ELAN file ({error})") from None
        self._tiers = {tier.get("TIER_ID", ""): tier for tier in self.root.iterfind("TIER")}

    def tiers(self, *, with_gaps: bool = False) -> list[Tier]:
        """Read every tier. Empty annotations are included, as they mark untranscribed speech.

        `with_gaps` adds an empty interval to a dependent tier for each annotation of its parent
        that has no child on it. Its place is the parent's.
        """
        try:
            ranks = _sibling_ranks(self._annotations)
            tiers = {
                name: Tier(
                    tier.attrib["TIER_ID"],
                    self._intervals(tier, ranks),
                    tier.get("LINGUISTIC_TYPE_REF", ""),
                    tier.get("PARTICIPANT", "").strip(),
                    tier.get("PARENT_REF", ""),
                )
                for name, tier in self._tiers.items()
            }
        except (KeyError, ValueError, OverflowError, RecursionError) as error:
            raise self._broken(f"a broken reference ({error})") from None
        return [
            _with_gaps(tier, tiers[tier.parent]) if with_gaps and tier.parent in tiers else tier
            for tier in tiers.values()
        ]

    def media(self) -> list[Medium]:
        media = []
        for link in self.root.iter("MEDIA_DESCRIPTOR"):
            try:
                origin = int(link.get("TIME_ORIGIN") or 0) / 1000
            except (ValueError, OverflowError):
                raise self._broken("a broken TIME_ORIGIN") from None
            if path := linked_file(link, self.path.parent):
                media.append(Medium(path, origin))
        return media

    def _broken(self, fault: str) -> AsrError:
        return AsrError(f"{self.path}: {fault}; open and save it in ELAN")

    def _intervals(self, tier: Element, ranks: Mapping[str, int]) -> list[Interval]:
        """Join the annotations between each pair of slots, and those that meet at an untimed one.

        An annotation that refers to another, as a word does to its phrase, has that one's slots.
        """

        def position(annotation: Element) -> tuple[_Slots, tuple[int, ...]]:
            fields = annotation.attrib
            if "ANNOTATION_REF" not in fields:
                return (fields["TIME_SLOT_REF1"], fields["TIME_SLOT_REF2"]), ()
            slots, order = position(self._annotations[fields["ANNOTATION_REF"]])
            return slots, (*order, ranks.get(fields["ANNOTATION_ID"], len(ranks)))

        groups, times, intervals = defaultdict(list), self._times, []
        for annotation in sorted(annotations_in(tier), key=position):
            groups[position(annotation)[0]].append(annotation)
        untimed = {first: (end, more) for (first, end), more in groups.items() if not times[first]}
        for (first, end), group in groups.items():
            while times[first] and end in untimed:
                end, more = untimed.pop(end)
                group += more
            if (start_ms := times[first]) and (end_ms := times[end]):
                words = [word for a in group for word in a.findtext("ANNOTATION_VALUE", "").split()]
                span = int(start_ms) / 1000, int(end_ms) / 1000
                place = group[0].attrib["ANNOTATION_ID"]
                intervals.append(Interval(" ".join(words), *span, place=place))
        return sorted(intervals, key=lambda interval: interval.start)

    @cached_property
    def _annotations(self) -> dict[str, Element]:
        return {a.attrib["ANNOTATION_ID"]: a for a in annotations_in(self.root)}

    @cached_property
    def _times(self) -> dict[str, str | None]:
        slots = self.root.iter("TIME_SLOT")
        return {slot.attrib["TIME_SLOT_ID"]: slot.get("TIME_VALUE") for slot in slots}


def linked_file(link: Element, folder: Path) -> Path | None:
    """Find an ELAN file's recording: by its relative link, in `folder`, or by its absolute link.

    ELAN's links are plain paths. Other programs percent-encode them, so that is tried second.
    """
    plain = [link.get(f"{kind}MEDIA_URL", "").replace("\\", "/") for kind in ("RELATIVE_", "")]
    places = []
    for relative, whole in (plain, [unquote(url, errors="surrogateescape") for url in plain]):
        if not (name := PurePosixPath(relative or whole).name):
            return None
        places += [Path(locate(path, [folder])) for path in (relative.removeprefix("file:"), name)]
        places.append(folder / re.sub("^file:(//)?", "", whole))
    return next(filter(os.path.isfile, places), places[1])


def _with_gaps(tier: Tier, parent: Tier) -> Tier:
    starts = [interval.start for interval in tier.intervals]
    gaps = [
        above._replace(text="")
        for above in parent.intervals
        if bisect_right(starts, above.start - 1e-4) == bisect_right(starts, (above.end or 0) - 1e-4)
    ]
    return tier._replace(intervals=sorted(tier.intervals + gaps, key=lambda i: i.start))


def annotations_in(element: Element) -> list[Element]:
    return [*element.iter("ALIGNABLE_ANNOTATION"), *element.iter("REF_ANNOTATION")]


def _sibling_ranks(annotations: Mapping[str, Element]) -> dict[str, int]:
    """Number the subdivisions of each parent, by following their PREVIOUS_ANNOTATION links."""
    following = {a.get("PREVIOUS_ANNOTATION"): key for key, a in annotations.items()}
    ranks = {key: 0 for key, a in annotations.items() if not a.get("PREVIOUS_ANNOTATION")}
    for key in list(ranks):
        while key in following:
            ranks[following[key]] = ranks[key] + 1
            key = following[key]
    return ranks
