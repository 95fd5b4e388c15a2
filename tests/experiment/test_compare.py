"""`asr.compare`, on copies of the tiny released experiment with transcripts that are made up."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from asr import compare
from asr.base.errors import AsrError
from asr.base.storage.atomic import write_text
from asr.experiment.folder import Experiment, Stamp
from asr.experiment.runner.setup import Request, configure
from asr.experiment.stages.evaluation import epochs_of
from asr.output.report.accuracy import Leak, ScoredSet
from asr.output.report.comparison import Entry, paired_tests
from asr.output.report.page import write_comparison
from asr.training.history import read_history, write_history

RELEASED = Path(__file__).parents[1] / "released" / "v1"


@pytest.fixture
def decoded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(name, settings=""):
        root = shutil.copytree(RELEASED, Path("exp", name))
        write_text(Path("settings.toml"), settings)
        exp = configure(Experiment(root).inputs.recipe, root, {}, Request(Path("settings.toml")))
        exp.set_outdated({})  # as if the stages had run
        write_text(root / "decode/dev.txt", (root / "data/dev/text").read_text())
        exp.record("decode/dev", Stamp({}, {"model": exp.require("model").fingerprint}))
        return exp

    return make


def test_it_shows_the_settings_that_differ_and_leaves_out_old_transcripts(decoded, capsys):
    decoded("a")
    decoded("<b>", "[search]\nbeam = 7")
    decoded("stale").record("lm", Stamp({"lm": "another"}, {}))
    write_text(Path("exp/last"), "exp/a\n")
    compare.main(["exp/a", *map(str, sorted(Path("exp").iterdir()))])
    settings, results = capsys.readouterr().out.split("\n\n")[:2]
    assert settings.split()[3:] == "exp/<b> search.beam 7.0 exp/stale search.beam 13.0".split()  # noqa: SIM905
    assert [line.split()[0] for line in results.splitlines()] == ["dev", "exp/a", "exp/<b>"]
    page = Path("exp/compare.html").read_text()
    assert "exp/&lt;b&gt;" in page
    assert "exp/<b>" not in page
    assert "exp/stale is not scored; run `asr recipe" in page


def test_it_replaces_its_own_page_and_no_other_file(decoded):
    roots = [str(decoded(name).root) for name in "ab"]
    for _ in range(2):
        compare.main([*roots, "--out", "ours.html"])
    write_text(Path("mine.html"), "mine")
    with pytest.raises(AsrError, match="did not write it"):
        compare.main([*roots, "--out", "mine.html"])
    assert Path("mine.html").read_text() == "mine"


def test_each_is_tested_against_the_first_where_the_references_agree():
    def entry(name, wrong, word="A"):
        references = {str(n): [word, "B"] for n in range(40)}
        hypotheses = references | {str(n): [word, "X"] for n in wrong}
        return Entry(name, {}, [], {"dev": ScoredSet("dev", references, hypotheses, {})})

    wrong = {"first": range(20), "good": (), "bad": range(40), "near": range(1, 22)}
    table, _ = paired_tests([*map(entry, wrong, wrong.values()), entry("other", (), "C")])
    assert [(row.rate, row.verdict.partition(":")[0]) for row in table.rows] == [
        (25, "the baseline"),
        (0, "better"),
        (50, "worse"),
        (26.25, "no clear difference"),
        (0, "not comparable"),
    ]


@pytest.mark.parametrize("count", [4, 5])
def test_too_few_utterances_get_no_interval(count, tmp_path):
    references = {str(n): ["A", "B"] for n in range(count)}
    scored = ScoredSet("dev", references, {key: ["A", "X"] for key in references}, {})
    entries = [Entry(name, {"synthetic": False}, [], {"dev": scored}) for name in "ab"]
    write_comparison(tmp_path / "page.html", entries, {}, paired_tests(entries))
    assert ("50.00 to 50.00" in (tmp_path / "page.html").read_text()) == (count == 5)


def test_a_gain_in_letters_shows_where_no_word_is_gained():
    references = {str(n): ["ABCD"] for n in range(40)}
    entries = [
        Entry(
            word,
            {},
            [],
            {"dev": ScoredSet("dev", references, dict.fromkeys(references, (word,)), {})},
        )
        for word in ("AXXX", "ABCX")
    ]
    results = [(t.measure, t.rows[1].rate, t.rows[1].verdict) for t in paired_tests(entries)]
    assert results == [("WER", 100, "no clear difference"), ("CER", 25, "better")]


@pytest.mark.parametrize(
    ("leak", "rates", "verdict"),
    [
        (Leak(20, list(map(str, range(20)))), [50, 50], "no clear difference"),
        (
            Leak(40, list(map(str, range(40)))),
            [50, 25],
            "too good: its LM's text holds 40 of these",
        ),
        (Leak(20), [50, 25], "too good: its LM's text holds 20 of these"),
    ],
)
def test_a_set_that_leaked_into_the_lm_shows_no_gain(leak, rates, verdict):
    references = {str(n): ["A", "B"] for n in range(40)}
    honest = ScoredSet("dev", references, {key: ["A", "X"] for key in references}, {})
    helped = honest.hypotheses | {str(n): ["A", "B"] for n in range(20)}
    sets = {"honest": honest, "leaked": replace(honest, hypotheses=helped, leak=leak)}
    entries = [Entry(name, {}, [], {"dev": scored}) for name, scored in sets.items()]
    rows = paired_tests(entries)[0].rows
    assert ([row.rate for row in rows], rows[1].verdict) == (rates, verdict)
    assert paired_tests(entries[::-1])[0].rows[1].verdict != "worse"


def test_the_page_has_no_absolute_path(decoded, tmp_path, monkeypatch):
    roots = [str(decoded(name).root.resolve()) for name in "ab"]
    monkeypatch.chdir(tmp_path / "exp/a")
    compare.main(roots)
    page = (tmp_path / "exp/compare.html").read_text()
    assert "…/b" in page
    assert tmp_path.name not in page


def test_experiments_of_one_name_and_their_like_curves_are_told_apart(decoded, monkeypatch):
    roots = [str(decoded(f"{place}/run").root.resolve()) for place in ("ana", "ben")]
    monkeypatch.chdir(roots[0])
    compare.main([*roots, "--out", "../compare.html"])
    page = Path("../compare.html").read_text()
    assert "…/ben/run (the same as …/ana/run)" in page
    assert re.findall('class="name">(.*)', page)[:2] == ["…/ana/run", "…/ben/run"]
    assert "exp/" not in page


def test_a_dev_wer_is_drawn_only_while_its_lm_is_the_present_one(decoded):
    exp = decoded("a")
    graph, first = exp.require("graph"), read_history(exp.root / "nnet")[0]
    write_history(exp.root / "nnet", [replace(first, dev_wer=9.0, dev_lm=graph.fingerprint)])
    assert epochs_of(exp)[0]["dev_wer"] == 9
    exp.record("lm", Stamp({"lm": "another"}, {}))
    exp.record("graph", replace(graph, after=graph.after | {"lm": exp.require("lm").fingerprint}))
    assert epochs_of(exp)[0]["dev_wer"] is None
