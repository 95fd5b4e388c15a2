"""Sentences, capitals and speakers, in each format that people read."""

import json
import random
from dataclasses import replace

import pytest
from praatio.textgrid import openTextgrid
from pympi.Elan import Eaf

from asr.corpus.text.rule import TextRule
from asr.corpus.text.written import WrittenForms
from asr.output.casing import SentenceCase
from asr.output.formats import render
from asr.output.sentences import LONGEST_SENTENCE_SECONDS
from asr.output.timeline import Segment, group_paragraphs
from asr.output.transcript import Alternative, Transcript, Word

CAPITALS_ONLY = WrittenForms()


def cased(transcript, forms=CAPITALS_ONLY, lexicon=(), **rule):
    rule = TextRule(**rule)
    words = tuple(replace(word, written=forms.write(word.text, rule)) for word in transcript.words)
    return SentenceCase(rule, forms, lexicon)(replace(transcript, words=words))


def said_by(transcript, initials):
    names = [{"a": "Ann Li", "b": "Bo"}[initial] for initial in initials]
    words = (replace(w, speaker=name) for w, name in zip(transcript.words, names, strict=True))
    return replace(transcript, words=tuple(words))


def sentences(transcript):
    return Segment.of("", transcript, original_spelling=True).sentences()


def texts(transcript):
    return [sentence.text for sentence in sentences(transcript)]


@pytest.fixture
def call(speak):
    return cased(said_by(speak("HELLO THERE WHO IS IT | SPEAK UP ME"), "aabbbbba"))


def test_sentences_end_at_pauses_and_turns(call, speak):
    assert texts(call) == ["Hello there", "Who is it", "Speak up", "Me"]
    assert texts(speak("A | B", pause=0.4)) == ["A B"]
    assert [len(paragraph) for paragraph in group_paragraphs(sentences(call))] == [1, 2, 1]
    assert len(group_paragraphs(sentences(speak("A | B | | C")))) == 2


def test_punctuation_outranks_pauses(speak):
    assert texts(speak("Mr. Li | came. Why? No")) == ["Mr. Li came.", "Why?", "No"]


def test_people_who_talk_at_once_keep_their_sentences_whole():
    words = (
        Word(f"{who}{n}", n + late, n + late + 0.9, speaker=who)
        for n in range(3)
        for who, late in (("A", 0), ("B", 0.5))
    )
    assert texts(Transcript(tuple(words), 4)) == ["A0 A1 A2", "B0 B1 B2"]


@pytest.mark.parametrize("seed", range(10))
def test_every_word_is_in_one_short_sentence_of_one_speaker(seed):
    rng, words, now, speaker = random.Random(seed), [], 0.0, "A"
    for number in range(300):
        now += rng.choices([0, 0.2, 0.8], [90, 9, 1])[0]
        speaker = rng.choice("ABC") if rng.random() < 0.02 else speaker
        words.append(Word(f"W{number}", now, now := now + rng.uniform(0.03, 0.6), speaker=speaker))
    found = sentences(Transcript(tuple(words), now))
    assert [word for sentence in found for word in sentence.words] == words
    assert all(len({word.speaker for word in sentence.words}) == 1 for sentence in found)
    assert max(sentence.end - sentence.start for sentence in found) <= LONGEST_SENTENCE_SECONDS


@pytest.mark.parametrize(
    ("text", "options", "written"),
    [
        ("SO I'M <UNK> | 'TIS I", {"language": "en-GB"}, "So I'm <UNK> 'Tis I"),
        ("AM I", {"lexicon": {"I", "THE"}}, "Am I"),
        ("TUTTI I GATTI", {"lexicon": {"I"}}, "Tutti i gatti"),
        ("İKİ IŞIK | IŞIK", {"language": "tr"}, "İki ışık Işık"),
        ("ΟΔΟΣ", {}, "Οδος"),
        ("SaM Ta", {"as_written": True}, "SaM Ta"),
        ("aB B", {"keep_case": True}, "aB B"),
        ("THE BBC | IPAD", {"forms": WrittenForms(True, {"BBC": "BBC", "IPAD": "iPad"})}, None),
        ("WA | OBIA", {"forms": WrittenForms(True)}, "wa obia"),
    ],
)
def test_sentence_case(speak, text, options, written):
    transcript = cased(speak(text), **options)
    assert transcript.written == (written or "The BBC iPad")
    assert transcript.text == speak(text).text


