"""Corpora as others publish them: lists of records, Parquet, Lhotse, and their splits."""

import gzip
import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from asr.base.errors import AsrError
from asr.corpus.audio.recording import Recording
from asr.corpus.audio.samples import read_audio
from asr.corpus.datadir import read_data_dir, write_data_dir
from asr.corpus.lhotse import write_lhotse
from asr.corpus.options import DEFAULT_OPTIONS, CorpusOptions
from asr.corpus.sources import read_corpus, read_scored, read_training
from asr.corpus.utterance import Utterance


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def timed(utterances):
    return [(u.start, u.end, u.speaker if u.speaker != u.id else "", u.text) for u in utterances]


def sets_of(path, options=DEFAULT_OPTIONS):
    (train,), scored, _ = read_training([path], options)
    return {name: [u.text for u in own] for name, own in {"train": train, **scored}.items()}


RECORDS = [{"path": "a.wav", "text": "no"}, {"path": "b.wav", "text": "1.10"}]
DOCUMENTS = {
    "list.json": json.dumps(RECORDS, indent=1),
    "one line.json": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}, indent=1),
    "by id.json": json.dumps({r["path"][0]: r for r in RECORDS}),
    "by file.json": '{"a.wav": "no",\n"b.wav": 1.10}\n',
    "list.yaml": "- {path: a.wav, text: no, speaker: ~}\n- path: b.wav\n  text: 1.10\n",
    "by file.yml": "a.wav: &first\n  text: no\nb.wav:\n  text: 1.10\n  like: *first\n",
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_lists_and_mappings_of_records(tmp_path, save, name):
    found = read_corpus(save(tmp_path / name, DOCUMENTS[name]))
    assert [(u.id, u.speaker, u.text) for u in found] == [("a", "a", "no"), ("b", "b", "1.10")]


@given(st.lists(st.text("ano é:#-'\"~[{*&1.", min_size=1) | st.just("null"), min_size=1))
def test_whatever_a_yaml_writer_writes(tmp_path_factory, texts):
    records = {f"{number:03d}.wav": {"text": text} for number, text in enumerate(texts)}
    path = write(tmp_path_factory.getbasetemp() / "written.yaml", yaml.safe_dump(records))
    assert [u.text for u in read_corpus(path)] == [text.strip() for text in texts]


def test_tier_names_the_column_of_text(tmp_path, write_audio):
    clip = write_audio(tmp_path / "wav/a.wav")
    path = write(tmp_path / "train.yml", 'a.wav:\n  gloss: pig\n  ipa: "xu\\x1Dpi"\n')
    with pytest.raises(AsrError, match=r"--tier: .*gloss \('pig'\), ipa"):
        read_corpus(tmp_path)
    (found,) = read_corpus(path, CorpusOptions(tiers=["ipa"]))
    assert (found.text, found.recording.source) == ("xupi", str(clip))


def test_a_manifest_from_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=(json.dumps(RECORDS),), daemon=True).start()
    assert [u.text for u in read_corpus(pipe)] == ["no", "1.10"]


def test_must_c(tmp_path, write_audio):
    for split in ("train", "dev", "tst-COMMON"):
        write_audio(tmp_path / f"data/{split}/wav/ted_{split}.wav", 0.1)
        rows = (
            f"- {{duration: 2, offset: {at}, speaker_id: A, wav: ted_{split}.wav}}\n"
            for at in (3, 0)
        )
        write(tmp_path / f"data/{split}/txt/{split}.yaml", "".join(rows))
        write(tmp_path / f"data/{split}/txt/{split}.en", f"late {split}\nearly\n")
        german = write(tmp_path / f"data/{split}/txt/{split}.de", "eins\n")
    with pytest.raises(AsrError, match=r"--text-suffix: \.de \.en"):
        read_corpus(tmp_path)
    with pytest.raises(AsrError, match="1 lines for the 2 rows"):
        read_corpus(german.with_suffix(".yaml"), CorpusOptions(text_suffix=".de"))
    test = read_scored("test", tmp_path, CorpusOptions(text_suffix=".en"))
    assert timed(test) == [(0, 2, "A", "early"), (3, 5, "A", "late tst-COMMON")]
    assert test[0].recording.source == str(tmp_path / "data/tst-COMMON/wav/ted_tst-COMMON.wav")


