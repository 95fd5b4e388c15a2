import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from asr.base.errors import AsrError
from asr.corpus.audio.recording import Recording
from asr.corpus.audio.samples import read_audio
from asr.corpus.datadir import (
    format_entry,
    parse_entry,
    read_data_dir,
    read_transcripts,
    write_data_dir,
)
from asr.corpus.options import CorpusOptions
from asr.corpus.utterance import Utterance

PIPES = CorpusOptions(allow_pipes=True)


def write_files(directory, **files):
    for name, content in files.items():
        (directory / name.replace("_", ".")).write_text(content)
    return directory


def test_unsorted_with_segments_and_no_speakers(tmp_path, save):
    save(tmp_path / "wav.scp", "rec\t/audio/my talk.wav\n")
    save(tmp_path / "segments", "b  rec 1,5 -1\na\trec\t0\t1.5 1\nc other 0 1\n")
    save(tmp_path / "text", "b  Zwölf  Äpfel\nd lost\na\n")
    assert read_data_dir(tmp_path) == [
        Utterance("a", Recording("/audio/my talk.wav", channel=1), "a", "", 0, 1.5),
        Utterance("b", Recording("/audio/my talk.wav"), "b", "Zwölf  Äpfel", 1.5, None),
        Utterance("c", Recording(""), "c", None, 0, 1),
        Utterance("d", Recording(""), "d", "lost"),
    ]


def test_speakers_from_spk2utt_and_paths_from_the_recipe_folder(tmp_path, write_audio):
    audio = write_audio(tmp_path / "audio" / "a.wav")
    directory = tmp_path / "data" / "train"
    directory.mkdir(parents=True)
    write_files(directory, wav_scp="a audio/a.wav\n", spk2utt="ann a\n")
    assert read_data_dir(directory, need_text=False) == [
        Utterance("a", Recording(str(audio)), "ann")
    ]
    with pytest.raises(AsrError, match="no `text` file"):
        read_data_dir(directory)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"text": "a x\n\na y\n"}, "text:3: the id a is also on line 1"),
        ({"wav_scp": "a\n"}, "wav.scp:1"),
        ({"utt2spk": "a Ann Lee\n"}, "utt2spk:1"),
        ({"spk2utt": "ann a\nbob a\n"}, "spk2utt:2"),
        ({"segments": "a a 0\n"}, "segments:1"),
        ({"segments": "a a 2 1\n"}, "segments:1"),
        ({"segments": "a a 0 nan\n"}, "segments:1"),
        ({"segments": "a a 0 1 left\n"}, "segments:1"),
    ],
)
def test_faults_name_their_line(tmp_path, files, message):
    write_files(tmp_path, **{"wav_scp": "a /a.wav\n", "text": "a x\n", **files})
    with pytest.raises(AsrError, match=message):
        read_data_dir(tmp_path)


@pytest.mark.parametrize(
    ("entry", "options"),
    [
        ("flac -c -d -s /x/a.b |", {}),
        ("/usr/bin/flac -cds '/x/a.b'|", {}),
        ("flac --decode /x/a.b --stdout |", {}),
        ("cat /x/a.b |", {}),
        ('sox "/x/a.b" -t wav - |', {}),
        ("sox -t flac /x/a.b -r 8k -c 1 -b 16 -t wav - |", {"sample_rate": 8000}),
        ("sox /x/a.b -t wav - remix 2 rate 16000 |", {"channel": 1, "sample_rate": 16000}),
        ("../tools/sph2pipe -f wav -p -c 1 /x/a.b |", {"channel": 0}),
        ("ffmpeg -i /x/a.b -f wav -ar 16000 -ac 1 - |", {"sample_rate": 16000}),
    ],
)
def test_conversions_are_read_directly(entry, options):
    assert parse_entry(entry, [Path("/")]) == Recording("/x/a.b", **options)


