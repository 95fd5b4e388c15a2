"""Edit and write ELAN's annotation files (EAF), keeping all else that they hold."""

import mimetypes
import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Self
from urllib.parse import quote
from uuid import uuid4
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from asr.base.errors import AsrError
from asr.corpus.elan_reader import ElanReader, annotations_in, linked_file

_BODY = uuid4().hex  # stands for the children of an element while the rest is serialised
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_DECLARATION = b'<?xml version="1.0" encoding="UTF-8"?>\n'
_EMPTY = b"""<ANNOTATION_DOCUMENT AUTHOR="asr" FORMAT="2.8" VERSION="2.8"
    xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:noNamespaceSchemaLocation="http://www.mpi.nl/tools/elan/EAFv2.8.xsd">
<HEADER MEDIA_FILE="" TIME_UNITS="milliseconds">
<PROPERTY NAME="lastUsedAnnotationId">0</PROPERTY></HEADER>
<TIME_ORDER/>
<CONSTRAINT STEREOTYPE="Time_Subdivision" DESCRIPTION="Parts that fill the parent's time"/>
<CONSTRAINT STEREOTYPE="Symbolic_Subdivision" DESCRIPTION="Parts of the parent, without times"/>
<CONSTRAINT STEREOTYPE="Symbolic_Association" DESCRIPTION="One for each of the parent's"/>
<CONSTRAINT STEREOTYPE="Included_In" DESCRIPTION="Inside the parent's time, with gaps"/>
</ANNOTATION_DOCUMENT>
"""
# The order in which the schema wants the document's first children.
_SECTIONS = ("LICENSE", "HEADER", "TIME_ORDER", "TIER", "LINGUISTIC_TYPE", "LOCALE", "LANGUAGE")


