from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid
from pympi.Elan import Eaf

from asr.base.errors import AsrError
from asr.check import main
from asr.corpus.datadir import read_kaldi_text, read_transcripts
from asr.corpus.options import CorpusOptions
from asr.corpus.sources import read_corpus

SRT = """1
00:00:00,500 --> 00:00:01,250
{\\an8}<i>Room</i>
12

2
00:00:02,000 --> 00:00:03,000
<font color="red">Café <unk> [door]</font>
"""
VTT = """WEBVTT
Kind: captions

first
00:00.500 --> 00:01.250 align:start
<v.loud Ann Lee>Room <00:00.900><c.red>12</c></v>

NOTE not speech

second cue
00:00:02.000 --> 00:00:03.000
<v Bob>Caf&eacute; &lt;unk&gt; [door]
"""
STM = """;; LABEL "o" "Overall" ""
talk 1 Ann_Lee 0.5 1.25 <o,f0,female> Room 12
talk 1 gap 1.25 2 <o,,unknown> ignore_time_segment_in_scoring
talk 1 Bob 2 3 Café <unk> [door]
"""
LABELS = "0.500000\t1.250000\tRoom 12\n2.000000\t3.000000\tCafé <unk> [door]\n"
SPOKEN = [("talk-00000500", 0.5, 1.25, "Room 12"), ("talk-00002000", 2, 3, "Café <unk> [door]")]


@pytest.fixture
def talk(tmp_path, write_audio):
    return write_audio(tmp_path / "talk.wav", 3)


def read(path, need_text=True, **options):
    return read_corpus(path, CorpusOptions(**options), need_text=need_text)


def spoken(utterances):
    return [(u.id, u.start, u.end, u.text) for u in utterances]


def write_eaf(path, *, translated=False, media="talk.wav", origin=None):
    eaf = Eaf()
    eaf.add_linked_file(f"file:///C:/old/{media}", mimetype="audio/x-wav", time_origin=origin)
    eaf.add_linguistic_type("free", "Symbolic_Association", timealignable=False)
    for speaker, (_, start, end, text) in zip(["Ann Lee", "Bob"], SPOKEN, strict=True):
        tier = f"tx@{speaker[0]}"
        eaf.add_tier(tier, part=speaker)
        eaf.add_annotation(tier, int(1000 * start), int(1000 * end), text)
        if translated:
            eaf.add_tier(f"ft@{speaker[0]}", "free", tier)
            eaf.add_ref_annotation(f"ft@{speaker[0]}", tier, int(1000 * start) + 1, "gloss")
    eaf.add_annotation("tx@A", 1500, 1800, "")
    eaf.to_file(str(path))
    return path


def write_textgrid(path, form="long_textgrid"):
    grid = textgrid.Textgrid()
    for speaker, (_, *interval) in zip(["Ann Lee", "Bob"], SPOKEN, strict=True):
        grid.addTier(textgrid.IntervalTier(speaker, [tuple(interval)], 0, 3))
    grid.addTier(textgrid.PointTier("tones", [(1, "H")], 0, 3))
    grid.save(str(path), form, includeBlankSpaces=True)
    return path


@pytest.mark.parametrize(
    ("suffix", "content"), [(".srt", SRT), (".vtt", VTT), (".stm", STM), (".txt", LABELS)], ids=len
)
def test_timed_text(talk, save, suffix, content):
    path = save(talk.with_suffix(suffix), content)
    found = read(talk.parent)
    assert spoken(found) == SPOKEN
    assert {u.recording.source for u in found} == {str(talk)}
    if suffix in (".vtt", ".stm"):
        assert [u.speaker for u in found] == ["Ann_Lee", "Bob"]
    if suffix != ".txt":
        assert read(path) == found


def test_captions_that_roll_say_each_line_once(talk):
    cues = [" \none two", "one two\n ", "one two\nthree", "three\n ", "three\nfour"]
    blocks = [f"00:0{n}.000 --> 00:0{n + 1}.000\n{cue}\n" for n, cue in enumerate(cues)]
    talk.with_suffix(".vtt").write_text("\n".join(["WEBVTT\n", *blocks]))
    assert [(u.start, u.text) for u in read(talk.parent)] == [
        (0, "one two"),
        (2, "three"),
        (4, "four"),
    ]


