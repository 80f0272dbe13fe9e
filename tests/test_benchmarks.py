# ruff: noqa: RUF001
import pytest

from scripts.benchmarks.report import RATE, Row, at_most, at_most_more, table, times_better, within


def test_the_best_peer_is_compared_repeat_by_repeat():
    peers = {"slow": [9, 9, 9], "quick": [0.4, 0.5, 0.8]}
    rows = [
        Row("Start", "s", [0.1, 0.2, 0.2], peers, times_better(3), floor=[0.028]),
        Row("Builds", RATE, [15], {"slow": [2], "quick": [5]}, times_better(4)),
        Row("Alone", "s", [1.5], {}, times_better(2)),
    ]
    assert table(rows).splitlines()[2:] == [
        "| Start | 200 ms | quick: 500 ms | 28 ms | 4× (2.5 to 4) | 3× or better | yes |",
        "| Builds | 15 a second | quick: 5 a second |  | 3× | 4× or better | **no** |",
        "| Alone | 1.5 s |  |  |  | 2× or better |  |",
    ]


@pytest.mark.parametrize(
    ("holding", "missed"),
    [(within(3), within(2.9)), (at_most_more(2, "s"), at_most_more(1.9, "s")), (at_most(3, "s"), at_most(2.9, "s"))],
)
def test_a_bound_holds_up_to_its_limit(holding, missed):
    assert [Row("", "s", [3], {"idle": [1]}, target).holds for target in (holding, missed)] == [True, False]
