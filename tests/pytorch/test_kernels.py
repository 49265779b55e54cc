"""Deformable attention and convolution, whose compiled kernels no exporter can see."""

import onnx
import pytest

import gsrewrite
from gsrewrite.pytorch import export
from tests.support import need, op_types
from tests.support import torch_kernels as kernels
from tests.support.torch_modules import (
    assert_same,
    compiled,
    corr_sampler,
    function_of,
    module_of,
    stereo,
    stereo_inputs,
    through_pointers,
    uniform,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # both exporters warn on every call

# Every pair is unequal, so that one read as (w, h) gives another result.
GEOMETRY = (2, 1), (1, 0), (1, 2)
EXPORTS = [(11, False, False), (17, False, True), (18, True, True)]


def export_and_compare(module, inputs, other, axes, path, opset, dynamo, dynamic):
    options = {"opset_version": opset, "dynamo": dynamo, "input_names": list(axes)}
    if dynamic:
        options["dynamic_shapes" if dynamo else "dynamic_axes"] = axes
    report = export(module, inputs(), path, **options)
    assert report.notes == ()
    assert_same(path, module, inputs(*other * dynamic, seed=1), opset)


def attention_inputs(batch=2, queries=3, levels=((3, 4), (2, 1)), seed=0):
    shapes, each = need("torch").tensor(levels), (batch, queries, 2, 2, 2)
    sizes = (batch, int(shapes.prod(1).sum()), 2, 3), (*each, 2), each
    value, locations, weights = uniform(*sizes, low=-0.2, high=1.2, seed=seed)
    return value, shapes, locations, weights


def attention_module(torch, *functions):
    def forward(self, value, shapes, locations, weights):
        starts = torch.cat([shapes.new_zeros(1), (shapes[:, 0] * shapes[:, 1]).cumsum(0)[:-1]])
        results = [each.apply(value, shapes, starts, locations, weights, 64) for each in functions]
        return [torch.nn.functional.instance_norm(each.transpose(1, 2)) for each in results]

    return module_of(forward)


@pytest.mark.parametrize(("opset", "dynamo", "dynamic"), EXPORTS)
def test_attention(torch, path, opset, dynamo, dynamic):
    names = "MSDeformAttnFunction", "MultiScaleDeformableAttnFunction"
    module = attention_module(torch, *map(kernels.attention_function, names))
    each = {0: "n", 1: "queries"}
    axes = {"value": {0: "n", 1: "pixels"}, "shapes": {}, "locations": each, "weights": each}
    other = 3, 4, ((2, 5), (3, 3))
    export_and_compare(module, attention_inputs, other, axes, path, opset, dynamo, dynamic)


def image(batch=2, height=4, width=5, seed=0):
    return uniform((batch, 4, height, width), seed=seed)


def convolution_module(torch, layers):
    """Each layer takes x, offset, mask, and the offsets joined with the mask's logits."""

    def forward(self, x):
        joint = self.predict(x)
        results = layers(self, x, joint[:, :24], joint[:, 24:].sigmoid(), joint)
        return [torch.nn.functional.instance_norm(each, eps=1.0) + each for each in results]

    torch.manual_seed(0)
    sizes = {"weight": (2, 4, 3, 2), "grouped": (2, 2, 3, 2), "bias": (2,)}
    weights = {name: torch.nn.Parameter(torch.randn(size)) for name, size in sizes.items()}
    return module_of(forward, predict=torch.nn.Conv2d(4, 36, (3, 2), *GEOMETRY), **weights)


@pytest.mark.parametrize(("opset", "dynamo", "dynamic"), EXPORTS)
def test_deformable_convolutions(torch, path, opset, dynamo, dynamic):
    dcnv2, joint = kernels.dcnv2_function().apply, kernels.joint_dcnv2_function().apply
    plain, modulated = kernels.plain_function().apply, kernels.modulated_function().apply
    vision = kernels.torchvision_deform_conv2d()

    def layers(self, x, offset, mask, both):
        return [
            dcnv2(x, offset, mask, self.weight, self.bias, *GEOMETRY, 2),
            joint(x, both, self.weight, self.bias, *GEOMETRY, 2),
            plain(x, offset, self.grouped, *GEOMETRY, 2, 2),
            modulated(x, offset, mask, self.grouped, None, *GEOMETRY, 2, 2),
            vision(x, offset, self.grouped, self.bias, *GEOMETRY),
            vision(x, offset, self.weight, None, *GEOMETRY, mask),
        ]

    module, axes = convolution_module(torch, layers), {"x": {0: "n", 2: "h", 3: "w"}}
    export_and_compare(module, image, (1, 5, 4), axes, path, opset, dynamo, dynamic)


@pytest.mark.parametrize(("opset", "dynamo", "dynamic"), EXPORTS)
def test_dcnv3(torch, path, opset, dynamo, dynamic):
    apply = kernels.dcnv3_function().apply

    def forward(self, x):
        both = self.predict(x).permute(0, 2, 3, 1)
        x, options = x.permute(0, 2, 3, 1), (3, 3, 2, 1, 1, 0, 1, 2, 2, 2, 1.5, 256)
        whole = apply(x, both[..., :36], both[..., 36:], *options)
        hollow = apply(x, both[..., :32], both[..., 38:], *options, True)
        return torch.nn.functional.instance_norm((whole + hollow).permute(0, 3, 1, 2), eps=1.0)

    torch.manual_seed(0)
    module = module_of(forward, predict=torch.nn.Conv2d(4, 54, 3, *GEOMETRY))
    axes = {"x": {0: "n", 2: "h", 3: "w"}}

    def inputs(batch=2, height=4, width=6, seed=0):
        return image(batch, height, width, seed)

    export_and_compare(module, inputs, (1, 5, 7), axes, path, opset, dynamo, dynamic)


def one_layer(torch, function, *more):
    def layers(self, x, offset, mask, _):
        return [function.apply(x, offset, mask, self.weight, self.bias, *GEOMETRY, 2, *more)]

    return convolution_module(torch, layers)


def test_a_plugins_symbolic_gives_way(torch, path):
    function = kernels.dcnv2_function(symbolic=lambda g, x, *_: g.op("mine::DCNv2", x))
    module = one_layer(torch, function)
    export(module, image(), path, opset_version=11)
    assert_same(path, module, image(seed=1), 11)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_kernel_that_reads_its_offsets_in_another_order_is_refused(torch, path, dynamo):
    """Although the offsets are all zero, as they are before training."""

    def swapped(x, offset, *others):
        pairs = offset.reshape(len(x), -1, 2, *offset.shape[2:])
        return kernels.deform_conv(x, pairs[:, :, ::-1].reshape(offset.shape), *others)

    module = one_layer(torch, kernels.dcnv2_function(swapped))
    for weight in module.predict.parameters():
        weight.data.zero_()
    with pytest.raises(gsrewrite.RewriteError, match="_DCNv2 has a known name, but it computes"):
        export(module, image(), path, opset_version=18, dynamo=dynamo)
    assert not path.exists()


def opaque(x, *_):
    return compiled(lambda x: x[:, :2] * 2, x)


@pytest.mark.parametrize("forward", [opaque, lambda x, *_: x.new_zeros(2, 2, 2, 3)])
def test_a_known_name_with_other_arguments_is_refused(torch, path, forward):
    module = one_layer(torch, function_of("_DCNv2", lambda ctx, *given: forward(*given)), True)
    with pytest.raises(gsrewrite.RewriteError, match=r"_DCNv2.*apply\(input, offset.*has 10 arg"):
        export(module, image(), path, opset_version=13)


@pytest.mark.parametrize("more", [(), (True,)], ids=["same arguments", "other arguments"])
def test_a_known_name_that_needs_no_hook_exports_as_any_function(torch, path, more):
    transparent = function_of("_DCNv2", lambda ctx, x, offset, *_: offset[:, :2] * x.mean())
    module = one_layer(torch, transparent, *more)
    assert export(module, image(), path, opset_version=13).notes == ()
    assert_same(path, module, image(seed=1), 13)

    def symbolic(g, x, *_):
        return g.op("mine::Layer", x).setType(x.type().with_sizes([2, 2, 4, 5]))

    own = function_of("_DCNv2", lambda ctx, *given: opaque(*given), symbolic=symbolic)
    export(one_layer(torch, own, *more), image(), path, opset_version=13)
    assert "Layer" in op_types(onnx.load(path))


def test_a_kernel_inside_another_function_with_a_type_of_its_own(torch, path):
    inner = corr_sampler(lambda *given: torch.Tensor(through_pointers(*given).numpy()).half())
    module = stereo(function_of("Outer", lambda ctx, *given: inner.apply(*given).float() + 1))
    given = [each.requires_grad_() for each in stereo_inputs()]
    assert export(module, tuple(given), path, opset_version=13).notes == ()
    assert_same(path, module, stereo_inputs(seed=1), 13)


def test_a_kernel_in_a_module_that_was_traced_earlier(torch, path):
    module = stereo(corr_sampler())
    traced = torch.jit.trace(module, stereo_inputs(), check_trace=False)
    assert export(traced, stereo_inputs(), path, opset_version=13).notes == ()
    assert_same(path, module, stereo_inputs(seed=1), 13)


def test_dynamo_exports_a_kernel_that_does_not_run_here(torch, path):
    def needs_a_gpu(*_):
        raise RuntimeError("Not implemented on the CPU")

    module = attention_module(torch, kernels.attention_function(kernel=needs_a_gpu))
    report = export(module, attention_inputs(), path, opset_version=18, dynamo=True)
    assert "nothing was compared" in report.notes[0] and "on the CPU" in report.notes[0]
    module = attention_module(torch, kernels.attention_function())
    assert_same(path, module, attention_inputs(seed=1), 18)
