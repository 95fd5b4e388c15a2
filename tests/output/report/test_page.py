import html
import re
import shlex
import subprocess
from collections import defaultdict
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from asr.output.report import accuracy, page
from asr.output.report.accuracy import Leak, ScoredSet, SetCounts, cautions_for, in_plain_words
from asr.output.report.curves import learning_curves
from asr.output.report.diagnosis import Diagnosis, Step
from asr.output.report.page import DroppedRow, Run, hide_folders
from asr.output.report.spectrogram import Suspect
from asr.output.scoring.wer import score
from asr.output.transcript import Word

EMPTY = Run("Empty", False, [], "dev", [], {}, {}, [], [], [])


class Page(HTMLParser):
    """The tags of a page, and the text of each section with its spaces evened out."""

    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.text, self._section = source, [], defaultdict(str), "top"
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._section = dict(attributes)["id"]

    def handle_data(self, data):
        self.text[self._section] += "".join(f"{word} " for word in data.split())


@pytest.fixture
def show(tmp_path):
    def show(run):
        page.write_report(tmp_path / "report.html", run)
        return Page((tmp_path / "report.html").read_text("utf-8"))

    return show


def full_run(word="CAT", name="dev"):
    references = {f"{name}{n}": ["THE", word, "SAT", "DOWN"] for n in range(10)}
    hypotheses = {**references, f"{name}0": ["THE", "BAT", "SAT", "DOWN"]}
    del hypotheses[f"{name}1"]
    speakers = {key: f"{name}-{'ann' if n < 5 else 'bob'}" for n, key in enumerate(references)}
    spectrogram = np.random.default_rng(0).normal(size=(120, 40))
    return Run(
        title=name,
        synthetic=True,
        sets=[ScoredSet(name, references, hypotheses, speakers)],
        tuning_set=name,
        epochs=[
            {"epoch": 1, "train_loss": 3.0, "train_accuracy": 0.25, "dev_wer": None},
            {"epoch": 2, "train_loss": float("nan"), "train_accuracy": 0.5, "dev_wer": 30.0},
        ],
        seconds={name: 59.99, "train": 3700},
        counts={name: SetCounts(11, 10, 0.5)},
        dropped=[DroppedRow(name, "check", f"{name}10", f"{word} is too long")],
        suspects=[
            Suspect("train", name, word, 2.5, spectrogram, [Word(word, 0.1, 0.5)], np.ones(120))
        ],
        notes=[f"A note on {word}."],
        diagnosis=Diagnosis(
            {"new words": word},
            [Step("Vocabulary", word, shlex.join(["run", word]), 15.7)],
            headline=f"Of {word}, few are wrong.",
        ),
        older_dev_wers=2,
        new_words={word},
        clip=lambda *key: " ".join(key).encode(),
    )


def test_each_section_says_what_happened(show):
    text = show(full_run()).text
    assert "This speech is synthetic" in text["top"]
    assert "A note on CAT." in text["top"]
    assert "chosen on it 12.50% word error rate 95% interval 0.00 to" in text["results"]
    assert "report dev Of CAT, few are wrong. This speech" in text["top"]
    assert "no result for 1 utterance" in text["results"]
    assert re.search(r"dev-ann 5 20 25\.00 0\.00 to .* dev-bob 5 20 0\.00", text["speakers"])
    assert "New words CAT Words that it has never seen" in text["diagnosis"]
    assert "Vocabulary. CAT It might lower the WER by about 16 points. run CAT" in text["next"]
    assert re.search(
        r"Dropped speech .* 4 10.0 80% .* accent .* 0 0.0 0% Never seen .* BAT 1 2.5 20%",
        text["kinds"],
    )
    assert "25.0% of the words are new to the model. It gets 20% of those wrong" in text["kinds"]
    assert "wrong letters: C → B ×1" in text["kinds"]
    assert "errors of 2 epochs are left out" in text["learning"]
    assert "CAT → BAT 1" in text["confusions"]
    assert re.search("dev1 4 errors .* dev0 1 error in 4 words THE CAT BAT SAT", text["errors"])
    assert "1 3.000 – 25.0 – –" in text["learning"]
    assert "dev 1 min 00 s train 1 h 02 min Total 1 h 03 min" in text["time"]
    assert re.search("dev 0.50 11 10 1 check 1 .* dev10 dev check CAT is too long", text["data"])
    assert "2.50 dev 1.2 s CAT CAT" in text["suspects"]


