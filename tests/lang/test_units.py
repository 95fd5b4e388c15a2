import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr.errors import AsrError
from asr.lang.lexicon import Lexicon, Pronunciation
from asr.lang.subwords import SUBWORDS, WORD_START, Subwords, join_pieces, spell_piece
from asr.model.vocabulary import Vocabulary
from asr.text.rule import TextRule

RULE = TextRule(units=("th", "sa"))
spell = RULE.alphabet.spell
TEXT = [RULE.words("the cat's cats sat on the mat, नमस्ते 한국 <unk> 'tis the dogs'")] * 3


@pytest.mark.parametrize(
    ("word", "units"),
    [
        ("DON'T", "DONT"),
        ("WELL-MET", "WELLMET"),
        ("ÉTÉ2", "ÉTÉ2"),
        ("किताब", "किताब"),
        ("한", "\u1112\u1161\u11ab"),
        ("می\u200cرود", "میرود"),
        ("<UNK>", ""),
    ],
)
def test_spell(word, units):
    assert spell(word) == tuple(units)


def encode(subwords, words, rule=RULE):
    return [piece for word in words for piece in subwords.cut(word, rule.alphabet)]


def test_grapheme_lexicon():
    lexicon = Vocabulary(Lexicon({}), graphemic=True).guess(["B", "A'S", "B", "<UNK>", "</s>"])
    assert lexicon == {"A'S": (Pronunciation(("A", "S")),), "B": (Pronunciation(("B",)),)}


@pytest.fixture(scope="module", params=[1, 35, 10**12])
def subwords(request):
    return Subwords.train(iter(TEXT), request.param)


@given(st.text("thecas'- é한국नम्ेｱ学²ǆ", max_size=20))
def test_pieces_spell_the_words_and_join_back(subwords, text):
    words = [*RULE.words(text), "<UNK>", "CAT-CAT'"]
    assert join_pieces(encode(subwords, words)) == words
    for word in set(words) - {"<UNK>"}:
        pieces = encode(subwords, [word])
        assert [piece.startswith(WORD_START) for piece in pieces] == [True] + [False] * len(
            pieces[1:]
        )
        units = [spell_piece(piece, RULE.alphabet) for piece in pieces]
        assert all(units)
        assert sum(units, ()) == spell(word)


def test_size_decides_how_far_letters_merge(capfd):
    assert encode(Subwords.train(TEXT, 1), ["THE"], TextRule()) == ["▁T", "H", "E"]
    assert encode(Subwords.train(TEXT, 1), ["THE"]) == ["▁TH", "E"]
    assert encode(Subwords.train(TEXT, 500), ["THE", "CAT'S"]) == ["▁THE", "▁CAT'S"]
    assert capfd.readouterr() == ("", "")


def test_training_is_repeatable_and_stored(tmp_path):
    Subwords.train(TEXT, 35).save(tmp_path / "one")
    Subwords.train([words[::-1] for words in TEXT], 35).save(tmp_path / "two")
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()
    assert encode(Subwords.load(tmp_path / "one"), TEXT[0]) == encode(
        Subwords.train(TEXT, 35), TEXT[0]
    )


def test_a_stray_piece_starts_a_word():
    assert join_pieces(["ING", "▁A", "B", "<UNK>", "C"]) == ["ING", "AB", "<UNK>", "C"]


def test_refusals(tmp_path):
    with pytest.raises(AsrError, match="no words"):
        Subwords.train([["<UNK>"], []], 100)
    SUBWORDS.write(tmp_path / "model", {"sentencepiece": "AAAA"})
    with pytest.raises(AsrError, match="damaged"):
        Subwords.load(tmp_path / "model")
