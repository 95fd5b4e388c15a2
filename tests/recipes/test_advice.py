"""Each command that a diagnosis can suggest runs to its end, as it is printed.

The experiments are tiny, and the stages run in this process: test_from.py has one in a shell.
"""

import contextlib
import io
import json
import shlex
import shutil
from collections import Counter
from importlib import import_module
from pathlib import Path

import pympi
import pytest

from asr.experiment.folder import Experiment
from asr.experiment.runner import setup
from asr.experiment.stages.copies import perturber_of
from asr.experiment.stages.diagnosis import ARCHIVE, ENCODER, ENGLISH_LM, SPEECH, TEXT, remedies_for
from asr.language.lm.arpa import write_arpa
from asr.language.lm.heldout import measure
from asr.language.lm.kneser_ney import estimate
from asr.language.lm.ngram import NgramModel
from asr.nnet.encoder import TorchEncoder
from asr.nnet.loading import load_encoder
from asr.output.report.diagnosis import REMEDIES, Fit
from asr.recognition.model.vocabulary import Vocabulary
from asr.training.history import read_history
from tests.fixtures.causal_lms import save_tiny_lm

pytestmark = pytest.mark.slow

SAMPLE = Path(__file__).parents[2] / "data" / "sample"
TINY = """
[gmm]
num_pdfs = 130
num_gaussians = 200
mono_iterations = 4
iterations = 2
[augment]
copies = 0
[train]
optimizer = "adamw"
layers = 1
hidden_size = 32
bottleneck = 0
conv_channels = 0
batch_size = 8
lr = 0.01
epochs = 3
[search]
beam = 8
lattice_beam = 2
[tuning]
prior_scales = [0.8]
"""
ONLY_IN_THE_ARPA = "SHOES SHOES SHOES"


def run(line):
    """What a shell would do with `asr ... && asr ...`. Returns what it printed."""
    printed = io.StringIO()
    for command in line.split(" && "):
        words = shlex.split(command)
        name, *options = words[words.index("asr") + 1 :]  # or `python -m asr`, if not installed
        calls = [(f"asr.{name}", options)]
        if name == "recipe":
            with contextlib.redirect_stdout(io.StringIO()) as script:
                import_module("asr.configure").main(options)
            stages = map(shlex.split, script.getvalue().splitlines())
            calls = [(stage[5], stage[6:]) for stage in stages]  # stage N TITLE python -m MODULE
        for module, arguments in calls:
            with contextlib.redirect_stdout(printed):
                assert not import_module(module).main(arguments)
    return printed.getvalue()


def remedies(root):
    exp = Experiment(Path(root))
    return remedies_for(exp, Vocabulary.load(exp.paths.graph), Fit("over-trained", "", 2))


def results(root):
    return json.loads(Path(root, "results.json").read_text())


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory, tiny_encoder, sample, write_folder):
    """With `english`, of the LibriSpeech recipe, and `own`, by letters. The hub's models are
    stood in for by folders of their names."""
    with contextlib.chdir(tmp_path_factory.mktemp("advice")):
        for part in ("train-sample", "dev-sample"):
            speaker = min((SAMPLE / "LibriSpeech" / part).iterdir())
            shutil.copytree(speaker, Path("corpus/LibriSpeech", part, speaker.name))
        shutil.copy(SAMPLE / "librispeech-lexicon.txt", "corpus")
        write_folder(Path("train"), sample["train"][:12])
        write_folder(Path("dev"), sample["dev-sample"][:6])
        shutil.copytree(tiny_encoder("whisper"), ENCODER)
        shutil.copytree(save_tiny_lm(tmp_path_factory.mktemp("lm")), ENGLISH_LM)
        Path("tiny.toml").write_text(TINY)
        Path(TEXT).mkdir()
        Path(TEXT, "book.txt").write_text("The houses are near.\n")
        write_arpa(estimate([ONLY_IN_THE_ARPA.split(), ["THE", "HOUSE"]], 3), Path("lm.arpa"))
        options = "--config tiny.toml --jobs 1 --gpus cpu"
        run(f"asr recipe librispeech --corpus corpus --exp english {options}")
        run(f"asr recipe custom --train train --dev dev --whole-words --exp own {options}")
        yield