def test_a_loss_that_is_not_finite_is_left_out_of_the_curve():
    curves = [
        curve.points for chart in learning_curves(full_run().epochs) for curve in chart.curves
    ]
    assert curves == [[(1, 3)], [(1, 25), (2, 50)]]


@pytest.mark.parametrize("run", [EMPTY, full_run()], ids=["empty", "full"])
def test_the_page_needs_nothing_outside_itself_but_clips(show, run):
    shown = show(run)
    anchors = {f"#{values['id']}" for _, values in shown.tags if "id" in values}
    assert {values["href"] for _, values in shown.tags if "href" in values} <= anchors
    assert not any(tag == "script" for tag, _ in shown.tags)
    sources = [values["src"] for tag, values in shown.tags if "src" in values and tag != "audio"]
    assert all(source.startswith("data:image/") for source in sources)
    assert set(re.findall(r"url\((\w*)", shown.source)) <= {"data"}


def test_ids_and_transcripts_stay_text(show):
    markup = '"></style><b>&amp;{{1}}'
    shown = show(full_run(markup, markup))
    inert = markup.translate(str.maketrans('"<>&', "wxzq"))
    assert [tag for tag, _ in shown.tags] == [tag for tag, _ in show(full_run(inert)).tags]
    assert {name for name, text in shown.text.items() if markup not in text} == {"terms"}


def test_an_unspaced_script_leads_with_cer(show):
    scored = ScoredSet("dev", {"u": ["今天", "天气"]}, {"u": ["今天", "天汽"]}, {})
    results = show(replace(EMPTY, sets=[scored])).text["results"]
    assert "25.00% character error rate too few utterances for an interval" in results


def test_empty_parts_say_so(show):
    assert "synthetic" not in show(EMPTY).text["top"]
    assert "No set was scored" in show(EMPTY).text["results"]
    silent = Suspect("train", "u", "", float("inf"), np.zeros((0, 40)), [], np.zeros(0))
    run = replace(EMPTY, sets=[ScoredSet("dev", {}, {}, {})], seconds={"a": 0}, suspects=[silent])
    text = show(run).text
    assert "No errors" in text["errors"]
    assert "No epoch" in text["learning"]
    assert "No utterance was dropped" in text["data"]


def test_long_lists_are_cut_and_say_so(show, monkeypatch):
    monkeypatch.setattr(accuracy, "MAX_SPEAKERS", 1)
    monkeypatch.setattr(accuracy, "MAX_ALIGNED_WORDS", 3)
    monkeypatch.setattr(page, "MAX_DROPPED_ROWS", 2)
    text = show(replace(run := full_run(), dropped=run.dropped * 5)).text
    assert "the 1 with the highest rates" in text["speakers"]
    assert "dev-bob" not in text["speakers"]
    assert text["errors"].endswith("and 1 more word ")
    assert "The first 2 of 5 dropped utterances" in text["data"]
    assert text["data"].count("too long") == 2


def test_the_worst_utterances_and_speakers_have_named_players(show, tmp_path):
    run, folder = full_run(), tmp_path / "report-clips"
    shown = show(run)
    players = [values for tag, values in shown.tags if tag == "audio"]
    assert {p["aria-label"]: (tmp_path / p["src"]).read_text() for p in players} == {
        "Utterance dev1": "dev dev1",
        "Utterance dev0": "dev dev0",
        "Utterance dev1 of dev-ann": "dev dev1",
        "Training utterance dev": "train dev",
    }
    assert "data:audio" not in shown.source
    (folder / "mine.mp3").write_text("mine")
    shown = show(replace(run, clip=lambda name, _: b"mp3" * (name == "train")))
    assert sum(tag == "audio" for tag, _ in shown.tags) == 1
    assert sorted(path.name for path in folder.glob("*.mp3")) == ["03.mp3", "mine.mp3"]