def test_missing_files_do_not_pair_one_speaker_with_another(tmp_path, write_audio):
    for name in ("ann/1", "ann/2", "bob/3"):
        write_audio(tmp_path / f"{name}.wav", 0.1)
    for name in ("ann/1", "bob/2", "bob/3"):
        (tmp_path / f"{name}.txt").write_text(name)
    assert [u.text for u in read(tmp_path) if u.speaker == "ann"] == ["ann/1", None]


def test_stm_serves_several_recordings_and_channels(tmp_path, write_audio):
    call, talk = (
        write_audio(tmp_path / f"sph/{name}.wav", channels=2) for name in ("call", "talk")
    )
    (tmp_path / "stm").mkdir()
    path = tmp_path / "stm/all.stm"
    path.write_text("call A ann 0 1 hi\ncall B bob 0 1 ho\ntalk A cy 0 1 hum\n")
    for found in (read(path), read(tmp_path)):
        assert [(u.recording.source, u.recording.channel, u.speaker) for u in found] == [
            (str(call), 0, "ann"),
            (str(call), 1, "bob"),
            (str(talk), 0, "cy"),
        ]


def test_elan_with_a_tier_for_each_participant(talk):
    path = write_eaf(talk.with_suffix(".eaf"))
    found = read(talk.parent)
    assert spoken(found) == SPOKEN
    assert [u.speaker for u in found] == ["Ann_Lee", "Bob"]
    assert read(path) == found
    assert [u.start for u in read(path, need_text=False)] == [0.5, 1.5, 2]
    assert [u.id for u in read(talk.parent, need_text=False)] == [u.id for u in read(talk.parent)]


def test_elan_tiers_are_chosen_and_never_guessed(talk):
    path = write_eaf(talk.with_suffix(".eaf"), translated=True)
    with pytest.raises(AsrError, match=r"--tier.*tx@A \('Room 12'\), ft@A"):
        read(path)
    assert spoken(read(path, tiers=["tx@*"])) == SPOKEN
    glosses = read(path, tiers=["free"])
    assert [(u.speaker, u.start, u.text) for u in glosses] == [
        ("A", 0.5, "gloss"),
        ("B", 2, "gloss"),
    ]
    assert "no tier is words" in read(talk.parent, tiers=["words"])[0].fault


def test_an_elan_tier_of_the_same_words_needs_no_choice(talk):
    path = write_eaf(talk.with_suffix(".eaf"), translated=True)
    text = path.read_text("utf-8").replace("gloss", "room 12", 1)
    path.write_text(text.replace("gloss", "café unk door"), "utf-8")
    assert spoken(read(path)) == SPOKEN


def test_elan_names_its_audio_and_an_offset(talk):
    path = write_eaf(talk.with_name("session 1.eaf"), origin=250)
    for found in (read(path), read(talk.parent)):
        assert [(u.recording.source, u.start) for u in found] == [
            (str(talk), 0.75),
            (str(talk), 2.25),
        ]


def test_elan_words_without_times_are_joined(talk):
    eaf = Eaf()
    first, last = eaf.generate_ts_id(500), eaf.generate_ts_id(1250)
    untimed = eaf.generate_ts_id(None)
    eaf.tiers["default"][0].update(
        a1=(first, untimed, "Room", None), a2=(untimed, last, "12", None)
    )
    eaf.annotations.update(a1="default", a2="default")
    eaf.to_file(str(talk.with_suffix(".eaf")))
    assert spoken(read(talk.parent)) == SPOKEN[:1]


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_textgrid(talk, save, form):
    path = write_textgrid(talk.with_suffix(".TextGrid"), form)
    save(path, path.read_text("utf-8"))
    talk.with_suffix(".txt").write_text("all of it")
    assert [u.text for u in read(talk.parent)] == ["all of it"]
    found = read(talk.parent, tiers=["Ann Lee", "bob"])
    assert spoken(found) == SPOKEN
    assert [u.speaker for u in found] == ["Ann_Lee", "Bob"]
    with pytest.raises(AsrError, match="--tier"):
        read(path)


