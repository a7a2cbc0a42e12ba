import pytest

from ctkit.lab.job.job import projected_seconds
from ctkit.solving.budget import OutOfTime


@pytest.mark.parametrize(
    ("batches", "cases", "expected"),
    [
        ([2.5, 3.0], 40, [2.5, 3.0]),  # whole files are not timed twice
        ([2.5], 40, [2.5, 2.5]),  # a file that there was no time for counts as the other
        ([4.0, 0.1, 0.1, 0.1], 4, [1.0, 1.0]),  # the first call compiled something
        ([], 4, []),
    ],
)
def test_the_time_kept_for_reconstruction_follows_the_measured_batches(batches, cases, expected):
    def timed(_):
        if not batches:
            raise OutOfTime
        return batches.pop(0), cases

    assert projected_seconds(timed, [40, 40], budget=34) == pytest.approx(expected)
