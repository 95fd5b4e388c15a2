"""`asr decode`, `align` and `segment`, with a stored model and one short utterance."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from pympi.Elan import Eaf

from asr import align, decode, segment
from asr.base.errors import AsrError
from asr.recognition.alignment.aligner import MIN_LIMIT, align_audio, measure_misfit, misfit_limit
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.decoding.sources import Source
from asr.recognition.model.directory import Model

RELEASED = Path(__file__).parents[1] / "released"
MODEL = RELEASED / "v2/model"
SAID = "HOW MANY SHOES ARE NEAR THE HOUSE"
SAMPLES, RATE = soundfile.read(RELEASED / "speech.flac", dtype="float32")


@pytest.fixture
def run(capsys):
    def run(command, *arguments, status=0):
        flags = ["--model", MODEL, "--jobs", 1, "--gpus", "cpu", *arguments]
        assert command.main(list(map(str, flags))) == status
        return capsys.readouterr().out

    return run


def corpus(folder, text=SAID, *, lost_seconds=0):
    """A folder with the utterance. The WAV's header promises `lost_seconds` more than it has."""
    (folder := folder / "corpus").mkdir()
    soundfile.write(folder / "a.wav", np.append(SAMPLES, np.zeros(lost_seconds * RATE)), RATE)
    (folder / "a.wav").write_bytes((folder / "a.wav").read_bytes()[: 44 + 2 * len(SAMPLES)])
    (folder / "a.txt").write_text(text)
    return folder


def test_align_and_segment_do_not_pass_truncated_audio_for_whole(run, tmp_path):
    folder = corpus(tmp_path, lost_seconds=3)
    record = json.loads(run(align, "--data", folder, "--format", "json", status=1))
    assert (record["text"], record["truncated"]) == (SAID, True)
    run(segment, "--data", folder, "--out", tmp_path / "cut", status=1)
    assert SAID in (tmp_path / "cut/text").read_text()


def test_align_joins_the_tracks_of_a_video_that_take_turns(run, tmp_path):
    later = np.pad(SAMPLES, (len(SAMPLES) + RATE, 0))
    with av.open(str(tmp_path / "call.mkv"), "w") as file:
        streams = [file.add_stream("pcm_f32le", rate=RATE, layout="mono") for _ in range(2)]
        for stream, samples in zip(streams, (SAMPLES, later), strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            file.mux([*stream.encode(frame), *stream.encode()])
    (tmp_path / "call.txt").write_text(f"{SAID} {SAID}")
    rows = [line.split() for line in run(align, "--data", tmp_path).splitlines()]
    assert [row[4] for row in rows] == 2 * SAID.split()
    assert float(rows[7][2]) > len(SAMPLES) / RATE


def test_decode_shows_that_its_audio_was_truncated(run, tmp_path):
    record = json.loads(run(decode, corpus(tmp_path, lost_seconds=3), "--format", "json", status=1))
    assert (record["text"], record["truncated"]) == (SAID, True)


def test_a_model_that_knows_only_capitals_writes_sentence_case_for_people(run):
    audio = RELEASED / "speech.flac"
    assert run(decode, audio, "--format", "srt").splitlines()[2] == SAID.capitalize()
    assert run(decode, audio, "--format", "srt", "--no-original-spelling").splitlines()[2] == SAID
    assert run(decode, audio) == f"speech {SAID}\n"


@pytest.mark.parametrize("flags", [["--diarize"], ["--diarize", 2], []])
def test_a_channel_for_each_person_gives_two_speakers(run, tmp_path, flags):
    left = np.append(SAMPLES, np.zeros(len(SAMPLES), np.float32))
    soundfile.write(tmp_path / "a.wav", np.stack([left, np.roll(left, len(SAMPLES))], 1), RATE)
    lines = run(decode, "--format", "rttm", *flags, tmp_path / "a.wav").splitlines()
    assert [line.split()[7] for line in lines] == ["Speaker_1", "Speaker_2"]


def test_segments_are_not_diarized_one_by_one(run, tmp_path):
    (folder := corpus(tmp_path)).joinpath("a.stm").write_text("a 1 Ann 0.5 2 HOW\n")
    with pytest.raises(AsrError, match="whole recordings"):
        run(decode, "--data", folder / "a.stm", "--per-recording", "--diarize", "--format", "srt")


def test_decode_takes_the_segments_of_a_tier_without_data(run, tmp_path, capsys):
    soundfile.write(tmp_path / "a.wav", np.tile(SAMPLES, 2), RATE)
    document, length = Eaf(), 1000 * len(SAMPLES) // RATE
    document.add_linked_file(str(tmp_path / "a.wav"), "./a.wav", "audio/x-wav")
    for tier, end in (("first", length), ("both", 2 * length)):
        document.add_tier(tier)
        document.add_annotation(tier, 0, end, "to be heard")
    document.to_file(str(tmp_path / "a.eaf"))
    assert run(decode, tmp_path, "--tier", "first").split()[1:] == SAID.split()
    with pytest.raises(SystemExit):
        run(decode, tmp_path / "a.wav", "--tier", "first")
    assert "give --data" in capsys.readouterr().err


@pytest.mark.parametrize("command", [decode, align], ids=["decode", "align"])
def test_a_rerun_makes_only_what_has_changed(command, run, tmp_path):
    folder, out = corpus(tmp_path), tmp_path / "out"

    def made(*flags, status=0):
        before = {path: path.stat().st_ino for path in out.glob("*.ctm")}
        run(command, "--data", folder, "--format", "ctm", "--out", out, *flags, status=status)
        return sorted(p.stem for p in out.glob("*.ctm") if p.stat().st_ino != before.get(p))

    (folder / "b.txt").write_text(SAID)
    (folder / "b.wav").write_bytes(b"RIFF")
    assert made(status=1) == ["a"]
    soundfile.write(folder / "b.wav", SAMPLES, RATE)
    assert made() == ["b"]
    folder = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copy)
    assert made("--jobs", 2) == []
    soundfile.write(folder / "b.wav", SAMPLES / 2, RATE)
    assert made() == ["b"]
    (folder / "a.txt").write_text(SAID.lower())
    assert made() == (["a"] if command is align else [])
    assert made("--phones") == made() == ["a", "b"]
    assert made("--model", RELEASED / "v1/model") == ["a", "b"]


