"""Whatever an exporter would freeze is an error, however little it shows in the outputs."""

import sys

import numpy as np
import pytest

import gsrewrite
from gsrewrite.pytorch import export
from tests.support import need
from tests.support.torch_modules import (
    as_module,
    compiled,
    function_of,
    module_of,
    uniform,
    view,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # both exporters warn on every call


def inputs():
    return uniform((2, 3, 4), (2, 3, 4), low=0, high=1)


def refused(module, path, message, given=None, **options):
    path.write_bytes(b"as it was")
    with pytest.raises(gsrewrite.RewriteError, match=message):
        export(module, given or inputs(), path, **{"opset_version": 18, **options})
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"as it was"]


def by_pointer(x):
    return compiled(np.tanh, x)


def by_numpy(x):
    return need("torch").from_numpy(np.tanh(x.detach().numpy()))


def by_list(x):
    return need("torch").tensor(x.tolist()).tanh()


def in_a_copy(x):
    copy = x.clone()
    view(copy)[...] = np.sort(view(copy))
    return copy


def idle_on_the_example(x):
    copy = x.clone()
    np.clip(view(copy), -6, 6, out=view(copy))
    return copy


def in_a_workspace(x):
    return (by_pointer(x) @ x.new_ones(4, 4)).add_(x)


def in_old_style(x):
    result = x.new(*x.shape)
    view(result)[...] = np.tanh(view(x))
    return result


def to_a_scalar(x):
    return need("torch").tensor(np.median(x.detach().numpy()))


KERNELS = [
    by_pointer,
    by_numpy,
    by_list,
    in_a_copy,
    idle_on_the_example,
    in_a_workspace,
    in_old_style,
]


def wrapped(kernel, name="Mystery"):
    return function_of(name, lambda ctx, x: kernel(x)).apply


USES = {
    "alone": lambda x, y, z: z,
    "beside its input": lambda x, y, z: x + y + z,
    "tiny": lambda x, y, z: x + 1e-12 * z,
    "behind zeros": lambda x, y, z: x + z * y.new_zeros(4),
    "through a view": lambda x, y, z: (out := x + y, out[0].add_(z.sum()))[0],
    "beside noise": lambda x, y, z: z + need("torch").randn_like(x),
    "before a ranking": lambda x, y, z: (x + z).topk(2).indices,
}


@pytest.mark.parametrize("kernel", [*KERNELS, to_a_scalar])
def test_a_function_is_named_with_the_way_out(path, kernel):
    module = as_module(lambda x, y: y + 1e-12 * wrapped(kernel)(x))
    refused(module, path, "Function Mystery.*plain PyTorch operators.*symbolic")


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_without_a_function_is_found_by_its_line(path, kernel):
    module = as_module(lambda x, y: y + 1e-12 * kernel(x))
    refused(module, path, r"cannot see it \(in NumPy or a kernel\), near .*test_frozen.py:\d+")


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kernel", [by_pointer, by_numpy])
def test_however_the_result_is_used(path, kernel, use):
    refused(as_module(lambda x, y: USES[use](x, y, wrapped(kernel)(x))), path, "Function Mystery")


def in_place(ctx, x):
    view(x)[...] *= 2
    ctx.mark_dirty(x)
    return x


@pytest.mark.parametrize("kernel", [by_pointer, by_numpy])
def test_every_form_of_function(path, kernel):
    modern = function_of("Modern", kernel, setup_context=lambda *_: None)
    pair = function_of("Pair", lambda ctx, x: (x * 2, kernel(x)))
    nested = wrapped(lambda x: wrapped(kernel, "Inner")(x) + x, "Outer")
    custom = function_of("Custom", lambda ctx, x: x + 1, symbolic=lambda g, x: g.op("mine::Op", x))
    forms = {
        "Function Modern": modern.apply,
        "Function Pair": lambda x: sum(pair.apply(x)),
        "Function Inner inside Outer": nested,
        "Function Dirty": lambda x: function_of("Dirty", in_place).apply(x + 1),
        "Function Mystery": lambda x: custom.apply(wrapped(kernel)(x)),
    }
    for message, form in forms.items():
        refused(as_module(lambda x, y, form=form: form(x) + y), path, message)
    export(as_module(lambda x, y: pair.apply(x)[0] + y), inputs(), path, opset_version=18)


