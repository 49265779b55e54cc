"""Hand-written samplers as both of PyTorch's exporters write them."""

import itertools

import numpy as np
import pytest

import gsrewrite
from tests.support import assert_gives, need, op_types, rewritten, run
from tests.support.idioms import export


def padded(image, grid):
    """As in mmcv: pad by one, clamp the corners, and gather four times."""
    torch, (n, c, h, w) = need("torch"), image.shape
    x = (((grid[..., 0] + 1) * w - 1) / 2).reshape(n, 1, -1)
    y = (((grid[..., 1] + 1) * h - 1) / 2).reshape(n, 1, -1)
    table, total = torch.nn.functional.pad(image, [1, 1, 1, 1]).view(n, c, -1), 0
    for dx, dy in itertools.product((0, 1), repeat=2):
        column, row = x.floor().long() + dx, y.floor().long() + dy
        index = (row + 1).clamp(0, h + 1) * (w + 2) + (column + 1).clamp(0, w + 1)
        weight = (1 - (x - column).abs()) * (1 - (y - row).abs())
        total = total + table.gather(2, index.expand(-1, c, -1)) * weight
    return total.view(n, c, *grid.shape[1:3])


def indexed(image, grid):
    """Channels last, with both coordinates in one tensor, and a mask for each corner."""
    torch, (n, _, h, w) = need("torch"), image.shape
    last = torch.stack([torch.ones(()) * w, torch.ones(()) * h]) - 1
    at, batch, total = (grid + 1) / 2 * last, torch.arange(n).view(n, 1, 1), 0
    for step in itertools.product((0.0, 1.0), repeat=2):
        corner = at.floor() + torch.tensor(step)
        inside = ((corner >= 0) & (corner <= last)).all(-1, keepdim=True)
        index = (corner * inside).long()
        weight = (1 - (at - corner).abs()).prod(-1, keepdim=True) * inside
        total = total + image.permute(0, 2, 3, 1)[batch, index[..., 1], index[..., 0]] * weight
    return total


def truncated(image, grid):
    """A warp in pixels, which clamps first and so needs no Floor, and interpolates axis by axis."""
    torch, (n, c, h, w) = need("torch"), image.shape
    x = (torch.arange(grid.shape[2]) + 9 * grid[..., 0]).clamp(0, w - 1)
    y = (torch.arange(grid.shape[1])[:, None] + 9 * grid[..., 1]).clamp(0, h - 1)
    rows, starts = image.permute(0, 2, 3, 1).reshape(-1, c), torch.arange(n).view(n, 1, 1) * h

    def line(row):
        ends = x.long(), (x.long() + 1).clamp(max=w - 1)
        left, right = (rows[(starts + row) * w + column] for column in ends)
        return left + (x - x.long())[..., None] * (right - left)

    top, bottom = line(y.long()), line((y.long() + 1).clamp(max=h - 1))
    return (top + (y - y.long())[..., None] * (bottom - top)).permute(0, 3, 1, 2)


def feeds_of(batch, height, width):
    rng = np.random.default_rng(0)
    grid = rng.uniform(-1.4, 1.4, (batch, height, width, 2)).astype(np.float32)
    return {"image": rng.standard_normal((batch, 3, height, width), np.float32), "other": grid}


@pytest.mark.parametrize("function", [padded, indexed, truncated])
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("dynamic", [(), (0, 2, 3)], ids=["static", "dynamic"])
def test_an_export_is_lifted(function, dynamo, dynamic):
    model = export(function, feeds_of(4, 6, 7), dynamo=dynamo, dynamic=dynamic, opset=18)
    result = rewritten(model)
    assert not op_types(result) & {"GatherElements", "GatherND"}
    verification = gsrewrite.verify(model, result, inputs=feeds_of(4, 6, 7))
    assert verification.passed
    assert "original nodes" in {each.against for each in verification.comparisons}
    for feeds in feeds_of(4, 6, 7), *[feeds_of(1, 9, 2)] * bool(dynamic):
        assert_gives(result, feeds, run(model, feeds)[0])
