"""An archive that grows and changes loses no transcript and no hit, and doubles none."""

import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asr import decode, find
from asr.hmm.tree import Tree
from asr.output.transcript import Transcript
from asr.recognition.decoding.confusions import BOUNDARY, Confusions, Slots
from asr.recognition.index import store
from asr.recognition.index.search import Index

RELEASED = Path(__file__).parents[2] / "released"
MODEL = RELEASED / "v2/others/exported"
SPEECH, RATE = soundfile.read(RELEASED / "speech.flac", dtype="float32")
SAID, TURN = "HOW MANY SHOES ARE NEAR THE HOUSE", np.pad(SPEECH, (0, 5 * RATE - len(SPEECH)))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, turns=1):
    Path(name).parent.mkdir(exist_ok=True)
    soundfile.write(name, np.tile(TURN, turns), RATE)


def run(*arguments):
    assert not decode.main(["--model", str(MODEL), "--jobs", "1", *arguments])


def index_segment(start, end):
    Path("a.stm").write_text(f"a 1 ann {start} {end} anything\n")
    run("--index", "index", "--data", "a.stm")


def places():
    hits = Index(Path("index")).find("shoes", least=0.5)["shoes"]
    return sorted((Path(hit.document.audio).name, int(hit.start)) for hit in hits)


@pytest.mark.parametrize("flags", [[], ["--format", "json", "--phones"], ["--nbest", "2"]])
def test_a_second_run_prints_every_transcript_and_decodes_only_the_new(flags, capsys, monkeypatch):
    write("archive/b.wav", 2)
    run("--index", "index", "archive")
    write("archive/a.wav")
    run("--index", "index", "archive", *flags)
    capsys.readouterr()
    run("archive", *flags)
    plain = capsys.readouterr().out
    monkeypatch.delattr("asr.cli.model.load_decoders")
    run("--index", "index", "archive", *flags)
    assert capsys.readouterr().out == plain and plain.count(SAID) >= 3


def test_recordings_of_one_name_each_keep_their_file():
    def texts():
        return {path.name: path.read_text().count(SAID) for path in Path("out").glob("*.txt")}

    write("day1/talk.wav", 1)
    write("day2/talk.wav", 2)
    for day in ("day1", "day2", "day1", "day2"):
        run("--out", "out", day)
    assert texts() == {"talk.txt": 1, "talk~2.txt": 2}
    write("day2/talk.wav", 3)
    run("--out", "out", "day2")
    run("--out", "out", str(Path("day1").rename("moved")), "--beam", "11")
    assert texts() == {"talk.txt": 1, "talk~2.txt": 3}


def test_a_segment_replaces_only_its_own_stretch_wherever_it_is_moved():
    write("a.wav", 3)
    run("--index", "index", "a.wav")
    for start, end in [(0, 4), (5, 9), (4.8, 9.2)]:
        index_segment(start, end)
        assert places() == [("a.wav", 0), ("a.wav", 5), ("a.wav", 10)]


def test_a_renamed_file_is_found_once_and_a_copy_twice():
    write("a.wav")
    run("--index", "index", "a.wav")
    for old, new in ["ab", "ba"]:
        run("--index", "index", str(Path(f"{old}.wav").rename(f"{new}.wav")))
        assert places() == [(f"{new}.wav", 0)]
    run("--index", "index", shutil.copy("a.wav", "c.wav"))
    assert places() == [("a.wav", 0), ("c.wav", 0)]


def test_the_page_plays_no_edited_audio_and_names_a_refused_term(capsys):
    def page():
        capsys.readouterr()
        assert find.main(["--index", "index", "--format", "html", "shoes", "?!"]) == 1
        return capsys.readouterr().out

    write("a.wav")
    run("--index", "index", "a.wav")
    assert "<audio" in page() and "has no word to look for" in page() and "Not found" not in page()
    soundfile.write("a.wav", TURN[::-1], RATE)
    assert "<audio" not in page() and "has changed since" in page()


def test_more_shards_than_open_files():
    write("a.wav")
    run("--index", "index", "a.wav")
    (shard,) = Path("index/shards").glob("[0-9]*")
    for number in range(120):
        fields = store.SHARD.read(shard / "meta.json")
        fields["documents"] = [
            store.Document(*fields["documents"][0])._replace(audio=f"{number}", content=f"{number}")
        ]
        store.SHARD.write(
            shutil.copytree(shard, shard.with_name(f"{number}")) / "meta.json", fields
        )
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (len(list(Path("/dev/fd").iterdir())) + 40, limits[1])
    )
    try:
        assert len(places()) == 121
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_with_subwords_a_word_of_one_letter_is_found_and_not_inside_others():
    model = RELEASED / "v2/others/encoder-subwords"
    ids = Tree.load(model / "tree").phone_set.unit_ids | {" ": BOUNDARY}
    symbols = np.array([ids[letter] for letter in " ARE A SEA"])
    times = np.arange(len(symbols))[:, None] + [0, 1]
    units = Slots(times, np.ones(len(symbols)), symbols, np.full(len(symbols), 0.95))
    store.prepare_index(Path("index"), model)
    writer = store.IndexWriter(Path("index"), model)
    document = store.Document("a", 0, "", None, None, 0, "", "", 10)
    writer.add(document, Transcript((), 10), [Confusions(Slots.joined([]), units)])
    writer.close()
    (hit,) = Index(Path("index")).find("a", least=0.05)["a"]
    assert (hit.start, hit.score) == (4, pytest.approx(0.95**3, abs=0.02))


@pytest.mark.parametrize("seed", range(5))
def test_coverage_is_the_union_of_its_stretches(seed):
    rng, coverage, covered = np.random.default_rng(seed), store.Coverage(), np.zeros(110, bool)
    for start, length in rng.integers(1, (100, 9), (25, 2)).tolist():
        document = store.Document("a", 0, "a.wav", None, None, start, "hash", "", start + length)
        assert (
            coverage.replaces(document, start, document.end) == covered[start : document.end].all()
        )
        coverage.add(document)
        covered[start : document.end] = True