def test_alternatives_are_cased_like_the_best(speak):
    ranked = (Alternative("GO ON", 0), Alternative("GO IN", -1))
    transcript = cased(replace(speak("GO | ON"), alternatives=ranked))
    assert [each.written for each in transcript.alternatives] == ["Go On", "Go in"]


def test_formats_for_scoring_keep_the_normalised_words(call):
    assert render("text", "u", call) == "u HELLO THERE WHO IS IT SPEAK UP ME\n"
    assert render("ctm", "u", call).startswith("u 1 0.500 0.300 HELLO 0.900\n")
    word = json.loads(render("json", "u", call))["words"][2]
    assert (word["text"], word["speaker"]) == ("WHO", "Bo")


def test_subtitles_break_at_turns_and_name_the_speaker(call):
    assert render("srt", "u", call).splitlines()[2::4] == [
        "Ann Li: Hello there",
        "Bo: Who is it",
        "Speak up",
        "Ann Li: Me",
    ]
    assert render("vtt", "u", call).splitlines()[2:7] == [
        *["00:00:00.500 --> 00:00:01.100", "<v Ann Li>Hello there", ""],
        *["00:00:01.100 --> 00:00:02.100", "<v Bo>Who is it"],
    ]


def test_paragraphs(call, speak):
    assert render("paragraphs", "u", call) == (
        "[00:00:00] Ann Li:\nHello there\n\n"
        "[00:00:01] Bo:\nWho is it\nSpeak up\n\n"
        "[00:00:03] Ann Li:\nMe\n"
    )
    assert render("paragraphs", "u", speak("Yes. No.", start=3661)) == "[01:01:01]\nYes. No.\n"


def test_rttm(call):
    assert render("rttm", "u", call).splitlines() == [
        "SPEAKER u 1 0.500 0.600 <NA> <NA> Ann_Li <NA> <NA>",
        "SPEAKER u 1 1.100 0.900 <NA> <NA> Bo <NA> <NA>",
        "SPEAKER u 1 3.000 0.600 <NA> <NA> Bo <NA> <NA>",
        "SPEAKER u 1 3.600 0.300 <NA> <NA> Ann_Li <NA> <NA>",
    ]


def test_an_elan_draft_has_sentences_with_words_and_confidences_under_them(call, tmp_path):
    (tmp_path / "u.eaf").write_text(render("eaf", "u", call), "utf-8")
    document = Eaf(str(tmp_path / "u.eaf"))
    assert document.get_annotation_data_for_tier("Bo - sentences") == [
        (950, 2150, "Who is it"),
        (2850, 3750, "Speak up"),
    ]
    assert document.get_annotation_data_for_tier("Bo - words")[0] == (1100, 1400, "Who")
    assert document.get_annotation_data_for_tier("Bo - confidence")[1] == (1400, 1700, "0.90")
    words = document.get_parameters_for_tier("Bo - words")
    assert (words["PARENT_REF"], words["PARTICIPANT"]) == ("Bo - sentences", "Bo")
    assert document.linguistic_types[words["LINGUISTIC_TYPE_REF"]]["CONSTRAINTS"] == "Included_In"


def test_a_praat_draft_has_the_same_tiers(speak, tmp_path):
    (tmp_path / "u.TextGrid").write_text(render("textgrid", "u", cased(speak("GO ON | NO"))))
    grid = openTextgrid(str(tmp_path / "u.TextGrid"), includeEmptyIntervals=False)
    assert {tier.name: [entry.label for entry in tier.entries] for tier in grid.tiers} == {
        "sentences": ["Go on", "No"],
        "words": ["Go", "on", "No"],
        "confidence": ["0.90"] * 3,
        "asr draft": ["Go on", "No"],
    }
