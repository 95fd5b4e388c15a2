"""ELAN's annotation files, linked to their audio."""

import mimetypes
import os
import re
from urllib.parse import quote
from xml.etree import ElementTree

from asr.output.timeline import Timeline

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def elan(timeline: Timeline) -> str:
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
    for name, speaker, intervals in timeline.tiers():
        document.add_tier(name, part=speaker or None)
        for start, end, label in intervals:
            document.add_annotation(name, round(start * 1000), round(end * 1000), label)
    document.properties = [("lastUsedAnnotationId", document.maxaid)]
    text = ElementTree.tostring(to_adocument(document, pretty=True), encoding="unicode")
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n' + _NOT_IN_XML.sub("\ufffd", text.rstrip()) + "\n"
    )