def test_a_kernel_that_fills_a_buffer(torch, path):
    def forward(self, x, y):
        view(self.scratch)[...] = np.tanh(view(x))
        return y + 1e-12 * self.scratch

    refused(module_of(forward, scratch=torch.nn.Buffer(torch.zeros(2, 3, 4))), path, "cannot see")


def test_a_kernel_before_a_scripted_function(torch, path):
    double = torch.jit.trace(lambda x: x * 2, inputs()[0])
    refused(as_module(lambda x, y: y + 1e-12 * double(by_pointer(x))), path, "cannot see")


@pytest.mark.parametrize("value", [0, 1, 3])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_an_example_of_one_repeated_number(torch, path, value, dtype):
    example = torch.full((3, 4), value, dtype=getattr(torch, dtype))
    module = as_module(lambda x, y: wrapped(by_numpy)(x) + y)
    refused(module, path, "Function Mystery", (example, torch.ones(4)))


def test_a_kernel_that_insists_on_its_domain(torch, path):
    def kernel(x):
        assert np.allclose(x.numpy().sum(-1), 1)
        return by_numpy(x)

    x, _ = inputs()
    module = module_of(lambda self, x: wrapped(kernel)(x))
    refused(module, path, "Function Mystery", (x.softmax(-1),))


def test_a_table_of_sizes_that_are_dynamic(torch, path):
    table = wrapped(lambda x: torch.from_numpy(np.linspace(0, 1, int(x.shape[2]), dtype="f")))
    options = {"input_names": ["x", "y"], "dynamic_axes": {"x": [2], "y": [2]}}
    refused(as_module(lambda x, y: y + table(x)), path, "Function Mystery", **options)


@pytest.mark.parametrize("form", [False, True])
def test_dynamo_names_the_kernel_too(path, form):
    kernel = wrapped(by_pointer) if form else by_pointer
    message = "Function Mystery.*symbolic" if form else "cannot see.*symbolic"
    refused(as_module(lambda x, y: kernel(x) + y), path, message, dynamo=True)


def test_a_module_that_was_traced_earlier(torch, path):
    module = as_module(lambda x, y: y + 1e-12 * wrapped(by_pointer)(x))
    refused(torch.jit.trace(module, inputs(), check_trace=False), path, "Function Mystery")


def test_without_inlining(path):
    module = as_module(lambda x, y: wrapped(by_numpy)(x) + y)
    refused(module, path, "Function Mystery", autograd_inlining=False)


def test_without_onnxruntime(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    refused(as_module(lambda x, y: by_numpy(x) + y), path, "cannot see")
    refused(as_module(lambda x, y: y * x.max().item()), path, r"item\(\)")


def lost_write(x, y):
    total = x + y
    total.data.mul_(2)
    return total


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x, y: y * float(x.mean()), r"through item\(\)"),
        (lambda x, y: (y + x.data).argmax(), r"through item\(\), float\(\), \.data"),
        (lambda x, y: y.normal_() * float(x.mean()), r"through item\(\)"),
        (lambda x, y: y * 2 if x.mean() > 0.45 else y - 1, "Python branch"),
        (lost_write, "differs from the module's by 0.5"),
    ],
)
@pytest.mark.parametrize("target", ["generic", "tensorrt"])
def test_what_else_makes_the_file_differ_from_the_module(path, forward, message, target):
    refused(as_module(forward), path, message, target=target)


def test_a_symbolic_that_contradicts_its_forward(path):
    liar = function_of("Liar", lambda ctx, x: by_pointer(x), symbolic=lambda g, x: g.op("Sin", x))
    refused(as_module(lambda x, y: liar.apply(x) + y), path, "`forward` agree in Liar")
