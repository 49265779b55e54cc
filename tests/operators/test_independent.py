"""The plain loop that gives the dialect cases their answers, against PyTorch."""

import numpy as np

from tests.support.dialects.case import Draw
from tests.support.independent import bilinear, torch_sample


def test_the_bilinear_oracle_agrees_with_pytorch():
    draw = Draw()
    x, grid = draw.uniform((1, 3, 4, 6)), draw.uniform((1, 1, 50, 2), -1.5, 1.5)
    pixels = ((grid[0, 0].astype(np.float64) + 1) * [6, 4] - 1) / 2
    points = [bilinear(x[0].transpose(1, 2, 0), row, column) for column, row in pixels]
    np.testing.assert_allclose(np.transpose(points), torch_sample(x, grid)[0, :, 0], atol=1e-12)
