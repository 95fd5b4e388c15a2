"""`asr dump`, on the tiny released experiment. Some tests need Kaldi's programs on PATH."""

import gzip
import shutil
import subprocess
from pathlib import Path

import kaldi_native_io as kaldi
import kaldifst
import numpy as np
import pytest
from praatio import textgrid

from asr import dump, train
from asr.base.errors import AsrError
from asr.experiment.folder import Experiment
from asr.experiment.stages.examples import examples_of
from asr.hmm.kaldi.lattices import Piece, lattice_entry
from asr.hmm.search.lattice import Lattice
from asr.training.history import finished_model

RELEASED = Path(__file__).parents[2] / "released" / "v1"
needs_kaldi = pytest.mark.skipif(not shutil.which("lattice-best-path"), reason="needs Kaldi")
FORK = Lattice.build(
    [0, 0, 1, 2], [1, 1, 2, 3], [0, 1, 2, -1], [4, 6, 5, 9], [10, 5, 1, 1], [1, 2, 0, 0]
)


def run_dump(exp, out, *flags):
    dump.main(["--exp", str(exp), "--out", str(out), "--jobs", "1", *flags])


@pytest.fixture(scope="module")
def exp(tmp_path_factory):
    root = shutil.copytree(RELEASED, tmp_path_factory.mktemp("dump") / "exp")
    ids = table((root / "data/train/text").read_text())
    (root / "data/train/wav.scp").write_text("".join(f"{key} /gone/{key}.wav\n" for key in ids))
    return root


@pytest.fixture(scope="module")
def out(exp):
    run_dump(exp, exp.parent / "out")
    return exp.parent / "out"


def table(text):
    return {key: fields for key, *fields in map(str.split, text.splitlines())}


def spelled(folder, numbered):
    words = {fields[0]: word for word, fields in table((folder / "words.txt").read_text()).items()}
    return {key: [words[str(number)] for number in numbers] for key, numbers in numbered.items()}


def kaldi_prints(command, folder):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "WARNING" not in done.stderr, done.stderr
    return done.stdout


def shortest_path(entry, scale):
    """By OpenFst."""
    lines = []
    for *head, weight in (line.split("\t") for line in entry.splitlines()[1:] if line):
        graph, acoustic, _ = weight.split(",")
        lines.append(" ".join([*head, str(float(graph) + scale * float(acoustic))]))
    path = kaldifst.shortest_path(kaldifst.compile("\n".join(lines), acceptor=True))
    return kaldifst.get_linear_symbol_sequence(path)[2]


def test_features_and_labels_are_those_that_training_sees(exp, out):
    examples = examples_of(Experiment(exp), "train")
    with (
        kaldi.RandomAccessFloatMatrixReader(f"scp:{out}/features/train.scp") as features,
        kaldi.SequentialInt32VectorReader(f"ark:{out}/labels/train.ark") as reader,
    ):
        labels = dict(reader)
        assert list(labels) == [key for key in examples.ids if not key.startswith("(noise")]
        for index, key in enumerate(labels):
            assert labels[key] == examples.labels(index).tolist()
            expected = examples.features(index, 0, len(labels[key]), None)
            np.testing.assert_array_equal(features[key], expected)


def test_the_archives_train_a_network(out, tmp_path, make_config):
    flags = ["--feats", f"{out}/features/train.scp", "--ali", f"{out}/labels/train.ark"]
    flags += [
        "--dev-feats",
        f"{out}/features/heldout.ark",
        "--dev-ali",
        f"{out}/labels/heldout.ark",
    ]
    flags += ["--num-pdfs", (out / "labels/num_pdfs").read_text().strip(), "--gpus", "cpu"]
    train.main([*flags, *make_config(epochs=1, batch_size=64), "--exp", str(tmp_path / "exp")])
    assert finished_model(tmp_path / "exp/nnet")


def test_alignments_have_the_transcripts_words_where_the_labels_are_not_silence(exp, out):
    texts = table((exp / "data/train/text").read_text())
    labels = table((out / "labels/train.ark").read_text())
    rows = [line.split() for line in (out / "ctm/words.ctm").read_text().splitlines()]
    for key in labels:
        own = [(float(row[2]), float(row[3]), row[4]) for row in rows if row[0] == key]
        assert [word for *_, word in own] == texts[key]
        spoken = np.zeros(len(labels[key]), bool)
        for start, duration, _ in own:
            spoken[round(100 * start) : round(100 * (start + duration))] = True
        np.testing.assert_array_equal(spoken, np.array(labels[key], int) > 2)
        grid = textgrid.openTextgrid(out / f"textgrid/{key}.TextGrid", False)
        assert [(e.start, e.label) for e in grid.tiers[0].entries] == [(s, w) for s, _, w in own]
    assert len((out / "ctm/phones.ctm").read_text().splitlines()) > 2 * len(rows)


