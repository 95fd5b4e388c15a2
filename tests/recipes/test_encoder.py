"""--encoder, --noise and --rooms, through a whole recipe."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr

import asr
from asr.base.errors import AsrError
from asr.base.storage.shards import ArrayStore
from asr.experiment import resources
from asr.experiment.folder import Experiment
from asr.experiment.resources import Resources
from asr.experiment.runner.table import STEPS
from asr.experiment.stages.alignments import front_end_of
from asr.experiment.stages.examples import examples_of
from asr.features.normalize import speech_mean
from asr.features.segmentation import Segment
from asr.hmm.tree import Tree
from asr.output.scoring.wer import score
from asr.recognition.decoding.decoder import Scored
from asr.recognition.decoding.loading import load_decoders

pytestmark = pytest.mark.slow
SETTINGS = "[augment]\ncopies = 1\n[train]\nlayers = 1\nepochs = 4\nlr = 0.01\nbatch_size = 8\n"
SETTINGS += "chunk_frames = 90\n"  # more updates than whole utterances give


def branch(shell, name, *options, settings=SETTINGS):
    (shell.folder / f"{name}.toml").write_text(settings)
    options = "--from", "exp/sample", "--exp", name, "--config", f"{name}.toml", *options
    return shell.recipe("librispeech", *options)


def wer(recognizer, utterances, change=lambda samples: (samples, 16000)):
    heard = {
        u.id: recognizer.transcribe(*change(soundfile.read(u.recording.source)[0])).text.split()
        for u in utterances
    }
    return score({u.id: u.text.split() for u in utterances}, heard).wer


def test_a_model_with_a_trained_encoder_stands_alone(finished, tiny_encoder, sample, write_folder):
    folder = tiny_encoder("whisper")
    log = branch(finished, "encoded", "--encoder", folder).stderr
    assert "alignments: already done" in log
    assert "training will take about" in log
    exp, weights = finished.folder / "encoded", "encoder/network/pretrained/model.safetensors"
    start, final, stored = (
        (exp / place / weights).read_bytes() for place in ("", "nnet/final", "model/front_end")
    )
    assert start != final == stored
    assert not any((exp / name).exists() for name in ("copies", "model/network/encoder"))
    assert "labels: the CTC head gives" in log
    trees = ("ctc/ali", "model", "ali")
    guided, used, first = (Tree.load(exp / place / "tree").hash for place in trees)
    assert guided == used != first
    model = shutil.copytree(finished.folder / "encoded/model", finished.folder / "elsewhere")
    shutil.rmtree(folder)
    shutil.rmtree(finished.folder / "encoded")

    recognizer, utterances = asr.Recognizer.load(model), sample["dev-sample"][:12]
    assert wer(recognizer, utterances) < 30
    assert recognizer.transcribe(np.zeros(300), 16000).text == ""
    clips = [soundfile.read(u.recording.source)[0] for u in sample["dev-sample"]]
    text = " ".join(u.text for u in sample["dev-sample"])
    long = recognizer.transcribe(np.concatenate(clips), 16000)
    assert score({"all": text.split()}, {"all": long.text.split()}).wer < 35
    assert recognizer.align(clips[0], utterances[0].text, 16000).text == utterances[0].text
    (finished.folder / "words.txt").write_text("BESKET B EH S K AX T\n")
    finished.asr("customize", "--model", model, "--words", "words.txt", "--out", "more")
    assert wer(asr.Recognizer.load(finished.folder / "more"), utterances) < 30
    (finished.folder / "tune.toml").write_text("[augment]\ncopies=0\n[train]\nepochs=1\nlr=1e-4\n")
    data = write_folder(finished.folder / "data", sample["test-sample"])
    options = "--train", data, "--init", model, "--config", "tune.toml", "--exp", "tuned"
    finished.recipe("custom", *options)
    assert finished.results("tuned")["wer"]["dev"] < 40
    assert (finished.folder / "tuned" / weights).read_bytes() == stored
    assert (finished.folder / "tuned/model/front_end" / weights).read_bytes() != stored


def test_frozen_whisper_tiny_by_name_on_8_khz_audio(shell, sample):
    for name in ("train", "dev-sample"):
        for u in sample[name][::2]:
            path = shell.folder / name / u.speaker / f"{u.id}.wav"
            path.parent.mkdir(parents=True, exist_ok=True)
            samples = soundfile.read(u.recording.source)[0]
            soundfile.write(path, soxr.resample(samples, 16000, 8000), 8000)
            path.with_suffix(".txt").write_text(u.text)
    quick = (shell.folder / "quick.toml").read_text().replace("epochs = 3", "epochs = 5")
    (shell.folder / "quick.toml").write_text(quick)
    options = "--train", "train", "--dev", "dev-sample", "--config", "quick.toml"
    options += "--encoder", "openai/whisper-tiny", "--freeze-encoder"
    assert "GB is free" in shell.recipe("custom", *options, "--exp", "tiny").stderr
    assert shell.results("tiny")["wer"]["dev"] < 25
    assert (shell.folder / "tiny/model/ctc_head").is_dir()
    # Whatever weight tuning chose, decoding must choose among the paths that tuning saw.
    (tuned,) = load_decoders(shell.folder / "tiny/model")
    (lighter,) = load_decoders(shell.folder / "tiny/model", lm_weight=0.5)
    scores = np.random.default_rng(0).normal(0, 3, (40, tuned.model.tree.num_pdfs)).astype("f4")
    start = Experiment(shell.folder / "tiny").settings.search.lm_weight
    (untuned,) = load_decoders(shell.folder / "tiny/model", lm_weight=start, lattice_lm_weight=0)
    found, expected = (each.lattices([Scored(scores)])[0] for each in (lighter, untuned))
    np.testing.assert_array_equal(found.rows(), expected.rows())
    shell.env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(shell.folder / "no cache")}
    heard = shell.asr("decode", "--model", "tiny/model", path).stdout.split()[1:]
    assert len(set(heard) & set(u.text.split())) > len(heard) / 2
    described = json.loads((shell.folder / "tiny/model/front_end/front_end.json").read_text())
    assert described["features"]["sample_rate"] == 8000


def test_the_labels_are_made_again_with_more_copies(finished, tiny_encoder):
    settings = "[encoder]\nlayers = [1]\n[labels]\nctc_epochs = 1\n[gmm]\niterations = 2\n"
    settings += "mono_iterations = 4\n[augment]\ncopies = "
    options = "--encoder", tiny_encoder("wav2vec2"), "--freeze-encoder", "--stop-stage", 4
    branch(finished, "e", *options, settings=f"{settings}0")
    (finished.folder / "e.toml").write_text(f"{settings}1")
    log = finished.recipe("librispeech", "--exp", "e", "--config", "e.toml", *options[-2:]).stderr
    assert "labels: running again (copies: 0 -> 1" in log


def test_encoding_resumes_and_training_sees_what_decoding_will(
    finished, tiny_encoder, sample, monkeypatch
):
    settings = "[augment]\ncopies = 0\n[encoder]\nlayers = [1]\n[labels]\nctc_epochs = 0\n"
    options = "--encoder", tiny_encoder("wav2vec2"), "--freeze-encoder", "--stop-stage", 4
    branch(finished, "e", *options, settings=settings)
    exp, written = Experiment(finished.folder / "e"), []
    assert exp.require("encoder").results["weights"] == {"1": 1.0}
    shutil.rmtree(exp.root / "encoded/train")
    atomic_file = resources.atomic_file

    def stop_once(path):
        written.append(path.name)
        if len(written) == 2:
            raise KeyboardInterrupt
        return atomic_file(path)

    monkeypatch.setattr(resources, "atomic_file", stop_once)
    with pytest.raises(KeyboardInterrupt):
        STEPS.run(exp, Resources(1), ["encoded"])
    STEPS.run(exp, Resources(2), ["encoded"])
    assert (written.count(written[0]), written.count(written[1])) == (1, 2)

    examples, store = examples_of(exp, "train"), exp.features("train")
    utterance = next(u for u in sample["train"] if u.id == examples.ids[7])
    samples = soundfile.read(utterance.recording.source, dtype="float32")[0]
    piece = Segment(0, store.fbank[utterance.id], samples)
    (expected,) = front_end_of(exp).frames([(piece, store.means[utterance.speaker])])
    for start, stop in [(0, 50), (33, 80), (40, 91)]:
        found = examples.features(7, start, stop, None)
        np.testing.assert_allclose(found, expected[start:stop], atol=0.01)

    shutil.rmtree(exp.root / "encoded/train")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: type("Full", (), {"free": 10}))
    with pytest.raises(AsrError, match="free some space"):
        STEPS.run(exp, Resources(1), ["encoded"])


def test_training_in_rooms_helps_in_a_room(finished, model, sample):
    rng = np.random.default_rng(0)
    for name in ("noise", "rooms"):
        (finished.folder / name).mkdir()
    soundfile.write(finished.folder / "noise/hiss.wav", rng.normal(0, 0.1, 50000), 44100)
    rooms = rng.normal(0, 0.1, (2, 9600)) * 10 ** np.linspace(0, -3, 9600)
    rooms[:, 0] = 1
    soundfile.write(finished.folder / "rooms/hall.wav", rooms[0], 16000)
    branch(finished, "r", "--noise", "noise", "--rooms", "rooms", settings="")

    exp = Experiment(finished.folder / "r")
    clean, copy = exp.features("train").fbank, ArrayStore(exp.root / "copies/2/fbank")
    assert all(len(copy[key]) == len(clean[key]) for key in copy)
    means = ArrayStore(exp.root / "copies/2/means")
    scene = [copy[key] for key, name in means.info["speakers"].items() if name == "0"]
    np.testing.assert_allclose(means["0"], speech_mean(scene), atol=0.1)

    def in_a_room(samples):
        return 0.2 * np.convolve(samples, rooms[1]), 16000

    before, after = (
        wer(asr.Recognizer.load(path), sample["dev-sample"][::2], in_a_room)
        for path in (model, exp.root / "model")
    )
    assert after < 0.7 * before

    soundfile.write(finished.folder / "noise/hum.wav", np.sin(np.arange(9000) / 20), 8000)
    refusal = finished.recipe("librispeech", "--exp", "r", status=1).stderr
    assert "recorded noises" in refusal
