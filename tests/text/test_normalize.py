import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asr.text.normalize import is_unspaced, join_words, normalize_word, normalize_words

AWKWARD = "ab'’`-. <>[]sSßİıΐéำน้学生ー１ｶﾞكक्·׳\u0301\u0345\u200c\u200d\u00ad"
TEXTS = st.text(AWKWARD, max_size=12) | st.text(max_size=20)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Hello,\tworld!  It’s me.", "HELLO WORLD IT'S ME"),
        ("'Tis the Jones' house", "'TIS THE JONES' HOUSE"),
        ("He said, 'don't go,' and “left”", "HE SAID DON'T GO AND LEFT"),
        ("‘Quoted’ words", "QUOTED WORDS"),
        ("rock 'n' roll", "ROCK 'N' ROLL"),
        ("it&#39;s&nbsp;<i>caf&eacute;</i> R&D", "IT'S CAFÉ R D"),
        ("well-known—really", "WELL KNOWN REALLY"),
        ("<s> yes <sil> </s>", "YES"),
        ("a [door slams] b ++UM++ <Unk> [inaudible]", "A B <UNK> <UNK>"),
        ("cafe\u0301 CAFÉ", "CAFÉ CAFÉ"),
        ("Straße ﬁn ＡＢ１ soft\u00adly", "STRASSE FIN AB1 SOFTLY"),
        ("Привет, κόσμε; ქართული", "ПРИВЕТ ΚΌΣΜΕ ქართული"),
        ("नमस्ते दुनिया।", "नमस्ते दुनिया"),
        ("می\u200cخواهم", "می\u200cخواهم"),
        ("അവന്\u200d col·legi", "അവന്\u200d COL·LEGI"),
        ("我是ok学生。", "我 是 OK 学 生"),
        ("说‘ok’了", "说 OK 了"),
        ("ｺｰﾋｰが", "コ ー ヒ ー が"),
        ("น้ำดี", "น้ ำ ดี"),
        ("안녕 하세요", "안녕 하세요"),
        ("... ' -- ❤️", ""),
    ],
)
def test_rule(text, words):
    assert normalize_words(text) == words.split()


@pytest.mark.parametrize(
    ("entry", "word"),
    [
        ("a.", "A"),
        ("a.m.", "A-M"),
        ("new_york", "NEW-YORK"),
        ("'em", "'EM"),
        ("学生", "学生"),
        ("<s>", "<s>"),
        ("</S>", "</s>"),
        ("<unk>", "<UNK>"),
        ("!SIL", ""),
        ("[noise]", ""),
        ("?", ""),
    ],
)
def test_entries_are_never_split(entry, word):
    assert normalize_word(entry) == word


def test_known_words_stay_whole():
    vocabulary = {"WELL-KNOWN", "A-M", "学生", "大学生", "'BOUT"}
    assert normalize_words("Well-known, a.m. so-so", vocabulary) == [
        "WELL-KNOWN",
        "A-M",
        "SO",
        "SO",
    ]
    assert normalize_words("我是大学生 学生", vocabulary) == ["我", "是", "大学生", "学生"]
    assert normalize_words("'bout Jones'", vocabulary) == ["'BOUT", "JONES'"]


def test_joining():
    assert join_words(["我", "是", "OK", "GO", "学生", "们"]) == "我是 OK GO 学生们"
    assert join_words([]) == ""
    assert is_unspaced("ดี")
    assert not any(map(is_unspaced, ["", "A", "안", "<UNK>"]))


@settings(max_examples=1000)
@given(TEXTS)
def test_a_second_pass_changes_nothing(text):
    words = normalize_words(text)
    assert normalize_words(" ".join(words)) == words
    assert normalize_words(join_words(words)) == words
    assert [normalize_word(word) for word in words] == words
    assert normalize_word(normalize_word(text)) == normalize_word(text)


@settings(max_examples=300)
@given(TEXTS)
def test_composition_does_not_matter(text):
    assert normalize_words(unicodedata.normalize("NFD", text)) == normalize_words(text)