@pytest.mark.parametrize(
    "command",
    [
        "sox a.wav -t wav - speed 0.9",
        "sox a.wav -t wav - trim 0 1",
        "sox -v 0.5 a.wav -t wav -",
        "sox a.wav b.wav -t wav -",
        "sox -t raw -r 8000 a.raw -t wav -",
        "flac -cds --until=100 a.flac",
        "flac -cds a.flac | sox - -t wav - reverse",
        "cat $HOME/a.wav",
        "cat *.wav",
        "cat 'a.wav",
        "touch ran; cat a.wav",
    ],
)
def test_other_commands_need_permission(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, wav_scp=f"a {command} |\n", text="a x\n")
    with pytest.raises(AsrError, match=r"wav.scp:1: .*--allow-pipes"):
        read_data_dir(tmp_path)
    assert read_data_dir(tmp_path, PIPES)[0].recording == Recording(command, True)
    assert not (tmp_path / "ran").exists()


FILES = st.builds(
    Recording,
    st.builds(
        "/{}{}".format,
        st.text("aé '\"$`\\|;&*-#\t\n\r\udcff\u2028", min_size=1, max_size=6),
        st.sampled_from(["", ".wav", ".flac", ".mp3"]),
    ),
    channel=st.none() | st.integers(0, 3),
    sample_rate=st.sampled_from([None, 8000]),
)
COMMANDS = st.builds(Recording, st.just("a | b 'c'"), st.just(True), st.sampled_from([None, 1]))
UTTERANCES = st.builds(
    Utterance,
    st.text("ab/é<$'", min_size=1, max_size=3),
    FILES | COMMANDS,
    st.sampled_from(["ann", "bob"]),
    st.sampled_from([None, "", "Some (words)"]),
    st.just(0.0) | st.floats(0, 1),
    st.none() | st.floats(1, 1e4),
)


@given(st.lists(UTTERANCES, min_size=1, max_size=4, unique_by=lambda u: u.id))
@example([Utterance("a", Recording("/\\"), "ann", None)])  # with a slash, that is a folder
def test_round_trip(tmp_path_factory, utterances):
    directory = tmp_path_factory.getbasetemp() / "round-trip"  # reused, so stale files would show
    write_data_dir(directory, utterances)
    assert read_data_dir(directory, PIPES) == sorted(utterances, key=lambda u: u.id)


@pytest.mark.parametrize(
    ("program", "name", "channel"),
    [("sox", "it's $a\nb.wav", 1), ("sox", "a b.wav", None), ("ffmpeg", "a; b.aiff", 1)],
)
def test_written_commands_give_kaldi_the_same_audio(tmp_path, write_audio, program, name, channel):
    if shutil.which(program) is None:
        pytest.skip(f"needs {program}")
    recording = Recording(str(write_audio(tmp_path / name, channels=2)), channel=channel)
    output = subprocess.check_output(["bash", "-c", format_entry(recording).removesuffix("|")])
    (tmp_path / "piped.wav").write_bytes(output)
    piped = read_audio(Recording(str(tmp_path / "piped.wav")), 16000)
    np.testing.assert_allclose(piped, read_audio(recording, 16000), atol=1e-4)


@pytest.mark.parametrize("ids", [["a", "a"], ["a b"], [""]])
def test_ids_that_a_table_cannot_hold_are_refused(tmp_path, ids):
    with pytest.raises(AsrError, match="rename"):
        write_data_dir(tmp_path, [Utterance(key, Recording("/a.wav"), "s") for key in ids])


@pytest.mark.parametrize(
    "content",
    [
        "u1 Oui, (très) bien\nu2\n",
        "u1\t Oui, (très) bien\nu2 \n",
        "Oui, (très) bien (u1)\n(u2)\n",
        "Oui, (très) bien\t(u1 -4021)\n ( u2 )\n",
    ],
)
def test_text_and_trn(tmp_path, save, content):
    assert read_transcripts(save(tmp_path / "ref", content)) == {"u1": "Oui, (très) bien", "u2": ""}


def test_remarks_in_brackets_are_not_ids(tmp_path):
    write_files(tmp_path, ref="u1 yes (laughs)\nu2 no (coughs)\n")
    assert read_transcripts(tmp_path / "ref") == {"u1": "yes (laughs)", "u2": "no (coughs)"}


@pytest.mark.parametrize("content", ["a (u1)\nb (u2)\nc\n", "a (u1)\nb (u2)\nc (u1)\n"])
def test_faults_in_trn(tmp_path, content):
    with pytest.raises(AsrError, match="ref:3"):
        read_transcripts(write_files(tmp_path, ref=content) / "ref")