def test_the_two_experiments_have_every_remedy_but_the_download_and_an_encoders():
    others = {"real speech", "larger encoder", "trained encoder"}
    assert {*remedies("english"), *remedies("own")} == REMEDIES.keys() - others


def test_a_small_frozen_encoder_is_trained_or_replaced(tiny_encoder):
    shutil.copytree(tiny_encoder("whisper"), "whisper-tiny")
    options = "--encoder whisper-tiny --freeze-encoder --config tiny.toml"
    assert "frozen: not" in run(f"asr recipe custom --from own --exp small {options}")
    printed = " ".join(run(remedies("small")["trained encoder"]).split())
    assert "and then trained on yours" in printed
    assert "trained encoder" not in remedies("small-trained")
    run(remedies("small")["larger encoder"])
    assert results("small-encoder")["pretrained_encoder"] == Path(ENCODER).name


def test_words_that_subwords_can_spell_are_new_until_a_text_has_them(sample):
    said = [word for utterance in sample["dev-sample"][:6] for word in utterance.text.split()]
    trained = {word for utterance in sample["train"][:12] for word in utterance.text.split()}
    new = [word for word in said if word not in trained]
    printed = run("asr recipe custom --from own --exp pieces --subwords 60")
    assert f"{len(new) / len(said):.1%} of the dev words are in no text" in printed
    Path("one-word.txt").write_text(new[0])
    printed = run("asr recipe custom --from pieces --exp read --subwords 60 --lm-text one-word.txt")
    assert f"{(len(new) - new.count(new[0])) / len(said):.1%} of the dev words are in no" in printed


@pytest.mark.parametrize(
    ("source", "remedy", "made", "changed"),
    [
        ("english", "letters", "english-subwords", "subwords"),
        ("english", "neural lm", "english-neural-lm", "neural_lm"),
        ("english", "more text", "english-text", "lm_text"),
        ("own", "subwords", "own-subwords", "subwords"),
        ("own", "encoder", "own-encoder", "encoder"),
    ],
)
def test_a_change_of_options_gives_a_scored_experiment(source, remedy, made, changed, monkeypatch):
    monkeypatch.setattr(setup, "for_encoder", lambda settings, *_: settings)  # it stays tiny
    run(remedies(source)[remedy])
    assert getattr(Experiment(Path(made)).inputs, changed)
    assert results(made)["wer"].keys() == results(source)["wer"].keys()


@pytest.mark.parametrize("options", ["", "--freeze-encoder"])
def test_untranscribed_audio_is_trained_on_with_an_encoder(sample, options, monkeypatch):
    Path(ARCHIVE).mkdir(exist_ok=True)
    for utterance in sample["train"][14:20]:
        shutil.copy(utterance.recording.source, ARCHIVE)
    Path("all.toml").write_text(f"{TINY}[untranscribed]\nleast_confidence = 0.0\n")
    first, more = f"heard{len(options)}", f"--encoder {ENCODER} {options} --config all.toml"
    run(f"asr recipe custom --from own --exp {first} {more}")
    encode, heard = TorchEncoder._encode, Counter()

    def counting(self, rows):
        heard.update(row.tobytes() for row in rows)
        return encode(self, rows)

    monkeypatch.setattr(TorchEncoder, "_encode", counting)
    run(remedies(first)["untranscribed"])
    assert results(f"{first}-untranscribed")["second_round"]["minutes"]["used"] > 0
    second = Path(f"{first}-untranscribed/round2/exp")
    assert (second / "nnet/final/encoder").is_dir() == (not options)
    if options:  # to guess, to align and to train, a frozen encoder hears a piece once
        inner = Experiment(second)
        audio, encoder = perturber_of(inner, "train"), load_encoder(inner.paths.encoder)
        before, heard = heard, Counter()
        encoder.encode(list(map(audio.clean, audio.utterances)), audio.rate)
        assert len(heard) > 12 and {before[row] for row in heard} == {1}
        assert not list(second.parents[1].glob("**/encoder-cache/train/*/*.npy"))