def test_fleurs(tmp_path, write_audio):
    for number, split in enumerate(("train", "dev", "test")):
        clip = write_audio(tmp_path / f"audio/{split}/{number}.wav", 0.1)
        write(tmp_path / f"{split}.tsv", f'7\t{number}.wav\t"A" {split}.\ta\ta |\t1600\tMALE\n')
    assert sets_of(tmp_path) == {name: [f'"A" {name}.'] for name in ("train", "dev", "test")}
    assert read_corpus(tmp_path / "test.tsv")[0].recording.source == str(clip)


def test_spontaneous_speech(tmp_path, write_audio, logged):
    splits = ("train", "dev", "test", "unassigned")
    clips = [write_audio(tmp_path / f"audios/{split}.wav", 0.1) for split in splits]
    rows = "".join(f"c\t1\t{split}.wav\t100\tWhy?\t{split}\t{split}\n" for split in splits)
    header = "client_id\taudio_id\taudio_file\tduration_ms\tprompt\ttranscription\tsplit\n"
    path = write(tmp_path / "ss-corpus-en.tsv", header + rows)
    write(tmp_path / "ss-reported-audios-en.tsv", "audio_file\treason\ndev.wav\tother\n")
    write(tmp_path / "ss-corpus-en.qa-summary.json", '{"rows": 4}')
    assert sets_of(tmp_path) == sets_of(path) == {name: [name] for name in splits[:3]}
    assert "1 utterances are in no split" in logged[0]
    assert {u.recording.source for u in read_corpus(path)} == set(map(str, clips))


def test_common_voice_is_read_by_its_splits_alone(tmp_path, write_audio):
    for name in ("train", "dev", "test", "validated", "other"):
        write_audio(tmp_path / f"en/clips/{name}.wav", 0.1)
        write(tmp_path / f"en/{name}.tsv", f"path\tsentence\n{name}.wav\t{name}\n")
    assert sets_of(tmp_path) == {name: [name] for name in ("train", "dev", "test")}
    write(tmp_path / "fr/train.tsv", "path\tsentence\na.wav\toui\n")
    with pytest.raises(AsrError, match=r"several corpora.*fr/train\.tsv"):
        read_corpus(tmp_path)


def test_decoding_a_folder_takes_also_the_audio_that_its_manifest_lacks(tmp_path, write_audio):
    for name in "ab":
        write_audio(tmp_path / f"{name}.wav", 0.1)
    write(tmp_path / "list.csv", "id,path,text\nfirst,a.wav,x\nlost,c.wav,y\n")
    assert [u.id for u in read_corpus(tmp_path, need_text=False)] == ["b", "first"]


def test_folders_and_data_directories_named_for_splits(tmp_path, write_audio):
    for split, speaker in (("TRAIN", "ann"), ("TRAIN", "Val"), ("TEST", "bob")):
        clip = write_audio(tmp_path / f"plain/{split}/{speaker}/{speaker}.wav", 0.1)
        write(clip.with_suffix(".txt"), speaker)
    assert sets_of(tmp_path / "plain") == {"train": ["Val", "ann"], "test": ["bob"]}
    assert [u.speaker for u in read_corpus(tmp_path / "plain")] == ["Val", "ann", "bob"]
    assert sets_of(tmp_path / "plain/TRAIN") == {"train": ["Val", "ann"]}
    with pytest.raises(AsrError, match="none for dev"):
        read_scored("dev", tmp_path / "plain", DEFAULT_OPTIONS)
    for split in ("train", "dev"):
        write(tmp_path / f"data/{split}/wav.scp", f"{split} {split}.wav\n")
        write(tmp_path / f"data/{split}/text", f"{split} {split}\n")
    assert sets_of(tmp_path / "data") == {"train": ["train"], "dev": ["dev"]}


REGIONS = [
    {"start": 4, "end": 5.5, "labels": ["Speaker 2"]},
    {"start": 0, "end": 2, "labels": ["Speech"]},
]
LINK = "/data/upload/3/0a1b2c3d-my%20talk.wav"


def label_studio(form, texts):
    if form == "json-min":
        return json.dumps([{"audio": LINK, "id": 1, "labels": REGIONS, "transcription": texts}])
    if form == "csv":
        cells = (json.dumps(cell).replace('"', '""') for cell in (REGIONS, texts))
        row = ",".join(f'"{cell}"' for cell in cells)
        return f"annotation_id,annotator,audio,id,labels,transcription\n1,1,{LINK},1,{row}\n"
    results = [{"id": str(n), "from_name": "labels", "value": r} for n, r in enumerate(REGIONS)]
    for number, text in reversed(list(enumerate(texts))):
        value = {"start": REGIONS[number]["start"], "end": REGIONS[number]["end"], "text": [text]}
        results.append({"id": str(number), "from_name": "transcription", "value": value})
    annotations = [{"result": results}, {"result": [], "was_cancelled": True}]
    return json.dumps([{"id": 1, "data": {"audio": LINK}, "annotations": annotations}])


