from dataclasses import dataclass

from asr.experiment.tuning.weights import ErrorGrid


@dataclass(frozen=True)
class Pair:
    x: float = 0
    y: float = 0
    other: str = "kept"


AXES = {"x": range(-10, 11), "y": range(-10, 11)}


def test_it_follows_a_slanting_valley_without_counting_the_whole_grid():
    counted = []

    def errors(pair):
        counted.append(pair)
        return 10 * (pair.x + pair.y) ** 2 + (pair.x - 5) ** 2

    assert ErrorGrid(Pair(), AXES, errors).best(Pair())[1] == Pair(5, -5)
    assert len(set(counted)) == len(counted) < 21 * 21 / 5


def test_without_errors_it_stays_at_the_nearest_point():
    assert ErrorGrid(Pair(), AXES, lambda pair: 0).best(Pair(2.2, 99)) == (0, Pair(2, 10))


def test_one_lucky_point_does_not_hold_it():
    def errors(pair):
        return 7 if pair == Pair() else 8 + 2 * abs(pair.x - 3) + 2 * abs(pair.y)

    grid = ErrorGrid(Pair(), AXES, errors)
    assert grid.best(Pair())[1] == Pair(3, 0)
    assert grid.errors(Pair()) < grid.errors(Pair(3, 0))
