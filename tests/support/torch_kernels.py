"""Stand-ins for compiled kernels: upstream's names and signatures, computed by plain loops."""

import importlib
import itertools
from functools import cache

import numpy as np

from tests.support.independent import bilinear
from tests.support.optional import need
from tests.support.torch_modules import compiled, function_of


def attention(value, shapes, starts, locations, weights):
    result = np.zeros((*weights.shape[:3], value.shape[3]))
    for n, q, m, level, p in np.ndindex(weights.shape):
        (height, width), (x, y) = shapes[level], locations[n, q, m, level, p]
        image = value[n, starts[level] :, m][: height * width].reshape(height, width, -1)
        point = bilinear(image, y * height - 0.5, x * width - 0.5)
        result[n, q, m] += weights[n, q, m, level, p] * point
    return result.reshape(*weights.shape[:2], -1)


def deform_conv(x, offset, mask, weight, bias, stride, padding, dilation, groups, offset_groups):
    (batch, channels, _, _), (*_, rows, columns) = x.shape, weight.shape
    size, share = offset.shape[2:], channels // offset_groups
    offset = offset.reshape(batch, offset_groups, rows, columns, 2, *size)
    taps = np.zeros((batch, offset_groups, rows, columns, *size, share))
    for n, g, i, j, y, z in np.ndindex(taps.shape[:-1]):
        place = np.multiply((y, z), stride) - padding + np.multiply((i, j), dilation)
        image = x[n, g * share : (g + 1) * share].transpose(1, 2, 0)
        taps[n, g, i, j, y, z] = bilinear(image, *place + offset[n, g, i, j, :, y, z])
    if mask is not None:
        taps *= mask.reshape(*taps.shape[:-1], 1)
    taps = np.moveaxis(taps, -1, 2).reshape(batch, groups, -1, *size)
    filters = weight.reshape(groups, -1, taps.shape[2])
    result = np.einsum("ngkyx,gok->ngoyx", taps, filters).reshape(batch, -1, *size)
    return result if bias is None else result + bias[:, None, None]


def dcnv3(x, offset, mask, kh, kw, sh, sw, ph, pw, dh, dw, groups, depth, scale, _step, hole=0):
    taps = list(itertools.product(range(kw), range(kh)))
    taps = [tap for tap in taps if not (hole and tap == (kw // 2, kh // 2))]
    mask = mask.reshape(*mask.shape[:3], groups, len(taps))
    offset, result = offset.reshape(*mask.shape, 2), np.zeros((*mask.shape[:4], depth))
    middle = np.array([dw * (kw - 1) // 2, dh * (kh - 1) // 2])
    for n, y, z, g, k in np.ndindex(mask.shape):
        reach = np.multiply(taps[k], (dw, dh)) - middle + offset[n, y, z, g, k]
        column, row = (z * sw - pw, y * sh - ph) + middle + reach * scale
        image = x[n, :, :, g * depth : (g + 1) * depth]
        result[n, y, z, g] += mask[n, y, z, g, k] * bilinear(image, row, column)
    return result.reshape(*result.shape[:3], -1)


def attention_function(name="MSDeformAttnFunction", kernel=attention):
    def forward(ctx, value, shapes, starts, locations, weights, step):
        return compiled(kernel, value, shapes, starts, locations, weights)

    return function_of(name, forward)


def dcnv2_function(kernel=deform_conv, **methods):
    def forward(ctx, x, offset, mask, weight, bias, stride, padding, dilation, offset_groups):
        geometry = stride, padding, dilation, 1, offset_groups
        return compiled(kernel, x, offset, mask, weight, bias, *geometry)

    return function_of("_DCNv2", forward, **methods)


def joint_dcnv2_function():
    def forward(ctx, x, offset_mask, weight, bias, stride, padding, dilation, offset_groups):
        *halves, logits = offset_mask.chunk(3, 1)
        tensors = x, need("torch").cat(halves, 1), logits.sigmoid(), weight, bias
        return compiled(deform_conv, *tensors, stride, padding, dilation, 1, offset_groups)

    return function_of("_DCNv2", forward)


def plain_function(name="DeformConv2dFunction"):
    def forward(ctx, x, offset, weight, stride, padding, dilation, groups, parts, bias=False):
        geometry = stride, padding, dilation, groups, parts
        return compiled(deform_conv, x, offset, None, weight, None, *geometry)

    return function_of(name, forward)


def modulated_function(name="ModulatedDeformConv2dFunction"):
    def forward(ctx, x, offset, mask, weight, bias, stride, padding, dilation, groups=1, parts=1):
        geometry = stride, padding, dilation, groups, parts
        return compiled(deform_conv, x, offset, mask, weight, bias, *geometry)

    return function_of(name, forward)


def dcnv3_function():
    return function_of("DCNv3Function", lambda ctx, *arguments: compiled(dcnv3, *arguments))


@cache
def torchvision_deform_conv2d():
    """torchvision's own where it loads. Otherwise an operator with its name and schema."""
    torch = need("torch")
    try:
        return importlib.import_module("torchvision.ops").deform_conv2d
    except (ImportError, RuntimeError):
        pass

    def kernel(x, weight, offset, mask, bias, *options):
        *pairs, groups, parts, use_mask = options
        tensors = x, offset, mask if use_mask else None, weight, bias
        return compiled(deform_conv, *tensors, pairs[:2], pairs[2:4], pairs[4:], groups, parts)

    library = torch.library.Library("torchvision", "FRAGMENT")
    numbers = ", ".join(f"SymInt {name}" for name in "abcdefgh")
    tensors = "Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias"
    library.define(f"deform_conv2d({tensors}, {numbers}, bool use_mask) -> Tensor")
    library.impl("deform_conv2d", kernel, "CPU")

    def deform_conv2d(x, offset, weight, bias, stride, padding, dilation, mask=None):
        """As in torchvision, the counts of groups come from sizes, and tensors are never None."""
        taps = weight.shape[2] * weight.shape[3]
        counts = x.shape[1] // weight.shape[1], offset.shape[1] // (2 * taps)
        tensors = (
            x.new_zeros(x.shape[0], 1) if mask is None else mask,
            x.new_zeros(weight.shape[0]) if bias is None else bias,
        )
        options = *stride, *padding, *dilation, *counts, mask is not None
        return torch.ops.torchvision.deform_conv2d(x, weight, offset, *tensors, *options)

    deform_conv2d.library = library  # the operator lasts as long as this does
    return deform_conv2d
