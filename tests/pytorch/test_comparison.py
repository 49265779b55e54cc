"""A difference is an error unless a tie is shown to cause it, at every size that is dynamic."""

import pytest

import gsrewrite
from gsrewrite.pytorch import export
from tests.support import need
from tests.support.torch_modules import (
    IMAGE_SHAPES,
    as_module,
    assert_same,
    corr_sampler,
    module_of,
    sampler_module,
    stereo,
    stereo_inputs,
    through_pointers,
    transformer,
    uniform,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # both exporters warn on every call

AXES = {"x": {2: "h", 3: "w"}, "grid": {1: "h", 2: "w"}}


def square(size=8):
    return uniform((1, 2, size, size), (1, size, size, 2), low=-1, high=1)


def sample(x, grid, mode="bilinear"):
    return need("torch").nn.functional.grid_sample(x, grid, mode, align_corners=True)


def notes(forward, path, inputs=None, **options):
    options |= {"opset_version": 17, "input_names": ["x", "grid"]}
    return " | ".join(export(as_module(forward), inputs or square(), path, **options).notes)


def halved(x):
    """The exporter loses this write."""
    x = x.clone()
    x.view(-1, 2)[:, 0] *= 0.5
    return x


def by_tied_scores(x):
    """The 40 values with the best scores, of which many are equal."""
    return x.flatten()[(x.flatten() * 2).round().topk(40).indices]


DISCONTINUOUS = {
    "mask": lambda x: x * (x.abs() <= 0.9),
    "sort": lambda x: x.sort().values,
    "tied scores": by_tied_scores,
    "nearest upsampling": lambda x: need("torch").nn.functional.interpolate(x, scale_factor=2),
    "nearest sampler": lambda x: sample(x, (square()[1] * 14).round() / 14, "nearest"),
    "rounding": lambda x: (x * 255).round_(),
}


@pytest.mark.parametrize("name", DISCONTINUOUS)
def test_a_discontinuity_excuses_no_fault_before_or_behind_it(path, name):
    step = DISCONTINUOUS[name]
    notes(lambda x, grid: step(sample(x, grid)), path)
    for wrong in (lambda x, g: step(sample(x, halved(g))), lambda x, g: halved(step(sample(x, g)))):
        with pytest.raises(gsrewrite.RewriteError, match=r"differs.*writes through a view"):
            notes(wrong, path)


def on_the_edge(x):
    """Whole numbers, but for rounding errors in which the runtimes differ."""
    return ((x * 4).round() + 8) * (x.sigmoid() + (-x).sigmoid())


TIES = {
    "equal scores": lambda x, grid: by_tied_scores(x),
    "unsorted": lambda x, grid: x.flatten().repeat(4).topk(40, sorted=False),
    "threshold": lambda x, grid: on_the_edge(x) == (x * 4).round() + 8,
    "floor": lambda x, grid: on_the_edge(x).floor_().cumsum(-1),
    "cast": lambda x, grid: on_the_edge(x).long(),
    "floor division": lambda x, grid: on_the_edge(x) // 2,
    "remainder": lambda x, grid: on_the_edge(x) % 2,
    "nearest sampler": lambda x, grid: sample(x, (on_the_edge(grid) - 8) * 2 / 7, "nearest"),
    "nearest resize": lambda x, grid: need("torch").nn.functional.interpolate(
        x.reshape(1, 1, 1, 128)[..., :14], size=(3, 46)
    ),
    "quantizer": lambda x, grid: need("torch").fake_quantize_per_tensor_affine(
        on_the_edge(x), 2.0, 0, 0, 255
    ),
}


@pytest.mark.parametrize("name", TIES)
def test_a_tie_that_is_shown_is_no_fault(path, name):
    assert "no proof of a fault: ties" in notes(TIES[name], path)


def test_ties_that_rounding_tips_are_no_noise_that_excuses_a_fault(path):
    def ranked(x, grid):
        return sample(x, grid).flatten()[on_the_edge(x).flatten().topk(100).indices]

    assert "no proof of a fault: ties" in notes(ranked, path)
    with pytest.raises(gsrewrite.RewriteError, match="writes through a view"):
        notes(lambda x, grid: halved(ranked(x, grid)), path)


@pytest.mark.slow
def test_a_quantized_module(torch, path):
    quantization = need("torch.ao.quantization")
    layers = [torch.nn.Conv2d(8, 8, 3) for _ in range(3)]
    module = quantization.QuantWrapper(torch.nn.Sequential(*layers)).eval()
    module.qconfig = quantization.default_qconfig
    inputs = uniform((1, 8, 96, 96))
    module = quantization.prepare(module)
    module(*inputs)
    report = export(quantization.convert(module), inputs, path, opset_version=17)
    assert all("not searched" in note or "ties decide" in note for note in report.notes)


def test_a_fault_that_only_the_example_shows(path):
    x, grid = square()
    grid[0, 0, 0, 0] = 5  # other inputs stay below the example's largest value
    with pytest.raises(gsrewrite.RewriteError, match="differs"):
        notes(lambda x, grid: halved((grid - 4.999).relu()), path, (x, grid))


def test_a_fault_that_a_dummy_input_hides(torch, path):
    x, grid = square()
    with pytest.raises(gsrewrite.RewriteError, match="differs"):
        notes(lambda x, grid: sample(x, halved(grid)), path, (x, torch.zeros_like(grid)))


def test_a_dummy_example_that_amplifies_rounding(torch, path):
    def forward(self, x):
        return torch.nn.functional.instance_norm(self.convolve(x))

    module = module_of(forward, convolve=torch.nn.Conv2d(2, 4, 3))
    assert export(module, (torch.ones(1, 2, 9, 9),), path, opset_version=17).notes == ()


def test_a_harmless_frozen_value_is_not_blamed(path):
    with pytest.raises(gsrewrite.RewriteError, match="writes through a view"):
        notes(lambda x, grid: sample((x - x.max().item()).softmax(-1), halved(grid)), path)


def by_aspect(x, grid):
    return sample(x, grid * (int(x.shape[2]) / int(x.shape[3])))


FROZEN_SIZES = {
    "aspect ratio": by_aspect,
    "of coupled inputs": lambda x, grid: by_aspect(x, grid) + x,
    "torch.tensor": lambda x, grid: sample(x, grid / need("torch").tensor(x.shape[2:])),
    "loop": lambda x, grid: sum(x[:, :, row] for row in range(x.shape[2])).sum() / x.shape[2],
    "padding": lambda x, grid: need("torch").nn.functional.pad(x, (0, -int(x.shape[3]) % 4)),
    "a size that cannot grow": lambda x, grid: (
        (x + uniform((8,))[0][: x.shape[3]]) * int(x.shape[3])
    ),
    "reshape": lambda x, grid: x.reshape(1, 2, int(x.shape[2]), int(x.shape[3])),
}


@pytest.mark.parametrize(
    ("name", "axes"),
    [
        *((name, AXES) for name in FROZEN_SIZES),
        ("of coupled inputs", {"x": [2, 3], "grid": [1, 2]}),
    ],
)
def test_a_frozen_size_is_found_and_blamed(path, name, axes):
    with pytest.raises(gsrewrite.RewriteError, match=r"size of a dynamic axis.*comparison.py:\d+"):
        notes(FROZEN_SIZES[name], path, dynamic_axes=axes)


def test_a_file_that_fails_only_at_uneven_sizes_is_noted(path):
    def forward(x, grid):
        x = x[..., :-1] if x.shape[3] % 2 else x
        return x.reshape(1, 2, x.shape[2], x.shape[3] // 2, 2) + grid.sum()

    assert "the module runs but the file does not" in notes(forward, path, dynamic_axes=AXES)


def test_dynamo_is_held_to_the_declared_sizes(torch, path):
    module = as_module(lambda x, y: x + y * (2 if x.shape[0] > 12 else 3))
    inputs = uniform((8, 3), (3,))
    with pytest.raises(gsrewrite.RewriteError, match=r"\[16, 3\].*size of a dynamic axis"):
        export(module, inputs, path, opset_version=18, dynamic_shapes=({0: "n"}, None))
    shapes = {0: torch.export.Dim("n", max=12)}, None
    assert export(module, inputs, path, opset_version=18, dynamic_shapes=shapes).notes == ()


def test_a_kernel_is_not_run_at_other_sizes_and_hides_no_frozen_one(path):
    def kernel(volume, coords, radius):
        seen.add(tuple(map(int, volume.shape)))
        return through_pointers(volume, coords, radius)

    seen, apply = set(), corr_sampler(kernel).apply
    axes = {"x": {2: "w", 3: "length"}, "grid": {3: "w"}}
    inputs = stereo_inputs()
    assert notes(lambda x, at: apply(x, at / x.shape[3], 1), path, inputs, dynamic_axes=axes) == ""
    with pytest.raises(gsrewrite.RewriteError, match="size of a dynamic axis"):
        notes(lambda x, at: apply(x, at / int(x.shape[3]), 1), path, inputs, dynamic_axes=axes)
    assert seen == {tuple(inputs[0].shape)}


def test_a_large_example_is_tried_at_a_smaller_size(path):
    seen = set()

    def forward(x, grid):
        seen.add(tuple(map(int, x.shape[2:])))
        return x * int(x.shape[3]) + grid

    inputs = uniform((1, 1, 608, 1024), (1,))
    with pytest.raises(gsrewrite.RewriteError, match="size of a dynamic axis"):
        notes(forward, path, inputs, dynamic_axes={"x": AXES["x"]})
    assert seen == {(608, 1024), (288, 1024), (608, 512), (607, 1023)}


def test_sizes_that_are_computed_in_the_graph(path):
    def forward(x, grid):
        return sample(x, grid * x.shape[2] / x.shape[3]) + x

    assert notes(forward, path, dynamic_axes=AXES) == ""
    assert_same(path, as_module(forward), uniform((1, 2, 6, 10), (1, 6, 10, 2)), 17)


def test_the_report_names_what_the_user_called(path):
    cases = [
        (transformer(), uniform(IMAGE_SHAPES[0], (2, 2, 3)), {"affine_grid", "grid_sample"}),
        (stereo(corr_sampler()), stereo_inputs(), {"CorrSampler"}),
    ]
    for module, inputs, names in cases:
        assert {s.op for s in export(module, inputs, path, opset_version=17).samplers} == names


def test_an_error_names_what_the_user_called(path):
    axes = {"input_names": ["x", "grid"], "dynamic_axes": AXES}
    with pytest.raises(gsrewrite.RewriteError, match="grid_sample '") as caught:
        export(sampler_module(), square(), path, opset_version=17, target="npu", **axes)
    assert "mmdeploy" not in str(caught.value)
