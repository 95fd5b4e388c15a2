import argparse
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr.errors import AsrError
from asr.output.formats import FORMATS, render
from asr.output.writer import TranscriptWriter, add_output_arguments, file_stems

AWKWARD_IDS = [
    *["a", "A", "a/b", "a%2Fb", "a_b", "../up", "..", ".", "", "a\\b", "a\nb", "a\0b", "-x"],
    *["é", "e\u0301", "caf\udce9", "x" * 300, "x" * 301, "学" * 100],
]


def test_stdout_gets_each_utterance_as_it_comes(monkeypatch, speak):
    delivered = io.BytesIO()
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(delivered))
    with TranscriptWriter("text", None, ["a", "b"]) as writer:
        writer.write("a", speak("ONE"))
        assert delivered.getvalue() == b"a ONE\n"
        writer.write("b", speak(""))
        assert delivered.getvalue() == b"a ONE\nb\n"


@pytest.mark.parametrize("format", ["srt", "vtt", "textgrid"])
def test_stdout_holds_one_recording_of_some_formats(format, capsys, speak):
    with pytest.raises(AsrError, match="--out DIR"):
        TranscriptWriter(format, None, ["a", "b"])
    with TranscriptWriter(format, None, ["a"]) as writer:
        writer.write("a", speak("ONE"))
    assert capsys.readouterr().out == render(format, "a", speak("ONE"))


@pytest.mark.parametrize("format", FORMATS)
def test_a_folder_gets_a_file_named_by_the_id_and_can_be_written_again(tmp_path, format, speak):
    for text in ("OLD", "NEW"):
        with TranscriptWriter(format, tmp_path / "out", ["entretien_été.1"]) as writer:
            writer.write("entretien_été.1", speak(text))
    (path,) = (tmp_path / "out").iterdir()
    assert path.stem == "entretien_été.1"
    assert path.read_text("utf-8") == render(format, path.stem, speak("NEW"))


def test_every_id_gets_its_own_visible_file_inside_the_folder(tmp_path, speak):
    out = tmp_path / "deep" / "out"
    ids = [*AWKWARD_IDS, str(tmp_path / "absolute")]
    with TranscriptWriter("textgrid", out, ids) as writer:
        for key in ids:
            writer.write(key, speak("A"))
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) == len(ids)
    assert all(path.parent == out and not path.name.startswith(".") for path in files)


@given(st.lists(st.sampled_from(AWKWARD_IDS) | st.text("aA/%2fF~.ßSs", max_size=4), unique=True))
def test_names_differ_even_where_case_and_accents_are_folded(ids):
    stems = file_stems(ids)
    assert len({unicodedata.normalize("NFC", s).casefold() for s in stems.values()}) == len(ids)
    assert stems == file_stems(ids[::-1])


def test_a_transcript_that_someone_typed_is_not_overwritten(tmp_path):
    (tmp_path / "talk.txt").write_text("talking is what I typed")
    with pytest.raises(AsrError, match=r"talk\.txt: exists"):
        TranscriptWriter("text", tmp_path, ["talk"])


@pytest.mark.parametrize("name", ["existing", "talk.srt"])
def test_out_must_be_a_folder(tmp_path, name):
    (tmp_path / "existing").touch()
    with pytest.raises(AsrError, match="name a folder"):
        TranscriptWriter("srt", tmp_path / name, ["talk"])


def test_a_command_offers_only_its_formats():
    parser = argparse.ArgumentParser()
    add_output_arguments(parser, "ctm", ("ctm", "textgrid"))
    assert vars(parser.parse_args([])) == {"format": "ctm", "out": None}
    assert parser.parse_args(["--format", "TextGrid"]).format == "textgrid"
    with pytest.raises(SystemExit):
        parser.parse_args(["--format", "srt"])