def test_force_aligns_text_that_does_not_fit(run, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(
        "asr.recognition.alignment.aligner.MIN_LIMIT", 0.5
    )  # so small a model tells little
    text = "GEORGE WILL CHOOSE A RED CUSHION"
    folder = corpus(tmp_path, text)
    assert run(align, "--data", folder, status=1) == ""
    assert "--force" in caplog.text
    rows = [line.split() for line in run(align, "--data", folder, "--force").splitlines()]
    assert [row[4] for row in rows] == text.split()
    assert "times may be wrong" in caplog.text


def test_force_cannot_put_more_words_in_than_there_are_frames_for():
    with pytest.raises(AsrError, match="even by force"):
        align_audio(
            Decoder(Model.load(MODEL)), Source("a", None, [SAMPLES]), f"{SAID} " * 20, force=True
        )


def test_the_limit_follows_the_models_own_misfit(monkeypatch):
    assert misfit_limit(None) == misfit_limit(0.5) == MIN_LIMIT < 4 < misfit_limit(4)
    monkeypatch.setattr("asr.recognition.alignment.aligner.MIN_LIMIT", 0)
    model = Model.load(MODEL)
    assert (
        align_audio(Decoder(replace(model, misfit=5.0)), Source("a", None, [SAMPLES]), SAID).text
        == SAID
    )
    with pytest.raises(AsrError, match="its misfit is"):
        align_audio(Decoder(replace(model, misfit=0.001)), Source("a", None, [SAMPLES]), SAID)


def test_the_misfit_on_dev_is_the_shortfall_from_the_best_pdf():
    model = Model.load(MODEL)
    scores = np.zeros((100, model.tree.num_pdfs), np.float32)
    scores[:, :3] = -50  # no frame is silence
    words = SAID.split()[:2]
    assert measure_misfit(model, [(words, scores)]) == 0
    assert measure_misfit(model, [(["UNLISTED"], scores), (words, scores[:2])]) is None
    scores[:, :3] = 0
    scores[:, 3:] = -2  # the words' frames fall short by 2, and silence is not counted
    assert measure_misfit(model, [(words, scores)]) == 2
