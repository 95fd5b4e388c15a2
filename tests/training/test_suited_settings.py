"""What a new run chooses without being asked: for a large encoder, and for several cards."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import soundfile
import transformers

from asr.experiment import presets
from asr.experiment.folder import Experiment
from asr.experiment.resources import Resources
from asr.experiment.runner import training
from asr.experiment.runner.nested import copies_for
from asr.experiment.runner.setup import Request, configure, store_config
from asr.features.encoder import describe_encoder

RELEASED = Path(__file__).parents[1] / "released" / "v1"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(RELEASED.parents[2] / "data/sample/librispeech-lexicon.txt", ".")
    return shutil.copytree(RELEASED, Path("exp"), ignore=shutil.ignore_patterns("nnet", "model"))


@pytest.mark.parametrize(
    ("config", "typed", "rate"),
    [
        (transformers.WhisperConfig(d_model=768, encoder_layers=12), "", 2e-4),
        (transformers.WhisperConfig(d_model=1024, encoder_layers=24), "", 5e-5),
        (transformers.Wav2Vec2BertConfig(), "[encoder]\nlayers = [4]", 5e-5),
        (transformers.Wav2Vec2BertConfig(), "[train]\nencoder_lr = 2e-4", 2e-4),
    ],
)
def test_a_large_encoder_gets_a_lower_rate_unless_one_is_set(root, config, typed, rate):
    config.save_pretrained("encoder")
    Path("own.toml").write_text(typed)
    options = {"download": "mini", "encoder": str(Path("encoder").resolve())}
    exp = configure(
        "librispeech", Path("new"), options, Request(config=Path("own.toml"), train_encoder=True)
    )
    assert exp.settings.train.encoder_lr == rate


@pytest.mark.parametrize(
    ("config", "device", "frozen"),
    [
        (transformers.WhisperConfig(), "cpu", False),
        (transformers.Wav2Vec2BertConfig(), "cpu", True),
        (transformers.Wav2Vec2BertConfig(), "cuda:0", False),
    ],
)
def test_with_neither_flag_the_recipe_chooses_says_so_and_keeps_its_choice(
    root, monkeypatch, caplog, config, device, frozen
):
    config.save_pretrained("encoder")
    monkeypatch.setattr("asr.nnet.devices.training_devices", lambda gpus: [device])
    options = {"download": "mini", "encoder": str(Path("encoder").resolve())}
    with caplog.at_level("INFO"):
        exp = configure("librispeech", Path("new"), options)
    assert (exp.inputs.freeze_encoder, not exp.settings.train.encoder_lr) == (frozen, frozen)
    assert ("encoder: frozen" if frozen else "encoder: it is trained") in caplog.text

    monkeypatch.setattr("asr.nnet.devices.training_devices", lambda gpus: ["cpu", "other"])
    assert configure("librispeech", Path("new"), options).config == exp.config
    trained = configure("librispeech", Path("new"), options, Request(train_encoder=True))
    assert trained.settings.train.encoder_lr


@pytest.mark.parametrize(
    ("size", "frames", "passes"), [("minutes", 1600, 1), ("100-hours", 32000, 4)]
)
def test_a_large_encoder_s_batch_is_not_tiny_and_its_passes_fit_a_card(size, frames, passes):
    train = presets.for_encoder(presets.read_preset(size), size, frozen=False, large="hubert").train
    assert (train.batch_frames, train.accumulate) == (frames, passes)


@pytest.mark.parametrize(
    ("hours", "cards", "rows"), [(5.3, 1, None), (5.3, 3, 144), (5.3, 8, 144), (1.6, 3, None)]
)
def test_the_batch_grows_with_the_cards_while_enough_updates_remain(hours, cards, rows):
    train = presets.read_preset("5-hours").train
    assert presets.batch_for_cards(train, hours * 360_000, cards).get("batch_size") == rows


@pytest.mark.parametrize(
    ("devices", "flags", "factor"),
    [([0, 1, 2], {}, 3), ([0, 0, 0], {}, 1), ([0, 1, 2], {"batch_size": 48}, 1)],
)
def test_a_new_run_records_its_larger_batch_once(root, monkeypatch, devices, flags, factor):
    monkeypatch.setattr(presets, "FEWEST_UPDATES", 1)
    monkeypatch.setattr(Resources, "devices", [f"cuda:{number}" for number in devices])
    old, train = Experiment(root), presets.read_preset("5-hours").train
    settings, preset = (
        replace(old.settings, train=train),
        replace(old.config.preset, size="5-hours"),
    )
    store_config(root, replace(old.config, settings=settings, preset=preset), old, Request())
    for _ in range(2):
        training.record_flags(root, flags, True, "", Resources())
        recorded = Experiment(root).settings.train
        assert (recorded.batch_size, recorded.batch_frames) == (48 * factor, 12000 * factor)


@pytest.mark.parametrize(
    ("dim", "hours", "typed", "copies"),
    [(1024, 4, "", 0), (1024, 1.2, "", 2), (512, 4, "", 2), (1024, 4, "copies = 1", 1)],
)
def test_a_large_frozen_encoder_is_spared_copies_of_a_long_archive(root, dim, hours, typed, copies):
    transformers.Wav2Vec2BertConfig().save_pretrained("encoder")
    Path("own.toml").write_text(f"[augment]\n{typed}")
    soundfile.write("a.wav", [0.0] * 16000, 16000)
    Path("a.tsv").write_text("path\ttext\na.wav\tyes\n")
    options = {"train": (str(Path("a.tsv").resolve()),), "freeze_encoder": True}
    options["encoder"] = str(Path("encoder").resolve())
    exp = configure("custom", Path("new"), options, Request(config=Path("own.toml")))
    describe_encoder(exp.paths.encoder, "encoder", dim, 500)
    assert copies_for(exp, hours) == copies
