"""PyTorch modules that its exporters refuse or get wrong, their inputs, and a check of exports."""

import ctypes

import numpy as np
import onnx

from tests.support.models import op_types
from tests.support.optional import need
from tests.support.running import assert_gives_all

IMAGE_SHAPES = (2, 3, 5, 7), (2, 4, 6, 2)
VOLUME_SHAPES = (2, 3, 4, 5, 7), (2, 3, 4, 6, 3)


def as_module(function):
    class Wrapper(need("torch").nn.Module):
        def forward(self, first, second):
            return function(first, second)

    return Wrapper().eval()


def module_of(forward, **attributes):
    """`forward` takes the module itself first."""
    module = type("Model", (need("torch").nn.Module,), {"forward": forward})()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module.eval()


def function_of(name, forward, **methods):
    """An autograd Function. `forward` takes a context first, unless there is a `setup_context`."""
    methods = {key: staticmethod(each) for key, each in {"forward": forward, **methods}.items()}
    return type(name, (need("torch").autograd.Function,), methods)


def view(tensor):
    """A contiguous tensor's memory, reached as a compiled kernel reaches it."""
    size = tensor.untyped_storage().nbytes() - tensor.storage_offset() * tensor.element_size()
    memory = (ctypes.c_char * int(size)).from_address(tensor.data_ptr())
    shape = tuple(map(int, tensor.shape))
    return np.ndarray(shape, str(tensor.dtype).removeprefix("torch."), memory)


def compiled(kernel, *arguments):
    """Call a NumPy function as an extension is called: tracing sees only a tensor of zeros."""
    torch = need("torch")
    held = [each.contiguous() if torch.is_tensor(each) else each for each in arguments]
    values = kernel(*(view(each) if torch.is_tensor(each) else each for each in held))
    result = held[0].new_zeros(values.shape)
    view(result)[...] = values
    return result


def uniform(*shapes, low=-1.3, high=1.3, seed=0):
    rng = np.random.default_rng(seed)
    arrays = [rng.uniform(low, high, shape).astype(np.float32) for shape in shapes]
    return tuple(map(need("torch").from_numpy, arrays))


def sampler_module(**options):
    functional = need("torch").nn.functional
    return as_module(lambda x, grid: functional.grid_sample(x, grid, **options))


def transformer(aligned=False):
    """A spatial transformer, 4-D or 5-D, and then a norm that needs its channel count."""
    functional = need("torch").nn.functional

    def forward(x, theta):
        grid = functional.affine_grid(theta, x.size(), align_corners=aligned)
        return functional.instance_norm(functional.grid_sample(x, grid, align_corners=aligned))

    return as_module(forward)


def lookup(volume, coords, radius):
    """RAFT-Stereo's lookup: each row, with a zero at both ends, interpolated around its match."""
    batch, height, width, length = volume.shape
    result = np.zeros((batch, 2 * radius + 1, height, width), np.float32)
    for b, y, x in np.ndindex(batch, height, width):
        places = coords[b, 0, y, x] + np.arange(-radius, radius + 1)
        result[b, :, y, x] = np.interp(places, range(-1, length + 1), np.pad(volume[b, y, x], 1))
    return result


def through_numpy(volume, coords, radius):
    """Tracing sees a constant, and warns."""
    return need("torch").from_numpy(lookup(volume.numpy(), coords.numpy(), radius))


def through_pointers(volume, coords, radius):
    """Tracing sees only the zeros, as it does with the CUDA extension, and does not warn."""
    return compiled(lookup, volume, coords, radius)


def corr_sampler(kernel=through_pointers):
    class CorrSampler(need("torch").autograd.Function):
        @staticmethod
        def forward(ctx, volume, coords, radius):
            return kernel(volume, coords, radius)

    return CorrSampler


def stereo(function):
    """Two pyramid levels, through an alias of `apply` taken before the export."""
    torch, apply = need("torch"), function.apply

    def forward(volume, coords):
        coarse = torch.nn.functional.avg_pool2d(volume, (1, 2))
        return torch.cat([apply(volume, coords, 2), apply(coarse, coords / 2, 2)], dim=1)

    return as_module(forward)


def stereo_inputs(batch=2, height=3, width=5, length=8, seed=0):
    shapes = (batch, height, width, length), (batch, 1, height, width)
    return uniform(*shapes, low=-3, high=length + 2, seed=seed)


def broken(*_):
    raise RuntimeError("broken model")


def assert_same(path, module, inputs, opset):
    """The file is plain ONNX at that opset, and computes what the module does."""
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", opset)]
    assert not op_types(model) & {"GridSample", "AffineGrid", "CorrSampler", "grid_sampler"}
    feeds = {info.name: value.numpy() for info, value in zip(model.graph.input, inputs)}
    outputs = module(*inputs)
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    assert_gives_all(path, feeds, [each.detach().numpy() for each in outputs])
