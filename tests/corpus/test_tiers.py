"""TextGrids and ELAN files as other programs write them, and the channels of tiers and STMs."""

import random
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asr.base.errors import AsrError
from asr.corpus.options import CorpusOptions
from asr.corpus.sources import read_corpus, read_references
from asr.corpus.text.rule import TextRule
from asr.output.tiers import elan, textgrid
from asr.output.timeline import Segment, Timeline
from asr.output.transcript import Transcript, Word

RATE = 8000


def read(path, *tiers):
    return read_corpus(path, CorpusOptions(tiers=tiers))


def write_grid(path, **tiers):
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "xmin = -1", "xmax = 9"]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for n, (name, rows) in enumerate(tiers.items(), 1):
        lines += [f"item [{n}]:", 'class = "IntervalTier"', f'name = "{name}"', "xmin=-1 xmax=9"]
        lines += [f"intervals: size = {len(rows)} ! 3 more"]
        for start, end, text in rows:
            label = text.replace('"', '""')
            lines += ["intervals [1]:", f"xmin = {start}", f"xmax = {end}", f'text = "{label}"']
    path.write_text("\n".join(lines))
    return path


def write_eaf(path, tiers, media=(), times=(0, 1000, 2000, 3000)):
    links = "".join(
        f'<MEDIA_DESCRIPTOR RELATIVE_MEDIA_URL="{m}" TIME_ORIGIN="{t}"/>' for m, t in media
    )
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="t{t}" TIME_VALUE="{t}"/>' for t in times)
    body = "".join(f"<TIER {head}>{''.join(rows)}</TIER>" for head, rows in tiers.items())
    path.write_text(
        f"<ANNOTATION_DOCUMENT><HEADER>{links}</HEADER><TIME_ORDER>{slots}"
        f'<TIME_SLOT TIME_SLOT_ID="tx"/><TIME_SLOT TIME_SLOT_ID="ty"/></TIME_ORDER>{body}'
        "</ANNOTATION_DOCUMENT>"
    )
    return path


def annotation(kind, key, text, fields):
    value = f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>"
    return f'<ANNOTATION><{kind} ANNOTATION_ID="{key}" {fields}>{value}</{kind}></ANNOTATION>'


def aligned(key, start, end, text):
    slots = f'TIME_SLOT_REF1="t{start}" TIME_SLOT_REF2="t{end}"'
    return annotation("ALIGNABLE_ANNOTATION", key, text, slots)


def referring(key, parent, previous=None):
    after = f' PREVIOUS_ANNOTATION="{previous}"' if previous else ""
    return annotation("REF_ANNOTATION", key, key, f'ANNOTATION_REF="{parent}"{after}')


def voice(*spans):
    """Four seconds, with noise in the spans."""
    samples = np.random.default_rng(int(10 * sum(spans[0]))).normal(0, 1e-4, 4 * RATE)
    for start, end in spans:
        samples[int(start * RATE) : int(end * RATE)] *= 1000
    return samples