@pytest.mark.parametrize("form", ["json", "json-min", "csv"])
def test_label_studio(tmp_path, write_audio, form):
    clip = write_audio(tmp_path / "my talk.wav", 0.1)
    found = read_corpus(write(tmp_path / "export", label_studio(form, ["late", "early"])))
    assert timed(found) == [(0, 2, "", "early"), (4, 5.5, "Speaker_2", "late")]
    assert found[0].recording.source == str(clip)
    one_text = write(tmp_path / "export", label_studio(form, ["late"]))
    if form == "json":
        assert timed(read_corpus(one_text)) == [(4, 5.5, "Speaker_2", "late")]
    else:
        with pytest.raises(AsrError, match="cannot be matched with its regions"):
            read_corpus(one_text)


def write_parquet(path, clips, **options):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [
        {"id": 7, "audio": {"bytes": clip, "path": "x.wav"}, "sentence": f"{path.stem} {number}"}
        | {"speaker_id": number % 2, "begin_time": 90.5, "end_time": 91.5, "tags": ["a"]}
        for number, clip in enumerate(clips)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(arrow.Table.from_pylist(rows), path, **options)


def test_parquet_gives_each_row_its_own_audio_in_any_order(tmp_path, write_audio):
    files = [write_audio(tmp_path / f"{n}.{'flac' if n % 2 else 'wav'}", 0.02) for n in range(150)]
    clips = [file.read_bytes() for file in files]
    write_parquet(tmp_path / "hub/data/train-00000-of-00001.parquet", clips, row_group_size=100)
    write_parquet(tmp_path / "hub/data/validation-00000-of-00001.parquet", clips[:1])
    (train,), scored, _ = read_training([tmp_path / "hub"], DEFAULT_OPTIONS)
    assert timed(scored["dev"]) == [(0, None, "0", "validation-00000-of-00001 0")]
    write_data_dir(tmp_path, train)
    assert read_data_dir(tmp_path) == train
    for number in np.random.default_rng(0).permutation(150):
        expected = read_audio(Recording(str(files[number])), 16000)
        np.testing.assert_array_equal(read_audio(train[number].recording, 16000), expected)


def test_parquet_that_only_names_its_audio(tmp_path, write_audio):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    kind = arrow.struct([("bytes", arrow.binary()), ("path", arrow.string())])
    audio = arrow.array([{"bytes": None, "path": "a.wav"}], kind)
    parquet.write_table(arrow.table({"audio": audio, "text": ["yes"]}), tmp_path / "list.parquet")
    recording = Recording(str(write_audio(tmp_path / "a.wav", 0.1)))
    assert read_corpus(tmp_path / "list.parquet") == [Utterance("a", recording, "a", "yes")]


def test_parquet_is_read_in_little_memory(tmp_path):
    clips = [number.to_bytes(4) * 5000 for number in range(4000)]  # 80 MB in one row group
    write_parquet(tmp_path / "a.parquet", clips, write_batch_size=16, use_dictionary=False)
    code = (
        "import sys, pyarrow; from asr.corpus.audio.embedded import read_clip\n"
        "assert all(read_clip(sys.argv[1], n)[:4] == n.to_bytes(4) for n in range(4000))\n"
        "print(pyarrow.default_memory_pool().max_memory())"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.parquet"])) < 30e6


@pytest.fixture
def manifests(tmp_path, write_audio):
    """A stereo call, and two microphones in a file each, as Lhotse describes them."""
    lhotse = pytest.importorskip("lhotse")
    call = lhotse.Recording.from_file(write_audio(tmp_path / "call.wav", 4, channels=2))
    files = [write_audio(tmp_path / f"mic{number}.wav", 4) for number in (0, 1)]
    sources = [lhotse.AudioSource("file", [n], str(file)) for n, file in enumerate(files)]
    recordings = lhotse.RecordingSet([call, lhotse.Recording("room", sources, 16000, 64000, 4.0)])
    supervisions = lhotse.SupervisionSet.from_segments(
        [
            lhotse.SupervisionSegment("a", "call", 0.5, 1, 1, "right", speaker="ann"),
            lhotse.SupervisionSegment("b", "call", 2, 1.5, [0, 1], "both", custom={"path": "x"}),
            lhotse.SupervisionSegment("c", "room", 1, 2, 1, "second", speaker="bob"),
        ]
    )
    expected = [
        Utterance("a", Recording(str(tmp_path / "call.wav"), channel=1), "ann", "right", 0.5, 1.5),
        Utterance("b", Recording(str(tmp_path / "call.wav")), "b", "both", 2, 3.5),
        Utterance("c", Recording(str(files[1])), "bob", "second", 1, 3),
    ]
    return recordings, supervisions, expected


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "json"])
def test_lhotse(tmp_path, manifests, suffix):
    recordings, supervisions, expected = manifests
    (folder := tmp_path / "manifests").mkdir()
    recordings.to_file(folder / f"x_recordings_train.{suffix}")
    supervisions.to_file(folder / f"x_supervisions_train.{suffix}")
    for path in (folder, *folder.iterdir()):
        assert read_corpus(path) == expected
    (folder / f"x_recordings_train.{suffix}").unlink()
    with pytest.raises(AsrError, match=r"Lhotse's supervisions.*x_recordings_train"):
        read_corpus(folder / f"x_supervisions_train.{suffix}")


