"""ELAN's annotation files, linked to their audio."""

import mimetypes
import os
import re
from collections.abc import Sequence
from urllib.parse import quote
from xml.etree import ElementTree

from asr.output.tiers import Tier
from asr.output.timeline import Timeline

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def elan(timeline: Timeline, tiers: Sequence[Tier]) -> str:
    from pympi.Elan import Eaf, to_adocument

    document = Eaf(author="asr")
    document.remove_tier("default")
    document.header.update(MEDIA_FILE="", TIME_UNITS="milliseconds")
    if audio := timeline.audio:
        relative = timeline.folder and os.path.relpath(audio.resolve(), timeline.folder.resolve())
        document.add_linked_file(
            audio.resolve().as_uri(),
            relpath=relative and quote(os.fsencode(f"./{relative}".replace("./../", "../", 1))),
            mimetype=mimetypes.guess_type(audio.name)[0] or "audio/*",
        )
    for tier in tiers:
        if tier.parent:
            document.add_linguistic_type(tier.kind, "Included_In")
        kind = tier.kind if tier.parent else "default-lt"
        document.add_tier(tier.name, kind, tier.parent, part=tier.speaker or None)
        for start, end, label in tier.intervals:
            document.add_annotation(tier.name, round(start * 1000), round(end * 1000), label)
    document.properties = [("lastUsedAnnotationId", document.maxaid)]
    root = to_adocument(document, pretty=True)
    _order_time_slots(root)
    text = ElementTree.tostring(root, encoding="unicode")
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n' + _NOT_IN_XML.sub("\ufffd", text.rstrip()) + "\n"
    )


def _order_time_slots(root: ElementTree.Element) -> None:
    """The format lists them in order of time, and pympi lists them tier by tier."""
    slots = list(root.iter("TIME_SLOT"))
    by_time = sorted(
        (int(s.attrib["TIME_VALUE"]), n, s.attrib["TIME_SLOT_ID"]) for n, s in enumerate(slots)
    )
    renamed = {}
    for slot, (time, _, old_id) in zip(slots, by_time, strict=True):
        slot.set("TIME_VALUE", str(time))
        renamed[old_id] = slot.attrib["TIME_SLOT_ID"]
    for annotation in root.iter("ALIGNABLE_ANNOTATION"):
        for end in ("TIME_SLOT_REF1", "TIME_SLOT_REF2"):
            annotation.set(end, renamed[annotation.attrib[end]])
