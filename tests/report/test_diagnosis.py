from dataclasses import replace
from typing import get_args

import pytest

from asr.report.diagnosis import Findings, Remedy, diagnose, judge_fit

SETTLED = judge_fit([2.0, 1.25, 1.21, 1.2])
USUAL = Findings({}, wer=30.0, unknown=0.2, commonest_unknown=[], fit=SETTLED)
COMMANDS = {remedy: remedy for remedy in get_args(Remedy) if remedy != "real speech"}


@pytest.mark.parametrize(
    ("losses", "verdict"),
    [
        ([2.0], "barely trained"),
        ([None], "barely trained"),
        ([2.0, 1.5], "under-trained"),
        ([3.0, 2.0, 1.6, 1.59], "under-trained"),
        ([2.0, 1.25, 1.21, 1.2], "settled"),
        ([2.0, 1.2, 1.21, 1.22], "settled"),
        ([2.0, 1.2, 1.3, 1.4], "over-trained"),
        ([2.0, float("nan")], "unknown"),
        ([None, None], "unknown"),
        ([], "unknown"),
    ],
)
def test_the_held_out_loss_says_how_well_it_is_trained(losses, verdict):
    assert judge_fit(losses).verdict == verdict


@pytest.mark.parametrize(
    ("changes", "first"),
    [
        ({"wer": 91, "unknown": 33}, "subwords"),
        ({"wer": 91, "unknown": 33, "fit": judge_fit([3, 2])}, "subwords"),
        ({"wer": 91, "unknown": 33, "fit": judge_fit([3])}, "more epochs"),
        ({"wer": 1, "fit": judge_fit([3])}, "more epochs"),
        ({"unknown": 3, "fit": judge_fit([3, 2])}, "more epochs"),
        ({"fit": judge_fit([3, 2, 2.5])}, "fewer epochs"),
        ({"unaligned": 0.1}, "corrected"),
        ({"misfits": [9, 1.2, 1.1, 1]}, "corrected"),
        ({"misfits": [25, 22, 20]}, "corrected"),
        ({"misfits": [1.5, 1.2, 1.1, 1]}, "encoder"),
    ],
)
def test_the_most_pressing_step_comes_first(changes, first):
    steps = diagnose(replace(USUAL, **changes), COMMANDS).steps
    assert steps[0].command == first
    assert len({step.topic for step in steps}) == len(steps) <= 3


def test_only_what_the_experiment_can_take_is_advised():
    with_lexicon = {name: name for name in ("letters", "more text", "neural lm")}
    some = replace(USUAL, unknown=6, oracle_wer=15, tuned_wer=30)
    assert [s.command for s in diagnose(some, with_lexicon).steps] == ["more text", "neural lm"]
    assert diagnose(replace(some, unknown=30), with_lexicon).steps[0].command == "letters"


def test_a_good_system_gets_no_advice():
    assert diagnose(replace(USUAL, wer=2, fit=judge_fit([3, 2])), COMMANDS).steps == []
