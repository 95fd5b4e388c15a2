"""Decoding and the heavy stages under torchrun give what one process gives."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from asr.corpus.audio.recording import Recording
from asr.corpus.datadir import write_data_dir
from asr.corpus.sets import linked_groups, share_out
from asr.corpus.utterance import Utterance
from asr.nnet.acoustic import AcousticModel
from asr.recognition.decoding.loading import load_decoders
from asr.recognition.decoding.sources import Source
from asr.recognition.decoding.transcription import transcribe_all
from tests.fixtures.training import torchrun_command

# Rank 1 is killed as it is about to write its third file.
DYING = """
import os, runpy, signal, sys
from pathlib import Path
real, written = Path.replace, []

def replace(self, target):
    written.append(Path(target).suffix in (".json", ".msgpack"))
    if os.environ["RANK"] == "1" and sum(written) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(self, target)

Path.replace = replace
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""

# Stage 5 from within rank zero's work, as stage 1 runs it for the model that cuts long recordings.
NESTED = """
from pathlib import Path
from asr.experiment.folder import Experiment
from asr.experiment.resources import launched
from asr.experiment.runner.table import run_stages

with launched(1, "cpu") as resources:
    resources.on_rank_zero(lambda: run_stages(Experiment(Path("exp")), [5], resources))
"""


def two_ranks(shell, module, *arguments, killed=False):
    command = [sys.executable, *torchrun_command()]
    if not killed:
        return shell.run(*command, "-m", module, *arguments)
    (shell.folder / "dying.py").write_text(DYING)
    shell.run(
        "bash", "-c", '"$@" 2>/dev/null', "-", *command, "dying.py", module, *arguments, status=1
    )


def contents(folder, *patterns):
    paths = [path for pattern in patterns for path in folder.glob(pattern)]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_shares_are_even_and_keep_linked_utterances_together():
    rng = np.random.default_rng(0)
    utterances = [
        Utterance(
            str(n),
            Recording(f"file{n // 2}"),
            f"speaker{(n + 1) // 2 + n // 6}",
            end=rng.uniform(1, 9),
        )
        for n in range(120)
    ]
    groups = linked_groups(utterances, lambda u: [u.recording.source, u.speaker])
    assert [len(group) for group in groups] == [6] * 20
    shares = share_out(groups, 4)
    assert sorted(key for share in shares for key in share) == sorted(u.id for u in utterances)
    totals = [sum(u.end for u in utterances if u.id in share) for share in shares]
    assert max(totals) < 1.1 * min(totals)


def test_the_pieces_of_many_files_in_one_batch_give_the_same_words(model, sample, monkeypatch):
    utterances = [
        replace(u, speaker=u.id) if n % 2 else u for n, u in enumerate(sample["test-sample"][:7])
    ]
    decoders, sizes, real = load_decoders(model), [], AcousticModel.log_posteriors

    def transcripts():
        return {t.id: t.result for t in transcribe_all(decoders, list(map(Source.of, utterances)))}

    alone = transcripts()
    monkeypatch.setattr(AcousticModel, "batch_frames", 1200)
    monkeypatch.setattr(
        AcousticModel, "log_posteriors", lambda n, rows: sizes.append(len(rows)) or real(n, rows)
    )
    together = transcripts()
    assert max(sizes) > 2
    for key, transcript in alone.items():
        assert [(w.text, w.start) for w in together[key].words] == [
            (w.text, w.start) for w in transcript.words
        ]


@pytest.mark.slow
def test_decoding_goes_on_after_a_rank_is_killed(shell, model, sample):
    utterances = [
        replace(u, speaker=f"s{n // 4}") for n, u in enumerate(sample["test-sample"][:16])
    ]
    write_data_dir(shell.folder / "data", utterances)
    options = ["--model", model, "--data", "data", "--format", "json", "--jobs", 2, "--out"]
    shell.asr("decode", *options, "one")
    two_ranks(shell, "asr.decode", *options, "two", killed=True)
    stamps = {path: path.stat().st_mtime_ns for path in shell.folder.glob("two/*.json")}
    assert 2 <= len(stamps) < 16
    two_ranks(shell, "asr.decode", *options, "two", "--index", "index")
    assert contents(shell.folder / "two", "*.json") == contents(shell.folder / "one", "*.json")
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    assert len(list(shell.folder.glob("index/shards/[0-9]*"))) == 2


@pytest.mark.slow
def test_stages_2_to_4_go_on_with_another_number_of_ranks(shell):
    config = (shell.folder / "quick.toml").read_text().replace("copies = 0", "copies = 1")
    (shell.folder / "quick.toml").write_text(config)
    shell.recipe("librispeech", "--exp", "one", "--config", "quick.toml", "--stop-stage", 1)
    shutil.copytree(shell.folder / "one", shell.folder / "two")
    shell.recipe("librispeech", "--exp", "one", "--stop-stage", 4)
    two_ranks(shell, "asr.extract", "--exp", "two", killed=True)
    assert "features: resuming, with" in shell.asr("extract", "--exp", "two").stderr
    shell.asr("make_lang", "--exp", "two")
    two_ranks(shell, "asr.bootstrap", "--exp", "two", killed=True)
    assert "resuming, with" in two_ranks(shell, "asr.bootstrap", "--exp", "two").stderr
    patterns = [
        f"{name}/**/*.{end}" for name in ("feats", "ali", "copies") for end in ("bin", "npy")
    ]
    one, two = (contents(shell.folder / name, *patterns) for name in ("one", "two"))
    assert len(one) > 20 and one == two
    assert not (shell.folder / "two/parts").exists()


@pytest.mark.slow
def test_the_training_step_runs_on_every_rank(shell):
    released = Path(__file__).parents[1] / "released" / "v1"
    shutil.copytree(released, shell.folder / "exp", ignore=shutil.ignore_patterns("nnet"))
    (shell.folder / "one.toml").write_text("[train]\nepochs = 1")
    shell.asr("configure", "custom", "--exp", "exp", "--config", "one.toml")
    (shell.folder / "nested.py").write_text(NESTED)
    shell.run(sys.executable, *torchrun_command(), "nested.py")
    assert (shell.folder / "exp/nnet/final").is_dir()