@pytest.mark.parametrize("name", ["ann - utterances", "ann - sentences"])
def test_the_tiers_that_we_write_need_no_choice(talk, name):
    path = write_textgrid(talk.with_suffix(".TextGrid"))
    text = path.read_text("utf-8").replace("Ann Lee", name)
    path.write_text(text.replace("Bob", "ann - words"), "utf-8")
    assert [(u.speaker, u.text) for u in read(path)] == [("ann", "Room 12")]


def test_a_textgrid_cut_short_is_refused(talk):
    path = write_textgrid(talk.with_suffix(".TextGrid"))
    path.write_text(path.read_text("utf-8").partition("intervals [2]")[0])
    with pytest.raises(AsrError, match="not a whole TextGrid"):
        read(path, tiers=["*"])


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("intact")
    paths = write_eaf(folder / "a.eaf", translated=True), write_textgrid(folder / "a.TextGrid")
    contents = {path: path.read_text("utf-8") for path in paths}
    return contents | {folder / "a.srt": SRT, folder / "a.vtt": VTT, folder / "a.stm": STM}


@given(st.data(), st.text('0a"<>-:\n .e', max_size=3), st.sampled_from([0, 1, 9, 9999]))
def test_damage_gives_utterances_or_a_message(intact, data, patch, removed):
    for path, content in intact.items():
        at = data.draw(st.integers(0, len(content)))
        path.write_text(content[:at] + patch + content[at + removed :], "utf-8")
        with suppress(AsrError):
            assert all(0 <= u.start <= (u.end or u.start) for u in read(path, tiers=["*"]))


def test_another_suffix(talk):
    for suffix in (".mb", ".mb.cleaned", ".fr"):
        talk.with_suffix(suffix).write_text(suffix)
    with pytest.raises(AsrError, match=r"--text-suffix.* \.fr \.mb \.mb\.cleaned"):
        read(talk.parent)
    for suffix in ("mb", ".mb.cleaned"):
        assert [u.text.strip(".") for u in read(talk.parent, text_suffix=suffix)] == [
            suffix.strip(".")
        ]


def test_a_file_named_only_by_the_suffix_is_not_the_text_of_its_folders_namesake(talk, save):
    save(talk.with_name("talk_text.txt"), "right")
    save(talk.with_suffix("") / "_text.txt", "wrong")
    assert [u.text for u in read(talk.parent, text_suffix="_text.txt")] == ["right"]


def test_a_parallel_folder(tmp_path, write_audio, save):
    for name in ("ann/1", "bob/1", "bob/2", "cy/2"):
        write_audio(tmp_path / f"wav48/{name}.wav", 0.1)
        if name != "cy/2":
            save(tmp_path / f"txt/{name}.txt", name)
    for found in (read(tmp_path), read(tmp_path / "wav48", text_dir=tmp_path / "txt")):
        assert [(u.speaker, u.text) for u in found] == [
            ("ann", "ann/1"),
            ("bob", "bob/1"),
            ("bob", "bob/2"),
            ("cy", None),
        ]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("0 48000 Can you?\n", "Can you?"),
        ("0 1999 was the code\n", "0 1999 was the code"),
        ("3050 5723 she\n5723 10337 had\n", "she had"),
    ],
)
def test_sample_offsets_are_not_words(talk, content, text):
    talk.with_suffix(".TXT").write_text(content)
    assert [u.text for u in read(talk.parent)] == [text]


def test_bad_transcripts_fail_alone(tmp_path, write_audio, capsys):
    contents = {"a": "Café".encode("cp1252"), "b": "It’s".encode("cp1252"), "c": "Été".encode()}
    for name, content in contents.items():
        write_audio(tmp_path / f"{name}.wav")
        (tmp_path / f"{name}.lab").write_bytes(content)
    assert main([str(tmp_path)]) == 1
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("1 usable", "a.lab:1", "b.lab:1", "--encoding"))
    assert main([str(tmp_path), "--encoding", "cp1252"]) == 0
    assert [u.text for u in read(tmp_path, encoding="cp1252")] == ["Café", "It’s", "Été"]


def test_our_own_text_is_never_taken_for_trn(tmp_path):
    (tmp_path / "text").write_text("a yes (1)\nb no (2)\n")
    (tmp_path / "wav.scp").touch()
    for reader in (read_kaldi_text, read_transcripts):
        assert reader(tmp_path / "text") == {"a": "yes (1)", "b": "no (2)"}
