from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr.output.scoring.edits import Pair, alignment
from asr.output.scoring.kinds import sort_errors
from asr.output.scoring.wer import compare, count_errors, error_rate, is_mostly_unspaced, score

WORDS = st.lists(st.sampled_from(["A", "B", "CAT", "学"]), max_size=8).map(tuple)


@cache
def levenshtein(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(
        levenshtein(a[1:], b[1:]) + (a[0] != b[0]),
        levenshtein(a[1:], b) + 1,
        levenshtein(a, b[1:]) + 1,
    )


def system(errors, length=10):
    """Hypotheses for `system([0] * n)`, with these numbers of substitutions."""
    return {f"u{i}": ["X"] * wrong + ["A"] * (length - wrong) for i, wrong in enumerate(errors)}


def test_a_worked_example():
    references = {"a": ["THE", "CAT", "SAT"], "b": ["NO"], "c": ["GO", "ON"], "d": ["OK"]}
    hypotheses = {"a": ["THE", "BAT", "SAT", "UP"], "b": ("NO",), "d": ["OK"], "other": ["X"]}
    result = score(references, hypotheses)
    assert result.kaldi_line() == "%WER 57.14 [ 4 / 7, 1 ins, 2 del, 1 sub ]"
    assert (result.missing, result.ser) == (1, 50)
    assert result.cer == pytest.approx(100 * 7 / 17)


@given(WORDS, WORDS)
def test_errors_are_the_edit_distance(reference, hypothesis):
    result = score({"u": reference}, {"u": hypothesis})
    assert count_errors(reference, hypothesis) == levenshtein(reference, hypothesis)
    assert result.errors == levenshtein(reference, hypothesis)
    assert result.errors == result.insertions + result.deletions + result.substitutions
    assert result.insertions - result.deletions == len(hypothesis) - len(reference)
    assert result.character_errors == levenshtein("".join(reference), "".join(hypothesis))
    assert error_rate({"u": reference}, {"u": hypothesis}) == (result.wer, result.interval)


@given(WORDS, WORDS)
def test_an_alignment_holds_both_sides_with_the_fewest_errors(reference, hypothesis):
    pairs = alignment(reference, hypothesis)
    assert tuple(pair.reference for pair in pairs if pair.reference) == reference
    assert tuple(pair.hypothesis for pair in pairs if pair.hypothesis) == hypothesis
    assert sum(pair.kind != "correct" for pair in pairs) == levenshtein(reference, hypothesis)


def test_nothing_to_score_is_not_a_division_by_zero():
    assert (score({}, {}).wer, score({}, {}).interval) == (0, (0, 0))
    assert score({"u": []}, {"u": ["A"]}).wer == 100


def test_the_interval_is_that_of_the_central_limit_theorem():
    errors = np.random.default_rng(0).binomial(10, 0.2, 400)
    result = score(system([0] * 400), system(errors))
    margin = 1.96 * 10 * errors.std() / np.sqrt(400)
    assert result.interval == pytest.approx((result.wer - margin, result.wer + margin), abs=0.06)


def test_the_interval_does_not_depend_on_the_order():
    references = {f"u{length}": ["A"] * length for length in range(1, 30)}
    hypotheses = dict.fromkeys(references, ("A",) * 9)
    assert score(references, hypotheses) == score(dict(reversed(references.items())), hypotheses)


def test_pairing_finds_a_steady_gain_that_separate_intervals_hide():
    errors = np.random.default_rng(0).integers(1, 10, 100)
    references, first = system([0] * 100), system(errors)
    second = system(errors - (np.arange(100) < 10))
    assert score(references, second).interval[1] > score(references, first).wer
    result = compare(references, first, second)
    assert (result.difference, result.significant) == (-1, True)
    assert result.probability_of_improvement > 0.99
    assert compare(references, second, first).probability_of_improvement == 0


def test_equal_systems_do_not_differ():
    references, first = system([0] * 40), system([1, 3] * 20)
    assert not compare(references, first, first).significant
    result = compare(references, first, system([3, 1] * 20))
    assert not result.significant
    assert 0.4 < result.probability_of_improvement < 0.5


def test_confusions_are_counted_by_kind():
    alignments = [alignment("ABC", "XBC"), alignment("ABC", "XB"), alignment("B", "BY")]
    assert sort_errors(alignments, ()).confusions == {
        "substitution": {Pair("A", "X"): 2},
        "deletion": {Pair("C", ""): 1},
        "insertion": {Pair("", "Y"): 1},
    }


@pytest.mark.parametrize(
    ("text", "unspaced"),
    [
        ("今天天气 OK", True),
        ("ที่นี่", True),
        ("THE WORD 学", False),
        ("한국어 문장", False),
        ("", False),
    ],
)
def test_the_main_script_decides_between_wer_and_cer(text, unspaced):
    assert is_mostly_unspaced({"u": text.split()}) == unspaced
