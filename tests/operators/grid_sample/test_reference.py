"""The NumPy reference, which the other tests trust, against PyTorch in float64."""

import numpy as np
import pytest

from tests.support import MODES, PADDINGS, sampler_inputs
from tests.support.independent import torch_sample
from tests.support.oracles import grid_sample

pytestmark = [
    pytest.mark.parametrize("aligned", [False, True]),
    pytest.mark.parametrize("padding", PADDINGS),
]


def pytorch(x, grid, mode, padding, aligned):
    return torch_sample(x, grid, MODES.index(mode), PADDINGS.index(padding), aligned)


@pytest.mark.parametrize(
    ("mode", "shape"),
    [(mode, shape) for mode in MODES for shape in [(2, 3, 5, 7), (1, 2, 1, 4), (1, 1, 1, 1)]]
    + [(mode, shape) for mode in MODES[:2] for shape in [(2, 3, 4, 5, 7), (1, 2, 3, 1, 2)]],
)
def test_random_points(mode, shape, padding, aligned):
    x, grid = sampler_inputs(shape, (6, 6) if len(shape) == 4 else (3, 4, 5), reach=4)
    options = mode, padding, aligned
    np.testing.assert_allclose(grid_sample(x, grid, *options), pytorch(x, grid, *options), 0, 1e-12)


@pytest.mark.parametrize("mode", MODES)
def test_ties_and_edges(mode, padding, aligned):
    x, _ = sampler_inputs((1, 1, 4 + aligned, 8 + aligned))
    steps = np.arange(-48, 49) / 16
    lines = [np.stack([steps, np.roll(steps, shift)], -1) for shift in (0, 1, 6, 16, 32)]
    grid = np.stack(lines)[None]
    options = mode, padding, aligned
    np.testing.assert_allclose(grid_sample(x, grid, *options), pytorch(x, grid, *options), 0, 1e-12)


def test_cubic_volumes_are_separable(padding, aligned):
    """PyTorch has no 5-D cubic mode, but the product of a plane and a line factors into two."""
    options, rng = ("cubic", padding, aligned), np.random.default_rng(0)
    plane, line = rng.standard_normal((1, 1, 5, 7)), rng.standard_normal((1, 1, 1, 4))
    grid = rng.uniform(-1.5, 1.5, (1, 1, 40, 3))
    along_z = np.stack([grid[..., 2], np.zeros((1, 1, 40))], -1)
    expected = pytorch(plane, grid[..., :2], *options) * pytorch(line, along_z, *options)
    volume = line.reshape(1, 1, 4, 1, 1) * plane[:, :, None]
    np.testing.assert_allclose(grid_sample(volume, grid[None], *options)[0], expected, 0, 1e-12)