def test_lhotses_manifests_are_valid_and_have_the_words_times(exp, out, tmp_path, write_audio):
    lhotse = pytest.importorskip("lhotse")
    assert not (out / "lhotse").exists()  # since the audio is gone
    root = shutil.copytree(exp, tmp_path / "exp")
    audio = write_audio(tmp_path / "a.wav", 10)
    for text in root.glob("data/*/text"):
        lines = (f"{key} {audio}\n" for key in table(text.read_text()))
        text.with_name("wav.scp").write_text("".join(lines))
    run_dump(root, tmp_path / "out", "--only", "lhotse")
    recordings, supervisions = map(lhotse.load_manifest, sorted(tmp_path.glob("out/*/*_train.*")))
    lhotse.validate_recordings_and_supervisions(recordings, supervisions)
    key, _, start, length, word = (out / "ctm/words.ctm").read_text().splitlines()[-1].split()
    assert supervisions[key].alignment["word"][-1][:3] == (word, float(start), float(length))


def test_utterances_cut_from_one_recording_share_a_textgrid_in_its_time(exp, out, tmp_path):
    cut = shutil.copytree(exp, tmp_path / "exp")
    texts = table((cut / "data/train/text").read_text())
    (cut / "data/train/wav.scp").write_text("story /gone/story.wav\n")
    spans = (f"{key} story {100 * n} {100 * n + 50}\n" for n, key in enumerate(texts, 1))
    (cut / "data/train/segments").write_text("".join(spans))
    run_dump(cut, tmp_path / "out", "--only", "textgrid")
    (path,) = tmp_path.glob("out/textgrid/*.TextGrid")
    tiers = textgrid.openTextgrid(path, False).tiers
    starts = {(round(e.start, 2), e.label) for tier in tiers for e in tier.entries}
    key, _, start, _, word = (out / "ctm/words.ctm").read_text().splitlines()[-1].split()
    assert (round(100 * (list(texts).index(key) + 1) + float(start), 2), word) in starts


def test_the_lattices_shortest_paths_are_ours(out):
    folder = out / "lattices/dev"
    entries = gzip.decompress((folder / "lat.1.gz").read_bytes()).decode().split("\n\n")[:-1]
    scale = float((folder / "acoustic_scale").read_text())
    found = {entry.split()[0]: shortest_path(entry, scale) for entry in entries}
    assert spelled(folder, found) == table((folder / "best_paths").read_text())
    assert all(found.values())
    assert found.keys() == table((folder / "text").read_text()).keys()


def test_pieces_are_joined_and_every_path_is_as_long_as_the_speech():
    entry = lattice_entry("a", [Piece(3, 13, FORK), Piece(20, 32, FORK)], word_penalty=0.5)
    assert shortest_path(entry, 0.1) == [1, 3, 1, 3]
    assert shortest_path(entry, 1.0) == [2, 3, 2, 3]
    times = {"0": 0}
    for source, target, _, weight in map(str.split, entry.splitlines()[1:-2]):
        arrival = times[source] + weight.split(",")[2].count("1")
        assert times.setdefault(target, arrival) == arrival
    assert max(times.values()) == 32
    assert "\t1.5,10," in entry


@needs_kaldi
def test_kaldi_reads_the_archives_and_finds_our_best_paths(out):
    lengths = table(kaldi_prints("feat-to-len scp:features/train.scp ark,t:-", out))
    labels = table(kaldi_prints("copy-int-vector ark:labels/train.ark ark,t:-", out))
    assert {key: int(n) for key, (n,) in lengths.items()} == {k: len(v) for k, v in labels.items()}

    folder = out / "lattices/dev"
    lattices = '--acoustic-scale=$(cat acoustic_scale) "ark:gunzip -c lat.1.gz |"'
    found = table(kaldi_prints(f"lattice-best-path {lattices} ark,t:-", folder))
    assert spelled(folder, found) == table((folder / "best_paths").read_text())
    assert kaldi_prints(f"lattice-to-ctm-conf {lattices} -", folder)


@needs_kaldi
def test_kaldi_takes_joined_and_empty_lattices(tmp_path):
    joined = lattice_entry("a", [Piece(3, 13, FORK), Piece(20, 32, FORK)], 0.0)
    (tmp_path / "lat").write_text(joined + lattice_entry("silent", [], 0.0))
    for program in ("lattice-best-path", "lattice-mbr-decode"):
        found = table(kaldi_prints(f"{program} ark:lat ark,t:-", tmp_path))
        assert found == {"a": ["2", "3", "2", "3"], "silent": []}


def test_only_an_earlier_dump_is_replaced(exp, tmp_path):
    with pytest.raises(AsrError, match="lattices: holds something other than a dump"):
        run_dump(exp, exp)
    assert not (exp / "features").exists()
    (tmp_path / "ctm").mkdir()
    (tmp_path / "ctm/words.ctm").write_text("mine")
    with pytest.raises(AsrError, match="was not written by asr"):
        run_dump(exp, tmp_path, "--only", "ctm")
    (tmp_path / "ctm/words.ctm").rename(tmp_path / "ctm/mine.ctm")
    for kind in ("ctm", "labels", "ctm"):
        run_dump(exp, tmp_path, "--only", kind)
    assert (tmp_path / "ctm/mine.ctm").read_text() == "mine"
    assert (tmp_path / "labels/train.ark").exists()
    with pytest.raises(AsrError, match="choose from dev"):
        run_dump(exp, tmp_path, "--sets", "test")
