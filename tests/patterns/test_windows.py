"""A window is found in many spellings. What only resembles one says why, and nothing else does."""

import numpy as np
import pytest

from tests.support import assert_gives, need, run
from tests.support.idioms import answer, export, to_float16


def line(radius=2):
    return need("torch").linspace(-radius, radius, 2 * radius + 1)


def square(indexing="ij"):
    torch = need("torch")
    return torch.stack(torch.meshgrid(line(), line(), indexing=indexing), -1)


def around(centres):
    return centres.reshape(-1, 1, 1, 2)


def sample(image, points, **options):
    """Points are in pixels."""
    torch, (height, width) = need("torch"), image.shape[-2:]
    grid = torch.stack([points[..., 0] / (width - 1), points[..., 1] / (height - 1)], -1) * 2 - 1
    return torch.nn.functional.grid_sample(image, grid, align_corners=True, **options)


def times_ones(image, centres):
    ones = need("torch").ones(centres.shape[0], 1)
    return sample(image, around(centres) + square() * ones.view(-1, 1, 1, 1))


def repeated(image, centres):
    steps = square("xy")[None].repeat(centres.shape[0], 1, 1, 1)
    return sample(image, around(centres).expand(-1, 5, 5, -1) + steps)


def integer_steps(image, centres):
    torch = need("torch")
    steps = torch.arange(-2, 3)
    x, y = centres[:, 0, None, None] + steps, centres[:, 1, None, None] - steps[1:, None]
    return sample(image, torch.stack(torch.broadcast_tensors(x, y), -1))


def assigned(image, centres):
    points = around(centres) + square()
    points[..., 0] = 2 * points[..., 0] / (image.shape[3] - 1) - 1
    points[..., 1] = 2 * points[..., 1] / (image.shape[2] - 1) - 1
    return need("torch").nn.functional.grid_sample(image, points, align_corners=True)


def unaligned(image, centres):
    torch, points = need("torch"), around(centres) + square()
    sizes = torch.stack([torch.as_tensor(size) for size in image.shape[:1:-1]]).float()
    return torch.nn.functional.grid_sample(image, (2 * points + 1) / sizes - 1, align_corners=False)


def channels_first(image, centres):
    points = centres[..., None, None] + square().permute(2, 0, 1)
    return sample(image, points.permute(0, 2, 3, 1))


def flattened(image, centres):
    """GMFlow has several centres on each image, and their windows on one axis."""
    both = need("torch").stack([centres, centres / 2], 1)
    return sample(image, both[:, :, None] + square("xy").reshape(1, 1, -1, 2))


def merged_batch(image, centres):
    points = centres.reshape(-1, 2, 1, 1, 2) + square()
    return sample(image, points.reshape(-1, 5, 5, 2))


def _in_video(video, points):
    """CoTracker's points are (t, x, y)."""
    torch, sizes = need("torch"), [int(size) for size in video.shape[:1:-1]]
    grid = points[..., [1, 2, 0]] * torch.tensor([2 / max(size - 1, 1) for size in sizes])
    grid -= 1
    return torch.nn.functional.grid_sample(video, grid, align_corners=True, padding_mode="border")


def _support(times, centres):
    torch = need("torch")
    steps = torch.cat([torch.zeros(5, 5, 1), square()], -1)
    return torch.cat([times, centres], -1)[:, :, None, None] + steps


def one_frame(image, centres):
    """CoTracker3's correlation features."""
    centres = need("torch").stack([centres, centres / 2], 1)
    return _in_video(image[:, :, None], _support(centres[..., :1] * 0, centres))


def with_time(image, centres):
    """CoTracker3's track features."""
    torch = need("torch")
    centres = torch.stack([centres, centres / 2], 1)
    points = _support(centres[..., :1] / 9, centres).flatten(2, 3).permute(0, 2, 1, 3)
    return _in_video(torch.stack([image, -image, image * image], 2), points[:, :, :, None])


SIZED = [times_ones, repeated, integer_steps, assigned, unaligned, channels_first, flattened]
WINDOWS = [*SIZED, merged_batch, one_frame, with_time]


def drawn(batch=6, height=11, width=13):
    rng = np.random.default_rng(0)
    image = rng.uniform(-1, 1, (batch, 12, height, width))
    return {"image": np.float32(image), "other": np.float32(rng.uniform(-3, 15, (batch, 2)))}