def test_numbers_and_labels_of_a_textgrid(tmp_path):
    label = 'item [laughs] "so" xmin = 3 ! intervals [2]:'
    path = write_grid(
        tmp_path / "a.TextGrid", w=[(-0.5, "6.25e-05", "a"), ("6.25e-05", "1.5E0", label)]
    )
    assert [(u.start, u.end, u.text) for u in read(path)] == [
        (0, 0.0000625, "a"),
        (0.0000625, 1.5, label),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_elan_words_are_in_spoken_order_however_they_are_stored(tmp_path, seed):
    tiers = {
        'TIER_ID="phrase"': [aligned("p", 0, 1000, "")],
        'TIER_ID="words" PARENT_REF="phrase"': [referring("z", "p"), referring("a", "p", "z")],
        'TIER_ID="morphs" PARENT_REF="words"': [
            *(referring("un", "z"), referring("do", "z", "un"), referring("it", "a"))
        ],
        'TIER_ID="timed" PARENT_REF="phrase"': [
            *(aligned("q", 0, "y", "one"), aligned("r", "y", "x", "two")),
            aligned("s", "x", 1000, "three"),
        ],
    }
    for rows in tiers.values():
        random.Random(seed).shuffle(rows)
    path = write_eaf(tmp_path / "a.eaf", tiers)
    for tier, text in {"words": "z a", "morphs": "un do it", "timed": "one two three"}.items():
        assert [(u.start, u.end, u.text) for u in read(path, tier)] == [(0, 1, text)]


def test_the_translation_under_an_empty_tier_is_not_speech(tmp_path):
    empty = {'TIER_ID="tx"': [aligned("p", 0, 1000, "")]}
    for path in (
        write_eaf(
            tmp_path / "a.eaf", empty | {'TIER_ID="ft" PARENT_REF="tx"': [referring("hi", "p")]}
        ),
        write_eaf(tmp_path / "b.eaf", empty | {'TIER_ID="ft"': [aligned("q", 0, 1000, "hi")]}),
        write_grid(tmp_path / "c.TextGrid", tx=[(0, 1, "")], ft=[(0, 1, "hi")]),
    ):
        with pytest.raises(AsrError, match=r"not clear.*tx \(empty\), ft \('hi'\)"):
            read(path)
    path = write_grid(tmp_path / "d.TextGrid", tx=[(0, 1, "hi")], notes=[(0, 1, "")])
    assert [u.text for u in read(path)] == ["hi"]


@pytest.mark.parametrize("name", ["talk.eaf", "session.eaf"])
def test_a_video_and_its_wav_give_each_annotation_once(tmp_path, name):
    for file in ("talk.mp4", "camera2.mov", "talk.wav"):
        soundfile.write(tmp_path / file, voice((0, 4)), RATE, format="WAV")
    media = [("./talk.mp4", 0), ("./camera2.mov", 0), ("./talk.wav", 500)]
    path = write_eaf(tmp_path / name, {'TIER_ID="tx"': [aligned("p", 0, 1000, "hi")]}, media)
    for found in (read(tmp_path), read(path)):
        assert [(u.recording.source, u.span) for u in found] == [
            (str(tmp_path / "talk.wav"), (0.5, 1.5))
        ]


def test_each_speaker_is_read_from_their_own_linked_file(tmp_path, logged):
    soundfile.write(tmp_path / "one.wav", voice((0, 1)), RATE)
    soundfile.write(tmp_path / "two.wav", voice((2.5, 3.5)), RATE)
    tiers = {
        'TIER_ID="U" PARTICIPANT="Uma"': [aligned("p", 0, 1000, "hi")],
        'TIER_ID="L" PARTICIPANT="Leo"': [aligned("q", 2000, 3000, "ho")],
    }
    write_eaf(tmp_path / "talk.eaf", tiers, [("one.wav", 0), ("two.wav", 500)])

    def places(*tiers):
        return {u.speaker: (Path(u.recording.source).name, u.start) for u in read(tmp_path, *tiers)}

    assert places() == {"Uma": ("one.wav", 0), "Leo": ("two.wav", 2.5)}
    assert "Uma from one.wav, Leo from two.wav" in logged[0]
    assert places("U=two.wav", "L=one.wav") == {"Uma": ("two.wav", 0.5), "Leo": ("one.wav", 2)}
    with pytest.raises(AsrError, match=r"mix, one\.wav, two\.wav"):
        read(tmp_path / "talk.eaf", "U=three.wav")


@pytest.mark.parametrize(
    ("gains", "tiers", "expected"),
    [
        ([[1, 0], [0, 1]], ("Uma", "Leo"), [0, 1]),
        ([[0.1, 1], [1, 0.1]], ("*",), [1, 0]),
        ([[1, 0.7], [0.7, 1]], ("*",), [None, None]),
        ([[1, 0], [1, 0]], ("*",), [None, None]),
        ([[1, 0], [0, 1]], ("Uma=1", "Leo=mix"), [1, None]),
    ],
)
@pytest.mark.parametrize("leo", [(1, 3), (1, 2)], ids=["overlapping", "never alone"])
def test_each_tier_is_read_from_its_speakers_channel(tmp_path, gains, tiers, expected, leo):
    soundfile.write(tmp_path / "a.wav", np.c_[voice((0, 2)), voice(leo)] @ gains, RATE)
    write_grid(tmp_path / "a.TextGrid", Uma=[(0, 2, "hi")], Leo=[(*leo, "ho")])
    assert [u.recording.channel for u in read(tmp_path, *tiers)] == expected


def test_channels_that_cannot_be_told_apart_are_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.c_[voice((0, 2)), voice((2, 4))], RATE)
    path = write_grid(tmp_path / "a.TextGrid", Uma=[(0, 4, "hi")], Leo=[(0, 4, "ho")])
    with pytest.raises(AsrError, match="NAME=CHANNEL"):
        read(path, "*")


@pytest.mark.parametrize(
    ("names", "channels", "expected"),
    [
        (["B"], 2, [1]),
        (["1", "3"], 4, [0, 2]),
        (["0", "1"], 2, [0, 1]),
        (["right", "left"], 2, [1, 0]),
        (["B"], 1, [None]),
        (["NA"], 2, [None]),
    ],
)
def test_the_channel_of_an_stm_line(tmp_path, names, channels, expected):
    soundfile.write(tmp_path / "a.wav", np.zeros((RATE, channels)), RATE)
    (tmp_path / "a.stm").write_text("".join(f"a {c} s {n} 9 hi\n" for n, c in enumerate(names)))
    found = read(tmp_path)
    assert [u.recording.channel for u in found] == expected
    assert [(u.recording_id, u.channel_name) for u in found] == [("a", name) for name in names]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.stm", "a B s 1.5 2 { hi / ho } there\n"),
        ("r.csv", "id,path,text\na-00001500,a.wav,{ hi / ho } there\n"),
        ("r.trn", "{ hi / ho } there (a-00001500)\n"),
    ],
)
def test_references_need_no_audio(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_references(tmp_path / name) == {"a-00001500": "{ hi / ho } there"}


@pytest.mark.parametrize(("suffix", "write"), [("eaf", elan), ("TextGrid", textgrid)])
def test_only_the_touched_sentences_of_a_draft_are_transcripts(tmp_path, logged, suffix, write):
    said = ["red kite", "blue jay", "grey owl"]
    words = [
        Word(text, 5 * n + at, 5 * n + at + 1, 0.9)
        for n, sentence in enumerate(said)
        for at, text in enumerate(sentence.split())
    ]
    segment = Segment.of("a", Transcript(tuple(words), 15), speaker="uma")
    timeline, path = Timeline("a", 15, [segment]), tmp_path / f"a.{suffix}"
    draft = write(timeline)
    path.write_text(draft)
    with pytest.raises(AsrError, match="3 of its 3 sentences"):
        read(path)
    assert len(read_corpus(path, need_text=False)) == 3
    path.write_text(draft.replace("red kite", "red kites", 1).replace("grey owl", "grey owl*", 1))
    assert [TextRule().words(u.text) for u in read(path)] == [["RED", "KITES"], ["GREY", "OWL"]]
    assert "1 of its 3" in logged[0]
