import argparse
import io
import re
import unicodedata
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr.base.errors import AsrError
from asr.cli.output import add_output_arguments
from asr.corpus.audio.recording import Recording
from asr.corpus.utterance import Utterance
from asr.output.files import file_stems
from asr.output.formats import EXTENSIONS, FORMATS, render
from asr.output.writer import TranscriptWriter

AWKWARD_IDS = [
    *["a", "A", "a/b", "a%2Fb", "a_b", "../up", "..", ".", "", "a\\b", "a\nb", "a\0b", "-x"],
    *["é", "e\u0301", "caf\udce9", "x" * 300, "x" * 301, "学" * 100],
]


def undated(text):
    return re.sub('DATE="[^"]*"', "", text)


def piped(ids):
    return [Utterance(key, Recording("a command", is_command=True), key) for key in ids]


def write(format, folder, transcript, key="yes"):
    writer = TranscriptWriter(format, folder, piped([key]))
    writer.write_all([(key, transcript)])
    return folder / (key + EXTENSIONS[format])


def test_stdout_gets_each_utterance_as_it_comes(monkeypatch, speak):
    delivered = io.BytesIO()
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(delivered))
    writer = TranscriptWriter("text", None, piped(["a", "b"]))
    writer.write_all([("a", speak("ONE"))])
    assert delivered.getvalue() == b"a ONE\n"
    writer.write_all([("b", speak(""))])
    assert delivered.getvalue() == b"a ONE\nb\n"


@pytest.mark.parametrize("format", ["srt", "vtt", "textgrid"])
def test_stdout_holds_one_recording_of_some_formats(format, capsys, speak):
    with pytest.raises(AsrError, match="--out DIR"):
        TranscriptWriter(format, None, piped(["a", "b"]))
    writer = TranscriptWriter(format, None, piped(["a"]))
    writer.write_all([("a", speak("ONE"))])
    assert capsys.readouterr().out == render(format, "a", speak("ONE"))


@pytest.mark.parametrize("format", FORMATS)
def test_a_folder_gets_a_file_named_by_the_id_and_can_be_written_again(tmp_path, format, speak):
    for text in ("OLD", "NEW"):
        writer = TranscriptWriter(format, tmp_path / "out", piped(["entretien_été.1"]))
        writer.write_all([("entretien_été.1", speak(text))])
    (path,) = (tmp_path / "out").glob("[!.]*")
    assert path.stem == "entretien_été.1"
    assert undated(path.read_text("utf-8")) == undated(render(format, path.stem, speak("NEW")))


def test_every_id_gets_its_own_visible_file_inside_the_folder(tmp_path, speak):
    out = tmp_path / "deep" / "out"
    ids = [*AWKWARD_IDS, str(tmp_path / "absolute")]
    writer = TranscriptWriter("textgrid", out, piped(ids))
    for key in ids:
        writer.write_all([(key, speak("A"))])
    files = [
        path for path in tmp_path.rglob("*") if path.is_file() and path.parent.name != ".written.d"
    ]
    assert len(files) == len(ids)
    assert all(path.parent == out and not path.name.startswith(".") for path in files)


@given(st.lists(st.sampled_from(AWKWARD_IDS) | st.text("aA/%2fF~.ßSs", max_size=4), unique=True))
def test_names_differ_even_where_case_and_accents_are_folded(ids):
    stems = file_stems(ids)
    assert len({unicodedata.normalize("NFC", s).casefold() for s in stems.values()}) == len(ids)
    assert stems == file_stems(ids[::-1])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("typed", ["yes\n", "", '{"audio_filepath": "yes.wav"}\n'])
def test_a_file_of_the_users_is_refused_before_any_work(tmp_path, format, typed):
    (tmp_path / f"yes{EXTENSIONS[format]}").write_text(typed)
    with pytest.raises(AsrError, match=r"yes\.\w+: exists"):
        TranscriptWriter(format, tmp_path, piped(["yes"]))


@pytest.mark.parametrize("format", FORMATS)
def test_output_is_replaced_until_somebody_corrects_it(tmp_path, format, speak):
    write(format, tmp_path, speak(""))
    path = write(format, tmp_path, speak("YAS PLEASE"))
    path.write_text(corrected := path.read_text() + "YES")
    with pytest.raises(AsrError, match="left alone"):
        write(format, tmp_path, speak("YAS PLEASE"))
    assert path.read_text() == corrected


def test_a_link_or_a_file_made_meanwhile_is_left_alone(tmp_path, speak):
    (tmp_path / "yes.txt").symlink_to("elsewhere")
    with pytest.raises(AsrError, match="left alone"):
        write("text", tmp_path, speak("A"))
    writer = TranscriptWriter("text", tmp_path, piped(["no"]))
    (tmp_path / "no.txt").write_text("mine")
    with pytest.raises(AsrError, match="left alone"):
        writer.write_all([("no", speak("A"))])


@pytest.mark.parametrize("name", ["existing", "talk.srt"])
def test_out_must_be_a_folder(tmp_path, name):
    (tmp_path / "existing").touch()
    with pytest.raises(AsrError, match="name a folder"):
        TranscriptWriter("srt", tmp_path / name, piped(["talk"]))


def test_a_command_offers_only_its_formats():
    parser = argparse.ArgumentParser()
    add_output_arguments(parser, "ctm", ("ctm", "textgrid"))
    assert parser.parse_args([]).format == "ctm"
    assert parser.parse_args(["--format", "TextGrid"]).format == "textgrid"
    with pytest.raises(SystemExit):
        parser.parse_args(["--format", "srt"])


@pytest.mark.parametrize("format", FORMATS)
def test_truncated_audio_shows_in_the_result_and_the_exit_status(format, speak, capsys):
    for truncated in (False, True):
        results = [("a", replace(speak("HALF"), truncated=truncated))]
        assert TranscriptWriter(format, None, piped(["a"])).write_all(results) == truncated
        printed = capsys.readouterr().out
        assert "HALF" in printed or format == "rttm"
        assert ("truncated" in printed) == (truncated and format not in ("text", "ctm", "rttm"))


def test_paragraphs_of_several_recordings_are_headed_by_their_ids(speak, capsys):
    TranscriptWriter("paragraphs", None, piped(["a", "b"])).write_all(
        (key, speak("GO")) for key in "ab"
    )
    assert capsys.readouterr().out == "# a\n\n[00:00:00]\nGO\n\n# b\n\n[00:00:00]\nGO\n\n"
