import json
import re
import shutil
import subprocess
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from praatio.textgrid import openTextgrid

from asr.base.errors import AsrError
from asr.output.formats import render
from asr.output.scoring.wer import score
from asr.output.transcript import Alternative, Phone, Transcript, Word

GO = Word("GO", 0.1, 0.4, 0.98765, (Phone("G", 0.1, 0.2), Phone("OW", 0.2, 0.4)))
TRANSCRIPT = Transcript((GO, Word("ON", 0.5, 0.75)), 1.0)
NBEST = replace(TRANSCRIPT, alternatives=(Alternative("GO ON", 0), Alternative("", -2.5)))
EMPTY = Transcript((), 0.0)


def test_text_is_kaldis(speak):
    assert render("text", "u", TRANSCRIPT) == "u GO ON\n"
    assert render("text", "u", EMPTY) == "u\n"
    assert render("text", "u", NBEST) == "u-1 GO ON\nu-2\n"
    assert str(speak("今 天 OK 好")) == "今天 OK 好"


def test_ctm_lists_words_or_phones():
    assert render("ctm", "u", TRANSCRIPT) == "u 1 0.100 0.300 GO 0.988\nu 1 0.500 0.250 ON\n"
    assert render("ctm", "u", TRANSCRIPT, phones=True) == "u 1 0.100 0.100 G\nu 1 0.200 0.200 OW\n"
    assert render("ctm", "u", EMPTY) == ""


def test_json_holds_everything():
    phones = [{"symbol": "G", "start": 0.1, "end": 0.2}, {"symbol": "OW", "start": 0.2, "end": 0.4}]
    assert json.loads(render("json", "u", NBEST)) == {
        "version": 1,
        "id": "u",
        "text": "GO ON",
        "duration": 1.0,
        "words": [
            {"text": "GO", "start": 0.1, "end": 0.4, "confidence": 0.9877, "phones": phones},
            {"text": "ON", "start": 0.5, "end": 0.75, "confidence": None},
        ],
        "alternatives": [{"text": "GO ON", "score": 0}, {"text": "", "score": -2.5}],
    }


@pytest.mark.parametrize("key", ['a"\\\nb', "学", "caf\udce9"])
def test_json_is_one_line_of_utf8_for_any_id(key):
    line = render("json", key, EMPTY).encode()
    assert (line.count(b"\n"), json.loads(line)["id"]) == (1, key)


@pytest.mark.parametrize("format", ["json", "ctm", "srt", "vtt", "textgrid"])
def test_numpy_numbers_are_written_as_plain_ones(format):
    def transcript(number):
        return Transcript((Word("A", number(0.25), number(0.5), number(0.75)),), number(1))

    assert render(format, "u", transcript(np.float32)) == render(format, "u", transcript(float))


def test_an_unknown_format_is_refused():
    with pytest.raises(AsrError, match="choose from text, json"):
        render("xml", "u", EMPTY)


@pytest.fixture(scope="module")
def through_praatio(tmp_path_factory):
    path = tmp_path_factory.mktemp("praat") / "u.TextGrid"

    def read(transcript):
        path.write_text(render("textgrid", "u", transcript), "utf-8")
        grid = openTextgrid(str(path), includeEmptyIntervals=True, reportingMode="error")
        return {tier.name: [tuple(entry) for entry in tier.entries] for tier in grid.tiers}

    return read


def test_a_draft_has_phones_on_request():
    assert '"phones"' not in render("textgrid", "u", TRANSCRIPT)
    assert '"phones"' in render("textgrid", "u", TRANSCRIPT, phones=True)


def test_praatio_reads_words_and_phones(through_praatio):
    aligned = tuple(replace(word, confidence=None) for word in TRANSCRIPT.words)
    assert through_praatio(replace(TRANSCRIPT, words=aligned)) == {
        "words": [(0, 0.1, ""), (0.1, 0.4, "GO"), (0.4, 0.5, ""), (0.5, 0.75, "ON"), (0.75, 1, "")],
        "phones": [(0, 0.1, ""), (0.1, 0.2, "G"), (0.2, 0.4, "OW"), (0.4, 1, "")],
    }
    assert through_praatio(EMPTY) == {"words": [(0, 0.001, "")]}


@given(
    st.lists(st.tuples(st.text("Aé学\"'<\\", min_size=1), st.floats(0, 2), st.floats(0, 1))),
    st.floats(0, 4),
)
def test_a_textgrid_keeps_every_word_whatever_its_times(through_praatio, rows, duration):
    words = tuple(Word(text, start, start + length) for text, start, length in rows)
    intervals = through_praatio(Transcript(words, duration))["words"]
    assert [label for _, _, label in intervals if label] == [word.text for word in words]
    assert all(before[1] == after[0] for before, after in pairwise(intervals))


@pytest.mark.skipif(not (shutil.which("sclite") or shutil.which("sctk")), reason="needs sclite")
def test_sclite_finds_the_same_errors_in_the_ctm(tmp_path, speak):
    references = {"a": "THE CAT SAT DOWN", "b": "NOT HEARD", "c": "IT'S LATE", "d": "GO ON HOME"}
    hypotheses = {"a": "THE BAT SAT DOWN NOW", "b": "", "c": "IT'S LATE", "d": "GO | HOME"}
    transcripts = {key: speak(text) for key, text in hypotheses.items()}
    (tmp_path / "stm").write_text("".join(f"{k} 1 {k} 0 9 {v}\n" for k, v in references.items()))
    (tmp_path / "ctm").write_text("".join(render("ctm", *item) for item in transcripts.items()))
    sclite = ["sclite"] if shutil.which("sclite") else ["sctk", "sclite"]
    arguments = ["-r", "stm", "stm", "-h", "ctm", "ctm", "-o", "rsum", "stdout"]
    report = subprocess.check_output(sclite + arguments, cwd=tmp_path, text=True)
    total = re.findall(r"\d+", re.search(r"\| Sum .*", report)[0])
    _, words, _, substitutions, deletions, insertions = map(int, total[:6])
    ours = score(
        {key: text.split() for key, text in references.items()},
        {key: transcript.text.split() for key, transcript in transcripts.items()},
    )
    assert ours.kaldi_line().endswith(
        f"/ {words}, {insertions} ins, {deletions} del, {substitutions} sub ]"
    )