def test_the_page_names_no_folder_outside_the_current_one(show, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    secret = "/home/ann's secret/a, b"
    command = ["asr", "--from", f"{tmp_path}/exp/my one", "--lm-text", f"{secret}/books"]
    run = replace(
        full_run(),
        notes=[f"An encoder ({secret}/whisper)."],
        dropped=[DroppedRow("dev", "check", "u", f"{secret}/u.wav: is not {tmp_path}/u.wav")],
        diagnosis=Diagnosis({"encoder": f"{secret}/whisper"}, [Step("", "", shlex.join(command))]),
    )
    shown = show(run)
    assert "secret" not in shown.source
    assert tmp_path.name not in shown.source
    assert "…/u.wav: is not u.wav" in shown.text["data"]
    assert "holds this report: sh report-steps/1.sh" in shown.text["next"]


@pytest.mark.parametrize("text", ["{}/my books", "/home/ann's secret/books"])
def test_a_command_runs_as_it_is_shown_whatever_folders_it_names(show, tmp_path, monkeypatch, text):
    (start := tmp_path / "where it ran").mkdir()
    monkeypatch.chdir(start)
    path = text.format(start)
    step = Step("", "", f"pwd && realpath -m {shlex.quote(path)}")
    shown = show(replace(full_run(), diagnosis=Diagnosis({"a": ""}, [step])))
    command = html.unescape(re.search("<pre><code>(.*)</code>", shown.source)[1])
    folder = tmp_path if "holds this report" in shown.text["next"] else start
    printed = subprocess.check_output(command, shell=True, cwd=folder, text=True)
    assert printed.splitlines() == [str(start), path]
    assert (tmp_path / "report-steps").exists() == ("secret" in text)


@pytest.mark.parametrize(
    ("wer", "cer", "said"),
    [
        (41, 8.3, "about four words in ten, and one letter in twelve, are wrong"),
        (33, 4.7, "about one word in three, and one letter in 21, are wrong"),
        (120, 55.1, "about ten words in ten, and six letters in ten, are wrong"),
        (0.75, 0.07, "about one word in 130, and one letter in 1,400, are wrong"),
        (10, 0, "about one word in ten is wrong"),
        (0, 0, "no word is wrong"),
    ],
)
def test_the_rates_are_said_in_plain_words(wer, cer, said):
    rates = {"wer": wer, "errors": wer, "cer": cer, "character_errors": cer}
    result = replace(score({}, {}), **rates)
    assert in_plain_words("test", result, by_characters=False) == f"In test, {said}."


def test_the_abbreviations_on_the_page_are_explained(show):
    text = show(full_run("cat")).text
    used = set(re.findall(r"\b[A-Z]{2,}\b", " ".join(text.values()).partition("Speech rec")[2]))
    assert used - {"THE", "BAT", "SAT", "DOWN"} <= set(re.findall(r"\w+", text["terms"]))
    assert {"WER", "CER", "SER"} <= used


@pytest.mark.parametrize(
    "text", ["and/or 1/2", "the sound /ba/ is", "https://example.org/a/b", "a / b"]
)
def test_what_is_no_absolute_path_is_kept(text):
    assert hide_folders(text) == text


def test_the_headline_says_what_was_dropped_and_what_leaked(show):
    run = full_run()
    sets = [replace(run.sets[0], leak=Leak(5, [f"dev{n}" for n in range(5, 10)]))]
    cautions = cautions_for(sets, {"train": SetCounts(50, 47, 1), **run.counts})
    text = show(replace(run, sets=sets, diagnosis=Diagnosis(cautions=cautions))).text["results"]
    assert "1 of 11 utterances could not be used, so this rate leaves them out" in text
    assert "train : 3 of 50 utterances could not be used" in text
    assert "holds 5 of these 10 utterances. On the others, the WER is 25.00%" in text
    assert cautions_for(run.sets, {"dev": SetCounts(10, 10, 1)}) == {}


def test_the_worst_of_many_speakers_is_shown_however_little_they_said():
    references = {f"{n}-{k}": ["A"] for n in range(120) for k in range(2)} | {"rare-0": ["A"]}
    speakers = {key: key.partition("-")[0] for key in references}
    scored = ScoredSet("dev", references, references | {"rare-0": ["B"]}, speakers)
    shown = accuracy.SetAccuracy(scored, by_characters=False, new_words=()).speakers
    assert (len(shown), shown[0].name, shown[0].value) == (100, "rare", 100)
