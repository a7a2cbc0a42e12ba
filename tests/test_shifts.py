import numpy as np
import pytest

from ctkit.shifts import find_shift

ROW, COLUMN = np.indices((75, 75)) - 37.0


def blobs(down=0.0, right=0.0):
    def blob(row, column, width):
        return np.exp(-((ROW - down - row) ** 2 + (COLUMN - right - column) ** 2) / (2 * width**2))

    return blob(-6, 3, 3) + 0.5 * blob(8, -7, 2)


@pytest.mark.parametrize("shift", [(0, 0), (0.4, -1.3), (-9, 12.5)])
def test_a_shift_is_found_to_a_fraction_of_a_pixel(shift):
    found = find_shift([blobs(*shift)], [blobs()], reach=30)
    assert found == pytest.approx(shift, abs=0.05)


def test_a_shift_beyond_the_reach_and_an_empty_image_give_none():
    assert find_shift([blobs(5, 0)], [blobs()], reach=4) == (0, 0)
    assert find_shift([np.zeros(ROW.shape)], [blobs()], reach=4) == (0, 0)