def assert_window(rewrite, original, function, feeds):
    model, (sampler,) = rewrite(original)
    assert "window" in sampler.method, sampler.notes
    assert_gives(model, feeds, answer(function, feeds))


@pytest.mark.parametrize("function", WINDOWS)
def test_each_spelling(rewrite, function):
    original = export(function, drawn())
    assert_window(rewrite, original, function, drawn())
    assert_window(rewrite, need("onnxslim").slim(original), function, drawn())


@pytest.mark.parametrize("function", WINDOWS)
def test_dynamic_shapes(rewrite, function):
    dynamic, feeds = ((0, 2, 3), drawn(4, 14, 7)) if function in SIZED else ((0,), drawn(4))
    assert_window(rewrite, export(function, drawn(), dynamic=dynamic), function, feeds)


@pytest.mark.slow
@pytest.mark.parametrize("function", WINDOWS)
def test_the_dynamo_exporter(rewrite, function):
    assert_window(rewrite, export(function, drawn(), dynamo=True), function, drawn())


@pytest.mark.parametrize("function", WINDOWS)
def test_float16(rewrite, function):
    original = to_float16(export(function, drawn()))
    model, (sampler,) = rewrite(original)
    assert "window" in sampler.method, sampler.notes
    np.testing.assert_allclose(run(model, drawn())[0], answer(function, drawn()), atol=0.03)


@pytest.mark.slow
def test_pooled_sizes_that_the_dynamo_exporter_computes(rewrite):
    def function(image, centres):
        pool = need("torch").nn.functional.avg_pool2d
        return sample(pool(pool(image, 2), 2), around(centres) + square())

    original = export(function, drawn(6, 20, 24), dynamo=True, dynamic=(2, 3))
    assert_window(rewrite, original, function, drawn(6, 27, 21))


def turned(centres):
    return square() @ need("torch").tensor([[1.0, 1.0], [-1.0, 1.0]]) + around(centres)


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        (lambda c: around(c) + square() * around(c)[..., :1].abs(), "scaled by a tensor"),
        (lambda c: (around(c) + square()).clamp(1, 9), "a Clip node"),
        (lambda c: (around(c).double() + square()).float(), "float64"),
        (turned, "rectangle"),
    ],
)
def test_what_resembles_a_window_says_why(rewrite, points, reason):
    def function(image, centres):
        return sample(image, points(centres))

    model, (sampler,) = rewrite(export(function, drawn()))
    assert "window" not in sampler.method
    assert reason in sampler.notes[0]
    assert_gives(model, drawn(), answer(function, drawn()))


def shifted(image, shift):
    torch = need("torch")
    axes = torch.linspace(-1, 1, 13), torch.linspace(-1, 1, 11)
    grid = torch.stack(torch.meshgrid(*axes, indexing="xy"), -1) + around(shift) / 20
    return torch.nn.functional.grid_sample(image, grid, align_corners=False)


def cropped(image, boxes):
    return sample(image, around(boxes) + (square() + 2.5) / 5 * around(boxes.flip(1)))


def scattered(image, points):
    return sample(image, around(points) + image[:, :2, :5, :5].permute(0, 2, 3, 1))


@pytest.mark.parametrize("function", [shifted, cropped, scattered])
def test_other_samplers_get_no_note(rewrite, function):
    model, (sampler,) = rewrite(export(function, drawn()))
    assert not sampler.notes
    assert_gives(model, drawn(), answer(function, drawn()))


def test_a_size_that_only_shares_its_name_with_the_images(rewrite):
    def function(image, other):
        x = other.mean((1, 2, 3), keepdim=True) * 9 + line().view(1, 1, 5, 1)
        x = 2 * x / (other.shape[3] - 1) - 1
        grid = need("torch").cat([x, x * 0], -1)
        return need("torch").nn.functional.grid_sample(image, grid, align_corners=True)

    feeds = {"image": drawn()["image"], "other": abs(drawn()["image"])}
    model, (sampler,) = rewrite(export(function, feeds, dynamic=(3,)))
    assert "scaled by a tensor" in sampler.notes[0]
    feeds["other"] = abs(drawn(width=20)["image"])
    assert_gives(model, feeds, answer(function, feeds))