class ElanFile(ElanReader):
    """An ELAN file whose annotations can be added, changed, moved and removed."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        super().__init__(path, content)
        order = self.root.find("TIME_ORDER")
        self._order = self._insert("TIME_ORDER", {}) if order is None else order
        self._last_id = self.root.find("HEADER/PROPERTY[@NAME='lastUsedAnnotationId']")
        self._written: dict[Element, dict[tuple[Element, ...], str]] = {}  # see `_serialize`

    @classmethod
    def new(cls, audio: Path | None, folder: Path | None) -> Self:
        """Start a file without tiers, for `audio`, that is to be saved in `folder`."""
        file = cls(Path("a new ELAN file"), _DECLARATION + _EMPTY)
        file.root.set("DATE", datetime.now(UTC).isoformat(timespec="seconds"))
        if audio:
            # ELAN draws a waveform only for this name of the type.
            is_wave = audio.suffix.lower() == ".wav"
            kind = "audio/x-wav" if is_wave else mimetypes.guess_type(audio.name)[0] or "audio/*"
            whole = _as_link(f"file:///{audio.resolve().as_posix().lstrip('/')}")
            link = Element("MEDIA_DESCRIPTOR", MEDIA_URL=whole, MIME_TYPE=kind)
            if folder:
                link.set("RELATIVE_MEDIA_URL", _relative_link(audio, folder))
            file.root[0].insert(0, link)
        return file

    def relink(self, folder: Path) -> None:
        """Mend the media links that would break if the file were saved in `folder`."""
        for link in self.root.iter("MEDIA_DESCRIPTOR"):
            here, there = linked_file(link, self.path.parent), linked_file(link, folder)
            if here and there and os.path.isfile(here) and not os.path.isfile(there):  # noqa: PTH113
                link.set("RELATIVE_MEDIA_URL", _relative_link(here, folder))

    def add_tier(self, name: str, parent: str | None = None, participant: str = "") -> None:
        """Add a tier unless it exists. With a `parent`, its annotations lie inside the parent's."""
        if name in self._tiers:
            return
        level = re.sub(r".* - | \d+$", "", name)  # `words` of `Ann - words 2`
        kind, constraint = (level, "Included_In") if parent else ("default-lt", "")
        while (known := self._constraints().get(kind)) not in (None, constraint):
            kind += "_"
        if known is None:
            fields = {"LINGUISTIC_TYPE_ID": kind, "TIME_ALIGNABLE": "true"}
            self._insert("LINGUISTIC_TYPE", {**fields, "CONSTRAINTS": constraint})
        if parent and self.root.find("CONSTRAINT[@STEREOTYPE='Included_In']") is None:
            self._insert("CONSTRAINT", {"STEREOTYPE": constraint, "DESCRIPTION": constraint})
        fields = {"TIER_ID": name, "LINGUISTIC_TYPE_REF": kind, "PARENT_REF": parent or ""}
        self._tiers[name] = self._insert("TIER", {**fields, "PARTICIPANT": participant})

    def add(self, tier: str, start: float, end: float, text: str) -> str:
        """Add an annotation, with its times in seconds, and return its place."""
        first, last = (self._new_slot(str(round(time * 1000))) for time in (start, end))
        return self._annotate(tier, text, TIME_SLOT_REF1=first, TIME_SLOT_REF2=last)

    def set_text(self, tier: str, place: str, text: str) -> None:
        """Write `text` at `place`. If that is on the parent tier, give it a child on `tier`."""
        annotation = self._annotations[place]
        if self._tier_names[place] == tier:
            self._written.pop(self._tiers[tier], None)
            for value in annotation.findall("ANNOTATION_VALUE"):
                annotation.remove(value)
            SubElement(annotation, "ANNOTATION_VALUE").text = text
            return
        constraint = self._constraints().get(self._tiers[tier].get("LINGUISTIC_TYPE_REF", ""))
        if constraint not in ("Included_In", "Time_Subdivision"):
            self._annotate(tier, text, ANNOTATION_REF=place)
            return
        slots = {end: annotation.attrib[end] for end in ("TIME_SLOT_REF1", "TIME_SLOT_REF2")}
        if constraint == "Included_In":  # a subdivision shares its parent's slots
            slots = {end: self._new_slot(self._times[slot] or "0") for end, slot in slots.items()}
        self._annotate(tier, text, **slots)

    def dependents(self, places: Iterable[str]) -> dict[str, str]:
        """Find the annotations that ELAN would delete with these, and return each one's tier."""
        found: dict[str, str] = {}
        parents = set(places)
        while parents:
            spans = defaultdict(list)
            for place in parents:
                spans[self._tier_names[place]].append(self._span(place))
            children = {}
            for name, tier in self._tiers.items():
                if not (above := sorted(spans.get(tier.get("PARENT_REF", ""), []))):
                    continue
                first, last = above[0][0], max(end for _, end in above)
                for child in annotations_in(tier):
                    place = child.attrib["ANNOTATION_ID"]
                    if named := child.get("ANNOTATION_REF"):
                        is_below = named in parents
                    else:  # most are far away, which one time shows
                        end = self._times.get(child.get("TIME_SLOT_REF2", ""))
                        is_near = not end or first <= int(end) <= 2 * last - first
                        is_below = is_near and _is_inside(self._span(place), above)
                    if is_below:
                        children[place] = name
            parents = children.keys() - found
            found |= children
        return found

    def remove(self, places: Iterable[str]) -> None:
        """Remove these annotations, their dependents, and the time slots that only they used."""
        doomed = set(places)
        gone = {self._annotations.pop(place) for place in doomed | self.dependents(doomed).keys()}
        for tier in self._tiers.values():
            tier[:] = [wrapper for wrapper in tier if gone.isdisjoint(wrapper)]
        self._free_slots({value for annotation in gone for value in annotation.attrib.values()})

    def move(self, place: str, start: float, end: float) -> None:
        """Give an annotation new times in seconds, together with the ends of its subdivisions."""
        below = self.dependents([place])
        family = [self._annotations[key] for key in (place, *below)]
        first, last = round(start * 1000), round(end * 1000)
        for tier in {self._tier_names[place], *below.values()}:
            self._written.pop(self._tiers[tier], None)
        old = set()
        for edge, time in (("TIME_SLOT_REF1", first), ("TIME_SLOT_REF2", last)):
            old.add(slot := family[0].attrib[edge])
            new = self._new_slot(str(time))
            for annotation in family:
                if annotation.get(edge) == slot:
                    annotation.set(edge, new)
        self._free_slots(old)
        for key, tier in below.items():
            if (span := self._span(key))[0] >= 0 and not first <= span[0] <= span[1] <= last:
                raise AsrError(f"This would cut into the tier {tier}, so do it in ELAN")

    def to_bytes(self) -> bytes:
        """Serialise the file, keeping its encoding and any text outside the root element."""
        time, times = 0, {}
        for slot in self._order:  # one without a time stays after its predecessor
            times[slot] = time = int(slot.get("TIME_VALUE") or time)
        self._order[:] = sorted(self._order, key=times.__getitem__)
        before, found, rest = self.content.partition(b"<ANNOTATION_DOCUMENT")
        before = before if found else _DECLARATION  # it was UTF-16
        after = rest.partition(b"</ANNOTATION_DOCUMENT>")[2]
        declared = re.search(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", before)
        text = self._serialize()
        encoding = declared[1].decode() if declared else "utf-8"
        return before + text.encode(encoding, "xmlcharrefreplace") + after

    def _serialize(self) -> str:
        """Write the XML, reusing the text of each run of slots or annotations that is unchanged.

        A file of two hours takes 0.6 s anew, and `asr correct` saves it as people type. Runs end at
        elements that their hashes pick, so that an insertion changes only one run.
        """
        shell, bodies = copy(self.root), []
        for number, section in enumerate(self.root):
            if section.tag in ("TIME_ORDER", "TIER"):
                shell[number] = Element(section.tag, section.attrib)
                shell[number].text, shell[number].tail = (section.text or "") + _BODY, section.tail
                children, known = tuple(section), self._written.get(section, {})
                cuts = [n for n, child in enumerate(children) if not hash(child) % 251]
                runs = [children[a:b] for a, b in pairwise([0, *cuts, len(children)]) if a < b]
                self._written[section] = {run: known.get(run) or _as_xml(run) for run in runs}
                bodies.append("".join(self._written[section].values()))
        parts = _as_xml([shell]).split(_BODY)
        return "".join(chain.from_iterable(zip(parts, [*bodies, ""], strict=True)))

    @cached_property
    def _tier_names(self) -> dict[str, str]:
        return {
            annotation.attrib["ANNOTATION_ID"]: name
            for name, tier in self._tiers.items()
            for annotation in annotations_in(tier)
        }

    @cached_property
    def _numbers(self) -> dict[str, Iterator[int]]:
        """Unused numbers for the ids of annotations (`a1`) and of time slots (`ts1`)."""
        last = "" if self._last_id is None else self._last_id.text or ""
        used = {"a": " ".join([last, *self._annotations]), "ts": " ".join(self._times)}
        return {
            prefix: count(1 + max(map(int, re.findall(r"\d{1,18}", ids)), default=0))
            for prefix, ids in used.items()
        }

    def _span(self, place: str) -> tuple[int, int]:
        """Return an annotation's start and end in ms: equal if it has one time, and -1 if none."""
        ends = (self._annotations[place].get(f"TIME_SLOT_REF{n}", "") for n in (1, 2))
        times = [int(time) for time in map(self._times.get, ends) if time] or [-1]
        return times[0], times[-1]

    def _constraints(self) -> dict[str, str]:
        kinds = self.root.iterfind("LINGUISTIC_TYPE")
        return {kind.get("LINGUISTIC_TYPE_ID", ""): kind.get("CONSTRAINTS", "") for kind in kinds}

    def _insert(self, tag: str, fields: Mapping[str, str]) -> Element:
        """Add a child to the document, after others of its tag and in the schema's order."""
        earlier = _SECTIONS[: _SECTIONS.index(tag) + 1] if tag in _SECTIONS else _SECTIONS
        place = max((n for n, child in enumerate(self.root, 1) if child.tag in earlier), default=0)
        element = Element(tag, {name: value for name, value in fields.items() if value})
        element.tail = "\n"
        self.root.insert(place, element)
        return element

    def _free_slots(self, ids: set[str]) -> None:
        """Remove those of these time slots that no annotation uses."""
        for edge in ("TIME_SLOT_REF1", "TIME_SLOT_REF2"):
            ids = ids.difference([a.get(edge) for a in self.root.iter("ALIGNABLE_ANNOTATION")])
        self._order[:] = [slot for slot in self._order if slot.get("TIME_SLOT_ID") not in ids]

    def _new_slot(self, milliseconds: str) -> str:
        key = f"ts{next(self._numbers['ts'])}"
        SubElement(self._order, "TIME_SLOT", TIME_SLOT_ID=key, TIME_VALUE=milliseconds).tail = "\n"
        self._times[key] = milliseconds
        return key

    def _annotate(self, tier: str, text: str, **anchor: str) -> str:
        number = next(self._numbers["a"])
        place, tag = f"a{number}", "REF" if "ANNOTATION_REF" in anchor else "ALIGNABLE"
        wrapper = SubElement(self._tiers[tier], "ANNOTATION")
        annotation = SubElement(wrapper, f"{tag}_ANNOTATION", {"ANNOTATION_ID": place, **anchor})
        SubElement(annotation, "ANNOTATION_VALUE").text, wrapper.tail = text, "\n"
        self._annotations[place], self._tier_names[place] = annotation, tier
        if self._last_id is not None:
            self._last_id.text = str(number)
        return place


def _is_inside(span: tuple[int, int], spans: list[tuple[int, int]]) -> bool:
    """Test whether the middle of `span` is in one of the sorted, disjoint `spans`."""
    middle = sum(span) / 2
    after = bisect_right(spans, middle, key=lambda other: other[0])
    return after > 0 and middle < spans[after - 1][1]


def _as_xml(elements: Sequence[Element]) -> str:
    holder = Element("_")  # one call for all is several times faster
    holder.extend(elements)
    text = ElementTree.tostring(holder, "unicode")
    if not text.startswith("<_>"):  # it has taken over their namespaces
        text = f"<_>{''.join(ElementTree.tostring(each, 'unicode') for each in elements)}</_>"
    return _NOT_IN_XML.sub("\ufffd", text[3:-4])


def _relative_link(audio: Path, folder: Path) -> str:
    relative = Path(os.path.relpath(audio.resolve(), folder.resolve())).as_posix()
    return _as_link(relative if relative.startswith("../") else f"./{relative}")


def _as_link(path: str) -> str:
    """Percent-encode only what XML cannot hold, since ELAN never decodes a link."""
    return _NOT_IN_XML.sub(lambda found: quote(os.fsencode(found[0])), path)