def test_lhotse_cuts(tmp_path, manifests):
    from lhotse import CutSet

    recordings, supervisions, expected = manifests
    whole = CutSet.from_manifests(recordings, supervisions)
    trimmed = whole.trim_to_supervisions(keep_overlapping=False).to_eager()
    forms = [
        whole,
        whole.cut_into_windows(1.25),
        trimmed + trimmed.perturb_speed(0.9),
        trimmed.pad(9),
    ]
    for cuts in forms:
        cuts.to_file(tmp_path / "cuts.jsonl.gz")
        assert read_corpus(tmp_path / "cuts.jsonl.gz") == expected


def test_what_we_write_passes_lhotses_validation(tmp_path, manifests):
    import lhotse

    expected = manifests[2]
    write_lhotse(tmp_path, "dev", expected, [("b", {"word": [("BOTH", 0.25, 1.0)]})])
    written = [
        lhotse.load_manifest(tmp_path / f"{k}_dev.jsonl.gz") for k in ("recordings", "supervisions")
    ]
    lhotse.validate_recordings_and_supervisions(*written, read_data=True)
    assert written[1]["b"].alignment["word"][0][:3] == ("BOTH", 2.25, 0.75)
    assert read_corpus(tmp_path / "supervisions_dev.jsonl.gz") == expected


def test_lhotses_commands_need_permission_and_its_urls_are_refused(tmp_path):
    def cut(kind, source):
        recording = {
            "id": "r",
            "duration": 1,
            "sources": [{"type": kind, "channels": [0], "source": source}],
        }
        supervision = {"id": "s", "recording_id": "r", "start": 0, "duration": 1, "text": "x"}
        line = json.dumps({"id": "c", "supervisions": [supervision], "recording": recording})
        (tmp_path / "cuts.jsonl.gz").write_bytes(gzip.compress(line.encode()))
        return tmp_path / "cuts.jsonl.gz"

    (found,) = read_corpus(cut("command", "sph2pipe -f wav -c 2 a.sph"))
    assert found.recording == Recording(str(tmp_path / "a.sph"), channel=1)
    with pytest.raises(AsrError, match="--allow-pipes"):
        read_corpus(cut("command", "sox a.wav -t wav - speed 0.9"))
    with pytest.raises(AsrError, match="Lhotse's type 'url'"):
        read_corpus(cut("url", "s3://bucket/a.wav"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", "PK", "a spreadsheet; save it as CSV"),
        ("a.tar.gz", "x", "an archive"),
        ("data.arrow", "x", "Arrow's format"),
        ("a.yaml", "a.wav: [x", "not YAML"),
        ("a.yaml", "a.wav: x\na.wav: y", "a.wav occurs twice"),
        pytest.param("a.yaml", "[" * 100_000, "nest", id="nested"),
        ("a.json", '[{"path": "a.wav", "text": "x"},\n{"text": "y"}]', "record 2: .* no audio"),
        ("a.json", '[{"path": "a.wav",\n"text": }]', "a.json:2: not JSON"),
        pytest.param("a.jsonl", "\0" * 5_000_000, "a.jsonl:1: .* the limit", id="zeros"),
        ("a.parquet", "version https://git-lfs", "Parquet"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_for_what_it_is(tmp_path, name, content, message):
    with pytest.raises(AsrError, match=message):
        read_corpus(write(tmp_path / name, content))