def test_corrected_transcripts_are_trained_on():
    shutil.copytree("train", "growing-corpus")
    run("asr recipe custom --from own --exp growing --train growing-corpus")
    min(Path("growing-corpus").rglob("*.txt")).write_text("How many zebras are near the house")
    run(remedies("growing")["corrected"])
    assert "zebras" in Path("growing-corrected/data/train/text").read_text()


def test_a_corrected_draft_is_more_speech(sample):
    Path("archive").mkdir()
    for utterance in sample["train"][12:14]:
        shutil.copy(utterance.recording.source, "archive")
    run(f"asr decode --model own/model --format eaf --out {SPEECH} archive --jobs 1")
    path = min(Path(SPEECH).glob("*.eaf"))
    draft = pympi.Eaf(str(path))
    sentences = draft.tiers["sentences"][0]
    key, (start, end, _, svg) = next(iter(sentences.items()))
    sentences[key] = start, end, "Zebras", svg
    path.unlink()
    draft.to_file(str(path))
    run(remedies("own")["more speech"])
    texts = Path("own-more/data/train/text").read_text().splitlines()
    assert (len(texts), sum(text.endswith(" Zebras") for text in texts)) == (13, 1)


def test_fewer_and_then_more_epochs():
    run(remedies("own")["fewer epochs"])
    assert len(read_history(Path("own-shorter/nnet"))) == 2
    before = results("own-shorter")["scores"]
    run(remedies("own-shorter")["more epochs"])
    assert len(read_history(Path("own-shorter/nnet"))) >= 8
    assert results("own-shorter")["scores"] != before


def shoes_after_shoes(folder):
    lm = NgramModel.load(Path(folder))
    return measure(lm, [ONLY_IN_THE_ARPA.split()])["perplexity"], set(lm.words)


def test_more_text_is_mixed_with_the_arpa_file():
    run("asr recipe librispeech --from english --exp arpa --lm lm.arpa")
    assert "letters" not in remedies("arpa")
    run(remedies("arpa")["more text"])
    run(f"asr recipe librispeech --from english --exp text-alone --lm-text {TEXT} --stop-stage 3")
    mixed, words = shoes_after_shoes("arpa-text/model/lm")
    assert "HOUSES" in words
    assert mixed < shoes_after_shoes("text-alone/lm/ngrams")[0] / 1.2


def test_more_text_is_mixed_with_the_rescoring_lm():
    run("asr recipe librispeech --from english --exp rescored --rescore-lm lm.arpa")
    run(remedies("rescored")["more text"])
    assert "HOUSES" in shoes_after_shoes("rescored-text-model/rescore_lm")[1]


def test_stage_3_and_the_diagnosis_count_the_same_unknown_words():
    """XQ is in this LM, but has no pronunciation, so it cannot be written."""
    (transcripts,) = Path("corpus/LibriSpeech/dev-sample").rglob("*.txt")
    said = [line.split()[1:] for line in transcripts.read_text().splitlines()]
    shutil.copytree("corpus", "odd-corpus")
    Path("odd-corpus", *transcripts.parts[1:]).write_text(
        transcripts.read_text().replace("\n", " XQ\n")
    )
    write_arpa(estimate([[*words, "XQ"] for words in said], 2), Path("odd.arpa"))
    printed = run(
        "asr recipe librispeech --from english --exp odd --corpus odd-corpus --lm odd.arpa"
    )
    share = len(said) / sum(len(words) + 1 for words in said)
    assert Experiment(Path("odd")).require("lm").results["dev"][0]["oov"] == pytest.approx(share)
    assert f"{share:.1%} of the dev words are outside" in printed


def test_a_leak_shows_in_the_summary_the_results_the_page_and_the_comparison(sample):
    Path("leak.txt").write_text("".join(f"{u.text}\n" for u in sample["dev-sample"][:4]))
    printed = run("asr recipe custom --from own --exp leaked --lm-text leak.txt")
    assert "too good" in printed
    assert results("leaked")["leaked"] == {"dev": 4}
    page = Path("leaked/report.html").read_text()
    assert "holds 4 of these 6 utterances" in page
    assert str(Path.cwd()) not in page
    assert "an LM's text holds them: 4" in run("asr compare own leaked")
